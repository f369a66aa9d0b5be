"""Measures `weirgate replay`: lines a second, and peak memory on a log and on one four times as long."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

GOAL_LINES_A_SECOND = 500_000
GOAL_MEMORY_GROWTH = 1.5
LONGER = 4
START = 1_772_496_000
REQUESTS_A_SECOND = 200
ACTIVE_CLIENTS = 5_000
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
CONFIG = """
[[policy]]
name = "per-address"
rate = "100/min"

[[policy]]
name = "search"
match = { path = "/search" }
algorithm = "token-bucket"
rate = "20/min"
"""

Format = Callable[[int, str, str], str]


@dataclass
class Run:
    lines_a_second: float
    peak_mib: float


def combined(second: int, address: str, target: str) -> str:
    clock = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second))
    return f'{address} - - [{clock}] "GET {target} HTTP/1.1" 200 5120 "https://shop.example/" "{AGENT}"\n'


def nginx_json(second: int, address: str, target: str) -> str:
    clock = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(second))
    return (
        f'{{"time_iso8601":"{clock}","remote_addr":"{address}","request":"GET {target} HTTP/1.1",'
        f'"status":200,"body_bytes_sent":5120,"http_user_agent":"{AGENT}"}}\n'
    )


def write_log(path: Path, lines: int, line: Format) -> None:
    """A few clients are much busier than the rest, a new one comes every second, and lines are a little out of order."""
    chance = random.Random(1)
    with path.open("w") as log:
        for number in range(lines):
            elapsed = number // REQUESTS_A_SECOND
            client = elapsed // 60 * 60 + int(ACTIVE_CLIENTS * chance.random() ** 3)
            address = f"10.{client >> 16 & 255}.{client >> 8 & 255}.{client & 255}"
            target = f"/search?q={number % 977}" if chance.random() < 0.2 else f"/products/{number % 9973}"
            log.write(line(START + elapsed - int(5 * chance.random()), address, target))


def measure(binary: Path, folder: Path, lines: int, line: Format) -> Run:
    log, config = folder / "access.log", folder / "weirgate.toml"
    config.write_text(CONFIG)
    write_log(log, lines, line)
    started = time.perf_counter()
    with subprocess.Popen([binary, "replay", "--config", config, "--json", log], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status != 0 or json.loads(output)["requests"] != lines:
        sys.exit(f"the replay did not read all {lines:,} lines")
    return Run(lines / seconds, usage.ru_maxrss / 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--lines", type=int, default=1_000_000, help="in the shorter log (default: %(default)s)")
    arguments = parser.parse_args()
    met = True
    print(f"{'format':<12}{'lines':>12}{'lines/s':>12}{'peak MiB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, line in [("combined", combined), ("nginx JSON", nginx_json)]:
            runs = []
            for lines in (arguments.lines, arguments.lines * LONGER):
                run = measure(arguments.binary.resolve(), Path(folder), lines, line)
                print(f"{name:<12}{lines:>12,}{run.lines_a_second:>12,.0f}{run.peak_mib:>10.1f}", flush=True)
                runs.append(run)
            short, long = runs
            met &= long.lines_a_second >= GOAL_LINES_A_SECOND and long.peak_mib <= short.peak_mib * GOAL_MEMORY_GROWTH
    goal = f"{GOAL_LINES_A_SECOND:,} lines/s, and at most {GOAL_MEMORY_GROWTH}x the memory for {LONGER}x the lines"
    print(f"{'met' if met else 'missed'}: {goal}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
