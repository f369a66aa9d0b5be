-- fixed-window, sliding-counter and token-bucket, as in src/algorithm/.
-- Key: a string of a version byte and four 6-byte integers: at, used, carry, ends.
-- All are read with one MGET, changed in these tables, and written once by `save_counters`.

local COUNTER = '<Bi6i6i6i6'
local ATS, USEDS, CARRIES, ENDS, STORED_ENDS, CHANGED = {}, {}, {}, {}, {}, {}
local stored = counter_count > 0 and redis.call('MGET', unpack(keys, 1, counter_count))

-- MGET reports a key of another type as absent.
local absent = {}
for index = 1, counter_count do
  if not stored[index] then absent[#absent + 1] = keys[index] end
end
if absent[1] and redis.call('EXISTS', unpack(absent)) > 0 then
  for index = 1, counter_count do
    stored[index] = stored[index] or redis.call('EXISTS', keys[index]) == 1 and ''
  end
end

local function refill(rule, used, carry, tokens, fraction)
  used, carry = used - tokens, carry + fraction
  if carry >= rule.window then used, carry = used - 1, carry - rule.window end
  if used <= 0 then return 0, 0 end
  return used, carry
end

local function full_at(rule, at, used, carry)
  if used == 0 then return at end
  local amount = math.max(rule.amount, 1)
  local quotient, remainder = mul_div(used, rule.window, amount)
  return at + quotient - floor((carry - remainder) / amount)
end

-- Returns whether the cost fits, then the counter as of now; or nothing if it is unreadable.
local function look_counter(index, rule, cost)
  local at, used, carry, ends = ATS[index], USEDS[index], CARRIES[index], ENDS[index]
  if not at then
    local text = stored[index]
    if not text then return cost <= rule.capacity, now, 0, 0, 0 end
    if #text ~= 25 then return end
    local version
    version, at, used, carry, ends = unpack_at(COUNTER, text)
    if version ~= VERSION or at < 0 or used < 0 or carry < 0 then return end
    STORED_ENDS[index] = ends
  end
  local time = now > at and now or at
  if time >= ends then return cost <= rule.capacity, time, 0, 0, 0 end
  local algorithm, window, earlier = rule.algorithm, rule.window, 0
  if algorithm == SLIDING_COUNTER then
    if time >= ends - window then used, carry, ends = 0, used, ends + window end
    -- The weighted share is at most `carry`, so it need not be worked out while all of that fits.
    if carry > 0 and used + carry + cost > rule.capacity then
      earlier = mul_div(carry, window - time % window, window)
    end
  elseif algorithm == TOKEN_BUCKET and time > at then
    used, carry = refill(rule, used, carry, mul_div(time - at, rule.amount, window))
  end
  return used + earlier + cost <= rule.capacity, time, used, carry, ends
end

local function calendar_end(rule, at)
  if at < rule.boundary1 then return rule.boundary1 end
  if at < rule.boundary2 then return rule.boundary2 end
  return at < rule.boundary3 and rule.boundary3 or at + rule.window
end

-- Returns used and ends.
local function charge_counter(rule, cost, at, used, carry, ends)
  local algorithm, charged = rule.algorithm, used + cost
  if charged > MAX_USED then charged = MAX_USED end
  if algorithm == SLIDING_COUNTER then return charged, at - at % rule.window + 2 * rule.window end
  if algorithm == TOKEN_BUCKET then return charged, full_at(rule, at, charged, carry) end
  return charged, used == 0 and calendar_end(rule, at) or ends
end

-- Applies a verb to what `look_counter` returned, and returns used, carry and ends.
local function change_counter(index, rule, verb, cost, receipt, at, used, carry, ends)
  local algorithm, window = rule.algorithm, rule.window
  if verb == RESET then
    used, carry = 0, 0
  elseif verb ~= REFUND then
    used, ends = charge_counter(rule, cost, at, used, carry, ends)
  elseif algorithm == TOKEN_BUCKET then
    local tokens, fraction = mul_div(math.max(receipt - at, 0), rule.amount, window)
    if tokens >= cost then tokens, fraction = cost, 0 end
    used, carry = refill(rule, used, carry, tokens, fraction)
    ends = full_at(rule, at, used, carry)
  elseif receipt == ends then
    used = math.max(used - cost, 0)
  elseif algorithm == SLIDING_COUNTER and receipt == ends - window then
    carry = math.max(carry - cost, 0)
  end
  if used == 0 and carry == 0 then at, ends = 0, 0 end
  if not ATS[index] then CHANGED[#CHANGED + 1] = index end
  ATS[index], USEDS[index], CARRIES[index], ENDS[index] = at, used, carry, ends
  return used, carry, ends
end

-- Turning a number into text is slow, and most keys of a batch have the same time to live.
local call, ttl_ends, ttl = redis.call, nil, nil
local function store_counter(index, text, ends)
  if ends == STORED_ENDS[index] then return call('SET', keys[index], text, 'KEEPTTL') end
  if ends ~= ttl_ends then ttl_ends, ttl = ends, string.format('%d', ends - now + ttl_slack) end
  return call('SET', keys[index], text, 'PX', ttl)
end

local function save_counters()
  for i = 1, #CHANGED do
    local index = CHANGED[i]
    local ends = ENDS[index]
    if ends ~= 0 then
      store_counter(index, pack(COUNTER, VERSION, ATS[index], USEDS[index], CARRIES[index], ends), ends)
    elseif STORED_ENDS[index] then
      write('DEL', keys[index])
    end
  end
end
