-- The files of this folder, in order, are the body of `run(keys, args)`, which decides one batch.
-- 90-batch.lua describes the keys, the arguments and the reply. Every number is a whole one
-- below 2^53, and every time is in milliseconds.

local pack, unpack_at, floor = struct.pack, struct.unpack, math.floor

local VERSION = 1
local TAKE, SHADOW, FORCE, REFUND, RESET, RENEW = 0, 1, 3, 4, 5, 6
-- 1 is fixed-window, and 5 is stock.
local SLIDING_COUNTER, TOKEN_BUCKET, SLIDING_LOG, CONCURRENCY = 0, 2, 3, 4
local MAX_AMOUNT, MAX_USED, MAX_QUOTIENT, EXACT = 1e12, 4e12, 2 ^ 45, 2 ^ 53
local DAY = 86400000

local batch = args[1]
local now, totals_deadline, is_full, counter_count, rule_count, operation_count, position =
  unpack_at('<ddBHHH', batch)
is_full = is_full == 1

local rules = {}
for i = 1, rule_count do
  local algorithm, amount, window, capacity, boundary1, boundary2, boundary3
  algorithm, amount, window, capacity, boundary1, boundary2, boundary3, position =
    unpack_at('<Bdddddd', batch, position)
  rules[i] = {
    algorithm = algorithm, amount = amount, window = window, capacity = capacity,
    boundary1 = boundary1, boundary2 = boundary2, boundary3 = boundary3,
  }
end

-- Tests give their own time, which Redis's expiry does not follow.
local ttl_slack = DAY
if now == 0 then
  local time = redis.call('TIME')
  now, ttl_slack = time[1] * 1000 + floor(time[2] / 1000), 0
end

-- An error that is the server's rather than one key's, and so ends the whole batch.
local server_error

local function check(reply)
  if type(reply) == 'table' and reply.err then
    if not string.find(reply.err, 'WRONGTYPE', 1, true) then server_error = reply end
    error(reply.err, 0)
  end
  return reply
end

local function read(...)
  return check(redis.pcall(...))
end

-- A full server stops a script only if its first write is one that could use memory, so the
-- first is always such a write, and one that changes nothing. A gateway that knows the server to be
-- full sends only what it must, such as emptying a queue, and that starts with a removal instead.
local has_written = is_full
if is_full and keys[1] then redis.pcall('LREM', keys[1], 0, '') end
local function write(command, key, ...)
  if not has_written then
    local reply = redis.pcall('SETRANGE', key, 0, '')
    if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE', 1, true) then check(reply) end
    has_written = true
  end
  return check(redis.pcall(command, key, ...))
end

local function unreadable(key)
  error(key .. ' holds a format that this release cannot read', 0)
end

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- The quotient and remainder of a * b / divisor, for a, b >= 0 and 0 < divisor < 2^43.
local function mul_div(a, b, divisor)
  local quotient, remainder = 0, a * b
  if remainder < EXACT then
    local product = remainder
    remainder = math.fmod(product, divisor)
    quotient = (product - remainder) / divisor
  else
    -- Long multiplication in base 512, reducing as it goes.
    local a_remainder = math.fmod(a, divisor)
    local a_quotient = (a - a_remainder) / divisor
    remainder = 0
    for place = 5, 0, -1 do
      local digit = floor(b / 512 ^ place) % 512
      local sum = remainder * 512 + a_remainder * digit
      remainder = math.fmod(sum, divisor)
      quotient = quotient * 512 + a_quotient * digit + (sum - remainder) / divisor
    end
  end
  if quotient >= MAX_QUOTIENT then return MAX_QUOTIENT, 0 end
  return quotient, remainder
end

-- Each algorithm that keeps more than a counter builds itself on first use, and so does each
-- family of commands: a batch of plain counters pays for none of them.
local builders, built = {}, {}
local function part(name)
  built[name] = built[name] or builders[name]()
  return built[name]
end
