"""The ledger read back in resources' own terms: what a node or a pool has free, now and over time."""

from collections import Counter
from collections.abc import Iterator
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
from app.ledger.arrays import Ints, distinct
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
        cards_held += sum(held_on_withheld_cards(ledger, column, at_ms).values())
        share[GPU] = cards_held / capacity[GPU] if capacity.get(GPU) else 1.0
        if GPU_MEMORY in capacity:
            free[GPU_MEMORY] = max(cards, default=0) // CARD
    gpu_free = [to_number(GPU, units) for units in cards_free[: capacity.get(GPU, 0) // CARD]]
    return NodeReading(free, share, gpu_free)


def held_on_withheld_cards(ledger: Ledger, column: int, at_ms: int) -> dict[int, int]:
    """A card that is partitioned or not usable has nothing in its row, yet work may be on it."""
    spec, layout = ledger.fleet.specs[column], ledger.fleet.layouts.get(column)
    if layout is None or len(layout.offered) == spec.capacity.get(GPU, 0) // CARD:
        return {}
    units = Counter[int]()
    for owner, members in ledger.owners_on(spec.name).items():
        start_ms, end_ms = ledger.holds[owner].window
        for member in members if start_ms <= at_ms < end_ms else ():
            units.update({card: min(member.granted[GPU], CARD) for card in member.cards})
            for instance in member.instances:
                units[instance.card] += instance.share
    return {card: held for card, held in units.items() if card not in layout.offered}


def pool_capacity(ledger: Ledger) -> Amounts:
    """What all the nodes offer, whatever their state, and the shared resources."""
    amounts = _amounts(ledger, ledger.idle_headroom(ledger.fleet.index.order))
    return {resource: sum(units.tolist()) for resource, units in amounts.items()} | ledger.policy.shared


def offered_resources(ledger: Ledger) -> list[str]:
    """Those that some node has."""
    return list(_amounts(ledger, ledger.idle_headroom(ledger.fleet.index.order[:0])))


def pool_free(ledger: Ledger, at_ms: int) -> Amounts:
    return availability(ledger, Window(at_ms, at_ms + 1), 1)[0][1]


def availability(ledger: Ledger, window: Window, limit: int) -> list[tuple[int, Amounts]]:
    """What the ready nodes have free in all, from each of the first instants at which that changes."""
    index = ledger.fleet.index
    columns = index.order[index.ready[index.order]]
    shared = {account.resource: account.steps() for account in ledger.shared_accounts}
    series: list[tuple[int, Amounts]] = []
    start_ms, wanted = window.start_ms, limit
    # Only as far ahead as the limit needs. Changes may cancel out, and then it reads on.
    while len(series) < limit and start_ms < window.end_ms:
        ends_ms = [window.end_ms]
        if window.end_ms > start_ms + 1:
            ends_ms.append(ledger.timelines.nth_change(columns, start_ms, wanted))
            for starts_ms, _ in shared.values():
                ends_ms += starts_ms[starts_ms.searchsorted(start_ms) + wanted :][:1].tolist()
        for step in _totals(ledger, columns, shared, Window(start_ms, min(ends_ms))):
            if not series or step[1] != series[-1][1]:
                series.append(step)
        start_ms, wanted = min(ends_ms), 2 * wanted
    return series[:limit]


def _totals(
    ledger: Ledger, columns: Ints, shared: dict[str, tuple[Ints, Ints]], window: Window
) -> Iterator[tuple[int, Amounts]]:
    """What is free in all at the window's start, and from each instant in it at which something changes."""
    timelines = ledger.timelines
    slots, firsts = timelines.slots_in(columns, window)
    room = Headroom(ledger.fleet, timelines.column_of[slots], timelines.free.take(slots, axis=1))
    steps = {name: (timelines.starts[slots], units, firsts) for name, units in _amounts(ledger, room).items()}
    for name, (starts_ms, left) in shared.items():
        first, stop = starts_ms.searchsorted((window.start_ms + 1, window.end_ms))
        steps[name] = starts_ms[first - 1 : stop], left[first - 1 : stop], np.zeros(1, np.int64)
    instants_ms = distinct(np.concatenate([[window.start_ms], *(at_ms for at_ms, _, _ in steps.values())]))
    instants_ms = instants_ms[instants_ms >= window.start_ms]
    totals = []
    for starts_ms, units, firsts in steps.values():
        deltas = np.diff(units, prepend=0)
        deltas[firsts] = units[firsts]
        totals.append(_running_sums(instants_ms.searchsorted(starts_ms), deltas, len(instants_ms)))
    for at_ms, *free in zip(instants_ms.tolist(), *totals, strict=True):
        yield at_ms, dict(zip(steps, free, strict=True))


def _running_sums(positions: Ints, deltas: Ints, length: int) -> list[int]:
    """In two halves, since totals outgrow 64 bits."""
    high, low = np.zeros((2, length), np.int64)
    np.add.at(high, positions, deltas >> 32)
    np.add.at(low, positions, deltas & 0xFFFFFFFF)
    return [(h << 32) + units for h, units in zip(high.cumsum().tolist(), low.cumsum().tolist(), strict=True)]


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
        amounts[MEMBW_READ] = free[MEMBW_ROW] // write_limit
        amounts[MEMBW_WRITE] = free[MEMBW_ROW] // read_limit
    return amounts
