"""How much of a production GPU cluster each strategy allocates, beside the published figures.

    python -m benchmarks.packing --data DIR [--seeds 5] [--plot docs/benchmarks/packing.svg]

DIR holds the folder alibaba-gpu. Pods go through the real ledger in this process, one at a time, and every
replay is audited. The protocol is that of Weng et al. (USENIX ATC 2023); see docs/benchmarks/packing.md.
"""

import argparse
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from app.ledger.amounts import CARD, CPU, GPU, MEMORY, MIB
from app.ledger.arrays import Floats
from app.ledger.cards import with_cards
from app.ledger.fit import Footprint, Headroom
from app.ledger.model import Card, Demand, Gang, Group, NodeSpec, Policy, StrategyName, Window
from app.ledger.times import HOUR
from app.scheduler.placement import place
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.strategies import GPU_ROW, Strategy
from app.scheduler.scoring.workload import Workload
from benchmarks import alibaba
from benchmarks.alibaba import TRACES, WHOLE_CARD_MILLI, Node, Pod, Seat
from benchmarks.tables import print_table

PUBLISHED_BEST_FIT = dict(zip(TRACES, (93.08, 85.01, 95.74, 93.09, 91.45), strict=True))
PUBLISHED_FGD = dict(zip(TRACES, (95.39, 86.90, 97.18, 94.55, 93.41), strict=True))
STRATEGIES: tuple[StrategyName, ...] = get_args(StrategyName)
PAPERS_BEST_FIT = "the paper's best fit"
LOADS = np.arange(round(100 * alibaba.ARRIVED_LOAD) + 1)
PODS_A_TURN = 500
TODAY, TOMORROW = Window(0, 6 * HOUR), Window(24 * HOUR, 30 * HOUR)
FROM_NOW_ON = Window(0)


class PapersBestFit(Strategy):
    """The baseline as published, to check this harness: it weighs cpu and GPU, and leaves memory out."""

    def scores(self, room: Headroom, footprint: Footprint) -> Floats:
        index, rows = room.fleet.index, [GPU_ROW, room.fleet.rows[CPU]]
        return (1 / index.largest[rows]) @ index.summarise(room.free, room.columns)[rows]


class Replay:
    """Pods booked as the service does it: the pool starts ignorant, and learns from what it admits."""

    def __init__(self, nodes: Sequence[Node], strategy: str, island_cards: int | None = None) -> None:
        self._ledger = new_ledger(nodes, strategy, island_cards)
        self._workload = Workload()
        self.seats: dict[int, Seat] = {}
        self.seconds = 0.0

    def submit(self, pods: Iterable[tuple[int, Pod]], window: Window = FROM_NOW_ON) -> None:
        gangs = [(number, pod, as_gang(pod)) for number, pod in pods]
        began = time.process_time()
        for number, pod, gang in gangs:
            if hold := place(self._ledger, gang, window):
                self._ledger.put(("pod", str(number)), hold)
                self._workload = self._workload.seeing(gang.groups)
                self._ledger.learn(self._workload)
                self.seats[number] = Seat(pod, hold.placements[0].node, hold.placements[0].cards)
        self.seconds += time.process_time() - began

    def release(self, number: int) -> None:
        if self.seats.pop(number, None):
            self._ledger.put(("pod", str(number)), None)

    @property
    def gpu_milli(self) -> int:
        return sum(seat.pod.gpu_milli for seat in self.seats.values())


class Result(NamedTuple):
    allocated: Floats
    """The percentage of GPU capacity that is held, at each of LOADS."""
    pods_a_second: float


Results = dict[tuple[str, str], list[Result]]
"""By trace and strategy, a result for each seed."""


