"""How often a member gets cards of one island without asking, and what that costs in allocation.

    python -m benchmarks.islands --data DIR [--seeds 5] [--trace default]

The replay is that of `benchmarks.packing` under `pack`, once on flat nodes and once with each node of eight
cards as two islands of four.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import alibaba
from benchmarks.alibaba import TRACES, Node, Pod
from benchmarks.packing import Replay
from benchmarks.tables import print_table

ISLAND_CARDS = 4


def replay(nodes: Sequence[Node], pods: Sequence[Pod], island_cards: int | None) -> tuple[float, int, int]:
    """The percentage allocated; the members of 2 or 4 cards on split nodes; and those within one island."""
    run = Replay(nodes, "pack", island_cards)
    run.submit(enumerate(pods))
    alibaba.audit(nodes, run.seats.values())
    split = {node.name for node in nodes if node.cards > ISLAND_CARDS}
    members = [seat.cards for seat in run.seats.values() if seat.pod.cards in (2, 4) and seat.node in split]
    together = sum(len({card // ISLAND_CARDS for card in cards}) == 1 for cards in members)
    return 100 * run.gpu_milli / alibaba.capacity_milli(nodes), len(members), together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds alibaba-gpu")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trace", choices=TRACES, action="append", help="all five by default")
    options = parser.parse_args()
    nodes, rows = alibaba.read_nodes(options.data), []
    for trace in options.trace or TRACES:
        pods = alibaba.read_pods(options.data, trace)
        orders = [alibaba.arrivals(pods, nodes, seed) for seed in range(options.seeds)]
        flat, split = (
            np.mean([replay(nodes, one, size) for one in orders], axis=0) for size in (None, ISLAND_CARDS)
        )
        shares = [100 * run[2] / run[1] if run[1] else "" for run in (flat, split)]
        rows.append([trace, round(split[1]), *shares, flat[0], split[0], f"{split[0] - flat[0]:+.2f}"])
    print_table(
        "Members of 2 or 4 cards on nodes of 8 that get one island, and GPU allocated, %",
        ["Trace", "Members", "One island, flat", "One island, listed", "GPU, flat", "GPU, listed", "Change"],
        rows,
    )


if __name__ == "__main__":
    main()
