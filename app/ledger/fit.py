"""The one fit: whether, and how many times, a demand fits in what nodes have free. Integers only."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import CARD, GPU, GPU_MEMORY, MEMBW, MEMBW_READ, MEMBW_WRITE, Amounts
from app.ledger.arrays import Ints, Mask
from app.ledger.fleet import MEMBERS_ROW, MEMBW_ROW, MOST_MEMBERS, NOT_PLAIN, Fleet
from app.ledger.model import Demand, Placement, Policy

EXCLUSIVE = "exclusive"
_NO_CARD_IS_LARGER = 2**40 + 1
_NO_BUS_IS_WIDER = 2**24 + 1


class Footprint:
    """A demand as one pool reads it: rounded up to the quantum, with shared resources set apart."""

    def __init__(self, demand: Demand, policy: Policy) -> None:
        self.demand = demand
        asked, quantum = dict(demand.resources), policy.quantum
        self.quanta = {name: -(-units // quantum[name]) for name, units in asked.items() if name in quantum}
        self.granted = asked | {name: slices * quantum[name] for name, slices in self.quanta.items()}
        self.shared = {name: units for name, units in self.granted.items() if name in policy.shared}
        self.plain = {
            name: units
            for name, units in self.granted.items()
            if name not in NOT_PLAIN and name not in policy.shared
        }
        self.whole_cards, self.card_share = divmod(self.granted.get(GPU, 0), CARD)
        # Rounding can pass an amount's limit. Capped just above it, it still fits nowhere and cannot wrap.
        self.card_bytes = min(self.granted.get(GPU_MEMORY, 0), _NO_CARD_IS_LARGER)
        self.read = min(self.granted.get(MEMBW_READ, 0), _NO_BUS_IS_WIDER)
        self.write = min(self.granted.get(MEMBW_WRITE, 0), _NO_BUS_IS_WIDER)
        self.shares_a_card = bool(self.card_share or self.card_bytes)
        self.takes_cards = bool(self.whole_cards or self.shares_a_card)
        self._policy = policy

    def grant(self, fleet: Fleet, column: int, cards: tuple[int, ...], group: str) -> Placement:
        """One member on the node in that column."""
        spec = fleet.specs[column]
        if self.demand.exclusive:
            return self._grant_whole(spec.name, spec.capacity, group)
        granted = self.granted
        if self.card_bytes:
            granted = granted | {GPU: -(-self.card_bytes * CARD // fleet.card_bytes.item(column))}
        return Placement(spec.name, granted, group, cards, self.quanta)

    def _grant_whole(self, node: str, capacity: Amounts, group: str) -> Placement:
        quantum = self._policy.quantum
        granted = {
            name: units - units % quantum.get(name, 1)
            for name, units in capacity.items()
            # Reading at the limit takes the whole bus, and whole cards need no size.
            if name not in (GPU_MEMORY, MEMBW_WRITE) and name not in self._policy.shared
        }
        granted = {name: units for name, units in granted.items() if units} | self.shared
        quanta = {name: units // quantum[name] for name, units in granted.items() if name in quantum}
        return Placement(node, granted, group, tuple(range(granted.get(GPU, 0) // CARD)), quanta, True)


class Headroom(NamedTuple):
    """What some nodes have free: `free[:, i]` belongs to the fleet's column `columns[i]`."""

    fleet: Fleet
    columns: Ints
    free: Ints

    @property
    def cards(self) -> Ints:
        return self.free[self.fleet.first_card_row :]

    def only(self, positions: Ints) -> "Headroom":
        return Headroom(self.fleet, self.columns[positions], self.free.take(positions, axis=1))


class Constraint(NamedTuple):
    """One condition of a fit: `have` covers `want`. Where `have` has a row for each card, one must."""

    cause: str
    have: Ints
    want: Ints | int
    rows: Sequence[int]

    def holds(self) -> Mask:
        covered: Mask = self.have >= self.want
        return covered if covered.ndim == 1 else np.logical_or.reduce(covered, axis=0)

    def copies(self) -> Ints:
        copies: Ints = np.floor_divide(np.maximum(self.have, 0), self.want)
        return copies if copies.ndim == 1 else np.add.reduce(copies, axis=0)


def constraints(room: Headroom, footprint: Footprint) -> Iterator[Constraint]:
    """Everything that must hold on a node for one member to fit there."""
    fleet, columns, free = room
    for resource, units in footprint.plain.items():
        row = fleet.rows.get(resource)
        if row is None:
            yield Constraint(resource, np.zeros(len(columns), np.int64), units, ())
        else:
            yield Constraint(resource, free[row], units, (row,))
    if footprint.read or footprint.write:
        read_limit, write_limit = fleet.bandwidth.take(columns, axis=1)
        yield Constraint(
            MEMBW, free[MEMBW_ROW], footprint.read * write_limit + footprint.write * read_limit, (MEMBW_ROW,)
        )
    if footprint.takes_cards:
        cards = room.cards
        if cards.min(initial=0) < 0:  # a node that holds more GPU than it has offers none
            cards = cards * (cards.min(axis=0) >= 0)
        want, rows = card_want(room, footprint), range(fleet.first_card_row, len(free))
        if footprint.whole_cards:
            whole = np.add.reduce(cards >= want, axis=0, dtype=np.int16).astype(np.int64)
            yield Constraint(GPU, whole, footprint.whole_cards, rows)
        else:
            yield Constraint(GPU_MEMORY if footprint.card_bytes else GPU, cards, want, rows)
    yield Constraint(
        EXCLUSIVE, free[MEMBERS_ROW], MOST_MEMBERS if footprint.demand.exclusive else 1, (MEMBERS_ROW,)
    )


def rows_read(fleet: Fleet, footprint: Footprint) -> list[int]:
    """The rows that `terms` looks at."""
    nowhere = Headroom(fleet, np.empty(0, np.int64), fleet.offered[:, :0])
    return sorted(row for constraint in constraints(nowhere, footprint) for row in constraint.rows)


def rows_short(room: Headroom, footprint: Footprint) -> list[int]:
    """The rows behind the conditions that fail on some node."""
    return [
        row
        for constraint in constraints(room, footprint)
        if not constraint.holds().all()
        for row in constraint.rows
    ]


def card_want(room: Headroom, footprint: Footprint) -> Ints:
    """What the need takes from each card that it uses, on each node."""
    if footprint.card_bytes:
        return np.full(len(room.columns), footprint.card_bytes * CARD)
    return room.fleet.card_bytes.take(room.columns) * (footprint.card_share or CARD)


def fits(room: Headroom, footprint: Footprint) -> Mask:
    """The nodes that can take one member."""
    first, *others = constraints(room, footprint)
    fitting = first.holds()
    for constraint in others:
        fitting &= constraint.holds()
    return fitting


def copies(room: Headroom, footprint: Footprint) -> Ints:
    """How many members each node can take."""
    counts: Ints = np.minimum.reduce([constraint.copies() for constraint in constraints(room, footprint)])
    return counts
