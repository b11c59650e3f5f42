"""What adding 100 tasks to a running DAG costs, and how long others wait while a large DAG changes.

python -m benchmarks.dag_changes [--sizes 100 10000] [--tasks 20000] [--only additions|stalls]
"""

import argparse
import time
from functools import partial
from statistics import median

from benchmarks import stalls
from benchmarks.dag_scale import CAPACITY, layered_jobs
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

_ADDED, _REPEATS, _LAYERS, _NODES = 100, 7, 20, 100


def prepare(server: Server) -> None:
    server.register([{"name": f"node-{number}", "capacity": CAPACITY} for number in range(_NODES)])
    server.http.post("/v1/dags?dry_run=true", json=layered(1)).raise_for_status()  # waits for the compiler


def layered(tasks: int) -> stalls.Body:
    return {
        "open": True,
        "tasks": [
            {"id": name, "duration": job.duration // 1000, "resources": job.resources, "needs": job.needs}
            for name, job in layered_jobs(tasks, _LAYERS).items()
        ],
    }


def addition(name: str, before: str | None = None) -> stalls.Body:
    """Parts that follow the first task and, if one is named, come before a task that the DAG has."""
    ids = [f"{name}-{number}" for number in range(_ADDED)]
    tasks = [{"id": task_id, "duration": 60, "resources": {"cpu": 1}, "needs": ["t0"]} for task_id in ids]
    return {"tasks": tasks, "needs": {before: ids} if before else {}}


def additions(size: int) -> Row:
    with on_sqlite() as server:
        prepare(server)
        dag = f"/v1/dags/{server.http.post('/v1/dags', json=layered(size)).raise_for_status().json()['id']}"
        ready = [task["id"] for task in server.listing(f"{dag}/tasks", state="ready")]
        reports = [{"task": task_id, "status": "started"} for task_id in ready]
        server.http.post(f"{dag}/reports", json={"reports": reports}).raise_for_status()

        def median_ms(name: str, show: str, before: str | None = None) -> int:
            seconds = []
            for number in range(_REPEATS):
                body, began = addition(f"{name}{number}", before), time.perf_counter()
                server.http.post(f"{dag}/tasks", json=body, params={"show": show}).raise_for_status()
                seconds.append(time.perf_counter() - began)
            return round(median(seconds) * 1000)

        def alone_ms() -> int:
            tasks, seconds = [task | {"needs": []} for task in addition("own")["tasks"]], []
            for _ in range(_REPEATS):
                began = time.perf_counter()
                own = server.http.post("/v1/dags", json={"tasks": tasks}).raise_for_status()
                seconds.append(time.perf_counter() - began)
                server.http.delete(f"/v1/dags/{own.json()['id']}").raise_for_status()
            return round(median(seconds) * 1000)

        times_ms = median_ms("a", "changed"), median_ms("b", "changed", f"t{size - 1}"), median_ms("c", "all")
        return f"{size:,}", alone_ms(), *times_ms


def large_dag(tasks: int, server: Server) -> stalls.Steps:
    prepare(server)
    blockers = stalls.book_all(server, [{"resources": CAPACITY, "count": _NODES, "duration": "1h"}])
    yield f"Admitting {tasks:,} tasks", stalls.send(server, "POST", "dags", layered(tasks))
    dag = f"dags/{next(server.listing('/v1/dags'))['id']}"
    yield "Releasing what they wait behind", stalls.send(server, "DELETE", f"reservations/{blockers[0]}")
    yield "Reading the DAG", stalls.send(server, "GET", dag)
    yield "Adding 100 tasks", stalls.send(server, "POST", f"{dag}/tasks", addition("a", f"t{tasks - 1}"))
    yield "Cancelling it", stalls.send(server, "DELETE", dag)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--tasks", type=int, default=20_000)
    parser.add_argument("--only", choices=("additions", "stalls"))
    options = parser.parse_args()
    if options.only != "stalls":
        header = ("Tasks before", "As their own DAG, ms", "Added, ms", "With `needs`, ms", "Whole reply, ms")
        print_table("Adding 100 tasks", header, map(additions, options.sizes))
    if options.only != "additions":
        print_table("Stalls", stalls.HEADER, stalls.measure(partial(large_dag, options.tasks)))


if __name__ == "__main__":
    main()
