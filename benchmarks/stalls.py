"""How long another client's small booking waits while Berth works on a hard or a large request."""

import argparse
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Any

import httpx

from benchmarks import dag_changes
from benchmarks.dag_scale import CAPACITY
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

HOUR = 3_600
_TAINT = {"key": "bystander"}
_SMALL = {"resources": {"cpu": "1m"}, "duration": 60, "nodes": ["bystander"], "tolerations": [_TAINT]}
_SETTLING_SECONDS = 0.5
Body = dict[str, Any]
Steps = Iterator[tuple[str, Callable[[], object]]]
"""A case sets its scene, and then yields each step to time, with its name."""


def book_small(http: httpx.Client) -> float:
    """The seconds that one small booking takes."""
    began = time.perf_counter()
    http.post("/v1/reservations", json=_SMALL).raise_for_status()
    return time.perf_counter() - began


def _keep_booking(url: str, stop: Any, longest: Any) -> None:
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        while not stop.wait(0.005):
            longest.value = max(longest.value, book_small(http))


@contextmanager
def bystander(server: Server) -> Iterator[Any]:
    """A client in a process of its own, so that reading a large reply here does not count as its wait."""
    stop, longest = multiprocessing.Event(), multiprocessing.Value("d", 0.0)
    process = multiprocessing.Process(target=_keep_booking, args=(server.url, stop, longest))
    process.start()
    try:
        while not longest.value and process.is_alive():
            time.sleep(0.01)
        yield longest
    finally:
        stop.set()
        process.join()
    if process.exitcode:
        raise SystemExit("A small booking was refused.")


def measure(case: Callable[[Server], Steps]) -> Iterator[Row]:
    with on_sqlite(log_level="error") as server:
        server.register([{"name": "bystander", "capacity": {"cpu": 1_000}, "taints": [_TAINT]}])
        lone = median(book_small(server.http) for _ in range(200))
        for name, step in case(server):
            with bystander(server) as longest:
                began = time.perf_counter()
                answer = step()
                took = time.perf_counter() - began
                time.sleep(_SETTLING_SECONDS)
            memory = server.memory_bytes() >> 20
            yield (
                name,
                answer,
                took,
                memory,
                lone * 1000,
                round(longest.value * 1000),
                round(longest.value / lone),
            )


def fleet(server: Server, count: int, rack: int = 16) -> list[str]:
    capacity = {"cpu": 64, "memory": "256Gi", "gpu": 8}
    nodes = [
        {
            "name": f"n{n:05}",
            "capacity": capacity,
            "labels": {"rack": f"r{n // rack}", "row": f"w{n // 1000}"},
        }
        for n in range(count)
    ]
    server.register(nodes)
    return [node["name"] for node in nodes]


def in_hours(hours: float) -> str:
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat()


def send(server: Server, method: str, path: str, body: Body | None = None) -> Callable[[], object]:
    """A step that answers with its status and, for a refusal, its code."""

    def step() -> object:
        reply = server.http.request(method, f"/v1/{path}", json=body)
        return f"{reply.status_code} {reply.json()['code']}" if reply.is_error else reply.status_code

    return step


def book_all(server: Server, requests: list[Body]) -> list[str]:
    ids = []
    for first in range(0, len(requests), 1_000):
        reply = server.http.post("/v1/reservations/batch", json={"requests": requests[first : first + 1_000]})
        ids += [result["reservation"]["id"] for result in reply.raise_for_status().json()["results"]]
    return ids


def tight_gang(server: Server) -> Steps:
    """Each node has 6 cards free for a day, so it takes one member of 4, or two of 3."""
    dice, nodes = random.Random(1), fleet(server, 120)
    held = [{"resources": {"gpu": 2}, "nodes": [node], "duration": 24 * HOUR} for node in nodes]
    short = [
        {
            "resources": {"cpu": 4},
            "nodes": [dice.choice(nodes)],
            "start": in_hours(dice.uniform(0, 20)),
            "duration": 600,
        }
        for _ in range(520)
    ]
    ids = book_all(server, held + short)
    gang = {
        "groups": [
            {"name": "large", "count": 80, "resources": {"gpu": 4, "cpu": 8}},
            {"name": "small", "count": 90, "resources": {"gpu": 3, "cpu": 8}},
            {"name": "loader", "count": 20, "resources": {"cpu": 16}},
        ],
        "duration": HOUR,
    }
    yield "A gang of 190 that just misses, on 120 nodes", send(server, "POST", "reservations", gang)
    yield "That gang, queued", send(server, "POST", "reservations", gang | {"when_full": "queue"})
    yield (
        "20 releases while it waits",
        lambda: [send(server, "DELETE", f"reservations/{one}")() for one in ids[-20:]][-1],
    )


