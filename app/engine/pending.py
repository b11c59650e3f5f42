"""A pool's waiters as a table, so that ordering and sifting them takes no Python loop."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from app.engine.shares import NODES, Party, Shares, parties
from app.ledger.amounts import CPU, GPU, MEMORY, Amounts, add_to
from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.fit import Headroom
from app.ledger.ledger import Owner
from app.ledger.model import Policy
from app.ledger.times import FOREVER
from app.records.access import Tenant
from app.records.waiters import Queueable, Waiter
from app.scheduler.fair_share import Tier, interleave

MEASURED = (CPU, MEMORY, GPU)
"""Requests of one shape differ only in these amounts, their number of members and their duration."""
_ROUNDING_MARGIN = 1 + 1e-9
"""Totals outgrow int64, so they are floats, and rounding must never rule out what fits."""
_SPARE_COLUMNS = 16
_ARRIVAL, _INDEX, _SINCE, _PRIORITY, _PREEMPTIBLE, _TENANT, _PAYER, _SHAPE, _DURATION, _MEMBERS = range(10)
_AMOUNTS = slice(_MEMBERS + 1, _MEMBERS + 1 + len(MEASURED))
Payer = tuple[str, str | None]
"""A tenant and a user."""


class QueueOrder:
    """The queue at one moment, in the order in which it is served. A position counts from 0.

    It shares the queue's table, whose columns never change, and its masks are by position.
    """

    def __init__(self, owners: list[Owner], table: Ints, columns: Ints, sizes: Floats | Ints) -> None:
        self._owners, self._table, self._columns, self._sizes = owners, table, columns, sizes

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, position: int) -> Owner:
        return self._owners[self._columns.item(position)]

    def __iter__(self) -> Iterator[Owner]:
        return map(self._owners.__getitem__, self._columns.tolist())

    @cached_property
    def priorities(self) -> Ints:
        priorities: Ints = self._table[_PRIORITY].take(self._columns)
        return priorities

    @cached_property
    def _by_column(self) -> Ints:
        positions = np.full(self._table.shape[1], -1)
        positions[self._columns] = np.arange(len(self))
        return positions

    @cached_property
    def _by_owner(self) -> dict[Owner, int]:
        return {self._owners[column]: position for position, column in enumerate(self._columns.tolist())}

    def first_to_backfill(self, chosen: Mask, firm_first: bool) -> int | None:
        """By priority, then work (under `smallest`) or else duration, and then position."""
        if not chosen.any():
            return None
        positions = (chosen & (self.priorities == self.priorities[chosen.argmax()])).nonzero()[0]
        if firm_first:
            preemptible = self._table[_PREEMPTIBLE].take(self._columns.take(positions))
            positions = positions[preemptible == preemptible.min()]
        return int(positions[self._sizes.take(self._columns.take(positions)).argmin()])

    def position_at(self, column: int, owner: Owner) -> int:
        """`column` is where the waiter is in the table now."""
        is_unmoved = column < len(self._by_column) and self._owners[column] == owner
        position = self._by_column.item(column) if is_unmoved else -1
        return position if position >= 0 else self._by_owner.get(owner, len(self))

    def of_same_tenant(self, position: int) -> Mask:
        return self._same(_TENANT, position).take(self._columns)

    def of_same_user(self, position: int) -> Mask:
        return self._same(_PAYER, position).take(self._columns)

    def at_least(self, position: int, *, same_payer: bool) -> Mask:
        """The requests that ask for all that this one does, or more, so that they fit only where it fits."""
        sizes = self._table[_DURATION:]
        larger: Mask = self._same(_SHAPE, position) & (sizes >= sizes[:, self._columns[position], None]).all(
            axis=0
        )
        return (larger & self._same(_PAYER, position) if same_payer else larger).take(self._columns)

    def beyond(self, position: int, room: Headroom) -> Mask:
        """Those of this one's shape, and no shorter, that ask for more than a node or all have free."""
        fleet, table = room.fleet, self._table
        rows = {name: room.free[row] for name, row in fleet.rows.items() if name in MEASURED}
        rows[GPU] = (np.maximum(room.cards, 0) / fleet.card_sizes(room.columns)).sum(axis=0)
        lacks = np.zeros(table.shape[1], bool)
        for name, units in zip(MEASURED, table[_AMOUNTS], strict=True):
            if units.any():
                free, asked = np.maximum(rows.get(name, 0), 0) * _ROUNDING_MARGIN, units.astype(np.float64)
                lacks |= (asked > free.max(initial=0)) | (asked * table[_MEMBERS] > free.sum())
        too_large: Mask = lacks & (table[_DURATION] >= table[_DURATION, self._columns[position]])
        return (too_large & self._same(_SHAPE, position)).take(self._columns)

    def within(self, position: int, amounts: Amounts) -> Mask:
        """The requests of this one's shape whose members each ask for no more than the amounts."""
        ceilings = np.array([[amounts.get(name, 0)] for name in MEASURED])
        smaller: Mask = self._same(_SHAPE, position) & (self._table[_AMOUNTS] <= ceilings).all(axis=0)
        return smaller.take(self._columns)

    def _same(self, row: int, position: int) -> Mask:
        """By column."""
        same: Mask = self._table[row] == self._table[row, self._columns[position]]
        return same


