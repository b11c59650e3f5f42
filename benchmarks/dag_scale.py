"""Admits DAGs of 10,000 and 100,000 tasks on 1,000 nodes over HTTP, while single reservations are booked.

python -m benchmarks.dag_scale [--tasks 10000 100000] [--nodes 1000] [--layers 20]
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

import httpx

from benchmarks.plan_audit import Job, audited_makespan, bookings_of
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

CAPACITY = {"cpu": 16, "memory": 64 * 2**30}
_PAUSE_SECONDS = 0.05


class Admission(NamedTuple):
    dag: dict
    seconds: float
    peak_bytes: int
    latencies_seconds: list[float]


def layered_jobs(tasks: int, layers: int) -> dict[str, Job]:
    """Twelve sizes of task, lasting 10 s to 10 min, each needing up to two of the layer before."""
    rng, width = random.Random(1), -(-tasks // layers)
    jobs = {}
    for number in range(tasks):
        before = (number // width - 1) * width
        needs = {f"t{before + rng.randrange(width)}" for _ in range(2)} if before >= 0 else set()
        resources = {"cpu": rng.choice([1, 2, 4, 8]), "memory": rng.choice([1, 4, 16]) * 2**30}
        jobs[f"t{number}"] = Job(rng.randint(10, 600) * 1000, resources, tuple(sorted(needs)))
    return jobs


def admit(server: Server, jobs: dict[str, Job]) -> Admission:
    """Until the reply has come, book and release one core in the same pool, and watch the memory."""
    tasks = [
        {"id": name, "duration": job.duration // 1000, "resources": job.resources, "needs": job.needs}
        for name, job in jobs.items()
    ]
    body = json.dumps({"tasks": tasks}).encode()

    def post() -> tuple[httpx.Response, float]:
        began = time.perf_counter()
        reply = server.http.post("/v1/dags", content=body, headers={"Content-Type": "application/json"})
        return reply, time.perf_counter() - began

    latencies, peak_bytes = [], 0
    with ThreadPoolExecutor(2) as threads:
        posting = threads.submit(post)

        def book() -> None:
            while not posting.done():
                began = time.perf_counter()
                reply = server.http.post("/v1/reservations", json={"resources": {"cpu": 1}, "duration": "1m"})
                latencies.append(time.perf_counter() - began)
                if reply.status_code != 409:  # once the DAG is booked, the pool may be full
                    server.http.delete(f"/v1/reservations/{reply.raise_for_status().json()['id']}")
                time.sleep(_PAUSE_SECONDS)

        booking = threads.submit(book)
        while not booking.done():
            peak_bytes = max(peak_bytes, server.memory_bytes())
            time.sleep(0.01)
    booking.result()
    reply, seconds = posting.result()
    return Admission(reply.raise_for_status().json(), seconds, peak_bytes, latencies)


def measure(sizes: list[int], node_count: int, layers: int) -> Iterator[Row]:
    nodes = {f"node-{number}": CAPACITY for number in range(node_count)}
    first_seconds = None
    for tasks in sizes:
        jobs = layered_jobs(tasks, layers)
        with on_sqlite() as server:
            server.register([{"name": name, "capacity": capacity} for name, capacity in nodes.items()])
            warming = admit(server, layered_jobs(1, 1))  # the first DAG may wait for the compiler
            server.http.delete(f"/v1/dags/{warming.dag['id']}").raise_for_status()
            dag, seconds, peak_bytes, latencies = admit(server, jobs)
        makespan_ms = audited_makespan(jobs, nodes, bookings_of(dag))
        first_seconds = first_seconds or seconds
        yield (
            f"{tasks:,}",
            seconds,
            f"{seconds / first_seconds:.1f}",
            f"{makespan_ms / 1000 / dag['lower_bound']:.3f}",
            f"{peak_bytes / 1e6:,.0f}",
            len(latencies),
            f"{median(latencies) * 1000:.0f}",
            f"{max(latencies) * 1000:,.0f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--nodes", type=int, default=1_000)
    parser.add_argument("--layers", type=int, default=20)
    options = parser.parse_args()
    admission = ("Tasks", "Admission, s", "Times the first", "Makespan ÷ bound", "Peak memory, MB")
    meanwhile = ("Reservations meanwhile", "Their median, ms", "Their slowest, ms")
    print_table("Large DAGs", admission + meanwhile, measure(options.tasks, options.nodes, options.layers))


if __name__ == "__main__":
    main()
