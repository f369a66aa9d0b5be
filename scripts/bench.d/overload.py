"""Measures overload: a flash sale that loses a gateway, the pace of delay and queue, and memory against depth."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from rig import Rig, Server, fetch, finish, policy, rig, users, wait_until

LIMIT, BURST = 2000, 100


def logging_app(bench: Rig, sleep: float) -> tuple[Server, Path]:
    """Logs each request's arrival, path, buyer and idempotency key."""
    log = bench.folder / "app.log"
    http = "log_format seen '$msec $request_time $uri $http_x_user $http_idempotency_key';"
    answer = f"content_by_lua_block {{ ngx.req.discard_body() ngx.sleep({sleep}) ngx.say('ok') }}"
    return bench.nginx(f"access_log {log} seen; {answer}", http, core=None), log


def queued(gateway: Server) -> int:
    """Requests that are waiting or being delivered."""
    return sum(queue["depth"] + queue["delivering"] for queue in json.loads(fetch(gateway.admin_port, "/v1/queues")[1])["queues"])


def flash_sale(binary: str, stock: int, burst: int) -> bool:
    with rig(binary) as bench:
        (app, log), redis = logging_app(bench, 0.02), bench.redis(core=None)
        toml = policy("sale", key="global", algorithm="token-bucket", rate="5000/s", burst=burst, on_limit="queue")
        toml += policy("one-each", key="header:x-user", algorithm="sliding-log", rate="1/h", charge_on="2xx")
        toml += policy("stock", key="global", algorithm="stock", charge_on="2xx")
        doomed, survivor = (bench.gateway(app.port, redis, toml, core=None) for _ in range(2))
        fetch(survivor.admin_port, "/v1/stock/stock", "PUT", {"amount": stock})
        answers = [bench.folder / "doomed", bench.folder / "survivor"]
        # Every third request is a bot's, and every buyer tries both gateways.
        lua = """
            local turn, file = %d, nil
            function request()
                turn = turn + 1
                return wrk.format("POST", "/cart", { ["x-user"] = "buyer" .. (turn %% 3 == 0 and 0 or turn) }, "{}")
            end
            function response(status, headers)
                file = file or io.open("%s", "a")
                if status == 202 then file:write(headers.location, "\\n") file:flush() end
            end"""
        loads = [bench.wrk(one.port, 8, lua % (0, path), 256) for one, path in zip((doomed, survivor), answers)]
        time.sleep(4)
        offered = sum(one.metric("weirgate_requests_total") for one in (doomed, survivor)) / 4
        doomed.process.kill()
        for load in loads:
            finish(load)

        def in_stock() -> int:
            return json.loads(fetch(survivor.admin_port, "/v1/stock/stock")[1])["amount"]

        for wave in range(1, 30):
            if in_stock():
                bench.load(survivor.port, 2, lua % (wave * 10**6, answers[1]), 256)
        wait_until("the queue is empty", lambda: not queued(survivor), 120)

        tickets = [line for path in answers for line in path.read_text().split()]
        seen = [line.split()[3:] for line in log.read_text().splitlines()]
        delivered = {key for _, key in seen}
        missing = [ticket for ticket in tickets if ticket.rsplit("/", 1)[1] not in delivered]
        expired = sum(fetch(survivor.port, ticket)[0] == 410 for ticket in missing)
        # A repeat under one idempotency key is one order.
        orders = Counter(buyer for buyer, _ in {(buyer, n if key == "-" else key) for n, (buyer, key) in enumerate(seen)})
        sold, left = sum(orders.values()), in_stock()
        print(
            f"flash sale, {stock:,} in stock: {offered:,.0f} requests/s; {len(tickets):,} told 202 = "
            f"{len(tickets) - len(missing):,} delivered + {expired} expired; {sold:,} sold, {left:,} left, "
            f"{stock - sold - left} lost with the gateway; at most {max(orders.values())} for a buyer; "
            f"{len(seen) - sold} repeated deliveries"
        )
        return len(missing) == expired and sold + left <= stock and max(orders.values()) == 1


def pace(binary: str, on_limit: str) -> bool:
    with rig(binary) as bench:
        (app, log), redis = logging_app(bench, 0.02), bench.redis(core=None)
        toml = policy("pace", key="global", algorithm="token-bucket", rate=f"{LIMIT}/s", burst=BURST, on_limit=on_limit)
        gateways = [bench.gateway(app.port, redis, toml, core=None) for _ in range(2)]
        seconds, connections = (8, 200) if on_limit == "delay" else (3, 100)
        started = time.time()
        for load in [bench.wrk(gateway.port, seconds, users(1), connections) for gateway in gateways]:
            finish(load)
        time.sleep(max(started + 8 - time.time(), 0))
        arrivals = [float(end) - float(took) - started for end, took, *_ in map(str.split, log.read_text().splitlines())]
        counts = Counter(int(arrival) for arrival in arrivals)
        mean, busiest = sum(counts[second] for second in range(1, 7)) / 6, max(counts.values())
        print(f"{on_limit}: {mean:,.0f}/s, {mean / LIMIT:.1%} of the limit; busiest second {busiest:,} of {LIMIT + BURST:,}")
        return mean >= 0.95 * LIMIT and busiest <= LIMIT + BURST


def depth(binary: str) -> bool:
    with rig(binary) as bench:
        toml = policy("deep", key="global", algorithm="token-bucket", rate="1/h", on_limit="queue", max_waiting=10**6)
        gateway, sizes = bench.gateway(bench.app().port, bench.redis(), toml), []
        for seconds in (2, 8):
            bench.load(gateway.port, seconds, users(1))
            sizes.append(gateway.mib())
            print(f"queue of {queued(gateway):,}: gateway at {sizes[-1]:.0f} MiB")
        return sizes[1] < sizes[0] + 8


if __name__ == "__main__":
    weirgate = sys.argv[1]
    # 500 are gone in a moment, so the larger stock is the one that is still selling when a gateway is killed.
    held = [flash_sale(weirgate, 500, 10), flash_sale(weirgate, 40_000, BURST)]
    held += [pace(weirgate, "delay"), pace(weirgate, "queue")]
    sys.exit(0 if all([*held, depth(weirgate)]) else 1)
