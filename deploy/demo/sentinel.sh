#!/bin/sh
# Runs a Sentinel that starts out watching the primary at $1.
set -eu

# Sentinel keeps its state in this file, so it cannot be a read-only mount and must survive a restart.
[ -e /data/sentinel.conf ] || cat >/data/sentinel.conf <<END
sentinel monitor weirgate $1 6379 2
sentinel down-after-milliseconds weirgate 2000
sentinel failover-timeout weirgate 10000
END
exec redis-server /data/sentinel.conf --sentinel
