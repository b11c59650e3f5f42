"""The queue: mean bounded slowdown on the KTH SP2 log, and what a release costs as the queue grows."""

import argparse
import heapq
import random
import time
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from app.engine.engine import Command
from app.engine.transaction import Transaction
from app.ledger.amounts import CORE
from app.ledger.model import Demand, Gang, Group
from app.ledger.times import SECOND
from app.records.reservations import Request, Reservation
from app.service.reservations import admission, states
from benchmarks.simulated_time import START_MS, SimulatedService
from benchmarks.tables import print_table

_PROCESSORS = 100
_SHORTEST_COUNTED_MS = 10 * SECOND


class Job(NamedTuple):
    submit_ms: int
    run_ms: int
    estimate_ms: int
    processors: int


def read_log(path: Path) -> list[Job]:
    jobs = []
    for line in path.read_text().splitlines():
        if line.strip() and not line.lstrip().startswith(";"):
            _, submit, _, run, allocated, _, _, requested, estimate = (
                int(float(f)) for f in line.split()[:9]
            )
            processors = requested if requested > 0 else allocated
            if 0 < processors <= _PROCESSORS and run > 0 and estimate > 0:
                jobs.append(
                    Job(
                        START_MS + submit * SECOND, min(run, estimate) * SECOND, estimate * SECOND, processors
                    )
                )
    return sorted(jobs, key=lambda job: job.submit_ms)


def queued(millicores: int, duration_ms: int) -> Request:
    return Request(Gang((Group(Demand.of({"cpu": millicores})),)), duration_ms=duration_ms, when_full="queue")


def release(reservation_id: str) -> Command:
    return Command(lambda tx: states.release(tx, tx.booking(Reservation, reservation_id)))


def replay(jobs: list[Job]) -> dict[int, int]:
    """Each job's start. A job books its estimate, and is released after its real run time."""
    starts_ms, waiting, ends, following = {}, {}, [], 0

    def started(tx: Transaction) -> list[str]:
        return [key for key in waiting if tx.state.reservations[key].state == "active"]

    with SimulatedService.on_sqlite({"sp2": {"cpu": _PROCESSORS * CORE}}) as service:
        engine = service.engine
        while following < len(jobs) or ends:
            arrival_ms = jobs[following].submit_ms if following < len(jobs) else None
            if ends and (arrival_ms is None or ends[0][0] <= arrival_ms):
                service.now_ms, reservation_id = heapq.heappop(ends)
                engine.run(release(reservation_id).decide)
            else:
                job = jobs[following]
                service.now_ms, ask = job.submit_ms, queued(job.processors * CORE, job.estimate_ms)
                waiting[engine.run(partial(admission.admit, ask=ask)).id] = following
                following += 1
            for reservation_id in engine.run(started):
                number = waiting.pop(reservation_id)
                starts_ms[number] = service.now_ms
                heapq.heappush(ends, (service.now_ms + jobs[number].run_ms, reservation_id))
    return starts_ms


def audit(jobs: list[Job], starts_ms: dict[int, int]) -> None:
    changes = [
        (starts_ms[n] + job.run_ms * ends, job.processors * (-1) ** ends)
        for n, job in enumerate(jobs)
        for ends in (0, 1)
    ]
    if max(accumulate(change for _, change in sorted(changes))) > _PROCESSORS:
        raise SystemExit("The audit failed: more processors ran than there are.")


def release_ms(length: int, shapes: int) -> float:
    """The time of a release that starts the head, with this many requests waiting."""
    rng = random.Random(1)
    with SimulatedService.on_sqlite({f"n{number}": {"cpu": 64 * CORE} for number in range(100)}) as service:
        engine = service.engine

        def submit(count: int) -> list[str]:
            asks = [
                queued(40 * CORE + rng.randrange(shapes), rng.randint(1, 1_000) * 60_000)
                for _ in range(count)
            ]
            return [
                outcome.value.id
                for outcome in engine.execute([Command(partial(admission.admit, ask=a)) for a in asks])
            ]

        running, times = submit(100), []
        submit(length)
        for reservation_id in running[:51]:
            began = time.perf_counter()
            engine.execute([release(reservation_id)])
            times.append(time.perf_counter() - began)
            submit(1)
        if engine.run(lambda tx: tx.pool("default").pending.length) != length:
            raise SystemExit("The audit failed: a release did not start exactly one request.")
    return median(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds swf/KTH-SP2.swf")
    jobs = read_log(parser.parse_args().data / "swf" / "KTH-SP2.swf")
    rows = [
        (name, *(f"{release_ms(length, shapes):.1f}" for length in (100, 10_000)))
        for name, shapes in (("Of 10 sizes", 10), ("Nearly all of different sizes", 20_000))
    ]
    print_table("A release, in ms", ("Waiting requests", "100 waiting", "10,000 waiting"), rows)
    starts_ms = replay(jobs)
    audit(jobs, starts_ms)
    slowdown = fmean(
        max(1, (starts_ms[number] - job.submit_ms + job.run_ms) / max(_SHORTEST_COUNTED_MS, job.run_ms))
        for number, job in enumerate(jobs)
    )
    print_table("KTH SP2", ("Jobs", "Mean bounded slowdown"), [(f"{len(jobs):,}", f"{slowdown:.1f}")])


if __name__ == "__main__":
    main()
