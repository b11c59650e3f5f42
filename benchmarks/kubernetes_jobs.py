"""Jobs started a second by a real Job controller and kube-scheduler, alone and with Berth admitting them."""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from benchmarks.admission import RUNS
from benchmarks.kubernetes_pods import changes, wait_until_idle
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import print_table
from tests.kubernetes.control_plane import PODS, ControlPlane, job, missing_programs
from tests.waiting import eventually

_PODS_A_JOB = 4


def start_all(plane: ControlPlane, jobs: int, *, suspended: bool) -> tuple[float, dict[str, list[str]]]:
    """Seconds from the first Job's creation to the last pod's binding, and each Job's nodes."""
    documents = (
        job(f"job-{n}", _PODS_A_JOB, spec={"suspend": suspended}, cpu=4, memory="8Gi") for n in range(jobs)
    )
    version = plane.http.get(PODS.format("default"), params={"limit": 1}).json()["metadata"][
        "resourceVersion"
    ]
    bound, nodes, began = set(), defaultdict(list), time.perf_counter()
    with ThreadPoolExecutor(4) as threads:
        created = threads.map(plane.add_job, documents)
        for changed in changes(plane, version):
            if (node := changed["spec"].get("nodeName")) and changed["metadata"]["uid"] not in bound:
                bound.add(changed["metadata"]["uid"])
                nodes[changed["metadata"]["labels"]["job-name"]].append(node)
            if len(bound) == jobs * _PODS_A_JOB:
                return time.perf_counter() - began, nodes
        list(created)
    raise SystemExit(f"Only {len(bound)} of {jobs * _PODS_A_JOB} pods were bound")


def check(server: Server, nodes: dict[str, list[str]]) -> None:
    booked = [
        (one["name"], sorted(member["node"] for member in one["placements"]))
        for one in server.listing("/v1/reservations")
    ]
    if sorted(booked) != sorted((name, sorted(some)) for name, some in nodes.items()):
        raise SystemExit("Not every Job had one booking, with its pods on that booking's nodes")


def one_round(jobs: int, nodes: int, *, with_berth: bool) -> tuple[float, float]:
    """On a new control plane: Jobs a second, and Berth's CPU milliseconds a Job."""
    with ControlPlane() as plane, ExitStack() as stack:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda n: plane.add_node(f"node-{n}", cpu=32, memory="128Gi"), range(nodes)))
        stack.enter_context(plane.scheduler())
        stack.enter_context(plane.job_controller())
        _warm_up(plane)
        if not with_berth:
            return jobs / start_all(plane, jobs, suspended=False)[0], 0
        server = stack.enter_context(on_sqlite(kubeconfig=plane.kubeconfig, kubernetes_node_pool="default"))
        wait_until_idle(server)
        cpu_before = server.cpu_seconds()
        seconds, placed = start_all(plane, jobs, suspended=True)
        cpu_ms = (server.cpu_seconds() - cpu_before) * 1000 / jobs
        check(server, placed)
        return jobs / seconds, cpu_ms


def _warm_up(plane: ControlPlane) -> None:
    """Once a Job of another namespace has its pod bound, both controllers have filled their caches."""
    document = job("warm-up", 1, "berth", spec={"suspend": False})
    del document["metadata"]["labels"]
    plane.add_job(document)
    eventually(
        lambda: any(
            one["spec"].get("nodeName") for one in plane.http.get(PODS.format("berth")).json()["items"]
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000)
    parser.add_argument("--jobs", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=RUNS)
    options = parser.parse_args()
    if missing := missing_programs():
        raise SystemExit(f"Not on PATH: {', '.join(missing)}")
    rounds = [
        (
            one_round(options.jobs, options.nodes, with_berth=False)[0],
            *one_round(options.jobs, options.nodes, with_berth=True),
        )
        for _ in range(options.rounds)
    ]
    alone, admitted, cpu_ms = map(median, zip(*rounds, strict=True))
    print_table(
        f"{options.jobs:,} Jobs of {_PODS_A_JOB} pods on {options.nodes:,} nodes; each had one booking",
        ("Control plane", "Jobs a second", "Of the control plane alone", "Berth's CPU ms a Job"),
        [
            ("Alone", f"{alone:,.1f}", "100%", ""),
            ("With Berth", f"{admitted:,.1f}", f"{admitted / alone:.0%}", f"{cpu_ms:.1f}"),
        ],
    )


if __name__ == "__main__":
    main()
