"""A pool's queued reservations as a table, so that ordering and sifting them takes no Python loop."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import CPU, GPU, MEMORY, Amounts, add_to
from app.ledger.arrays import Floats, Ints, Mask, widened
from app.ledger.fit import Headroom
from app.ledger.model import Policy
from app.ledger.times import FOREVER
from app.records.reservations import Reservation

MEASURED = (CPU, MEMORY, GPU)
"""Requests of one kind differ only in these amounts, their number of members and their duration."""
NODES = ""
"""In a capacity: the number of nodes, which is what exclusive members have a share of."""
_ROUNDING_MARGIN = 1 + 1e-9
"""Totals outgrow int64, so they are floats, and rounding must never rule out what fits."""
_ARRIVAL, _CREATED, _PRIORITY, _PREEMPTIBLE, _TENANT, _PAYER, _KIND, _DURATION, _MEMBERS = range(9)
_AMOUNTS = slice(_MEMBERS + 1, _MEMBERS + 1 + len(MEASURED))


class Lineup:
    """The queue at one moment, in the order in which it is served. A position counts from 0."""

    def __init__(self, ids: list[str], table: Ints, order: Ints, works: Floats | None) -> None:
        self._ids, self._order, self._table = ids, order, table.take(order, axis=1)
        self._works = works
        self.priorities: Ints = self._table[_PRIORITY]

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> str:
        return self._ids[self._order.item(position)]

    def position(self, reservation_id: str) -> int:
        return int((self._table[_ARRIVAL] == int(reservation_id, 16)).argmax())

    def last_position(self, ids: Iterable[str]) -> int:
        """That of the last of these, or -1."""
        arrivals = np.array([int(reservation_id, 16) for reservation_id in ids], np.int64)
        return int((self._table[_ARRIVAL] == arrivals[:, None]).nonzero()[1].max(initial=-1))

    def backfill_order(self, firm_first: bool) -> Ints:
        """The positions by priority, then work (under `smallest`) or else duration, and then arrival."""
        table = self._table
        sizes = table[_DURATION] if self._works is None else self._works[self._order]
        return np.lexsort((table[_ARRIVAL], sizes, table[_PREEMPTIBLE] * firm_first, -table[_PRIORITY]))

    def of_same_tenant(self, position: int) -> Mask:
        return self._same(_TENANT, position)

    def at_least(self, position: int, *, same_payer: bool) -> Mask:
        """The requests that ask for all that this one does, or more, so that they fit only where it fits."""
        sizes = self._table[_DURATION:]
        larger: Mask = self._same(_KIND, position) & (sizes >= sizes[:, position, None]).all(axis=0)
        return larger & self._same(_PAYER, position) if same_payer else larger

    def beyond(self, position: int, room: Headroom) -> Mask:
        """The requests of this one's kind, and no shorter, that ask for more than a node or all have free."""
        fleet, table = room.fleet, self._table
        rows = {name: room.free[row] for name, row in fleet.rows.items() if name in MEASURED}
        rows[GPU] = (
            room.cards.sum(axis=0, dtype=np.float64, where=room.cards > 0) / fleet.card_bytes[room.columns]
        )
        free = np.zeros((len(MEASURED), len(room.columns)))
        for at, name in enumerate(MEASURED):
            free[at] = rows.get(name, 0)
        free = np.maximum(free, 0) * _ROUNDING_MARGIN
        asked = table[_AMOUNTS].astype(np.float64)
        lacks = (asked > free.max(axis=1, initial=0)[:, None]) | (
            asked * table[_MEMBERS] > free.sum(axis=1)[:, None]
        )
        too_large: Mask = lacks.any(axis=0) & (table[_DURATION] >= table[_DURATION, position])
        return too_large & self._same(_KIND, position)

    def within(self, position: int, amounts: Amounts) -> Mask:
        """The requests of this one's kind whose members each ask for no more than the amounts."""
        ceilings = np.array([[amounts.get(name, 0)] for name in MEASURED])
        smaller: Mask = self._same(_KIND, position) & (self._table[_AMOUNTS] <= ceilings).all(axis=0)
        return smaller

    def _same(self, row: int, position: int) -> Mask:
        same: Mask = self._table[row] == self._table[row, position]
        return same


class Sweep:
    """A walk through a lineup that can pause, so that other commands get their turn."""

    def __init__(self, lineup: Lineup, order: Ints, basis: object) -> None:
        self.lineup, self._order = lineup, order
        self.basis = basis
        """What it began from. If that has changed by its end, another is due."""
        self.untried: Mask = np.ones(len(lineup), bool)

    def take(self) -> int | None:
        """The next position that is untried."""
        self._order = self._order[self.untried[self._order]]
        if not len(self._order):
            return None
        self.untried[position := self._order.item(0)] = False
        return position


