-- concurrency.
-- Key: a sorted set of leases, each named VERSION:OWNER and scored by its expiry.

builders[CONCURRENCY] = function()
  local function lease(owner)
    return VERSION .. ':' .. digits(owner)
  end

  return {
    look = function(key, rule, verb, _, owner)
      local held = read('ZCOUNT', key, now + 1, '+inf')
      if verb == RENEW then
        return (tonumber(read('ZSCORE', key, lease(owner))) or 0) > now, now, held, 0, 0, held
      end
      return held < rule.capacity, now, held, 0, 0, held
    end,
    change = function(key, rule, verb, _, owner, _, held)
      if verb == REFUND then
        write('ZREM', key, lease(owner))
      elseif verb == RESET then
        write('UNLINK', key)
      else
        write('ZREMRANGEBYSCORE', key, '-inf', now)
        held = held + write('ZADD', key, now + rule.window, lease(owner))
        if read('PTTL', key) < rule.window + ttl_slack then write('PEXPIRE', key, rule.window + ttl_slack) end
      end
      return held, 0, owner
    end,
  }
end
