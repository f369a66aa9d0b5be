-- Runs a batch of operations in order, each all or none. src/store/redis/wire.rs is the other end.
--
-- Keys: the counters, then every other key.
-- args[1], packed:
--   header      time (0 to use TIME), the totals' deadline (0 without totals), whether the server
--               is full, counters, rules, operations
--   rule        algorithm, amount, window, capacity, three calendar boundaries (0 without a calendar)
--   total       rule, cost; one for each counter, or none
--   operation   deadline, steps, commands, index of its first further argument; then for each
--   step        verb, rule, key, cost, receipt
-- Further arguments, for each operation: a reference for each stock step, then each command in
-- MessagePack: family, name, keys, trigger, arguments.
--
-- Reply: {time, packed results, replies of the commands}. A result is a status byte and, if the
-- operation was decided, (fits, at, used, carry, ends) for each step. An operation that met
-- unreadable data has one reply, the error. A batch charged by its totals replies
-- {time, its counters as stored}.

local REFUSED, APPLIED, LATE, BAD_DATA = '\0', '\1', '\2', '\3'
local STEP, STEP_SIZE, READING = '<BHHdd', 21, '<Bdddd'

local results, result_count, replies = {}, 0, {}

-- Each step of the operation in hand, and what looking at it found.
local VERB, RULE, INDEX, COST, RECEIPT = {}, {}, {}, {}, {}
local FITS, AT, USED, CARRY, END, STATE = {}, {}, {}, {}, {}, {}

local function keeper(rule)
  return part(rule.algorithm <= CONCURRENCY and rule.algorithm or 'stock')
end

local function parse_command(text)
  local family, name, names, trigger, arguments = cmsgpack.unpack(text)
  for i = 1, #names do names[i] = keys[counter_count + names[i]] end
  local commands = part(family)
  return {
    name = name, names = names, trigger = trigger, arguments = arguments,
    guard = commands.guards and commands.guards[name], run = commands.commands[name],
  }
end

local function look_at_steps(start, step_count)
  local passes = true
  for i = 1, step_count do
    local verb, rule_index, index, cost, receipt = unpack_at(STEP, batch, start + (i - 1) * STEP_SIZE)
    local rule = rules[rule_index]
    VERB[i], RULE[i], INDEX[i], COST[i], RECEIPT[i] = verb, rule, index, cost, receipt
    if rule.algorithm <= TOKEN_BUCKET then
      FITS[i], AT[i], USED[i], CARRY[i], END[i] = look_counter(index, rule, cost)
      if not AT[i] then unreadable(keys[index]) end
    else
      FITS[i], AT[i], USED[i], CARRY[i], END[i], STATE[i] =
        keeper(rule).look(keys[counter_count + index], rule, verb, cost, receipt)
    end
    if verb == TAKE and not FITS[i] then passes = false end
  end
  return passes
end

local function apply_steps(step_count, argument)
  for i = 1, step_count do
    local verb, rule, index, cost, receipt = VERB[i], RULE[i], INDEX[i], COST[i], RECEIPT[i]
    local charges = verb <= SHADOW and FITS[i]
    if charges or verb >= FORCE and (verb ~= RENEW or FITS[i]) then
      local used, carry, ends
      if rule.algorithm <= TOKEN_BUCKET then
        used, carry, ends = change_counter(index, rule, verb, cost, receipt, AT[i], USED[i], CARRY[i], END[i])
      else
        used, carry, ends =
          keeper(rule).change(keys[counter_count + index], rule, verb, cost, receipt, AT[i], STATE[i], args[argument])
      end
      if charges then USED[i], CARRY[i], END[i] = used, carry, ends end
    end
    if rule.algorithm > CONCURRENCY then argument = argument + 1 end
  end
end

-- A command with a trigger runs when that step refuses; any other, when the operation is applied.
local function run_commands(commands, passes)
  local own_replies = {}
  for i, command in ipairs(commands) do
    local arguments = command.arguments
    if command.name == 'enqueue' then
      -- A negative receipt names the step that has just made it.
      for j, receipt in ipairs(arguments[5]) do
        if receipt < 0 then arguments[5][j] = FITS[-receipt] and END[-receipt] or 0 end
      end
    end
    if command.trigger > 0 and not FITS[command.trigger] or command.trigger == 0 and passes then
      command.reply = command.run(command.names, unpack(arguments))
    end
    own_replies[i] = command.reply or false
  end
  for _, reply in ipairs(own_replies) do replies[#replies + 1] = reply end
end

local function run_operation(start, step_count, command_count, argument, first_command)
  local passes, commands = look_at_steps(start, step_count), command_count > 0 and {}
  for i = 1, command_count do
    local command = parse_command(args[first_command + i - 1])
    if command.guard then
      local guard_passes
      guard_passes, command.reply = command.guard(command.names, unpack(command.arguments))
      passes = passes and guard_passes
    end
    commands[i] = command
  end
  if passes then apply_steps(step_count, argument) end
  if commands then run_commands(commands, passes) end
  results[result_count + 1] = passes and APPLIED or REFUSED
  for i = 1, step_count do
    results[result_count + 1 + i] = pack(READING, FITS[i] and 1 or 0, AT[i], USED[i], CARRY[i], END[i])
  end
  result_count = result_count + 1 + step_count
end

-- Most operations take from one counter, and need none of the staging above. Returns nothing for any other.
local function take_from_counter(start)
  local verb, rule_index, index, cost = unpack_at('<BHHd', batch, start)
  local rule = rules[rule_index]
  if verb ~= TAKE or rule.algorithm > TOKEN_BUCKET then return end
  local fits, at, used, carry, ends = look_counter(index, rule, cost)
  if not fits then return at and pack('<BBdddd', 0, 0, at, used, carry, ends) end
  return pack('<BBdddd', 1, 1, at, change_counter(index, rule, TAKE, cost, 0, at, used, carry, ends))
end

for _ = 1, operation_count do
  local deadline, step_count, command_count, argument, first_command, start = unpack_at('<dBBHH', batch, position)
  position = start + step_count * STEP_SIZE
  local result = now > deadline and LATE or step_count == 1 and command_count == 0 and take_from_counter(start)
  if result then
    result_count = result_count + 1
    results[result_count] = result
  else
    local ok, problem = pcall(run_operation, start, step_count, command_count, argument, first_command)
    if server_error then return server_error end
    if not ok then
      result_count = result_count + 1
      results[result_count] = BAD_DATA
      replies[#replies + 1] = type(problem) == 'table' and problem.err or tostring(problem)
    end
  end
end

save_counters()
return { now, table.concat(results), replies }