def new_ledger(nodes: Sequence[Node], strategy: str, island_cards: int | None = None) -> ScoredLedger:
    """With `island_cards`, a node that has more cards than that lists them, in islands of so many."""
    ledger = ScoredLedger(Policy(strategy=strategy if strategy in STRATEGIES else "best_fit"))
    if strategy == PAPERS_BEST_FIT:
        ledger.strategy = PapersBestFit(ledger.policy)
    for node in nodes:
        capacity = {CPU: node.cpu_milli, MEMORY: node.memory_mib * MIB, GPU: node.cards * CARD}
        spec = NodeSpec(node.name, capacity, {"model": node.model})
        if island_cards and node.cards > island_cards:
            spec = with_cards(spec, [Card(island=str(card // island_cards)) for card in range(node.cards)])
        ledger.put_node(spec)
    return ledger


def as_gang(pod: Pod) -> Gang:
    gpu = pod.gpu_milli * CARD // WHOLE_CARD_MILLI
    resources = {CPU: pod.cpu_milli, MEMORY: pod.memory_mib * MIB, GPU: gpu}
    return Gang((Group(Demand.of(resources, {"model": pod.models} if pod.models else None)),))


def race(nodes: Sequence[Node], pods: Sequence[Pod], strategies: Iterable[str]) -> dict[str, Result]:
    """Replay the pods under each strategy. They take turns, so that a noisy machine slows them all alike."""
    replays = {strategy: Replay(nodes, strategy) for strategy in strategies}
    for first in range(0, len(pods), PODS_A_TURN):
        for replay in replays.values():
            replay.submit(enumerate(pods[first : first + PODS_A_TURN], first))
    asked = np.array([pod.gpu_milli for pod in pods]) * 100 / alibaba.capacity_milli(nodes)
    results = {}
    for strategy, replay in replays.items():
        alibaba.audit(nodes, replay.seats.values())
        held = asked * [number in replay.seats for number in range(len(pods))]
        results[strategy] = Result(
            np.interp(LOADS, asked.cumsum(), held.cumsum()), len(pods) / replay.seconds
        )
    return results


def book_ahead(nodes: Sequence[Node], pods: Sequence[Pod], strategy: str) -> float:
    """The percentage allocated tomorrow, in a pool that the same pods in reverse have filled for today."""
    replay = Replay(nodes, strategy)
    replay.submit(enumerate(reversed(pods), len(pods)), TODAY)
    replay.seats.clear()
    replay.submit(enumerate(pods), TOMORROW)
    alibaba.audit(nodes, replay.seats.values())
    return 100 * replay.gpu_milli / alibaba.capacity_milli(nodes)


def mean_curve(runs: Sequence[Result]) -> Floats:
    return np.mean([run.allocated for run in runs], axis=0)


def report(results: Results, booked_ahead: dict[str, list[float]]) -> None:
    def at(load: int, trace: str, strategy: str) -> float:
        return float(mean_curve(results[trace, strategy])[load])

    def speed(trace: str, strategy: str) -> float:
        return float(np.median([run.pods_a_second for run in results[trace, strategy]]))

    leads = {trace: at(-1, trace, "pack") - PUBLISHED_FGD[trace] for trace in TRACES}
    print_table(
        "GPU allocated at the end, %",
        ["Trace", "FGD, published", "`pack`", "Lead", "Worst seed", *(f"`{s}`" for s in STRATEGIES[1:])],
        (
            [
                trace,
                PUBLISHED_FGD[trace],
                at(-1, trace, "pack"),
                f"{leads[trace]:+.2f}",
                min(run.allocated[-1] for run in results[trace, "pack"]),
                *(at(-1, trace, strategy) for strategy in STRATEGIES[1:]),
            ]
            for trace in TRACES
        ),
    )
    print(f"\nMean lead over FGD: {np.mean(list(leads.values())):+.2f} points")
    print_table(
        "GPU allocated when 100% of capacity has been asked for, %",
        ["Trace", *(f"`{strategy}`" for strategy in STRATEGIES)],
        ([trace, *(at(100, trace, strategy) for strategy in STRATEGIES)] for trace in TRACES),
    )
    print_table(
        "The harness check: the paper's best fit, %",
        ["Trace", "Published", "Here"],
        ([trace, PUBLISHED_BEST_FIT[trace], at(-1, trace, PAPERS_BEST_FIT)] for trace in TRACES),
    )
    print_table(
        "GPU allocated for tomorrow in a pool that is full today, first seed, %",
        ["Trace", "`pack`", "`best_fit`"],
        ([trace, *booked_ahead[trace]] for trace in TRACES),
    )
    speeds = {trace: (speed(trace, "pack"), speed(trace, "best_fit")) for trace in TRACES}
    print_table(
        "Pods decided in a second of CPU time, median over seeds",
        ["Trace", "`pack`", "`best_fit`", "Ratio"],
        ([trace, f"{pack:,.0f}", f"{best:,.0f}", pack / best] for trace, (pack, best) in speeds.items()),
    )


def plot(results: Results, path: Path) -> None:
    import matplotlib.pyplot as plt  # only the plot needs the `bench` extra

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "berth", "font.size": 9})
    figure, panels = plt.subplots(2, 3, figsize=(9, 5.4), layout="constrained")
    shown = LOADS[70::2]
    for panel, trace in zip(panels.flat, TRACES, strict=False):
        panel.plot([70, 100], [70, 100], color="0.75", linewidth=0.8, label="all that was asked")
        for strategy in STRATEGIES:
            panel.plot(shown, mean_curve(results[trace, strategy])[shown], label=strategy)
        panel.plot(LOADS[-1], PUBLISHED_FGD[trace], "k_", markersize=12, label="FGD at the end, published")
        panel.set(title=trace, ylim=(70, 100), xticks=[70, 85, 100, 115, 130], yticks=[70, 80, 90, 100])
        panel.spines[["top", "right"]].set_visible(False)
    panels[1, 2].axis("off")
    panels[1, 2].legend(*panels[0, 0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("GPU asked for, % of capacity")
    figure.supylabel("GPU allocated, % of capacity")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds alibaba-gpu")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plot", type=Path, help="where to draw allocation against load (.svg or .png)")
    options = parser.parse_args()
    nodes = alibaba.read_nodes(options.data)
    results: Results = {}
    booked_ahead = {}
    for trace in TRACES:
        pods = alibaba.read_pods(options.data, trace)
        orders = [alibaba.arrivals(pods, nodes, seed) for seed in range(options.seeds)]
        for order in orders:
            for strategy, result in race(nodes, order, [*STRATEGIES, PAPERS_BEST_FIT]).items():
                results.setdefault((trace, strategy), []).append(result)
        booked_ahead[trace] = [book_ahead(nodes, orders[0], strategy) for strategy in ("pack", "best_fit")]
    report(results, booked_ahead)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
