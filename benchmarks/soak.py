"""All kinds of work at a steady rate on PostgreSQL. Memory, open files and latency must stay flat."""

import argparse
import itertools
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from statistics import median, quantiles
from typing import Any, NamedTuple

import psutil
import psycopg

from benchmarks.server import Server
from benchmarks.tables import print_table
from tests.postgres import Cluster

_TOKEN = "a-secret-for-the-benchmark"
_NODES, _TENANTS, _USERS, _PERIODS = 40, 4, 10, 10
# No setting allows a retention of under a day, and nothing is swept in the hour after a start.
_SERVE = """
import app.settings, app.store.retention
app.store.retention.HOUR = 60_000
class Settings(app.settings.Settings):
    retention_days: float = 1 / 1440
app.settings.Settings = Settings
from app.cli.main import main
main()
"""
_HISTORY = (("events", "time_ms"), *((one, "retired_ms") for one in ("reservations", "dags", "receipts")))
_SUMMARIES = "summaries/pools/default"
_READS = (
    *("reservations", "dags", "series", "nodes", "pools", "tenants", "tokens", "slice-banks", "task-kinds"),
    *("usage?by=user", "events", "configuration", "pools/default/availability", "nodes/n0"),
    *(f"{_SUMMARIES}/{name}" for name in ("load", "nodes", "queue", "timeline")),
    *(f"summaries/{name}" for name in ("attention", "reservations", "dags", "nodes/n0", "bridges")),
)


