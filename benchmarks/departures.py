"""How much GPU each strategy keeps allocated while pods also leave.

    python -m benchmarks.departures --data DIR [--seeds 3] [--trace default]

It begins as `benchmarks.packing` does. Then, again and again, a random one of the submitted pods leaves,
and random ones arrive until 130% is asked for again. Every strategy sees the same arrivals and departures.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks import alibaba
from benchmarks.alibaba import TRACES, Node, Pod
from benchmarks.packing import STRATEGIES, Replay
from benchmarks.tables import print_table

TURNOVERS = 2
"""How many pods leave for each that was there at first. The last half of the run is measured."""
DEPARTURES_A_READING = 200

Step = tuple[int, list[tuple[int, Pod]]]
"""The number of a pod that leaves, and those that arrive after it."""


def churn(pods: Sequence[Pod], first: Sequence[Pod], seed: int) -> Iterator[Step]:
    rng, present, numbers = random.Random(seed), list(enumerate(first)), count(len(first))
    spare_milli = 0
    for _ in range(TURNOVERS * len(first)):
        number, left = present.pop(rng.randrange(len(present)))
        spare_milli += left.gpu_milli
        arrivals = []
        while spare_milli > 0:
            arrivals.append((next(numbers), pod := rng.choice(pods)))
            spare_milli -= pod.gpu_milli
        present += arrivals
        yield number, arrivals


def allocated(nodes: Sequence[Node], first: Sequence[Pod], steps: Sequence[Step], strategy: str) -> float:
    run, readings = Replay(nodes, strategy), []
    run.submit(enumerate(first))
    for position, (number, arrivals) in enumerate(steps):
        run.release(number)
        run.submit(arrivals)
        if 2 * position >= len(steps) and position % DEPARTURES_A_READING == 0:
            readings.append(run.gpu_milli)
    alibaba.audit(nodes, run.seats.values())
    return 100 * float(np.mean(readings)) / alibaba.capacity_milli(nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds alibaba-gpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trace", choices=TRACES, action="append", help="all five by default")
    options = parser.parse_args()
    nodes, rows = alibaba.read_nodes(options.data), []
    for trace in options.trace or TRACES:
        pods, results = alibaba.read_pods(options.data, trace), []
        for seed in range(options.seeds):
            first = alibaba.arrivals(pods, nodes, seed)
            steps = list(churn(pods, first, seed))
            results.append([allocated(nodes, first, steps, strategy) for strategy in STRATEGIES])
        rows.append([trace, *np.mean(results, axis=0).tolist()])
    print_table("GPU allocated while pods come and go, %", ["Trace", *(f"`{s}`" for s in STRATEGIES)], rows)


if __name__ == "__main__":
    main()
