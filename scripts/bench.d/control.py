"""Measures what a million bans and 100,000 users cost: loading them, and deciding with them."""

import hashlib
import ipaddress
import itertools
import json
import re
import socket
import statistics
import struct
import sys
import time
from collections.abc import Iterable
from typing import Any

from rig import Rig, Server, fetch, policy, rig

Word = bytes | str | int
FORMAT_VERSION = 1
FIRST_BANNED = ipaddress.IPv4Address("10.0.0.0")
LONGEST_COMMAND_MS = 50
KEPT_THROUGHPUT = 0.9
BANS, USERS = 1_000_000, 100_000
AS_CALLER = 'wrk.headers["x-api-key"] = "key-caller"'


class Redis:
    """Just enough of a client to send binary records."""

    def __init__(self, port: int) -> None:
        self.stream = socket.create_connection(("127.0.0.1", port), timeout=60).makefile("rwb")

    def call(self, *words: Word) -> Any:
        encoded = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        self.stream.write(b"*%d\r\n" % len(encoded) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in encoded))
        self.stream.flush()
        return self.reply()

    def reply(self) -> Any:
        line = self.stream.readline()
        kind, text = line[:1], line[1:-2]
        if kind == b"*":
            return [self.reply() for _ in range(int(text))]
        if kind == b"$":
            return self.stream.read(int(text) + 2)[:-2] if int(text) >= 0 else None
        if kind not in (b":", b"+"):
            sys.exit(f"Redis answered {line!r}")
        return int(text) if kind == b":" else text

    def fill(self, command: str, name: str, pairs: Iterable[tuple[Word, Word]]) -> None:
        words = itertools.chain.from_iterable(pairs)
        while chunk := list(itertools.islice(words, 4000)):
            self.call(command, f"loaded:{{=control}}:{name}", *chunk)


def write_records(redis: Redis, bans: int, users: int) -> None:
    """In the formats of src/store/ban.rs and src/control/mod.rs."""
    ends = int(time.time() * 1000) + 86_400_000
    ban = struct.pack("<BddB", FORMAT_VERSION, ends, 1, len(b"plan")) + b"plan"
    targets = [f"ip:{FIRST_BANNED + number}" for number in range(bans)]
    redis.fill("HSET", "bans", ((target, ban) for target in targets))
    redis.fill("ZADD", "ban-ends", ((ends, target) for target in targets))

    def user(number: int) -> tuple[str, bytes]:
        digest = hashlib.sha256(f"key-{number}".encode()).hexdigest()
        record = json.dumps({"tier": "premium", "api_keys": [f"sha256:{digest}"]})
        return f"user-{number}", bytes([FORMAT_VERSION]) + record.encode()

    redis.fill("HSET", "users", map(user, range(users)))


def gateway(bench: Rig, app: Server, redis: Server, prefix: str) -> Server:
    toml = f'store.prefix = "{prefix}"\nclient.trusted_proxies = "127.0.0.1"\n'
    toml += 'identity.api_key = "header:x-api-key"\nusers.caller.api_keys = "key-caller"\n'
    return bench.gateway(app.port, redis, toml + policy("plan", key="user", rate="10_000_000/s"))


def check_loaded(loaded: Server) -> None:
    counted = json.loads(fetch(loaded.admin_port, "/v1/status")[1])["bans"]
    refusal, _ = fetch(loaded.port, "/", x_forwarded_for=str(FIRST_BANNED + BANS - 1))
    found, _ = fetch(loaded.admin_port, f"/v1/users/user-{USERS - 1}")
    if (counted, refusal, found) != (BANS, 403, 200):
        sys.exit(f"not loaded: {counted} bans, {refusal} for a banned address and {found} for the last user")


def throughput(bench: Rig, target: Server) -> float:
    load = bench.load(target.port, 1, AS_CALLER)
    if load.refused or load.broken:
        sys.exit(f"some requests failed: {load}")
    return load.per_second


def main(binary: str) -> bool:
    with rig(binary) as bench:
        app, server = bench.app(), bench.redis()
        redis = Redis(server.port)
        write_records(redis, BANS, USERS)
        empty = gateway(bench, app, server, "empty")

        redis.call("CONFIG", "SET", "slowlog-max-len", 1_000_000)
        redis.call("CONFIG", "SET", "slowlog-log-slower-than", 0)
        started = time.monotonic()
        loaded = gateway(bench, app, server, "loaded")
        seconds = time.monotonic() - started
        redis.call("CONFIG", "SET", "slowlog-log-slower-than", -1)
        longest_ms = max(entry[2] for entry in redis.call("SLOWLOG", "GET", 1_000_000)) / 1000
        check_loaded(loaded)
        redis_mib = int(re.findall(rb"used_memory:(\d+)", redis.call("INFO", "memory"))[0]) / 2**20
        print(f"{BANS:,} bans and {USERS:,} users: {redis_mib:.0f} MiB of Redis, {loaded.mib('VmHWM'):.0f} MiB of gateway")
        print(f"ready in {seconds:.1f} s; longest Redis command {longest_ms:.1f} ms (goal: at most {LONGEST_COMMAND_MS})")

        # In turns, so that a change in the machine's load falls on both.
        kept = statistics.median(throughput(bench, loaded) / throughput(bench, empty) for _ in range(11))
        print(f"{kept:.0%} of the throughput with none (goal: {KEPT_THROUGHPUT:.0%})")
    return longest_ms <= LONGEST_COMMAND_MS and kept >= KEPT_THROUGHPUT


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1]) else 1)
