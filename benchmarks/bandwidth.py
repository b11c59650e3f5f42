"""How many tasks land on nodes whose memory bus cannot serve them, under three ways of counting bandwidth.

    python -m benchmarks.bandwidth [--seeds 5]

The two kinds of node, and the model of the bus, are those of Intel's workload-collocation-agent. Every run
goes through the real ledger. The run fails if cpu or memory is overbooked, or a bus under the coupled rule.
"""

import argparse
import random
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple, get_args

from app.ledger.amounts import CORE, CPU, MEMBW_READ, MEMBW_WRITE, MEMORY, Amounts
from app.ledger.model import Demand, Gang, Group, NodeSpec, Policy, StrategyName, Window
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from benchmarks.tables import print_table


class Size(NamedTuple):
    cores: int
    memory_gib: int
    read_gb_s: int
    write_gb_s: int


NODES = {f"dram-{number:02}": Size(80, 192, 150, 150) for number in range(60)}
NODES |= {f"pmem-{number:02}": Size(40, 1_000, 40, 10) for number in range(20)}
CPU_HEAVY, MEMORY_HEAVY, BANDWIDTH_HEAVY = Size(16, 8, 2, 1), Size(2, 100, 4, 1), Size(2, 8, 20, 5)
TASKS = [CPU_HEAVY, MEMORY_HEAVY, BANDWIDTH_HEAVY] * 100
COUPLED = "coupled"
RULES = {"ignored": (), "checked apart": ("reads", "writes"), COUPLED: (MEMBW_READ, MEMBW_WRITE)}
"""What each rule calls reads and writes. Names that Berth does not know are plain resources."""


def amounts(size: Size, rule: str) -> Amounts:
    bandwidth = zip(RULES[rule], (size.read_gb_s * 1_000, size.write_gb_s * 1_000), strict=False)
    return {CPU: size.cores * CORE, MEMORY: size.memory_gib * 2**30, **dict(bandwidth)}


def schedule(strategy: StrategyName, rule: str, seed: int) -> dict[str, list[Size]]:
    """The tasks that each node was given."""
    ledger = ScoredLedger(Policy(strategy=strategy))
    for name, size in NODES.items():
        ledger.put_node(NodeSpec(name, amounts(size, rule)))
    tasks_on = defaultdict(list)
    for number, task in enumerate(random.Random(seed).sample(TASKS, len(TASKS))):
        if hold := place(ledger, Gang((Group(Demand.of(amounts(task, rule))),)), Window(0)):
            ledger.put(("task", str(number)), hold)
            tasks_on[hold.placements[0].node].append(task)
    return tasks_on


def on_saturated_nodes(tasks_on: dict[str, list[Size]]) -> int:
    count = 0
    for name, tasks in tasks_on.items():
        node, held = NODES[name], Size(*map(sum, zip(*tasks, strict=True)))
        if held.cores > node.cores or held.memory_gib > node.memory_gib:
            raise SystemExit(f"Audit failed: {name} holds {held}")
        if Fraction(held.read_gb_s, node.read_gb_s) + Fraction(held.write_gb_s, node.write_gb_s) > 1:
            count += len(tasks)
    return count


def outcome(strategy: StrategyName, rule: str, seeds: int) -> str:
    runs = [schedule(strategy, rule, seed) for seed in range(seeds)]
    saturated = sum(map(on_saturated_nodes, runs))
    if saturated and rule == COUPLED:
        raise SystemExit(f"Audit failed: {strategy} saturated a bus under the coupled rule")
    admitted = sum(len(tasks) for run in runs for tasks in run.values())
    return f"{saturated / seeds:.0f} / {admitted / seeds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print_table(
        f"Tasks on saturated nodes / tasks admitted, of {len(TASKS)}; the mean of {seeds} seeds",
        ("Strategy", *(f"Bandwidth {rule}" for rule in RULES)),
        ((f"`{name}`", *(outcome(name, rule, seeds) for rule in RULES)) for name in get_args(StrategyName)),
    )


if __name__ == "__main__":
    main()
