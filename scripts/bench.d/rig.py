"""Starts what the benchmarks need on loopback, sends load, and reads what each process used."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

SUBJECT_CORE, LOAD_CORE = 0, 1


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(what: str, holds: Callable[[], bool], seconds: int = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting until {what}")
        time.sleep(0.02)


def fetch(port: int, path: str, method: str = "GET", body: object = None, **headers: str) -> tuple[int, str]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        named = {"content-type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
        connection.request(method, path, None if body is None else json.dumps(body), named)
        response = connection.getresponse()
        return response.status, response.read().decode()


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    admin_port: int = 0

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def mib(self, field: str = "VmRSS") -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0]) / 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def redis(self, *words: str) -> str:
        return subprocess.check_output(["redis-cli", "-p", str(self.port), *words], text=True).strip()

    def metric(self, series: str) -> float:
        lines = fetch(self.admin_port, "/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float
    refused: int
    broken: int
    p50_ms: float
    p99_ms: float

    @property
    def per_second(self) -> float:
        return self.requests / self.seconds


@dataclass(frozen=True)
class Rig:
    binary: str
    folder: Path
    stack: contextlib.ExitStack

    def write(self, text: str, suffix: str) -> str:
        with tempfile.NamedTemporaryFile("w", suffix=suffix, dir=self.folder, delete=False) as file:
            file.write(text)
        return file.name

    def start(self, command: list[str], port: int, core: int | None, admin_port: int = 0) -> Server:
        pinned = command if core is None else ["taskset", "--cpu-list", str(core), *command]
        process = subprocess.Popen(pinned, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

        def listens() -> bool:
            if process.poll() is not None:
                raise SystemExit(f"did not start: {' '.join(command)}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(f"{' '.join(command)} listens", listens)
        return Server(process, port, admin_port)

    def redis(self, core: int | None = SUBJECT_CORE, settings: str = "") -> Server:
        port = free_port()
        text = f'port {port}\nbind 127.0.0.1\nsave ""\ndir {self.folder}\n{settings}'
        return self.start(["redis-server", self.write(text, ".conf")], port, core)

    def nginx(self, location: str, http: str = "", core: int | None = SUBJECT_CORE) -> Server:
        port = free_port()
        text = f"""
            load_module /usr/lib/nginx/modules/ndk_http_module.so;
            load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
            master_process off; daemon off; pid {self.folder}/{port}.pid;
            events {{ worker_connections 8192; }}
            http {{
                lua_package_path "/usr/share/lua/5.1/?.lua;;";
                access_log off; keepalive_requests 1000000000; {http}
                server {{ listen 127.0.0.1:{port} backlog=4096; location / {{ {location} }} }}
            }}"""
        return self.start(["nginx", "-e", os.devnull, "-c", self.write(text, ".conf")], port, core)

    def app(self) -> Server:
        return self.nginx(f"return 200 {'a' * 128};", core=LOAD_CORE)

    def gateway(self, upstream: int, redis: Server | None, toml: str, core: int | None = SUBJECT_CORE) -> Server:
        """Returns once it is ready. Its file is the last of its process's arguments."""
        port, admin_port = free_port(), free_port()
        head = f'listen = "127.0.0.1:{port}"\nupstream = "http://127.0.0.1:{upstream}"\n'
        head += f'admin.listen = "127.0.0.1:{admin_port}"\n'
        if redis:
            key = "cluster" if "cluster_enabled:1" in redis.redis("INFO", "cluster") else "url"
            # A decision made without Redis would flatter the figures.
            head += f'store.{key} = "redis://127.0.0.1:{redis.port}"\nstore.timeout = "2s"\nstore.on_failure = "deny"\n'
        gateway = self.start([self.binary, "serve", "--config", self.write(head + toml, ".toml")], port, core, admin_port)
        wait_until("the gateway is ready", lambda: fetch(admin_port, "/readyz")[0] == 200)
        return gateway

    def wrk(self, port: int, seconds: int, lua: str, connections: int = 128) -> subprocess.Popen[str]:
        """`lua` defines wrk's `request`. Pass the result to `finish`."""
        report = """
            function done(summary, latency)
                local errors = summary.errors
                print(summary.requests, summary.duration, errors.status,
                    errors.connect + errors.read + errors.write + errors.timeout,
                    latency:percentile(50), latency:percentile(99))
            end"""
        command = ["wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s", "--timeout=30s"]
        command += ["--script", self.write(lua + report, ".lua"), f"http://127.0.0.1:{port}"]
        return subprocess.Popen(["taskset", "--cpu-list", str(LOAD_CORE), *command], stdout=subprocess.PIPE, text=True)

    def load(self, port: int, seconds: int, lua: str, connections: int = 128) -> Load:
        return finish(self.wrk(port, seconds, lua, connections))


def finish(wrk: subprocess.Popen[str]) -> Load:
    requests, micros, refused, broken, p50, p99 = map(float, wrk.communicate()[0].splitlines()[-1].split())
    return Load(int(requests), micros / 1e6, int(refused), int(broken), p50 / 1e3, p99 / 1e3)


def users(count: int, path: str = "/api/items") -> str:
    """Requests from `count` users in turn, named in `x-user`."""
    return f"""
        local turn, made = 0, {{}}
        function request()
            turn = (turn + 1) % {count}
            local text = made[turn] or wrk.format("GET", "{path}", {{ ["x-user"] = "user" .. turn }})
            if {count} <= 100000 then made[turn] = text end
            return text
        end"""


def policy(name: str, **keys: object) -> str:
    return f'[[policy]]\nname = "{name}"\n' + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


@contextlib.contextmanager
def rig(binary: str) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Rig(binary, Path(folder), stack)
