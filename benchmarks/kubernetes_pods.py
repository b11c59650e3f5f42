"""Pods bound a second by a real kube-scheduler, alone and with Berth as its extender."""

import argparse
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from statistics import median

from benchmarks.admission import RUNS
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import print_table
from tests.kubernetes.control_plane import PODS, ControlPlane, missing_programs, pod
from tests.waiting import eventually

_PODS = PODS.format("default")


def bind_all(
    plane: ControlPlane, scheduler: AbstractContextManager, pods: int, shapes: int
) -> tuple[float, dict[str, str]]:
    """Pods a second from the first binding to the last, and where each went. All wait from the start."""
    documents = (pod(f"pod-{n}", cpu="500m", memory=f"{1024 + n % shapes}Mi") for n in range(pods))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(plane.add_pod, documents))
    version = plane.http.get(_PODS, params={"limit": 1}).json()["metadata"]["resourceVersion"]
    nodes, times = {}, []
    with scheduler:
        for changed in changes(plane, version):
            if node := changed["spec"].get("nodeName"):
                nodes[changed["metadata"]["name"]] = node
                times.append(time.perf_counter())
            if len(nodes) == pods:
                return (pods - 1) / (times[-1] - times[0]), nodes
    raise SystemExit(f"Only {len(nodes)} of {pods} pods were bound")


def changes(plane: ControlPlane, version: str) -> Iterator[dict]:
    """Pods as they change, for a quarter of an hour. The API server hangs up on a watch that lags."""
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 30}
        with plane.http.stream("GET", _PODS, params=query) as watch:
            for line in watch.iter_lines():
                changed = json.loads(line)["object"]
                version = changed["metadata"]["resourceVersion"]
                yield changed


def held(server: Server) -> list[tuple[str, str]]:
    active = server.listing("/v1/reservations", state="active")
    return sorted((each["name"], each["placements"][0]["node"]) for each in active)


def wait_until_idle(server: Server) -> None:
    """A server that has just started loads the DAG planner in the background."""

    def is_idle() -> bool:
        before = server.cpu_seconds()
        time.sleep(1)
        return server.cpu_seconds() - before < 0.05

    eventually(is_idle, seconds=180)


def one_round(plane: ControlPlane, server: Server, pods: int, shapes: int) -> tuple[float, float, float]:
    """Pods a second without Berth and with it, and its CPU milliseconds a pod."""
    server.stop()  # or it would count these pods too, and slow the scheduler that it is measured against
    alone, _ = bind_all(plane, plane.scheduler(), pods, shapes)
    plane.delete_pods()
    server.start()
    wait_until_idle(server)
    cpu_before = server.cpu_seconds()
    extended, nodes = bind_all(plane, plane.scheduler(f"{server.url}/v1/kubernetes/default"), pods, shapes)
    cpu_ms = (server.cpu_seconds() - cpu_before) * 1000 / pods
    if held(server) != sorted(nodes.items()):
        raise SystemExit("Berth's holds are not where the pods are")
    plane.delete_pods()
    eventually(lambda: not held(server))
    return alone, extended, cpu_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--pods", type=int, default=400)
    parser.add_argument("--shapes", type=int, default=1, help="different requests, taken in turn")
    options = parser.parse_args()
    if missing := missing_programs():
        raise SystemExit(f"Not on PATH: {', '.join(missing)}")

    with ControlPlane() as plane:
        with ThreadPoolExecutor(4) as threads:
            names = (f"node-{n}" for n in range(options.nodes))
            list(threads.map(lambda name: plane.add_node(name, cpu=32, memory="128Gi"), names))
        with on_sqlite(kubeconfig=plane.kubeconfig) as server:
            inventory = plane.http.get("/api/v1/nodes").content
            server.http.post("/v1/nodes/from/kubernetes", content=inventory).raise_for_status()
            rounds = [one_round(plane, server, options.pods, options.shapes) for _ in range(RUNS)]

    alone, extended, cpu_ms = map(median, zip(*rounds, strict=True))
    print_table(
        f"{options.pods:,} pods on {options.nodes:,} nodes; each had one hold, freed when it was deleted",
        ("Scheduler", "Pods a second", "Of the scheduler alone", "Berth's CPU ms a pod"),
        [
            ("Alone", f"{alone:,.0f}", "100%", ""),
            ("With Berth", f"{extended:,.0f}", f"{extended / alone:.0%}", f"{cpu_ms:.1f}"),
        ],
    )


if __name__ == "__main__":
    main()
