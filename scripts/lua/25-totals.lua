-- Most batches only take from counters, and all that they take fits. Each key is then charged once,
-- with the batch's total, and src/store/redis/totals.rs works out what each request saw.
-- If any total does not fit, nothing has been written, and the batch runs step by step.
-- On a Cluster most calls decide one request, so whatever this does not need is defined after it.

if now <= totals_deadline then
  local texts, all_ends, count = {}, {}, 0
  for index = 1, counter_count do
    local rule, cost = unpack_at('<Hd', batch, position + count * 10)
    local at, used, carry, stored_ends = load_counter(stored[index])
    if not at then break end
    local fits, ends
    rule = rules[rule]
    fits, at, used, carry, ends = advance_counter(rule, cost, at, used, carry, stored_ends)
    if not fits then break end
    used, ends = charge_counter(rule, cost, at, used, carry, ends)
    texts[index], all_ends[index] = pack(COUNTER, VERSION, at, used, carry, ends), ends ~= stored_ends and ends
    count = index
  end
  if count == counter_count then
    for index = 1, count do store_counter(keys[index], texts[index], all_ends[index]) end
    return { now, table.concat(texts) }
  end
end
if totals_deadline > 0 then position = position + counter_count * 10 end
