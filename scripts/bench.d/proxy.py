"""Measures the proxy: memory while streaming, memory of idle connections, and reloads under load."""

import contextlib
import http.client
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig import Server, policy, rig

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


def connect(gateway: Server) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)


def streaming(gateway: Server) -> tuple[str, bool]:
    size = STREAMED_MIB * MIB
    with contextlib.closing(connect(gateway)) as connection:
        connection.request("PUT", "/", (BLOCK for _ in range(STREAMED_MIB)), {"content-length": str(size)})
        uploaded = int(connection.getresponse().read())
        connection.request("GET", f"/{STREAMED_MIB}")
        response = connection.getresponse()
        downloaded = sum(map(len, iter(lambda: response.read(MIB), b"")))
    peak = gateway.mib("VmHWM")
    text = f"{uploaded // MIB} MiB up and {downloaded // MIB} MiB down: peak memory {peak:.1f} MiB (goal: under 50)"
    return text, uploaded == downloaded == size and peak < 50


def idle_connections(gateway: Server) -> tuple[str, bool]:
    """Each connection makes a request first, so that it holds whatever buffers a used one does."""
    with contextlib.ExitStack() as held:
        for _ in range(IDLE_CONNECTIONS):
            connection = held.enter_context(contextlib.closing(connect(gateway)))
            connection.request("GET", "/0")
            connection.getresponse().read()
        still_open = gateway.descriptors() >= IDLE_CONNECTIONS
        peak = gateway.mib("VmHWM")
    text = f"{IDLE_CONNECTIONS:,} idle connections: peak memory {peak:.1f} MiB (goal: under 250)"
    return text, still_open and peak < 250


def reloads_under_load(gateway: Server) -> tuple[str, bool]:
    done = threading.Event()

    def client(_: int) -> list[bool]:
        """Sends requests with bodies, which the gateway would not repeat to hide a failure."""
        outcomes, connection = [], connect(gateway)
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

    config = Path(gateway.process.args[-1])
    original = config.read_text()
    with ThreadPoolExecutor(LOAD_CONNECTIONS) as pool:
        clients = pool.map(client, range(LOAD_CONNECTIONS))
        try:
            for step in range(RELOADS):
                config.write_text(original.replace("1000000/s", f"{2_000_000 + step}/s"))
                gateway.process.send_signal(signal.SIGHUP)
                time.sleep(0.25)
        finally:
            done.set()
        outcomes = [outcome for each in clients for outcome in each]
    reloads = int(gateway.metric('weirgate_config_reloads_total{result="success"}'))
    failed = outcomes.count(False)
    return f"{reloads} reloads under load: {failed} of {len(outcomes):,} requests failed (goal: 0)", reloads > 0 and failed == 0


def main(binary: str) -> int:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < IDLE_CONNECTIONS + 100:
        sys.exit(f"the hard limit on open files is {most_files}: raise it above {IDLE_CONNECTIONS + 100}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    upstream = Upstream(("127.0.0.1", 0), App)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    all_met = True
    for measure in (streaming, idle_connections, reloads_under_load):
        with rig(binary) as bench:
            toml = 'proxy.idle_timeout = "1h"\n' + policy("ample", rate="1000000/s")
            text, met = measure(bench.gateway(upstream.server_port, None, toml, core=None))
        print(text if met else f"{text} MISSED", flush=True)
        all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
