"""How long another client's small booking waits while Berth works on a hard or a large request."""

import argparse
import multiprocessing
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Any, cast

import httpx

from benchmarks import dag_changes
from benchmarks.dag_scale import CAPACITY
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

HOUR = 3_600
MOST_LONE_BOOKINGS = 200
_TAINT = {"key": "bystander"}
_SMALL = {"resources": {"cpu": "1m"}, "duration": 60, "nodes": ["bystander"], "tolerations": [_TAINT]}
_SETTLING_SECONDS = 0.5
_TIMERS_SECONDS = 120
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
            memory, waited = server.memory_bytes() >> 20, longest.value
            yield name, answer, took, memory, lone * 1000, round(waited * 1000), round(waited / lone)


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


def until(server: Server, path: str, *, is_empty: bool) -> Callable[[], object]:
    """A step in which only timers act. It ends when a list is empty, or when it is not."""

    def step() -> object:
        deadline = time.monotonic() + _TIMERS_SECONDS
        while bool(server.http.get(f"/v1/{path}&limit=1").raise_for_status().json()["items"]) == is_empty:
            if time.monotonic() > deadline:
                raise SystemExit(f"Waited in vain for {path}.")
            time.sleep(0.5)
        return ""

    return step


def admit(server: Server, tasks: int, task: Body, **options: object) -> str:
    """The path of a new DAG of like tasks with no needs."""
    body = {"tasks": [{"id": f"t{n}"} for n in range(tasks)], "defaults": task, **options}
    return f"dags/{server.http.post('/v1/dags', json=body).raise_for_status().json()['id']}"


def report(server: Server, dag: str, status: str) -> Callable[[], object]:
    reports = [{"task": f"t{n}", "status": status} for n in range(1_000)]
    return send(server, "POST", f"{dag}/reports", {"reports": reports})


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


def dag_in_parent(server: Server) -> Steps:
    fleet(server, 100)
    window = {"start": in_hours(1), "duration": 24 * HOUR}
    (parent,) = book_all(server, [{"resources": {"cpu": 64}, "count": 100, "open_to": ["default"], **window}])
    admit(server, 10_000, {"resources": {"cpu": 1}, "duration": HOUR}, within=parent)
    later = window | {"start": in_hours(2)}
    yield "Moving a parent with a DAG of 10,000 tasks", send(server, "PATCH", f"reservations/{parent}", later)


def crowded_node(server: Server) -> Steps:
    small = {"resources": {"cpu": "10m"}, "start": in_hours(1), "duration": HOUR}
    server.register([{"name": "first", "capacity": {"cpu": 64}}])
    book_all(server, [small] * 5_000)
    server.register([{"name": "second", "capacity": {"cpu": 64}}])
    yield "Draining a node with 5,000 bookings", send(server, "PATCH", "nodes/first", {"state": "draining"})
    yield "Removing by force the node that took them", send(server, "DELETE", "nodes/second?force=true")


def silent_nodes(server: Server) -> Steps:
    nodes = [{"name": f"n{n:04}", "capacity": {"cpu": 4}} for n in range(1_000)]
    server.register(nodes)
    book_all(server, [{"resources": {"cpu": 1}, "duration": HOUR}] * 4_000)
    server.register([node | {"heartbeat_timeout": 3} for node in nodes])
    yield (
        "1,000 nodes with 4,000 bookings fall silent together",
        until(server, "events?type=node.down&subject=n0999", is_empty=False),
    )


def large_bank(server: Server) -> Steps:
    fleet(server, 200)
    path, terms = "slice-banks/large", {"block": {"cpu": 1}, "slice": {"cpu": 1}, "spare": 10_000}
    yield "A bank of 10,000 spare slices, each a block", send(server, "PUT", path, terms)
    yield "Giving it another `slice`", send(server, "PUT", path, terms | {"slice": {"cpu": "500m"}})
    yield "Deleting it", send(server, "DELETE", path)


def one_start(server: Server) -> Steps:
    fleet(server, 200)
    request = {"name": "many", "resources": {"cpu": 1}, "start": in_hours(20 / HOUR), "duration": 10}
    book_all(server, [request] * 10_000)
    yield "10,000 bookings start together", until(server, "reservations?state=scheduled", is_empty=True)
    yield "They end together", until(server, "reservations?state=active&name=many", is_empty=True)


def wide_dag(server: Server) -> Steps:
    fleet(server, 100)
    dag = admit(server, 1_000, {"resources": {"cpu": 1}, "duration": 5}, margin=3)
    yield "1,000 reports that tasks have started", report(server, dag, "started")
    yield "They overrun together", until(server, "events?type=task.extended", is_empty=False)
    yield "1,000 reports that they have succeeded", report(server, dag, "succeeded")
    admit(server, 5_000, {"resources": {"cpu": 1}, "duration": 10})
    yield "5,000 ready tasks lapse together", until(server, "events?type=task.lapsed", is_empty=False)


def many_dags(server: Server) -> Steps:
    fleet(server, 100)
    task = {"resources": {"cpu": 1}, "duration": HOUR}
    for dag in [admit(server, 100, task, ttl=30) for _ in range(50)]:
        server.http.post(f"/v1/{dag}/renew").raise_for_status()
    yield "50 DAGs of 100 tasks expire together", until(server, "dags?state=scheduled", is_empty=True)


_OF_RESERVATIONS = (tight_gang, booked_deep, distinct_groups, wide_batches, deep_queue, one_start)
_OF_DAGS = (large_dag, wide_dag, many_dags, dag_in_parent)
_OF_THE_REST = (long_series, full_parent, large_bank, crowded_node, silent_nodes)
CASES = {case.__name__: case for case in (*_OF_RESERVATIONS, *_OF_DAGS, *_OF_THE_REST)}
HEADER = ("Request", "Answer", "Took, s", "Memory, MiB", "Lone booking, ms", "Longest wait, ms", "Times")


def judged(rows: Iterable[Row]) -> Iterator[Row]:
    """After the last row, the run fails if any wait was too long."""
    missed = []
    for row in rows:
        yield row
        missed += [str(row[0])] if cast(int, row[-1]) > MOST_LONE_BOOKINGS else []
    if missed:
        raise SystemExit(f"Longer than {MOST_LONE_BOOKINGS} lone bookings: {'; '.join(missed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="only this; repeat it for several")
    names = parser.parse_args().case or CASES
    print_table("Stalls", HEADER, judged(row for name in names for row in measure(CASES[name])))


if __name__ == "__main__":
    main()
