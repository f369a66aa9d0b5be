-- fixed-window, sliding-counter and token-bucket, as in src/algorithm/.
-- Key: a string of a version byte and four 6-byte integers: at, used, carry, ends.
-- All of a batch are read with one MGET.

local COUNTER = '<Bi6i6i6i6'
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

-- Returns at, used, carry and ends: all 0 for a new counter, and nothing for an unreadable one.
local function load_counter(text)
  if not text then return 0, 0, 0, 0 end
  if #text ~= 25 then return end
  local version, at, used, carry, ends = unpack_at(COUNTER, text)
  if version == VERSION and at >= 0 and used >= 0 and carry >= 0 then return at, used, carry, ends end
end

-- Returns whether the cost fits, then the counter as of now.
local function advance_counter(rule, cost, at, used, carry, ends)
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

-- Turning a number into text is slow, and most keys of a batch have the same time to live.
local call, ttl_ends, ttl = redis.call, nil, nil
-- Without `ends` the key keeps its time to live, for which SETRANGE is the quickest way.
local function store_counter(key, text, ends)
  if not ends then return call('SETRANGE', key, '0', text) end
  if ends ~= ttl_ends then ttl_ends, ttl = ends, string.format('%d', ends - now + ttl_slack) end
  return call('SET', key, text, 'PX', ttl)
end
