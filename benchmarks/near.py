"""How many racks gangs span with `near` and without, as they come and go on 32 racks of 16 nodes.

    python -m benchmarks.near [--gangs 20000] [--load 0.85] [--seed 0]

A member takes a whole node's cards, so when a gang starts does not depend on where others were put, and
every row of the table has the same stream. The run fails if a node is given twice or a gang is refused.
"""

import argparse
import heapq
import random
import statistics
import time
from typing import NamedTuple

from app.ledger.amounts import CARD, GPU
from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy, Window
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from benchmarks.tables import print_table

RACKS, RACK_SIZE = 32, 16
NODES = RACKS * RACK_SIZE
SIZES = {1: 20, 2: 18, 3: 4, 4: 18, 6: 4, 8: 15, 12: 4, 16: 9, 24: 2, 32: 4, 64: 2}
"""Members, and the percentage of gangs that have so many."""
WHOLE_NODE = {GPU: 8 * CARD}


class Job(NamedTuple):
    start: float
    end: float
    members: int


def stream(gangs: int, load: float, seed: int) -> list[Job]:
    """Poisson arrivals and log-normal run times of mean 1. Gangs start in turn, once nodes are free."""
    rng, sigma = random.Random(seed), 1.0
    rate = load * NODES * sum(SIZES.values()) / sum(size * weight for size, weight in SIZES.items())
    jobs, running, arrival, start, free = [], list[tuple[float, int]](), 0.0, 0.0, NODES
    for members in rng.choices(list(SIZES), list(SIZES.values()), k=gangs):
        arrival += rng.expovariate(rate)
        start = max(start, arrival)
        while free < members or (running and running[0][0] <= start):
            end, freed = heapq.heappop(running)
            start, free = max(start, end), free + freed
        jobs.append(Job(start, start + rng.lognormvariate(-(sigma**2) / 2, sigma), members))
        heapq.heappush(running, (jobs[-1].end, members))
        free -= members
    return jobs


def racks_spanned(jobs: list[Job], near: tuple[str, ...]) -> tuple[list[int], float]:
    """For each gang; and the mean CPU milliseconds of placing one. Nodes' names sort by rack."""
    ledger = ScoredLedger(Policy())
    for n in range(NODES):
        rack = f"r{n // RACK_SIZE:02}"
        ledger.put_node(NodeSpec(f"{rack}-{n % RACK_SIZE:02}", WHOLE_NODE, {"rack": rack}))
    spans, running, busy, seconds = [], list[tuple[float, int, set[str]]](), set[str](), 0.0
    for number, job in enumerate(jobs):
        while running and running[0][0] <= job.start:
            _, ended, nodes = heapq.heappop(running)
            ledger.put(("gang", str(ended)), None)
            busy -= nodes
        gang, began = Gang((Group(Demand.of(WHOLE_NODE), job.members, near=near),)), time.process_time()
        hold = place(ledger, gang, Window(0))
        seconds += time.process_time() - began
        nodes = {member.node for member in hold.placements} if hold else set()
        if len(nodes - busy) != job.members:
            raise SystemExit(f"gang {number} did not get {job.members} free nodes")
        ledger.put(("gang", str(number)), hold)
        busy |= nodes
        heapq.heappush(running, (job.end, number, nodes))
        spans.append(len({node.partition("-")[0] for node in nodes}))
    return spans, 1000 * seconds / len(jobs)


def figures(jobs: list[Job], spans: list[int]) -> list[str]:
    """Of gangs of several members, after the first tenth of the stream has filled the pool."""
    counted = [(job.members, racks) for job, racks in zip(jobs, spans, strict=True)][len(jobs) // 10 :]

    def between(least: int, most: int) -> list[int]:
        return [racks for members, racks in counted if least <= members <= most]

    in_one = (between(2, NODES), between(2, 8), between(9, RACK_SIZE))
    means = (between(2, NODES), between(RACK_SIZE + 1, NODES))
    return [
        *(f"{some.count(1) / len(some):.1%}" for some in in_one),
        *(f"{statistics.mean(some):.2f}" for some in means),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gangs", type=int, default=20_000)
    parser.add_argument("--load", type=float, default=0.85)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    jobs, rows = stream(options.gangs, options.load, options.seed), []
    for name, near in (("No `near`", ()), ('`"near": ["rack"]`', ("rack",))):
        spans, milliseconds = racks_spanned(jobs, near)
        rows.append([name, *figures(jobs, spans), f"{milliseconds:.2f}"])
    rows.append(
        [
            "Bound: each gang on an idle pool",
            *figures(jobs, [-(-job.members // RACK_SIZE) for job in jobs]),
            "",
        ]
    )
    last = jobs[-1].start
    load = sum(job.members * (min(job.end, last) - job.start) for job in jobs) / (NODES * last)
    headings = ["", "In one rack", "of 2 to 8", "of 9 to 16", "Mean racks", "of over 16", "CPU ms a gang"]
    print_table(f"{len(jobs):,} gangs at a load of {load:.1%}", headings, rows)


if __name__ == "__main__":
    main()
