"""Alibaba's production GPU cluster, the order in which Weng et al. submit its pods, and an audit.

The data is from hkust-adsl/kubernetes-scheduler-simulator (Weng et al., USENIX ATC 2023; Apache-2.0).
"""

import csv
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

TRACES = ("default", "gpushare100", "multigpu50", "gpuspec33", "cpu250")
ARRIVED_LOAD = 1.3
WHOLE_CARD_MILLI = 1_000


class Node(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int
    cards: int
    model: str


class Pod(NamedTuple):
    cpu_milli: int
    memory_mib: int
    cards: int
    card_milli: int
    """What it takes of each of its cards."""
    models: tuple[str, ...]
    """The GPU models that it accepts; any, if there are none."""

    @property
    def gpu_milli(self) -> int:
        return self.cards * self.card_milli


class Seat(NamedTuple):
    """Where an admitted pod was put."""

    pod: Pod
    node: str
    cards: Sequence[int]


def read_nodes(data: Path) -> list[Node]:
    return [
        Node(row["sn"], int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), row["model"])
        for row in _rows(data, "openb_node_list_gpu_node.csv")
    ]


def read_pods(data: Path, trace: str) -> list[Pod]:
    return [
        Pod(
            *(int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")),
            models=tuple(row["gpu_spec"].split("|")) if row.get("gpu_spec") else (),
        )
        for row in _rows(data, f"openb_pod_list_{trace}.csv")
    ]


def capacity_milli(nodes: Iterable[Node]) -> int:
    return sum(node.cards for node in nodes) * WHOLE_CARD_MILLI


def arrivals(pods: Sequence[Pod], nodes: Sequence[Node], seed: int) -> list[Pod]:
    """The pods shuffled, then cut or topped up with random draws until they ask for 130% of the cards."""
    rng = random.Random(seed)
    order = rng.sample(pods, len(pods))
    spare_milli = ARRIVED_LOAD * capacity_milli(nodes) - sum(pod.gpu_milli for pod in order)
    if spare_milli < 0:
        while spare_milli < 0:
            spare_milli += order.pop().gpu_milli
        return order
    while (pod := rng.choice(pods)).gpu_milli <= spare_milli:
        order.append(pod)
        spare_milli -= pod.gpu_milli
    return order


def audit(nodes: Sequence[Node], seats: Iterable[Seat]) -> Counter[tuple[str, str | int]]:
    """Stop if a node or a card holds too much. Returns what is held of each node's cpu, memory and cards."""
    by_name = {node.name: node for node in nodes}
    held: Counter[tuple[str, str | int]] = Counter()
    for pod, name, cards in seats:
        node = by_name[name]
        held[name, "cpu"] += pod.cpu_milli
        held[name, "memory"] += pod.memory_mib
        for card in cards:
            held[name, card] += pod.card_milli
        faults = {
            "is the wrong model": pod.models and node.model not in pod.models,
            "gave the wrong cards": len(set(cards) & set(range(node.cards))) != pod.cards,
            "has too little cpu": held[name, "cpu"] > node.cpu_milli,
            "has too little memory": held[name, "memory"] > node.memory_mib,
            "has an overbooked card": any(held[name, card] > WHOLE_CARD_MILLI for card in cards),
        }
        for fault, found in faults.items():
            if found:
                raise SystemExit(f"Audit failed: {name} {fault} for {pod}")
    return held


def _rows(data: Path, name: str) -> list[dict[str, str]]:
    with (data / "alibaba-gpu" / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