def booked_deep(server: Server) -> Steps:
    dice, nodes = random.Random(2), fleet(server, 5_000)
    book_all(
        server,
        [
            {
                "resources": {"cpu": 48},
                "nodes": [node],
                "start": in_hours(turn * 1.5 + dice.uniform(0, 0.4)),
                "duration": HOUR,
            }
            for node in nodes
            for turn in range(12)
        ],
    )
    groups = [
        {"name": f"g{n}", "count": 4, "resources": {"cpu": 32 + n / 100}, "same": "rack"} for n in range(300)
    ]
    later = {"groups": groups, "duration": 2 * HOUR, "when_full": "later"}
    yield (
        "`later` for 300 groups by rack, on 5,000 nodes booked 12 deep",
        send(server, "POST", "reservations", later),
    )
    drain = {"state": "draining"}
    yield (
        "Draining 1,000 of them, as a dry run",
        send(server, "PATCH", "nodes?selector=row=w1&dry_run=true", drain),
    )
    yield "Draining them", send(server, "PATCH", "nodes?selector=row=w1", drain)
    yield "Returning them", send(server, "PATCH", "nodes?selector=row=w1", {"state": "ready"})


def distinct_groups(server: Server) -> Steps:
    fleet(server, 5_000)
    for count, name in ((10_000, "10,000 distinct groups on 5,000 nodes"), (100_000, "100,000 of them")):
        groups = [{"name": f"g{n}", "resources": {"cpu": f"{1_000 + n}m"}} for n in range(count)]
        yield name, send(server, "POST", "reservations", {"groups": groups, "duration": HOUR})


def wide_batches(server: Server) -> Steps:
    fleet(server, 5_000)
    gang = {"resources": {"cpu": "100m"}, "count": 1_000, "duration": HOUR}
    batch = {"requests": [gang] * 100}
    yield (
        "A batch of 100 gangs of 1,000, as a dry run",
        send(server, "POST", "reservations/batch?dry_run=true", batch),
    )
    yield "That batch", send(server, "POST", "reservations/batch", batch)
    yield "Listing them", send(server, "GET", "reservations?limit=1000")
    ids = [one["id"] for one in server.listing("/v1/reservations") if len(one["placements"]) > 1]
    yield "Releasing them", send(server, "POST", "reservations/release", {"ids": ids})
    yield (
        "A batch of 1,000 such gangs",
        send(server, "POST", "reservations/batch", {"requests": [gang] * 1_000}),
    )


def deep_queue(server: Server) -> Steps:
    held = book_all(
        server, [{"resources": {"cpu": 64}, "nodes": [node], "duration": HOUR} for node in fleet(server, 100)]
    )
    shapes = [
        {"resources": {"cpu": f"{2_000 + n}m"}, "duration": 20_000 - n, "when_full": "queue"}
        for n in range(10_000)
    ]
    yield "Queueing 10,000 distinct shapes", lambda: len(book_all(server, shapes))
    yield "Listing them", lambda: len(list(server.listing("/v1/reservations", state="queued")))
    yield "Releasing all that they wait for", send(server, "POST", "reservations/release", {"ids": held})


def large_dag(server: Server) -> Steps:
    dag_changes.prepare(server)
    (blocker,) = book_all(server, [{"resources": CAPACITY, "count": dag_changes.NODES, "duration": HOUR}])
    yield "Admitting a DAG of 20,000 tasks", send(server, "POST", "dags", dag_changes.layered(20_000))
    dag = f"dags/{next(server.listing('/v1/dags'))['id']}"
    yield "Releasing what it waits behind", send(server, "DELETE", f"reservations/{blocker}")
    yield "Reading it", send(server, "GET", dag)
    yield "Adding 100 tasks", send(server, "POST", f"{dag}/tasks", dag_changes.addition("a", "t19999"))
    yield "Cancelling it", send(server, "DELETE", dag)


def long_series(server: Server) -> Steps:
    fleet(server, 1_000)
    series = {
        "first": in_hours(1),
        "rrule": "FREQ=HOURLY;COUNT=1000",
        "reservation": {"resources": {"gpu": 8}, "count": 4, "duration": HOUR},
    }
    yield "A series of 1,000 gangs", send(server, "POST", "series", series)
    (booked,) = server.listing("/v1/series")
    yield "Releasing it", send(server, "DELETE", f"series/{booked['id']}")


def full_parent(server: Server) -> Steps:
    fleet(server, 200)
    window = {"start": in_hours(1), "duration": 24 * HOUR}
    (parent,) = book_all(server, [{"resources": {"cpu": 64}, "count": 100, "open_to": ["default"], **window}])
    inside = [{"resources": {"cpu": "500m"}, "within": parent, "when_full": "later"}] * 10_000
    path = f"reservations/{parent}"
    yield "Booking 10,000 inside a parent", lambda: len(book_all(server, inside))
    yield "Moving the parent", send(server, "PATCH", path, {"start": in_hours(2), "duration": 24 * HOUR})
    yield "Releasing it", send(server, "DELETE", path)


_REQUESTS = (tight_gang, booked_deep, distinct_groups, wide_batches, deep_queue)
CASES = {case.__name__: case for case in (*_REQUESTS, large_dag, long_series, full_parent)}
HEADER = ("Request", "Answer", "Took, s", "Memory, MiB", "Lone booking, ms", "Longest wait, ms", "Times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="only this; repeat it for several")
    names = parser.parse_args().case or CASES
    print_table("Stalls", HEADER, (row for name in names for row in measure(CASES[name])))


if __name__ == "__main__":
    main()
