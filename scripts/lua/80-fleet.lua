-- What gateways tell each other apart from decisions.
--   roster {queues} names   notes that these queues are in use, and replies with all that were
--                           within a day, so that a queue outlives its policy. Key: a sorted set.

builders.fleet = function()
  local commands = {}

  function commands.roster(names, in_use)
    for _, name in ipairs(in_use) do write('ZADD', names[1], now, name) end
    local all = read('ZRANGE', names[1], 0, -1)
    if #all > #in_use then write('ZREMRANGEBYSCORE', names[1], '-inf', now - DAY) end
    return all
  end

  return { commands = commands }
end
