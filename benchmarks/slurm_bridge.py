"""What `berth slurm` costs beside Slurm alone: a start, an array, and a long queue. It needs root."""

import argparse
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.server import Server
from benchmarks.tables import print_table
from tests.slurm.cluster import BridgeProcess, Cluster, namespace
from tests.waiting import eventually


@contextmanager
def _governed() -> Iterator[tuple[Cluster, Server, BridgeProcess]]:
    with (
        Cluster() as slurm,
        Server(f"sqlite:///{slurm.folder}/berth.db") as server,
        BridgeProcess(slurm, server.url) as bridge,
    ):
        eventually(lambda: list(server.listing("/v1/nodes")))
        yield slurm, server, bridge


def _start_seconds(slurm: Cluster, jobs: int) -> list[float]:
    delays = []
    for number in range(jobs):
        time.sleep(1 + number * 0.37 % 1)  # at any point of Slurm's cycle
        stamp, began = slurm.work / f"stamp-{number}", time.time()
        slurm.submit(script=f"date +%s.%N > {stamp}")
        delays.append(float(eventually(lambda stamp=stamp: stamp.exists() and stamp.read_text())) - began)
    return delays


def _array_rate(slurm: Cluster, jobs: int) -> float:
    began, done = time.time(), slurm.work / "done"
    slurm.submit("--array", f"1-{jobs}", "--output", "/dev/null", script=f"sleep 1; echo >> {done}")
    eventually(lambda: done.exists() and done.stat().st_size == jobs, seconds=60 + jobs)
    return jobs / (time.time() - began)


def _long_queue(jobs: int, seconds: int) -> tuple[float, float]:
    """Slurm's calls a second by its own count, and the share of a core, with the commands that it runs."""
    with _governed() as (slurm, server, bridge):
        server.http.post("/v1/reservations", json={"exclusive": True, "count": 2}).raise_for_status()
        for number in range(jobs):
            slurm.submit("-c", str(1 + number % 8), "-t", str(10 + number % 7))
        time.sleep(seconds)
        process = psutil.Process(bridge.process.pid)
        slurm.run("sdiag", "--reset")
        cpu = sum(process.cpu_times()[:4])
        time.sleep(seconds)
        share = (sum(process.cpu_times()[:4]) - cpu) / seconds
        by_user = slurm.run("sdiag").partition("statistics by user")[2]
        return int(by_user.partition("count:")[2].split()[0]) / seconds, share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--array", type=int, default=1_000)
    parser.add_argument("--pending", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=60, help="how long the long queue is watched")
    options = parser.parse_args()
    rows = []

    def measure(name: str, slurm: Cluster) -> None:
        starts, rate = _start_seconds(slurm, options.starts), _array_rate(slurm, options.array)
        rows.append((name, f"{statistics.median(starts):.2f}", f"{max(starts):.2f}", f"{rate:.1f}"))

    with namespace():
        with Cluster(hook=False) as slurm:
            measure("Slurm alone", slurm)
        with _governed() as (slurm, _, _):
            measure("With Berth", slurm)
        print_table("Starting jobs", ("", "Median start, s", "Longest start, s", "Array, jobs/s"), rows)
        calls, share = _long_queue(options.pending, options.seconds)
    print(
        f"With {options.pending:,} jobs pending: {calls:.1f} calls to Slurm a second, {share:.0%} of a core."
    )


if __name__ == "__main__":
    main()
