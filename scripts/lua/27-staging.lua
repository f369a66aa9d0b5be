-- The counters of a batch that runs step by step: changed in these tables, and written once by `save_counters`.

local ATS, USEDS, CARRIES, ENDS, STORED_ENDS, CHANGED = {}, {}, {}, {}, {}, {}

-- Returns whether the cost fits, then the counter as of now; or nothing if it is unreadable.
local function look_counter(index, rule, cost)
  if ATS[index] then return advance_counter(rule, cost, ATS[index], USEDS[index], CARRIES[index], ENDS[index]) end
  local at, used, carry, ends = load_counter(stored[index])
  STORED_ENDS[index] = ends
  if at then return advance_counter(rule, cost, at, used, carry, ends) end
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

local function save_counters()
  for i = 1, #CHANGED do
    local index = CHANGED[i]
    local ends = ENDS[index]
    if ends ~= 0 then
      local text = pack(COUNTER, VERSION, ATS[index], USEDS[index], CARRIES[index], ends)
      store_counter(keys[index], text, ends ~= STORED_ENDS[index] and ends)
    elseif stored[index] then
      write('DEL', keys[index])
    end
  end
end
