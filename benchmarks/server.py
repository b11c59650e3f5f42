"""A `berth serve` process on loopback, for benchmarks and for tests that signal or kill it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.postgres import free_port

_STARTUP_SECONDS = 180


class Server:
    """`http` is a client for it. Keyword arguments are settings, such as `max_backlog=10`."""

    def __init__(self, database_url: str, **settings: object) -> None:
        self.database_url = database_url
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        token = settings.get("admin_token")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=600, trust_env=False)
        settings = {"log_level": "warning", **settings, "database_url": database_url}
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("BERTH_")
        }
        self.environment |= {f"BERTH_{name.upper()}": str(value) for name, value in settings.items()}

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        self.stop()

    def start(self) -> float:
        """Returns the seconds until it was ready."""
        began = time.perf_counter()
        self.spawn()
        self.wait_until_ready()
        return time.perf_counter() - began

    def spawn(self) -> None:
        command = [Path(sys.executable).with_name("berth"), "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(command, env=self.environment)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _STARTUP_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get("/readyz").status_code == 200:
                    return
            time.sleep(0.02)
        self.stop(signal.SIGKILL)
        raise RuntimeError("The server did not become ready")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        self.process.wait(60)

    def restart(self) -> float:
        self.stop()
        return self.start()

    def memory_bytes(self) -> int:
        return int(psutil.Process(self.process.pid).memory_info().rss)

    def cpu_seconds(self) -> float:
        times = psutil.Process(self.process.pid).cpu_times()
        return times.user + times.system

    def register(self, nodes: list[dict[str, object]]) -> None:
        for first in range(0, len(nodes), 10_000):
            self.http.post("/v1/nodes", json={"nodes": nodes[first : first + 10_000]}).raise_for_status()

    def listing(self, path: str, **query: str) -> Iterator[dict]:
        """Every item of a list, across its pages."""
        page = {"next": None}
        while True:
            cursor = {"cursor": page["next"]} if page["next"] else {}
            page = self.http.get(path, params={"limit": 1000, **query, **cursor}).raise_for_status().json()
            yield from page["items"]
            if not page["next"]:
                return


def wait_until_answering(url: str) -> None:
    """For a server that Berth is measured beside. Any answer will do."""
    deadline = time.monotonic() + _STARTUP_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            httpx.get(url, trust_env=False)
            return
        time.sleep(0.05)
    raise SystemExit(f"Nothing answers at {url}.")


@contextmanager
def on_sqlite(**settings: object) -> Iterator[Server]:
    """A server on a new SQLite file. The file is under the working folder, as /tmp may not be on a disk."""
    Path("build").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir="build") as folder,
        Server(f"sqlite:///{folder}/berth.db", **settings) as server,
    ):
        yield server
