"""Sends ever new clients, on ever new connections, and prints memory and descriptors ten times along the way."""

import argparse

from rig import policy, rig

CHURN = """
    local turn = os.time() * 1e6
    function request()
        turn = turn + 1
        local headers = { ["x-user"] = string.format("%.0f", turn), Connection = turn % 200 == 0 and "close" or nil }
        return wrk.format("GET", "/", headers)
    end"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    with rig(options.binary) as bench:
        toml = policy("each", key="header:x-user", rate="10/s") + policy("all", key="global", rate="20000/s")
        gateway = bench.gateway(bench.app().port, bench.redis(), toml)
        for tenth in range(1, 11):
            load = bench.load(gateway.port, options.seconds // 10, CHURN)
            print(
                f"{tenth * options.seconds // 10} s: {gateway.mib():.1f} MiB, {gateway.descriptors()} descriptors, "
                f"{load.per_second:,.0f} requests/s, {load.broken} broken",
                flush=True,
            )


if __name__ == "__main__":
    main()
