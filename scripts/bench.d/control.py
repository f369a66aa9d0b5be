#!/usr/bin/env python3
"""Measures what a million bans and 100,000 users cost: loading them, and deciding with them.

    scripts/bench.d/control.py target/release/weirgate

Linux only; needs redis-server, nginx and wrk. Exits with 1 if a figure misses its goal.
"""

import argparse
import contextlib
import hashlib
import http.client
import ipaddress
import itertools
import json
import re
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Word = bytes | str | int
FORMAT_VERSION = 1
FIRST_BANNED = ipaddress.IPv4Address("10.0.0.0")
LONGEST_COMMAND_MS = 50
KEPT_THROUGHPUT = 0.9
CALLER = {"x-api-key": "key-caller"}


class Redis:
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


@dataclass(frozen=True)
class Gateway:
    pid: int
    port: int
    admin_port: int
    start_seconds: float

    def memory_mib(self, field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) / 1024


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


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def get(port: int, path: str, headers: dict[str, str] | None = None) -> tuple[int, bytes]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


@contextlib.contextmanager
def running(command: list[str], is_ready: Callable[[], object]) -> Iterator[int]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 300
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, http.client.HTTPException):
                if is_ready():
                    break
            time.sleep(0.02)
        else:
            sys.exit(f"{command[0]} never became ready")
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def upstream(folder: Path, port: int) -> contextlib.AbstractContextManager[int]:
    paths = "".join(f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; keepalive_requests 100000000; {paths}\n"
        f"server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}\n"
    )
    return running(["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"], lambda: get(port, "/"))


@contextlib.contextmanager
def gateway(binary: str, folder: Path, prefix: str, redis_port: int, upstream_port: int) -> Iterator[Gateway]:
    port, admin_port = free_ports(2)
    config = folder / f"{prefix}.toml"
    config.write_text(
        f'listen = "127.0.0.1:{port}"\nupstream = "http://127.0.0.1:{upstream_port}"\n'
        f'admin.listen = "127.0.0.1:{admin_port}"\nclient.trusted_proxies = "127.0.0.1"\n'
        f'store.url = "redis://127.0.0.1:{redis_port}"\nstore.prefix = "{prefix}"\n'
        # A decision made without Redis would flatter the figure.
        'store.on_failure = "deny"\nstore.timeout = "5s"\n'
        'identity.api_key = "header:x-api-key"\nusers.caller.api_keys = "key-caller"\n'
        '[[policy]]\nname = "plan"\nkey = "user"\nrate = "10_000_000/s"\n'
    )
    started = time.monotonic()
    with running([binary, "serve", "--config", str(config)], lambda: get(admin_port, "/readyz")[0] == 200) as pid:
        yield Gateway(pid, port, admin_port, time.monotonic() - started)


def check_loaded(loaded: Gateway, bans: int, users: int) -> None:
    counted = json.loads(get(loaded.admin_port, "/v1/status")[1])["bans"]
    refusal, _ = get(loaded.port, "/", {"x-forwarded-for": str(FIRST_BANNED + bans - 1)})
    found, _ = get(loaded.admin_port, f"/v1/users/user-{users - 1}")
    if (counted, refusal, found) != (bans, 403, 200):
        sys.exit(f"not loaded: {counted} bans, {refusal} for a banned address and {found} for the last user")


def throughput(target: Gateway, seconds: int) -> float:
    headers = [word for name, value in CALLER.items() for word in ("-H", f"{name}: {value}")]
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", *headers, f"http://127.0.0.1:{target.port}/"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"some requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--bans", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=5, help="of each wrk run")
    parser.add_argument("--rounds", type=int, default=3, help="of wrk runs, whose median is reported")
    args = parser.parse_args()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis_port, upstream_port = free_ports(2)
        server = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", "", "--dir", str(folder)]
        stack.enter_context(running(server, lambda: Redis(redis_port).call("PING")))
        stack.enter_context(upstream(folder, upstream_port))
        redis = Redis(redis_port)
        write_records(redis, args.bans, args.users)
        empty = stack.enter_context(gateway(args.binary, folder, "empty", redis_port, upstream_port))

        redis.call("CONFIG", "SET", "slowlog-max-len", 1_000_000)
        redis.call("CONFIG", "SET", "slowlog-log-slower-than", 0)
        redis.call("SLOWLOG", "RESET")
        loaded = stack.enter_context(gateway(args.binary, folder, "loaded", redis_port, upstream_port))
        redis.call("CONFIG", "SET", "slowlog-log-slower-than", -1)
        longest_ms = max(entry[2] for entry in redis.call("SLOWLOG", "GET", 1_000_000)) / 1000
        check_loaded(loaded, args.bans, args.users)
        redis_memory = re.findall(rb"used_memory:(\d+)", redis.call("INFO", "memory"))[0]
        print(f"{args.bans:,} bans and {args.users:,} users take {int(redis_memory) / 2**20:.0f} MiB of Redis")
        print(f"ready in {loaded.start_seconds:.2f} s, against {empty.start_seconds:.2f} s with none")
        print(
            f"gateway memory {loaded.memory_mib('VmRSS'):.0f} MiB (peak {loaded.memory_mib('VmHWM'):.0f}), "
            f"against {empty.memory_mib('VmRSS'):.0f} MiB with none"
        )
        print(f"longest Redis command while loading: {longest_ms:.1f} ms (goal: at most {LONGEST_COMMAND_MS})")

        # In turns, so that a change in the machine's load falls on both.
        rounds = [(throughput(empty, args.seconds), throughput(loaded, args.seconds)) for _ in range(args.rounds)]
        without, with_all = map(statistics.median, zip(*rounds))
        kept = with_all / without
        print(f"{with_all:,.0f} req/s, against {without:,.0f} with none: {kept:.0%} (goal: {KEPT_THROUGHPUT:.0%})")
    return 0 if longest_ms <= LONGEST_COMMAND_MS and kept >= KEPT_THROUGHPUT else 1


if __name__ == "__main__":
    sys.exit(main())
