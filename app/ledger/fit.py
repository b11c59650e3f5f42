"""The one fit: whether, and how many times, a demand fits in what nodes have free. Integers only."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import CARD, GPU, GPU_MEMORY, MEMBW, MEMBW_READ, MEMBW_WRITE, Amounts
from app.ledger.arrays import Ints, Mask
from app.ledger.cards import MIG, instances_of, is_unnamed, uuids_of
from app.ledger.fleet import MEMBERS_ROW, MEMBW_ROW, MOST_MEMBERS, NOT_PLAIN, Fleet
from app.ledger.model import Demand, HeldInstance, Placement, Policy

EXCLUSIVE = "exclusive"
GPUS_SAME = "gpus_same"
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
        self.instances = {name: units for name, units in self.plain.items() if name.startswith(MIG)}
        self.restricts_cards = bool(demand.gpu_models or demand.min_gpu_memory)
        """Whether only some cards suit it."""
        self.same = demand.gpus_same if self.whole_cards + sum(self.instances.values()) > 1 else None
        self._policy = policy

    @property
    def depends_on_node(self) -> bool:
        """Whether what a member counts as in an account does."""
        return bool(self.card_bytes or self.instances or self.demand.exclusive)

    def grant(
        self,
        fleet: Fleet,
        column: int,
        cards: tuple[int, ...],
        group: str,
        instances: tuple[HeldInstance, ...] = (),
    ) -> Placement:
        """One member on the node in that column. With no card named, a share is that of the largest."""
        if self.demand.exclusive:
            return self._grant_whole(fleet, column, group)
        spec, granted = fleet.specs[column], self.granted
        if self.card_bytes:
            size = fleet.card_size(column, cards[0]) if cards else fleet.card_bytes.item(column)
            granted = granted | {GPU: -(-self.card_bytes * CARD // size)}
        uuids = uuids_of(spec, cards, instances) if spec.cards else ()
        member = Placement(spec.name, granted, group, cards, self.quanta, instances=instances, uuids=uuids)
        return replace(member, unnamed=True) if is_unnamed(spec, member) else member

    def least_charged(self, fleet: Fleet) -> Amounts:
        """What a member counts as in an account, wherever it sits."""
        if not (self.instances and fleet.instance_rows):
            return self.granted
        gpu = sum(
            units * fleet.index.least_share(name, self.demand) for name, units in self.instances.items()
        )
        return self.granted | {GPU: self.granted.get(GPU, 0) + gpu} if gpu else self.granted

    def _grant_whole(self, fleet: Fleet, column: int, group: str) -> Placement:
        spec, layout, quantum = fleet.specs[column], fleet.layouts.get(column), self._policy.quantum
        capacity, cards = spec.capacity, tuple(range(spec.capacity.get(GPU, 0) // CARD))
        instances: tuple[HeldInstance, ...] = ()
        if layout is not None:
            cards = tuple(layout.offered)
            instances = tuple(one for one in instances_of(spec) if layout.cards[one.card].usable)
            capacity = capacity | dict.fromkeys(layout.instances, 0) | {GPU: len(cards) * CARD}
            capacity |= Counter(instance.resource for instance in instances)
        granted = {
            name: units - units % quantum.get(name, 1)
            for name, units in capacity.items()
            # Reading at the limit takes the whole bus, and whole cards need no size.
            if name not in (GPU_MEMORY, MEMBW_WRITE) and name not in self._policy.shared
        }
        granted = {name: units for name, units in granted.items() if units} | self.shared
        quanta = {name: units // quantum[name] for name, units in granted.items() if name in quantum}
        uuids = uuids_of(spec, cards, instances)
        member = Placement(spec.name, granted, group, cards, quanta, True, instances=instances, uuids=uuids)
        is_part = any(card.withheld for card in spec.cards or ())
        return replace(member, unnamed=True) if is_part and is_unnamed(spec, member) else member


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
        elif resource in fleet.instance_rows:
            yield from _instance_constraints(room, footprint, resource)
        else:
            yield Constraint(resource, free[row], units, (row,))
    if footprint.read or footprint.write:
        read_limit, write_limit = fleet.bandwidth.take(columns, axis=1)
        yield Constraint(
            MEMBW, free[MEMBW_ROW], footprint.read * write_limit + footprint.write * read_limit, (MEMBW_ROW,)
        )
    if footprint.takes_cards:
        cards, want = offered_cards(room, footprint), card_want(room, footprint)
        rows = range(fleet.first_card_row, len(free))
        if footprint.whole_cards:
            whole = np.add.reduce(cards >= want, axis=0, dtype=np.int16).astype(np.int64)
            yield Constraint(GPU, whole, footprint.whole_cards, rows)
            if footprint.same and fleet.layouts:
                domains = fleet.index.cards.domains(columns, footprint.same)
                have = within_domains(cards >= want, domains, footprint.whole_cards)
                yield Constraint(GPUS_SAME, have, footprint.whole_cards, rows)
        else:
            yield Constraint(GPU_MEMORY if footprint.card_bytes else GPU, cards, want, rows)
    yield Constraint(
        EXCLUSIVE, free[MEMBERS_ROW], MOST_MEMBERS if footprint.demand.exclusive else 1, (MEMBERS_ROW,)
    )


def offered_cards(room: Headroom, footprint: Footprint) -> Ints:
    """What each card has free for the footprint: nothing, where it does not suit."""
    cards = room.cards
    if cards.min(initial=0) < 0:  # a node that holds more GPU than it has offers none
        cards = cards * (cards.min(axis=0) >= 0)
    if footprint.restricts_cards:
        cards = cards * room.fleet.index.cards.suiting(room.columns, footprint.demand)
    return cards


def offered_instances(room: Headroom, footprint: Footprint, resource: str) -> Mask:
    """Which of each node's instances of a resource are free, and suit."""
    free: Mask = room.free[room.fleet.instance_rows[resource]] > 0
    if footprint.restricts_cards:
        free &= room.fleet.index.cards.suiting(room.columns, footprint.demand, resource) > 0
    return free


