-- Most batches only take from counters, and all that they take fits. Each key is then charged once,
-- with the batch's total, and src/store/redis/totals.rs works out what each request saw.
-- If any total does not fit, nothing has been written, and the batch runs step by step.

local function take_totals()
  local texts, all_ends, next_total = {}, {}, position
  for index = 1, counter_count do
    local rule, cost
    rule, cost, next_total = unpack_at('<Hd', batch, next_total)
    rule = rules[rule]
    local fits, at, used, carry, ends = look_counter(index, rule, cost)
    if not fits then return end
    used, ends = charge_counter(rule, cost, at, used, carry, ends)
    texts[index], all_ends[index] = pack(COUNTER, VERSION, at, used, carry, ends), ends
  end
  for index = 1, counter_count do store_counter(index, texts[index], all_ends[index]) end
  return table.concat(texts)
end

if totals_deadline > 0 then
  local counters = now <= totals_deadline and take_totals()
  if counters then return { now, counters } end
  position = position + counter_count * 10
end
