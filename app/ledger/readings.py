"""The ledger read back in resources' own terms: what a node or a pool has free, now and over time."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import (
    CARD,
    GPU,
    GPU_MEMORY,
    MEGABYTE,
    MEMBW,
    MEMBW_READ,
    MEMBW_WRITE,
    Amounts,
    Number,
    to_number,
)
from app.ledger.arrays import Ints
from app.ledger.fit import Headroom
from app.ledger.fleet import MEMBERS_ROW, MEMBW_ROW
from app.ledger.ledger import Ledger
from app.ledger.model import Window

Numbers = dict[str, Number]


class NodeReading(NamedTuple):
    free: Numbers
    share: dict[str, float]
    gpu_free: list[Number]


def read_node(ledger: Ledger, name: str, at_ms: int) -> NodeReading:
    """`free` is below zero where the node has shrunk under its holds."""
    fleet = ledger.fleet
    column = fleet.columns[name]
    capacity = fleet.specs[column].capacity
    vector = ledger.timelines.least(column, Window(at_ms, at_ms + 1))
    held = (fleet.offered[:, column] - vector).tolist()
    left = (vector if vector[MEMBERS_ROW] > 0 else np.minimum(vector, 0)).tolist()
    free: Numbers = {}
    share = {}
    for resource, row in fleet.rows.items():
        if resource in capacity or held[row]:
            free[resource] = to_number(resource, left[row])
            share[resource] = held[row] / capacity[resource] if capacity.get(resource) else 1.0
    if MEMBW_READ in capacity:
        read_limit, write_limit = capacity[MEMBW_READ], capacity[MEMBW_WRITE]
        free[MEMBW_READ] = left[MEMBW_ROW] * MEGABYTE // write_limit
        free[MEMBW_WRITE] = left[MEMBW_ROW] * MEGABYTE // read_limit
        share[MEMBW] = held[MEMBW_ROW] / (read_limit * write_limit)
    cards = left[fleet.first_card_row :]
    sizes = [fleet.card_size(column, card) for card in range(len(cards))]
    cards_free = [units // size for units, size in zip(cards, sizes, strict=True)]
    cards_held = sum(units / size for units, size in zip(held[fleet.first_card_row :], sizes, strict=True))
    if GPU in capacity or cards_held:
        free[GPU] = to_number(GPU, sum(cards_free))
        share[GPU] = cards_held / capacity[GPU] if capacity.get(GPU) else 1.0
        if GPU_MEMORY in capacity:
            free[GPU_MEMORY] = max(cards, default=0) // CARD
    gpu_free = [to_number(GPU, units) for units in cards_free[: capacity.get(GPU, 0) // CARD]]
    return NodeReading(free, share, gpu_free)


def pool_capacity(ledger: Ledger) -> Amounts:
    """What all the nodes offer, whatever their state, and the shared resources."""
    amounts = _amounts(ledger, ledger.idle_headroom(ledger.fleet.index.order))
    return {resource: sum(units.tolist()) for resource, units in amounts.items()} | ledger.policy.shared


def pool_free(ledger: Ledger, at_ms: int) -> Amounts:
    return availability(ledger, Window(at_ms, at_ms + 1), 1)[0][1]


def availability(ledger: Ledger, window: Window, limit: int) -> list[tuple[int, Amounts]]:
    """What the ready nodes have free in all, from each of the first instants at which that changes."""
    index, timelines = ledger.fleet.index, ledger.timelines
    slots, firsts = timelines.slots_in(index.order[index.ready[index.order]], window)
    steps = Headroom(ledger.fleet, timelines.column_of[slots], timelines.free[:, slots])
    changes: defaultdict[int, Amounts] = defaultdict(dict, {window.start_ms: {}})
    totals: Amounts = {}

    def note(resource: str, starts_ms: Ints, units: Ints, firsts: Ints) -> None:
        totals[resource] = sum(units[firsts].tolist())  # Python integers: totals outgrow int64
        deltas = np.diff(units, prepend=0)
        deltas[firsts] = 0
        changed = deltas.nonzero()[0]
        for start_ms, delta in zip(starts_ms[changed].tolist(), deltas[changed].tolist(), strict=True):
            changes[start_ms][resource] = changes[start_ms].get(resource, 0) + delta

    for resource, units in _amounts(ledger, steps).items():
        note(resource, timelines.starts[slots], units, firsts)
    for account in ledger.shared_accounts:
        starts_ms, left = account.steps()
        first, stop = starts_ms.searchsorted((window.start_ms + 1, window.end_ms))
        note(account.resource, starts_ms[first - 1 : stop], left[first - 1 : stop], np.zeros(1, np.int64))
    series: list[tuple[int, Amounts]] = []
    for start_ms in sorted(changes):
        totals = {resource: units + changes[start_ms].get(resource, 0) for resource, units in totals.items()}
        if not series or totals != series[-1][1]:
            series.append((start_ms, totals))
            if len(series) == limit:
                break
    return series


def _amounts(ledger: Ledger, room: Headroom) -> dict[str, Ints]:
    """Each column of the room in base units, for the resources that some node offers."""
    fleet = ledger.fleet
    free = np.maximum(room.free, 0) * (room.free[MEMBERS_ROW] > 0)
    offered = fleet.offered.max(axis=1, initial=0) > 0
    amounts = {resource: free[row] for resource, row in fleet.rows.items() if offered[row]}
    if offered[fleet.first_card_row :].any():
        amounts[GPU] = (free[fleet.first_card_row :] // fleet.card_sizes(room.columns)).sum(axis=0)
    if offered[MEMBW_ROW]:
        read_limit, write_limit = fleet.bandwidth[:, room.columns]
        amounts[MEMBW_READ], amounts[MEMBW_WRITE] = (
            free[MEMBW_ROW] // write_limit,
            free[MEMBW_ROW] // read_limit,
        )
    return amounts