class PendingQueue:
    def __init__(self) -> None:
        self.heads: dict[str, Reservation] = {}
        """The reservations whose claims bind their own priority too. Only their claims are stored."""
        self.tenants: Counter[str] = Counter()
        self.version = 0
        """It rises at every change."""
        self._requests: list[Reservation] = []
        self._ids: list[str] = []
        self._columns: dict[str, int] = {}
        self._table: Ints = np.zeros((_AMOUNTS.stop, 8), np.int64)
        self._capacity: Amounts = {}
        self._work: dict[str, float] = {}

    def __contains__(self, reservation_id: str) -> bool:
        return reservation_id in self._columns

    @property
    def length(self) -> int:
        return len(self._ids)

    def has_above(self, priority: int) -> bool:
        return bool(self._ids) and self._table[_PRIORITY, : self.length].max() > priority

    def add(self, reservation: Reservation) -> None:
        self._columns[reservation.id] = column = self.length
        if column == self._table.shape[1]:
            self._table = widened(self._table, column + 1)
        self._table[:, column] = _describe(reservation)
        self._requests.append(reservation)
        self._ids.append(reservation.id)
        self.tenants[reservation.tenant] += 1
        self.version += 1
        if reservation.claim is not None:
            self.heads[reservation.id] = reservation

    def remove(self, reservation: Reservation) -> None:
        """The last column takes its place."""
        column, last, last_id = self._columns.pop(reservation.id), self._requests.pop(), self._ids.pop()
        if last_id != reservation.id:
            self._requests[column], self._ids[column], self._columns[last_id] = last, last_id, column
            self._table[:, column] = self._table[:, self.length]
        self.tenants[reservation.tenant] -= 1
        if not self.tenants[reservation.tenant]:
            del self.tenants[reservation.tenant]
        self.version += 1
        self.heads.pop(reservation.id, None)
        self._work.pop(reservation.id, None)

    def lineup(self, policy: Policy, shares: Mapping[str, Any], capacity: Amounts, now_ms: int) -> Lineup:
        """By priority, the tenants' shares, and then arrival or, given the `capacity`, least work."""
        table = self._table[:, : self.length]
        keys: list[Any] = [table[_ARRIVAL]]
        works = np.array(self._works(capacity)) if policy.queue_order == "smallest" else None
        if works is not None:
            is_overdue = table[_CREATED] < now_ms - (
                FOREVER if policy.patience_ms is None else policy.patience_ms
            )
            keys.append(np.where(is_overdue, -1.0, works))
        if len(shares) > 1:
            turns = {share: turn for turn, share in enumerate(sorted(set(shares.values())))}
            tenants, turn = np.array(sorted((hash(name), turns[share]) for name, share in shares.items())).T
            keys.append(turn[tenants.searchsorted(table[_TENANT])])
        if policy.auto_preempt:
            keys.append(table[_PREEMPTIBLE])
        return Lineup(self._ids.copy(), table, np.lexsort((*keys, -table[_PRIORITY])), works)

    def _works(self, capacity: Amounts) -> list[float]:
        if capacity != self._capacity:
            self._capacity, self._work = capacity, {}
        for reservation_id in self._columns.keys() - self._work.keys():
            self._work[reservation_id] = _work(self._requests[self._columns[reservation_id]], capacity)
        return [self._work[reservation_id] for reservation_id in self._ids]


def _work(reservation: Reservation, capacity: Amounts) -> float:
    """Its dominant share of the pool times its duration."""
    asked: Amounts = {}
    for group in reservation.gang.groups:
        add_to(asked, dict(group.demand.resources) | {NODES: group.demand.exclusive}, group.count)
    share = max(units / capacity[name] if capacity.get(name) else 0.0 for name, units in asked.items())
    return np.inf if reservation.request.duration_ms is None else share * reservation.request.duration_ms


def _describe(reservation: Reservation) -> list[int]:
    """Its column. Names and kinds are only ever compared for equality, so their hashes stand for them."""
    gang, request = reservation.gang, reservation.request
    groups, amounts = gang.groups, {}
    if len(groups) == 1:
        amounts = dict(groups[0].demand.resources)
        others = tuple(item for item in amounts.items() if item[0] not in MEASURED)
        groups = (replace(groups[0], demand=replace(groups[0].demand, resources=others), count=1, name=""),)
    # Its size says nothing of the other alternatives, so only requests that are the same are of its kind.
    ways = request.alternatives and (request.alternatives, request.deadline_ms, gang.tenant, gang.user)
    return [
        int(reservation.id, 16),
        reservation.created_ms,
        request.priority,
        gang.preemptible,
        hash(gang.tenant),
        hash((gang.tenant, gang.user)),
        hash((groups, gang.preemptible, reservation.not_before_ms, ways)),
        request.duration_ms or FOREVER,
        gang.members,
        *(amounts.get(name, 0) for name in MEASURED),
    ]
