"""Measures how costs grow: with policies, with clients, past `max_keys`, with a long sliding log, and on a Cluster."""

import re
import statistics
import sys

from rig import Rig, Server, fetch, finish, free_port, policy, rig, users, wait_until

BEHIND_PROXY = 'client.trusted_proxies = "127.0.0.1"\n'


def new_addresses(first: int) -> str:
    return f"""
        local turn = {first}
        function request()
            turn = turn + 1
            local address = string.format("%d.%d.%d.%d", 10 + turn / 2^24, turn / 65536 % 256, turn / 256 % 256, turn % 256)
            return "GET / HTTP/1.1\\r\\nHost: x\\r\\nX-Forwarded-For: " .. address .. "\\r\\n\\r\\n"
        end"""


def add_clients(bench: Rig, gateway: Server, count: int) -> int:
    sent = rounds = 0
    while sent < count:
        rounds += 1
        sent += bench.load(gateway.port, 2, new_addresses(rounds * 1_000_000)).requests
    return sent


def policies(binary: str) -> None:
    with rig(binary) as bench:
        app, redis = bench.app(), bench.redis()

        def routes(count: int) -> str:
            one = policy("p%d", key="header:x-user", rate="1000000/s") + 'match.path = "/api/r%d/{id}"\n'
            return "".join(one % (number, number) for number in range(count))

        gateways = [bench.gateway(app.port, redis, routes(count)) for count in (10, 1000)]
        rounds = [[bench.load(one.port, 2, users(10_000, "/api/r7/1")).per_second for one in gateways] for _ in range(3)]
        few, many = map(statistics.median, zip(*rounds))
        print(f"1,000 path policies: {many:,.0f} requests/s, {many / few:.0%} of the rate with 10")


def clients(binary: str) -> None:
    toml = BEHIND_PROXY + policy("per-address", rate="100/day")
    with rig(binary) as bench:
        gateway = bench.gateway(bench.app().port, None, toml)
        bench.load(gateway.port, 1, users(1))
        before = gateway.mib()
        add_clients(bench, gateway, 1_000_000)
        print(f"1,000,000 clients in memory: {(gateway.mib() - before) * 2**20 / 1e6:.0f} bytes each")
    with rig(binary) as bench:
        redis = bench.redis()
        add_clients(bench, bench.gateway(bench.app().port, redis, toml), 900_000)
        used, keys = int(re.findall(r"used_memory:(\d+)", redis.redis("INFO", "memory"))[0]), int(redis.redis("DBSIZE"))
        print(f"{keys:,} clients in Redis: {used / keys:.0f} bytes each")


def flood_of_addresses(binary: str) -> None:
    with rig(binary) as bench:
        toml = BEHIND_PROXY + "store.max_keys = 30000\n" + policy("p", rate="1/day", algorithm="fixed-window")
        gateway = bench.gateway(bench.app().port, None, toml)
        statuses = [fetch(gateway.port, "/", x_forwarded_for="192.0.2.1")[0] for _ in range(2)]
        bench.load(gateway.port, 2, new_addresses(0))
        full, sent = gateway.mib(), add_clients(bench, gateway, 300_000)
        statuses.append(fetch(gateway.port, "/", x_forwarded_for="192.0.2.1")[0])
        print(f"{sent:,} addresses past max_keys = 30,000: {full:.0f} to {gateway.mib():.0f} MiB; an abuser got {statuses}")


def long_log(binary: str) -> None:
    with rig(binary) as bench:
        redis = bench.redis()
        gateway = bench.gateway(bench.app().port, redis, policy("log", algorithm="sliding-log", rate="100000/30s"))
        # Requests of one millisecond share an entry, so these come at most one in each.
        finish(bench.wrk(gateway.port, 25, users(1) + " function delay() return 1 end", 2))
        entries = 64 * int(redis.redis("LLEN", redis.redis("KEYS", "*:log:sl:*")))
        before = redis.cpu_seconds()
        load = bench.load(gateway.port, 1, users(1))
        print(f"sliding-log at {entries:,} entries: {(redis.cpu_seconds() - before) * 1e6 / load.requests:.1f} µs of Redis each")


def cluster(binary: str) -> None:
    with rig(binary) as bench:
        redis = bench.redis(settings=f"cluster-enabled yes\ncluster-port {free_port()}\ncluster-announce-ip 127.0.0.1\n")
        redis.redis("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
        wait_until("the Cluster is up", lambda: "cluster_state:ok" in redis.redis("CLUSTER", "INFO"))
        gateway = bench.gateway(bench.app().port, redis, policy("p", key="header:x-user", rate="1000000/s"))
        before = redis.cpu_seconds()
        load = bench.load(gateway.port, 4, users(10_000))
        cost = (redis.cpu_seconds() - before) * 1e6 / load.requests
        print(f"a Cluster of one primary: {load.per_second:,.0f} requests/s, {cost:.1f} µs of Redis each, {load.refused} refused")


if __name__ == "__main__":
    for measure in (policies, clients, flood_of_addresses, long_log, cluster):
        measure(sys.argv[1])
