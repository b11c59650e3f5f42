"""One pool's ledger: its nodes, the holds on them, and what is therefore free, and when."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from app.ledger.account_book import AccountBook, Owner
from app.ledger.accounts import Account
from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.arrays import Ints
from app.ledger.cards import instance_counts
from app.ledger.fit import Footprint, Headroom, rows_short
from app.ledger.fleet import Fleet
from app.ledger.minimum_free import MinimumFree
from app.ledger.model import Demand, Gang, Hold, NodeSpec, Placement, Policy, Quota, Window
from app.ledger.timelines import Timelines
from app.ledger.times import FOREVER

__all__ = ["Ledger", "Owner", "by_node"]

_CACHED_FOOTPRINTS = 4_096
_ALWAYS = Window(0)


class Ledger:
    """It records holds and says what is free. `verifier` judges them, and `scheduler` finds room."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.span = _ALWAYS
        """Inside a parent reservation: its window."""
        self.fleet = Fleet()
        self.timelines = Timelines(len(self.fleet.offered))
        self.holds: dict[Owner, Hold] = {}
        self.book = AccountBook(policy.shared)
        self._owners_on: dict[str, dict[Owner, tuple[Placement, ...]]] = {}
        self._footprints: dict[Demand, Footprint] = {}
        self._minimum_free = MinimumFree(self.fleet, self.timelines)
        self._last_taken: tuple[int, Sequence[Placement], Ints] | None = None

    @property
    def now_ms(self) -> int:
        """Nothing asks about a time before this one, so a hold that has begun is counted from time 0."""
        return self.book.now_ms

    @now_ms.setter
    def now_ms(self, now_ms: int) -> None:
        self.book.advance(now_ms)

    def snapshot(self) -> Self:
        """A copy that any thread can read, and try holds on, while this ledger goes on changing."""
        twin = copy.copy(self)
        twin.fleet, twin.timelines = self.fleet.copy(), self.timelines.copy()
        twin.holds, twin.book = self.holds.copy(), self.book.copy()
        twin._owners_on = {node: owners.copy() for node, owners in self._owners_on.items()}
        twin._minimum_free = self._minimum_free.copy(twin.fleet, twin.timelines)
        twin._footprints = {}
        return twin

    # Changes

    def set_policy(self, policy: Policy) -> None:
        before, self.policy = self.policy, policy
        self._forget()
        if before.shared != policy.shared:
            self._add_rows(before.shared.keys() - policy.shared.keys(), 0)
            self.book.set_shared(policy.shared)
        if before.quantum != policy.quantum or before.shared.keys() != policy.shared.keys():
            for spec in list(self.fleet.specs.values()):
                self.put_node(spec, recount=True)

    def set_span(self, span: Window) -> None:
        self.span = span
        self._forget()

    def set_quota(self, tenant: str, quota: Quota | None) -> None:
        self.book.set_quota(tenant, quota)
        self._forget()  # even with no limits: a tenant that comes back takes its use out of its heir's budget

    def put_node(self, spec: NodeSpec, *, recount: bool = False) -> None:
        """Add or change a node. Its holds stay, and are counted anew if its limits are new."""
        old = self.fleet.specs.get(self.fleet.columns.get(spec.name, -1))
        self._add_rows(spec.capacity, spec.capacity.get(GPU, 0) // CARD, instance_counts(spec.cards or ()))
        column = self.fleet.put(spec, self.policy.quantum)
        self._forget()
        if recount or old is None or (old.capacity, old.cards) != (spec.capacity, spec.cards):
            self.timelines.reset(column, self.fleet.offered[:, column])
            for owner, placements in self._owners_on.setdefault(spec.name, {}).items():
                window = self.book.counted_window(owner, self.holds[owner])
                self.timelines.take(column, window, self.taken(column, placements))
        self._touch(column)

    def drop_node(self, name: str) -> None:
        """Remove a node. A hold that still names it takes nothing there."""
        column = self.fleet.drop(name)
        self.timelines.reset(column, self.fleet.offered[:, column])
        if not self._owners_on[name]:
            del self._owners_on[name]
        self._touch(column)
        self._forget()

    def put(self, owner: Owner, hold: Hold | None) -> None:
        """Set or clear an owner's hold. This only records: `verifier` is what checks."""
        before = self.holds.get(owner)
        if before is not None:
            if before == hold:
                return
            self._remove(owner, before)
        if hold is not None:
            self._add(owner, hold)

    @contextmanager
    def simulate(self, holds: Mapping[Owner, Hold | None]) -> Iterator[None]:
        """Try other holds for these owners (None for none); the real ones come back afterwards."""
        real = {owner: self.holds.get(owner) for owner in holds}
        try:
            for owner, hold in holds.items():
                self.put(owner, hold)
            yield
        finally:
            for owner, hold in real.items():
                self.put(owner, hold)

    # Questions

    @property
    def minimum_free(self) -> MinimumFree:
        if self._minimum_free.shape != self.fleet.offered.shape:
            self._minimum_free = MinimumFree(self.fleet, self.timelines)
        return self._minimum_free

    @property
    def is_parent(self) -> bool:
        """Whether it is what a parent reservation holds, and not a pool."""
        return self.span != _ALWAYS

    @property
    def noun(self) -> str:
        """What a refusal calls it."""
        return "the parent" if self.is_parent else "the pool"

    def spans(self, window: Window) -> bool:
        """Whether a hold may have this window. One with no end ends with the span."""
        if self.span is _ALWAYS:
            return True
        first_ms, last_ms = self.span
        return first_ms <= window.start_ms < last_ms and not last_ms < window.end_ms < FOREVER

    def footprint(self, demand: Demand) -> Footprint:
        footprint = self._footprints.get(demand)
        if footprint is None:
            if len(self._footprints) >= _CACHED_FOOTPRINTS:
                self._footprints.clear()
            footprint = self._footprints[demand] = Footprint(demand, self.policy)
        return footprint

    def owners_on(self, node: str) -> Mapping[Owner, tuple[Placement, ...]]:
        return self._owners_on.get(node, {})

    def taken(self, column: int, placements: Sequence[Placement]) -> Ints:
        """By row. The last is kept, since a hold is counted straight after it has been verified."""
        last = self._last_taken
        if last is None or last[0] != column or last[1] != placements:
            taken = np.array(self.fleet.taken(column, placements, self.policy.shared), np.int64)
            taken.setflags(write=False)
            last = self._last_taken = column, tuple(placements), taken
        return last[2]

    def taken_by(self, owner: Owner, column: int) -> Ints:
        return self.taken(column, self._owners_on[self.fleet.specs[column].name][owner])

    def headroom(self, columns: Ints, window: Window, footprint: Footprint | None = None) -> Headroom:
        """What these nodes have free throughout the window.

        With `footprint` it is exact only as far as one such member's fit goes, which takes less reading.
        """
        if len(columns) <= 8:
            return Headroom(self.fleet, columns, self.timelines.least_of(columns, window))
        room = self.minimum_free.headroom(columns)
        unsure = self.minimum_free.understates(window)[columns].nonzero()[0]
        if len(unsure) and footprint is None:
            room.free[:, unsure] = self.timelines.least_of(columns[unsure], window)
        elif len(unsure) and footprint is not None and (rows := rows_short(room, footprint)):
            for row, least in zip(rows, self.timelines.least_of(columns[unsure], window, rows), strict=True):
                room.free[row, unsure] = least
        return room

    def idle_headroom(self, columns: Ints, *, any_health: bool = False) -> Headroom:
        """What these nodes would have free if nothing were booked and, perhaps, every card were usable."""
        fleet, free = self.fleet, self.fleet.offered.take(columns, axis=1)
        for position in fleet.index.has_unusable_card[columns].nonzero()[0].tolist() if any_health else ():
            free[:, position] = fleet.capacity(columns.item(position), self.policy.quantum, any_health=True)
        return Headroom(fleet, columns, free)

    @property
    def shared_accounts(self) -> list[Account]:
        return self.book.shared

    def accounts(self, payer: Gang | Hold) -> list[Account]:
        """All that a gang or a hold draws on."""
        return self.book.accounts(payer)

    def short_rows(self, column: int, window: Window) -> Ints:
        """The rows in which a node holds more than it has at some time in the window.

        Judged by its whole capacity, since a changed quantum applies to new bookings only.
        """
        rounded_off = self.fleet.capacity(column, {}) - self.fleet.offered[:, column]
        return (self.timelines.least(column, window) + rounded_off < 0).nonzero()[0]

    def overcommitted(self, node: str) -> bool:
        return len(self.short_rows(self.fleet.columns[node], Window(self.now_ms))) > 0

    def _add(self, owner: Owner, hold: Hold) -> None:
        self.holds[owner], window = hold, self.book.add(owner, hold)
        for node, placements in by_node(hold).items():
            self._owners_on.setdefault(node, {})[owner] = placements
            for placement in placements:
                if not self.fleet.has_rows_for(placement):
                    self._add_rows_held(placement)
            if (column := self.fleet.columns.get(node)) is not None:
                self.timelines.take(column, window, self.taken(column, placements))
                self._touch(column, only_less=True)

    def _remove(self, owner: Owner, hold: Hold) -> None:
        del self.holds[owner]
        window = self.book.counted_window(owner, hold)
        for node in {placement.node for placement in hold.placements}:
            placements = self._owners_on[node].pop(owner)
            if (column := self.fleet.columns.get(node)) is not None:
                self.timelines.give_back(column, window, self.taken(column, placements))
                self._touch(column)
        self.book.remove(owner, hold)

    def _touch(self, column: int, *, only_less: bool = False) -> None:
        """A node's timeline has changed; with `only_less`, it has nothing more free than before."""
        self._minimum_free.touch(column)

    def _forget(self) -> None:
        """A node, a quota or the policy has changed, so nothing that was derived from them holds."""
        self._footprints.clear()
        self._last_taken = None

    def _add_rows_held(self, placement: Placement) -> None:
        """A hold read back from the store may name a resource or a card that its node has since lost."""
        on_node = [resource for resource in placement.granted if resource not in self.policy.shared]
        self._add_rows(on_node, max(placement.cards, default=-1) + 1)

    def _add_rows(self, resources: Iterable[str], cards: int, instances: Amounts | None = None) -> None:
        for row in self.fleet.add_rows(resources, cards, instances):
            self.timelines.insert_row(row)
            self._last_taken = None


def by_node(hold: Hold) -> dict[str, tuple[Placement, ...]]:
    if len(hold.placements) == 1:
        return {hold.placements[0].node: hold.placements}
    grouped: dict[str, list[Placement]] = {}
    for placement in hold.placements:
        grouped.setdefault(placement.node, []).append(placement)
    return {node: tuple(placements) for node, placements in grouped.items()}