class PendingQueue:
    """A waiter gets a new column of the table. Those of waiters that have left are dropped in bulk."""

    def __init__(self, shares: Shares) -> None:
        self.waiters: dict[Owner, Waiter] = {}
        self.heads: dict[Owner, Queueable] = {}
        """The waiters whose claims bind their own priority too. Only their claims are stored."""
        self.requests: dict[Payer, Counter[int]] = {}
        """The arrivals of each payer's waiters. The tasks of one DAG share theirs."""
        self.kinds = Counter[str]()
        """How many wait, by kind of record."""
        self.version = 0
        """It rises at every change."""
        self._shares = shares
        self._priorities = Counter[int]()
        self._payers: dict[Payer, int] = {}
        """Numbered from 1. Those who no longer wait are dropped with their columns."""
        self._owners: list[Owner] = []
        self._columns: dict[Owner, int] = {}
        self._table: Ints = np.zeros((_AMOUNTS.stop, 8), np.int64)
        self._payer_of: Ints = np.zeros(8, np.int64)
        """The number of each column's payer, and 0 once its waiter has left."""
        self._parts: Floats = np.zeros((2, 8))
        """Each waiter's dominant part of the pool, and its charge. Below zero until worked out."""
        self._priced_for: object = None
        self._ordered: tuple[object, QueueOrder] | None = None

    @property
    def length(self) -> int:
        return len(self.waiters)

    def has_above(self, priority: int) -> bool:
        return max(self._priorities, default=priority) > priority

    def swap(self, owner: Owner, booking: Queueable | None) -> bool:
        """True if it has joined, has left, or now asks for something else."""
        old, new = self.waiters.get(owner), booking.waiter if booking else None
        if old is None and new is None:
            return False
        self.version += 1
        self.heads.pop(owner, None)
        if booking and new and booking.claim:
            self.heads[owner] = booking
        if old == new:
            return False
        self._ordered = None
        if old is not None:
            self._remove(owner, old)
        if new is not None:
            self._add(owner, new)
        return True

    def position(self, order: QueueOrder, owner: Owner) -> int:
        """In an order that may be an earlier one. It is that order's length if the waiter joined later."""
        return order.position_at(self._columns[owner], owner)

    def ordered(self, policy: Policy, tenants: Mapping[str, Tenant], now_ms: int) -> QueueOrder:
        """By priority, then fair share, and then arrival or least work."""
        shares, by_work = self._shares, policy.queue_order == "smallest"
        is_shared = len(self.requests) > 1
        weights = [tenants[name].weight for tenant, _ in self.requests for name in shares.tree.path(tenant)]
        moving = (now_ms, shares.capacity, shares.version, shares.tree.version, weights)
        basis = policy, (is_shared or by_work) and moving
        if self._ordered and self._ordered[0] == basis:
            return self._ordered[1]
        table, payer_of = self._table[:, : len(self._owners)], self._payer_of[: len(self._owners)]
        classes = table[_PREEMPTIBLE] * policy.auto_preempt - 2 * table[_PRIORITY]
        keys: list[Ints | Floats] = [table[_INDEX], table[_ARRIVAL]]
        sizes: Ints | Floats = table[_DURATION]
        if by_work:
            sizes = np.where(sizes == FOREVER, np.inf, self._priced(policy)[0] * sizes)
            patience_ms = FOREVER if policy.patience_ms is None else policy.patience_ms
            keys.append(np.where(table[_SINCE] < now_ms - patience_ms, -1.0, sizes))
        order = np.lexsort([key for key in (*keys, classes) if key is keys[1] or key.any()])
        order = order[(payer_of > 0).take(order)]
        if is_shared:
            charges = self._priced(policy)[1] if policy.half_life_ms else None
            order = interleave(order, classes, charges, self._tiers(payer_of, tenants))
        self._ordered = basis, QueueOrder(self._owners, table, order, sizes)
        return self._ordered[1]

    def _add(self, owner: Owner, waiter: Waiter) -> None:
        if len(self._owners) == len(self._payer_of):
            self._rebuild()
        self._columns[owner] = column = len(self._owners)
        self._table[:, column], self._parts[:, column] = _describe(waiter), -1
        self._payer_of[column] = self._payers.setdefault(_payer(waiter), len(self._payers) + 1)
        self._owners.append(owner)
        self.waiters[owner] = waiter
        self.kinds[owner[0]] += 1
        self._priorities[waiter.request.priority] += 1
        self.requests.setdefault(_payer(waiter), Counter())[waiter.arrival[0]] += 1

    def _remove(self, owner: Owner, waiter: Waiter) -> None:
        self._payer_of[self._columns.pop(owner)] = 0
        del self.waiters[owner]
        self.kinds[owner[0]] -= 1
        _count_down(self._priorities, waiter.request.priority)
        _count_down(arrivals := self.requests[_payer(waiter)], waiter.arrival[0])
        if not arrivals:
            del self.requests[_payer(waiter)]
        if len(self._owners) > self.length + self.length // 4 + _SPARE_COLUMNS:
            self._rebuild()

    def _rebuild(self) -> None:
        """A new table, of those who wait and with room for more. Earlier orders keep the old one."""
        kept = self._payer_of.nonzero()[0]
        columns = np.zeros(len(kept) + len(kept) // 2 + _SPARE_COLUMNS, np.int64)
        columns[: len(kept)] = kept
        self._table, self._parts = self._table.take(columns, axis=1), self._parts.take(columns, axis=1)
        renumbered = np.zeros(len(self._payers) + 1, np.int64)
        renumbered[[self._payers[payer] for payer in self.requests]] = np.arange(len(self.requests)) + 1
        self._payers = {payer: number for number, payer in enumerate(self.requests, 1)}
        self._payer_of = renumbered.take(self._payer_of.take(columns))
        self._payer_of[len(kept) :] = 0
        self._owners = list(self._columns)
        self._columns = {owner: column for column, owner in enumerate(self._owners)}

    def _priced(self, policy: Policy) -> Floats:
        """A waiter's charge is what it would add to its owner's share by running."""
        shares, parts, half_life_ms = self._shares, self._parts[:, : len(self._owners)], policy.half_life_ms
        if self._priced_for != (basis := (shares.capacity, policy.share_weights, half_life_ms)):
            self._priced_for, parts[:] = basis, -1
        for column in ((parts[0] < 0) & (self._payer_of[: len(self._owners)] > 0)).nonzero()[0].tolist():
            request = self.waiters[self._owners[column]].request
            asked: Amounts = {}
            for group in request.gang.groups:
                add_to(asked, dict(group.demand.resources) | {NODES: group.demand.exclusive}, group.count)
            price = min(max(shares.price(asked), shares.dominant({NODES: asked[NODES]})), 1)
            half_lives = min((request.duration_ms or FOREVER) / half_life_ms, 1) if half_life_ms else 0
            parts[:, column] = shares.dominant(asked), price * (2**half_lives - 1)
        return parts

    def _tiers(self, payer_of: Ints, tenants: Mapping[str, Tenant]) -> list[Tier]:
        """From the deepest up, each depth of the tree at which the waiters branch."""
        payers = [self._payers[payer] for payer in self.requests]
        paths = [parties(self._shares.tree, *payer) for payer in self.requests]
        tiers, above = [], 1
        for depth in range(max(map(len, paths))):
            numbers: dict[Party, int] = {}
            members = [numbers.setdefault(path[min(depth, len(path) - 1)], len(numbers)) for path in paths]
            if len(numbers) > above:
                used = np.array(list(map(self._shares.of, numbers)))
                weights = [tenants[one.tenant].weight if one.extent == "subtree" else 1 for one in numbers]
                member_of = np.zeros(len(self._payers) + 1, np.min_scalar_type(len(numbers)))
                member_of[payers] = members
                tiers.append(Tier(member_of.take(payer_of), used, np.array(weights, float)))
            above = len(numbers)
        return tiers[::-1]


def _count_down(counts: Counter[int], key: int) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


def _payer(waiter: Waiter) -> Payer:
    return waiter.request.gang.tenant, waiter.request.gang.user


def _describe(waiter: Waiter) -> list[int]:
    """Its column. Names and shapes are only ever compared for equality, so their hashes stand for them."""
    request, gang = waiter.request, waiter.request.gang
    groups, amounts = gang.groups, {}
    if len(groups) == 1:
        amounts = dict(groups[0].demand.resources)
        others = tuple(item for item in amounts.items() if item[0] not in MEASURED)
        groups = (replace(groups[0], demand=replace(groups[0].demand, resources=others), count=1, name=""),)
    # Its size says nothing of the other alternatives, so only requests that are the same are of its shape.
    ways = request.alternatives and (request.alternatives, request.deadline_ms, gang.tenant, gang.user)
    return [
        *waiter.arrival,
        waiter.since_ms,
        request.priority,
        gang.preemptible,
        hash(gang.tenant),
        hash(_payer(waiter)),
        hash((groups, gang.preemptible, gang.may_overdraw, waiter.not_before_ms, waiter.books_ahead, ways)),
        request.duration_ms or FOREVER,
        gang.members,
        *(amounts.get(name, 0) for name in MEASURED),
    ]
