"""Alibaba's default GPU trace through a real server: submit it, restart, and audit what the API then says.

    python -m benchmarks.trace_replay --data DIR [--strategy pack] [--seed 0]

DIR holds the folder alibaba-gpu. One client submits the pods in order, each durably booked before the next.
The run fails if a booking was lost or moved, a node or a card is overbooked, a node's `free` is not its
capacity less its bookings, or a refused pod would fit.
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from app.ledger.amounts import MIB
from app.ledger.model import StrategyName
from benchmarks import alibaba
from benchmarks.alibaba import WHOLE_CARD_MILLI, Node, Pod, Seat
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import print_table


def amounts(cpu_milli: int, memory_mib: int, gpu_milli: int) -> dict[str, float]:
    """As the API writes them."""
    written = {"cpu": cpu_milli / 1_000, "memory": memory_mib * MIB, "gpu": gpu_milli / WHOLE_CARD_MILLI}
    return {resource: amount for resource, amount in written.items() if amount}


def asked_by(pod: Pod) -> dict[str, float]:
    return amounts(pod.cpu_milli, pod.memory_mib, pod.gpu_milli)


def register(server: Server, nodes: Sequence[Node]) -> None:
    server.register(
        [
            {
                "name": node.name,
                "capacity": amounts(node.cpu_milli, node.memory_mib, node.cards * WHOLE_CARD_MILLI),
                "labels": {"model": node.model},
            }
            for node in nodes
        ]
    )


def submit(server: Server, pods: Sequence[Pod]) -> tuple[dict[str, Seat], list[Pod]]:
    """The seat that each reservation was promised, by id, and the pods that were refused."""
    promised, refused = {}, []
    for pod in pods:
        reply = server.http.post("/v1/reservations", json={"resources": asked_by(pod)})
        if reply.status_code == 409:
            refused.append(pod)
        else:
            reservation = reply.raise_for_status().json()
            (placement,) = reservation["placements"]
            promised[reservation["id"]] = Seat(pod, placement["node"], placement["gpu_indexes"])
    return promised, refused


def audit_reservations(server: Server, promised: dict[str, Seat]) -> None:
    found = {
        reservation["id"]: [(p["granted"], p["node"], p["gpu_indexes"]) for p in reservation["placements"]]
        for reservation in server.listing("/v1/reservations", state="active")
    }
    if found != {key: [(asked_by(pod), node, cards)] for key, (pod, node, cards) in promised.items()}:
        raise SystemExit("Audit failed: the active reservations are not those that were promised")


def audit_nodes(
    server: Server, nodes: Sequence[Node], held: Counter[tuple[str, str | int]], refused: set[Pod]
) -> None:
    shown = {node["name"]: node for node in server.listing("/v1/nodes")}
    for node in nodes:
        cpu_milli = node.cpu_milli - held[node.name, "cpu"]
        memory_mib = node.memory_mib - held[node.name, "memory"]
        cards_milli = [WHOLE_CARD_MILLI - held[node.name, card] for card in range(node.cards)]
        free = {resource: amount for resource, amount in shown[node.name]["free"].items() if amount}
        if free != amounts(cpu_milli, memory_mib, sum(cards_milli)):
            raise SystemExit(f"Audit failed: {node.name} shows {free} free, which its bookings do not leave")
        if shown[node.name]["gpu_free"] != [milli / WHOLE_CARD_MILLI for milli in cards_milli]:
            raise SystemExit(f"Audit failed: the cards of {node.name} do not show what its bookings leave")
        for pod in refused:  # nothing has left, so what fits now fitted when it was refused
            roomy_cards = sum(milli >= pod.card_milli for milli in cards_milli)
            if pod.cpu_milli <= cpu_milli and pod.memory_mib <= memory_mib and pod.cards <= roomy_cards:
                raise SystemExit(f"Audit failed: {pod} was refused, and fits on {node.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds alibaba-gpu")
    parser.add_argument("--strategy", choices=get_args(StrategyName), default="pack")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    nodes = alibaba.read_nodes(options.data)
    pods = alibaba.arrivals(alibaba.read_pods(options.data, "default"), nodes, options.seed)
    with on_sqlite() as server:
        server.http.put("/v1/pools/default", json={"strategy": options.strategy}).raise_for_status()
        register(server, nodes)
        began = time.perf_counter()
        promised, refused = submit(server, pods)
        seconds = time.perf_counter() - began
        restart_seconds = server.restart()
        audit_reservations(server, promised)
        audit_nodes(server, nodes, alibaba.audit(nodes, promised.values()), set(refused))
    allocated = sum(seat.pod.gpu_milli for seat in promised.values()) / alibaba.capacity_milli(nodes)
    counts = f"{len(promised):,}", f"{len(refused):,}"
    speeds = f"{len(pods) / seconds:,.0f}", f"{restart_seconds:.1f}"
    print_table(
        f"{len(nodes):,} nodes and {sum(node.cards for node in nodes):,} cards, audited after a restart",
        ("Strategy", "Admitted", "Refused", "GPU allocated, %", "Requests a second", "Start-up, s"),
        [(f"`{options.strategy}`", *counts, 100 * allocated, *speeds)],
    )


if __name__ == "__main__":
    main()
