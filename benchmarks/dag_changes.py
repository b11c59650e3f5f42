"""What adding 100 tasks to a running DAG costs."""

import argparse
import time
from statistics import median
from typing import Any

from benchmarks.dag_scale import CAPACITY, layered_jobs
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

_ADDED, _REPEATS, _LAYERS, NODES = 100, 7, 20, 100


def prepare(server: Server) -> None:
    server.register([{"name": f"node-{number}", "capacity": CAPACITY} for number in range(NODES)])
    server.http.post("/v1/dags?dry_run=true", json=layered(1)).raise_for_status()  # waits for the compiler


def layered(tasks: int) -> dict[str, Any]:
    return {
        "open": True,
        "tasks": [
            {"id": name, "duration": job.duration // 1000, "resources": job.resources, "needs": job.needs}
            for name, job in layered_jobs(tasks, _LAYERS).items()
        ],
    }


def addition(name: str, before: str | None = None) -> dict[str, Any]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    header = ("Tasks before", "As their own DAG, ms", "Added, ms", "With `needs`, ms", "Whole reply, ms")
    print_table("Adding 100 tasks", header, map(additions, parser.parse_args().sizes))


if __name__ == "__main__":
    main()