def within_domains(free: Mask, domains: Ints, each: int) -> Ints:
    """How many free cards count, if a member takes `each` from one domain: whole sets, and the best rest."""
    counts = np.array([(free & (domains == d)).sum(axis=0) for d in range(domains.max(initial=0) + 1)])
    rests = counts % each
    have: Ints = (counts - rests).sum(axis=0) + rests.max(axis=0)
    return have


def _instance_constraints(room: Headroom, footprint: Footprint, resource: str) -> Iterator[Constraint]:
    """A member keeps its instances throughout, so the count that is free at each instant is not enough."""
    fleet, columns, free = room
    rows, units = (fleet.rows[resource], *fleet.instance_rows[resource]), footprint.instances[resource]
    listed, counted = fleet.index.cards.lists(columns, resource), free[rows[0]]
    instances = offered_instances(room, footprint, resource)
    yield Constraint(
        resource, np.where(listed, np.minimum(counted, instances.sum(axis=0)), counted), units, rows
    )
    if footprint.same:
        have = within_domains(instances, fleet.index.cards.domains(columns, footprint.same, resource), units)
        yield Constraint(GPUS_SAME, np.where(listed, have, counted), units, rows)


def rows_read(fleet: Fleet, footprint: Footprint) -> list[int]:
    """The rows that `constraints` looks at."""
    nowhere = Headroom(fleet, np.empty(0, np.int64), fleet.offered[:, :0])
    return sorted(row for constraint in constraints(nowhere, footprint) for row in constraint.rows)


def rows_short(room: Headroom, footprint: Footprint) -> list[int]:
    """The rows behind the conditions that fail on some node."""
    return [row for one in constraints(room, footprint) if not one.holds().all() for row in one.rows]


def card_want(room: Headroom, footprint: Footprint) -> Ints:
    """What a member takes from each card that it uses: by node or, if sizes are mixed, by card and node."""
    if footprint.card_bytes:
        return np.full(len(room.columns), footprint.card_bytes * CARD)
    return room.fleet.card_sizes(room.columns) * (footprint.card_share or CARD)


def as_equal_cards(room: Headroom) -> Ints:
    """What each card would have free if it were as large as its node's largest. Whatever fits, still does.

    It is for searches that take a node's cards as equal, and whose results are checked.
    """
    fleet, columns, _ = room
    cards, sizes, largest = room.cards, fleet.card_sizes(columns), fleet.card_bytes[columns]
    if sizes.ndim == 1:
        return cards
    rounded_up = -(-cards.clip(min=0) // sizes) * largest
    # Only a card that is whole may round up to a whole one.
    scaled = np.minimum(rounded_up, largest * CARD - (cards < sizes * CARD))
    equal: Ints = np.where((sizes == largest) | (cards < 0), cards, scaled)
    return equal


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
