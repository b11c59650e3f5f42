"""Admits every WfCommons workflow over HTTP on 4 nodes of 8 cpu and 64Gi, and compares it with HEFT.

python -m benchmarks.wfcommons --data DIR [--effort thorough]
"""

import argparse
import json
import math
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from benchmarks.heft import heft, upward_ranks
from benchmarks.plan_audit import Job, audited_makespan, bookings_of
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

NODES = {f"node-{number}": {"cpu": 8, "memory": 64 * 2**30} for number in range(4)}
CORES = sum(capacity["cpu"] for capacity in NODES.values())


def read_jobs(path: Path) -> dict[str, Job]:
    """Durations are in milliseconds. Berth's own reader is not used, so that it is checked too."""
    workflow = json.loads(path.read_bytes(), parse_float=Decimal)["workflow"]
    parents = {task["id"]: task["parents"] for task in workflow["specification"]["tasks"]}
    jobs = {}
    for run in workflow["execution"]["tasks"]:
        memory = math.ceil(run.get("memoryInBytes", 0))
        resources = {"cpu": run.get("coreCount", 1), "memory": memory and max(memory, 2**20)}
        jobs[run["id"]] = Job(math.ceil(run["runtimeInSeconds"] * 1000), resources, tuple(parents[run["id"]]))
    return jobs


def admit(server: Server, path: Path, effort: str) -> tuple[dict, float]:
    """The DAG and the seconds that admitting it took. The pool is left idle again."""
    body, began = path.read_bytes(), time.perf_counter()
    reply = server.http.post("/v1/dags/from/wfformat", params={"effort": effort}, content=body)
    seconds = time.perf_counter() - began
    dag = reply.raise_for_status().json()
    server.http.delete(f"/v1/dags/{dag['id']}").raise_for_status()
    return dag, seconds


def compare(server: Server, paths: list[Path], effort: str) -> Iterator[Row]:
    """A row for each workflow. After the last, the run fails if any plan was longer than HEFT's."""
    longer = []
    for path in paths:
        jobs, (dag, seconds) = read_jobs(path), admit(server, path, effort)
        ours, hefts = (audited_makespan(jobs, NODES, plan) for plan in (bookings_of(dag), heft(jobs, NODES)))
        if not dag["lower_bound"] <= dag["makespan"] == ours / 1000:
            raise SystemExit(f"{path.name}: the reply's makespan or bound disagrees with its tasks")
        work = sum(job.duration * job.resources["cpu"] for job in jobs.values())
        bound = max(*upward_ranks(jobs).values(), work / CORES)
        yield (
            path.stem.removesuffix("-001"),
            f"{len(jobs):,}",
            f"{ours / 1000:,.1f}",
            f"{dag['lower_bound']:,.1f}",
            f"{ours / bound:.4f}",
            f"{hefts / bound:.4f}",
            seconds,
        )
        if ours > hefts:
            longer.append(path.name)
    if longer:
        raise SystemExit(f"Longer than HEFT: {', '.join(longer)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds wfcommons/")
    parser.add_argument("--effort", choices=("fast", "thorough"), default="fast")
    options = parser.parse_args()
    paths = sorted((options.data / "wfcommons").glob("*.json"))
    if not paths:
        parser.error(f"{options.data / 'wfcommons'} holds no workflows")
    with on_sqlite() as server:
        server.register([{"name": name, "capacity": capacity} for name, capacity in NODES.items()])
        admit(server, paths[0], "fast")  # the first DAG may wait for the compiler
        print_table(
            "WfCommons",
            (
                "Workflow",
                "Tasks",
                "Makespan, s",
                "Berth's bound, s",
                "Berth's score",
                "HEFT's",
                "Admission, s",
            ),
            compare(server, paths, options.effort),
        )


if __name__ == "__main__":
    main()
