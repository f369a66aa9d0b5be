#!/usr/bin/env python3
"""Measures the proxy on loopback: memory while streaming, memory of idle connections, and reloads under load.

    scripts/bench.d/proxy.py target/release/weirgate

Linux only. Exits with 1 if a figure misses its goal.
"""

import argparse
import contextlib
import http.client
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MIB = 1 << 20
BLOCK = bytes(MIB)
STREAMED_MIB = 1024
IDLE_CONNECTIONS = 10_000
LOAD_CONNECTIONS = 32
RELOADS = 20


class App(BaseHTTPRequestHandler):
    """GET /N sends N MiB. PUT discards its body and answers with the number of bytes in it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def start_response(self, length: int) -> None:
        self.send_response(200)
        self.send_header("content-length", str(length))
        self.end_headers()

    def do_GET(self) -> None:
        blocks = int(self.path[1:])
        self.start_response(blocks * MIB)
        for _ in range(blocks):
            self.wfile.write(BLOCK)

    def do_PUT(self) -> None:
        length, received = int(self.headers["content-length"]), 0
        while received < length and (block := self.rfile.read(min(MIB, length - received))):
            received += len(block)
        answer = str(received).encode()
        self.start_response(len(answer))
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 512


@dataclass(frozen=True)
class Gateway:
    process: subprocess.Popen[bytes]
    port: int
    admin_port: int
    config: Path

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def admin(self, path: str) -> str:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=60)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def running(binary: str, upstream: int) -> Iterator[Gateway]:
    with tempfile.TemporaryDirectory() as folder:
        port, admin_port = free_ports(2)
        config = Path(folder) / "weirgate.toml"
        config.write_text(
            f'listen = "127.0.0.1:{port}"\nupstream = "http://127.0.0.1:{upstream}"\n'
            f'admin.listen = "127.0.0.1:{admin_port}"\nproxy.idle_timeout = "1h"\n'
            '[[policy]]\nname = "ample"\nrate = "1000000/s"\n'
        )
        process = subprocess.Popen([binary, "serve", "--config", str(config)], stderr=subprocess.DEVNULL)
        gateway = Gateway(process, port, admin_port, config)
        try:
            for _ in range(200):
                with contextlib.suppress(OSError):
                    if gateway.admin("/readyz") == "ok\n":
                        break
                time.sleep(0.05)
            else:
                sys.exit("the gateway never became ready")
            yield gateway
        finally:
            process.kill()
            process.wait()


def streaming(gateway: Gateway) -> tuple[str, bool]:
    size = STREAMED_MIB * MIB
    with contextlib.closing(gateway.connect()) as connection:
        connection.request("PUT", "/", (BLOCK for _ in range(STREAMED_MIB)), {"content-length": str(size)})
        uploaded = int(connection.getresponse().read())
        connection.request("GET", f"/{STREAMED_MIB}")
        response = connection.getresponse()
        downloaded = sum(map(len, iter(lambda: response.read(MIB), b"")))
    peak = gateway.peak_mib()
    text = f"{uploaded // MIB} MiB up and {downloaded // MIB} MiB down: peak memory {peak:.1f} MiB (goal: under 50)"
    return text, uploaded == downloaded == size and peak < 50


def idle_connections(gateway: Gateway) -> tuple[str, bool]:
    """Each connection makes a request first, so that it holds whatever buffers a used one does."""
    with contextlib.ExitStack() as held:
        for _ in range(IDLE_CONNECTIONS):
            connection = held.enter_context(contextlib.closing(gateway.connect()))
            connection.request("GET", "/0")
            connection.getresponse().read()
        still_open = len(list(Path(f"/proc/{gateway.process.pid}/fd").iterdir())) >= IDLE_CONNECTIONS
        peak = gateway.peak_mib()
    text = f"{IDLE_CONNECTIONS:,} idle connections: peak memory {peak:.1f} MiB (goal: under 250)"
    return text, still_open and peak < 250


def reloads_under_load(gateway: Gateway) -> tuple[str, bool]:
    done = threading.Event()

    def client(_: int) -> list[bool]:
        """Sends requests with bodies, which the gateway would not repeat to hide a failure."""
        outcomes, connection = [], gateway.connect()
        while not done.is_set():
            try:
                connection.request("PUT", "/", b"order")
                response = connection.getresponse()
                outcomes.append((response.status, response.read(), response.will_close) == (200, b"5", False))
            except (OSError, http.client.HTTPException):
                outcomes.append(False)
                connection.close()
        connection.close()
        return outcomes

    original = gateway.config.read_text()
    with ThreadPoolExecutor(LOAD_CONNECTIONS) as pool:
        clients = pool.map(client, range(LOAD_CONNECTIONS))
        try:
            for step in range(RELOADS):
                gateway.config.write_text(original.replace("1000000/s", f"{2_000_000 + step}/s"))
                gateway.process.send_signal(signal.SIGHUP)
                time.sleep(0.25)
        finally:
            done.set()
        outcomes = [outcome for each in clients for outcome in each]
    reloads = int(re.findall(r'reloads_total{result="success"} (\d+)', gateway.admin("/metrics"))[0])
    failed = outcomes.count(False)
    return f"{reloads} reloads under load: {failed} of {len(outcomes):,} requests failed (goal: 0)", reloads > 0 and failed == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", help="the weirgate binary")
    binary = parser.parse_args().binary
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < IDLE_CONNECTIONS + 100:
        sys.exit(f"the hard limit on open files is {most_files}: raise it above {IDLE_CONNECTIONS + 100}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    upstream = Upstream(("127.0.0.1", 0), App)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    all_met = True
    for measure in (streaming, idle_connections, reloads_under_load):
        with running(binary, upstream.server_port) as gateway:
            text, met = measure(gateway)
        print(text if met else f"{text} MISSED", flush=True)
        all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