class _ForgetfulServer(Server):
    """It keeps history for a minute."""

    def spawn(self) -> None:
        command = [sys.executable, "-c", _SERVE, "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(command, env=self.environment)


class Period(NamedTuple):
    requests: int
    memory_mib: float
    open_files: int
    threads: int
    unswept_rows: int
    """Of history that is three minutes old."""
    cpu_ms: float
    """The server's, for a request."""
    p50_ms: float
    p99_ms: float


_MOST_GROWTH = {
    "memory_mib": 1.05,
    "open_files": 1.25,
    "threads": 1.25,
    "unswept_rows": 1.5,
    "cpu_ms": 1.25,
    "p50_ms": 1.5,
}
"""From the middle of the run to its end."""


class Work:
    """Each story ends what it books, or leaves that to a timer."""

    def __init__(self, server: Server, rate: float) -> None:
        self.latencies_ms: list[float] = []
        self._http, self._pause, self._due = server.http, 1 / rate, 0.0
        self._dice, self._numbers = random.Random(1), itertools.count()
        capacity = {"cpu": 64, "memory": "256Gi", "gpu": 8}
        racks = [{"name": f"n{n}", "labels": {"rack": f"r{n // 8}"}} for n in range(_NODES)]
        server.register([{**node, "capacity": capacity} for node in racks])
        self.send("PUT", "pools/small", {}, 201)
        small = {"pool": "small", "capacity": {"cpu": 8}, "heartbeat_timeout": "1h"}
        self.send("PUT", "nodes/small", small, 201)
        for number in range(_TENANTS):
            limits = {"quotas": {"default": {"gpu": 200}}, "budgets": {"default": {"cpu": 10**6}}}
            self.send("PUT", f"tenants/t{number}", {**limits, "max_priority": 10}, 201)
        self.send("PUT", "slice-banks/bank", {"block": {"memory": "2Gi"}, "slice": {"memory": "1Gi"}}, 201)

    def send(self, method: str, path: str, body: object = None, *statuses: int, **headers: str) -> Any:
        time.sleep(max(self._due - time.monotonic(), 0))
        self._due = time.monotonic() + self._pause
        reply = self._http.request(method, f"/v1/{path}", json=body, headers=headers)
        if reply.status_code not in (statuses or (200,)):
            raise SystemExit(f"{method} {path} {body} answered {reply.status_code}: {reply.text}")
        self.latencies_ms.append(1000 * reply.elapsed.total_seconds())
        return reply.json()

    def round(self) -> None:
        self.forms()
        self.lease()
        self.queue()
        self.parent()
        self.series()
        self.dag()
        self.slices()
        self.observed()
        self.nodes()
        self.reads()

    def forms(self) -> None:
        wide = {"resources": {"gpu": 2, "cpu": 4}, "count": 4}
        for form in (
            {"resources": {"gpu": 0.25}},
            {"start": _soon(5)},
            {"when_full": "later", "min_duration": 5},
            {**wide, "same": "rack", "apart": "node"},
            {**wide, "near": ["rack"], "min_count": 2},
            {"resources": None, "groups": [{**wide, "name": "a"}, {"resources": {"cpu": 2}, "name": "b"}]},
            {"resources": None, "alternatives": [{"resources": {"gpu": 1}}, {"resources": {"cpu": 8}}]},
        ):
            self._book(form)
        self.send("POST", "reservations", self._request({"resources": {"gpu": 8}, "count": _NODES}), 403, 409)
        self.send("POST", "reservations?dry_run=true", self._request({}))
        key = {"Idempotency-Key": f"k{next(self._numbers)}"}
        batch = self.send("POST", "reservations/batch", {"requests": [self._request({})] * 10}, **key)
        ids = [result["reservation"]["id"] for result in batch["results"]]
        self.send("POST", "reservations/release", {"ids": ids[:5]})

    def lease(self) -> None:
        path = self._book({"ttl": 15, "duration": "1h"})
        revision = self.send("POST", f"{path}/renew?after=0")["revision"]
        self.send("POST", f"{path}/renew?after={revision}&wait=0.01")
        self.send("PATCH", path, {"duration": "30m"})

    def queue(self) -> None:
        whole = {"pool": "small", "resources": {"cpu": 8}, "duration": "1h"}
        self._book({**whole, "preemptible": True})
        evictor = self._book({**whole, "priority": 5, "when_full": "preempt"})
        waiting = [self._book({**whole, "when_full": "queue"}, 202) for _ in range(2)]
        self.send("GET", f"{waiting[0]}?wait=0.01")
        for path in (evictor, *waiting):
            self.send("DELETE", path)

    def parent(self) -> None:
        path = self._book({"resources": {"cpu": 8}, "count": 2, "open_to": ["t0"], "tenant": "t0"})
        inside = {"within": path.partition("/")[2], "tenant": "t0", "resources": {"cpu": 1}, "duration": 5}
        self._book(inside)
        self._book({**inside, "resources": {"cpu": 8}, "count": 2, "when_full": "queue"}, 201, 202)

    def series(self) -> None:
        first = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M")
        series = {"first": first, "rrule": "FREQ=HOURLY;COUNT=5", "reservation": self._request({})}
        self.send("DELETE", f"series/{self.send('POST', 'series', series, 201)['id']}")

    def dag(self) -> None:
        needs = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
        dag = {
            "tasks": [{"id": task, "needs": needed, "kind": task} for task, needed in needs.items()],
            "defaults": {"resources": {"cpu": 2}, "duration": 600, "retry": {"max_retries": 1}},
            "open": True,
            "learn": True,
            "workflow": "soak",
            **self._owner(),
        }
        path = f"dags/{self.send('POST', 'dags', dag, 201)['id']}"
        self.send("POST", f"{path}/tasks", {"tasks": [{"id": "e", "needs": ["d"], "duration": 60}]})
        self.send("PATCH", path, {"open": False})
        self.send("POST", f"{path}/tasks/a/report", {"status": "failed"})
        for task in "abcde":
            self.send("GET", f"{path}/tasks?state=ready&wait=5")
            for status in ("started", "succeeded"):
                report = {"status": status, "attempt": int(task == "a")}
                self.send("POST", f"{path}/tasks/{task}/report", report)
        self.send("POST", "dags", {**dag, "ttl": 20}, 201)

    def slices(self) -> None:
        for _ in range(2):
            path = f"slice-banks/bank/slices/h{next(self._numbers)}"
            self.send("PUT", f"{path}?ttl=20", None, 201)
        self.send("DELETE", path)

    def observed(self) -> None:
        hold = {**self._owner(), "end": _soon(20), "placements": [{"node": "n1", "resources": {"cpu": 1}}]}
        self.send("POST", "reservations/observed", {"holds": [hold]})
        self.send("PUT", "pools/default/bridge", {"scheduler": "slurm"})

    def nodes(self) -> None:
        name = f"visitor-{next(self._numbers)}"
        self.send(
            "PUT", f"nodes/{name}", {"capacity": {"cpu": 4, "memory": "1Gi"}, "labels": {"host": name}}, 201
        )
        self._book({"selector": {"host": name}, "on_node_loss": "move"})
        self.send("PATCH", f"nodes/{name}", {"state": "down"})
        self.send("DELETE", f"nodes/{name}?force=true")
        drained = f"nodes/n{self._dice.randrange(2, _NODES)}"
        self.send("PATCH", drained, {"state": "draining"})
        self.send("PATCH", drained, {"state": None})
        self.send("POST", "nodes/small/heartbeat")

    def reads(self) -> None:
        token = self.send("POST", "tokens", {"tenant": "t0", "role": "viewer"}, 201)
        self.send("GET", "whoami", Authorization=f"Bearer {token['token']}")
        self.send("DELETE", f"tokens/{token['id']}")
        for path in _READS:
            self.send("GET", path)
        self._http.get("/metrics").raise_for_status()
        with self._http.stream("GET", "/v1/events/stream") as abandoned:
            abandoned.raise_for_status()

    def _owner(self) -> dict[str, str]:
        return {"tenant": f"t{self._dice.randrange(_TENANTS)}", "user": f"u{self._dice.randrange(_USERS)}"}

    def _request(self, form: dict[str, Any]) -> dict[str, Any]:
        """No two are alike, so that a cache without a bound shows."""
        resources = {"cpu": 1, "memory": f"{self._dice.randrange(2**10, 2**20)}Ki"}
        return {"resources": resources, "duration": self._dice.randint(20, 40), **self._owner(), **form}

    def _book(self, form: dict[str, Any], *statuses: int) -> str:
        booked = self.send("POST", "reservations", self._request(form), *statuses or (201,))
        return f"reservations/{booked['id']}"


def _soon(seconds: int) -> str:
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@contextmanager
def following_events(server: Server) -> Iterator[None]:
    stop = threading.Event()

    def follow() -> None:
        with server.http.stream("GET", "/v1/events/stream") as stream:
            if not any(stop.is_set() for _ in stream.raise_for_status().iter_lines()):
                raise SystemExit("The stream of events ended.")

    with ThreadPoolExecutor(1) as threads:
        follower = threads.submit(follow)
        try:
            yield
        finally:
            stop.set()
    follower.result()


def measure(server: Server, work: Work, seconds: float) -> Period:
    """Whole rounds only, so that every period has the same mix of requests."""
    work.latencies_ms.clear()
    cpu_seconds, deadline = server.cpu_seconds(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        work.round()
    requests, process = len(work.latencies_ms), psutil.Process(server.process.pid)
    with psycopg.connect(server.database_url) as connection:
        query = "SELECT count(*) FROM {} WHERE {} < (SELECT time_ms - 180000 FROM head)"
        rows = sum(count for place in _HISTORY for (count,) in connection.execute(query.format(*place)))
    cuts = quantiles(work.latencies_ms, n=100)
    cpu_ms = (server.cpu_seconds() - cpu_seconds) * 1000 / requests
    memory_mib = server.memory_bytes() / 2**20
    return Period(
        requests, memory_mib, process.num_fds(), process.num_threads(), rows, cpu_ms, cuts[49], cuts[98]
    )


def growing(periods: list[Period]) -> Iterator[str]:
    """The first periods are passed over, since caches fill and the planner is compiled then."""
    for name, most in _MOST_GROWTH.items():
        figures = [getattr(period, name) for period in periods]
        middle, end = median(figures[-7:-4]), median(figures[-3:])
        if end > most * middle:
            yield f"{name} grew from {middle:,.1f} to {end:,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="caches take about 10 to fill")
    parser.add_argument("--rate", type=float, default=12, help="requests a second")
    options = parser.parse_args()
    periods: list[Period] = []

    def rows() -> Iterator[tuple[object, ...]]:
        began = time.monotonic()
        for _ in range(_PERIODS):
            periods.append(measure(server, work, options.minutes * 60 / _PERIODS))
            yield f"{(time.monotonic() - began) / 60:.1f}", *periods[-1]

    with Cluster() as cluster, _ForgetfulServer(cluster.new_database(), admin_token=_TOKEN) as server:
        work = Work(server, options.rate)
        figures = ("Requests", "MiB", "Open files", "Threads", "Unswept rows", "CPU ms a request")
        with following_events(server):
            print_table("Soak", ("Minute", *figures, "p50, ms", "p99, ms"), rows())
    if grown := list(growing(periods)):
        raise SystemExit(f"Not flat: {'; '.join(grown)}.")


if __name__ == "__main__":
    main()
