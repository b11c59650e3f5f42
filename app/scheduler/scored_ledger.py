"""A ledger together with what searches keep beside it: the pool's strategy, and caches by demand."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.fit import Footprint, Headroom, copies, fits, rows_read
from app.ledger.ledger import Ledger, Owner
from app.ledger.model import Demand, Gang, Hold, Policy, StrategyName, Window
from app.scheduler.cache import DemandCache
from app.scheduler.free_from_now import FreeFromNow
from app.scheduler.scoring.pack import Pack
from app.scheduler.scoring.strategies import Balanced, Spread, Strategy
from app.scheduler.scoring.workload import Workload

Claims = Mapping[Owner, Hold]
"""Room that waiting requests have claimed, and that some work must leave to them."""
NO_CLAIMS: Claims = {}
_MOST_VIEWS = 4
_FARTHEST_BEHIND = 10_000
_LONGEST_LOG = 65_536
_CACHED_MASKS = 1_024
_DEMANDS_FITTED = 16
_MOST_READ_AFRESH = 256
_STRATEGIES: dict[StrategyName, type[Strategy]] = {
    "pack": Pack,
    "best_fit": Strategy,
    "spread": Spread,
    "balanced": Balanced,
}


class Mark(NamedTuple):
    """A moment in a ledger's history."""

    epoch: int
    """It rises when a node, a limit or the policy changes."""
    frees: int
    takes: int


class Preemptible(NamedTuple):
    """What eviction must know of a hold's booking."""

    priority: int
    grace_ms: int
    is_active: bool
    has_notice: bool
    """Whether it has been told already when it will be preempted."""


@dataclass(slots=True)
class _Filling:
    """The last footprint's best node, while nothing has happened but more such members going there."""

    footprint: Footprint
    column: int
    room_for: int


class ScoredLedger(Ledger):
    """A booking changes one node, so a cache is brought up to date by reading only the nodes touched."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.strategy = _STRATEGIES[policy.strategy](policy)
        self.workload = Workload()
        self.claims = NO_CLAIMS
        """Those of its holds that are claims. The live ledger has none."""
        self.preemptible: dict[Owner, Preemptible] = {}
        self._firm_only = self._simulating = False
        self._epoch = 0
        self._start_caches()

    def _start_caches(self) -> None:
        self._freed: list[int] = []
        self._taken: list[int] = []
        """The columns on which room was freed and taken in this epoch, in order."""
        self._usable: dict[Demand, Mask] = {}
        self._views: dict[ScoredLedger, set[Owner]] = {}
        """Copies with claims in them, and for each the holds that have changed since it was last used."""
        self.intervals: DemandCache[Ints] = DemandCache()
        self._rankings: DemandCache[Floats] = DemandCache()
        self._filling: _Filling | None = None
        self._from_now: FreeFromNow | None = None
        self._last_room: tuple[Ints, Window, Footprint, Headroom] | None = None

    def snapshot(self) -> Self:
        twin = super().snapshot()
        twin.strategy, twin.preemptible = copy.copy(self.strategy), self.preemptible.copy()
        twin._start_caches()
        return twin

    def under(self, claims: Claims, *, firm_only: bool = False) -> "ScoredLedger":
        """The pool as work finds it that these claims bind; with `firm_only`, as if nothing preemptible ran.

        Ask again after a change: a view catches up only here.
        """
        if not claims and not firm_only:
            return self
        alike = [view for view in self._views if view._firm_only == firm_only]
        view = next((view for view in alike if view.claims == claims), None)
        if view is None and len(alike) < _MOST_VIEWS:
            view = self.snapshot()
            view._firm_only = firm_only
            self._views[view] = (
                {owner for owner, hold in self.holds.items() if hold.preemptible} if firm_only else set()
            )
        elif view is None:
            view = min(alike, key=lambda view: len(view.claims.keys() ^ claims.keys()))
        view.now_ms, view.book.spending, view.preemptible = self.now_ms, self.book.spending, self.preemptible
        view.learn(self.workload)
        for owner in self._views[view]:
            hold = self.holds.get(owner)
            view.put(owner, None if firm_only and hold and hold.preemptible else hold)
        self._views[view].clear()
        for owner in {**view.claims, **claims} if view.claims != claims else ():
            view.put(owner, claims.get(owner))
        view.claims = dict(claims)
        return view

    @contextmanager
    def simulate(self, holds: Mapping[Owner, Hold | None]) -> Iterator[None]:
        before, self._simulating = self._simulating, True
        try:
            with super().simulate(holds):
                yield
        finally:
            self._simulating = before

    @property
    def mark(self) -> Mark:
        return Mark(self._epoch, len(self._freed), len(self._taken))

    def freed_since(self, mark: Mark | None) -> set[int] | None:
        """The columns on which room has been freed; None if anything may have changed."""
        return set(self._freed[mark.frees :]) if mark and mark.epoch == self._epoch else None

    def changed_for(self, mark: Mark, gang: Gang, hold: Hold | None) -> bool:
        """Whether room that the gang could use has been freed, or room has been taken where the hold is."""
        if mark.epoch != self._epoch:
            return True
        freed, taken = self._freed[mark.frees :], self._taken[mark.takes :] if hold else []
        if (freed or taken) and self.accounts(gang):  # any node's holds may draw on those
            return True
        if freed and any(map(self.usable(gang).item, freed)):  # the log may be long, and the first will do
            return True
        columns = self.fleet.columns
        return bool(hold and taken and not set(taken).isdisjoint(columns[p.node] for p in hold.placements))

    def usable(self, gang: Gang) -> Mask:
        """The ready nodes that could take one of its members if idle. Past a few demands, size is ignored."""
        index, demands = self.fleet.index, list(dict.fromkeys(group.demand for group in gang.groups))
        usable = np.zeros(len(index.rank), bool)
        for demand in demands[_DEMANDS_FITTED:]:
            usable |= index.allowed(demand)
        for demand in demands[:_DEMANDS_FITTED]:
            if demand not in self._usable:
                if len(self._usable) >= _CACHED_MASKS:
                    self._usable.clear()
                idle = Headroom(self.fleet, np.arange(len(usable)), self.fleet.offered)
                self._usable[demand] = index.allowed(demand) & fits(idle, self.footprint(demand))
            usable |= self._usable[demand]
        return usable

    def put(self, owner: Owner, hold: Hold | None) -> None:
        super().put(owner, hold)
        for view, behind in list(self._views.items()) if self._views else ():
            behind.add(owner)
            if len(behind) > _FARTHEST_BEHIND:
                del self._views[view]

    def set_policy(self, policy: Policy) -> None:
        super().set_policy(policy)
        self.strategy = _STRATEGIES[policy.strategy](policy)
        self.strategy.learn(self.workload)

    def learn(self, workload: Workload) -> None:
        self.workload = workload
        if self.strategy.learn(workload):
            self._rankings.forget()

    def best(self, footprint: Footprint) -> int | None:
        """The best node by its minimum free. A run of like requests fills one node without ranking again."""
        filling = self._filling
        if filling and filling.footprint is footprint and filling.room_for and self.strategy.keeps_filling:
            return filling.column
        column = self.first_ranked(self.ranking(footprint))
        if column is not None and self.strategy.keeps_filling and not footprint.takes_cards:
            room_for = copies(self.minimum_free.headroom(np.array([column])), footprint).item()
            self._filling = _Filling(footprint, column, room_for)
        return column

    def headroom(self, columns: Ints, window: Window, footprint: Footprint | None = None) -> Headroom:
        """With `footprint` it is not to be written to, since each part of a refusal asks for the same."""
        if footprint is None or len(columns) <= _MOST_READ_AFRESH:
            return super().headroom(columns, window, footprint)
        last = self._last_room
        if last and last[0] is columns and last[1:3] == (window, footprint):
            return last[3]
        if window.start_ms != self.now_ms:
            room = super().headroom(columns, window, footprint)
        else:
            if self._from_now is None or self._from_now.shape != self.fleet.offered.shape:
                self._from_now = FreeFromNow(self)
            room = self._from_now.headroom(columns, window.end_ms, rows_read(self.fleet, footprint))
        self._last_room = columns, window, footprint, room
        return room

    def ranking(self, footprint: Footprint) -> Floats:
        """The strategy's score of every node by its minimum free, in name order. Not to be written to."""
        index = self.fleet.index
        eligible = index.eligible(footprint.demand)
        kept = self._rankings.take(footprint.demand, 4 * len(eligible))
        scores, changed = kept or (np.full(len(index.order), np.inf), eligible)
        if kept and len(eligible) < len(scores):
            changed = changed[index.allowed(footprint.demand)[changed]]
        if len(changed):
            scores[index.rank[changed]] = self.strategy.rank(self.minimum_free.headroom(changed), footprint)
        self._rankings.keep(footprint.demand, scores, len(scores))
        return scores

    def first_ranked(self, scores: Floats) -> int | None:
        """The column with the best of these scores, which are in name order; None if no node fits."""
        best = scores.argmin()
        return self.fleet.index.order.item(best) if scores.item(best) < np.inf else None

    def _add(self, owner: Owner, hold: Hold) -> None:
        filling = self._filling
        super()._add(owner, hold)
        if filling and filling.room_for and len(hold.placements) == 1:
            member = hold.placements[0]
            if (
                member.granted is filling.footprint.granted
                and self.fleet.columns.get(member.node) == filling.column
            ):
                filling.room_for -= 1
                self._filling = filling

    def _touch(self, column: int, *, only_less: bool = False) -> None:
        self._minimum_free.touch(column)
        self._filling = self._last_room = None
        if self._from_now:
            self._from_now.touch(column)
        if not self._simulating:
            (log := self._taken if only_less else self._freed).append(column)
            if len(log) > _LONGEST_LOG:
                self._begin_epoch()
        self._rankings.touch(column)
        self.intervals.touch(column)

    def _begin_epoch(self) -> None:
        self._epoch, self._freed, self._taken = self._epoch + 1, [], []

    def _forget(self) -> None:
        super()._forget()
        self._last_room = None
        self._begin_epoch()
        self._views.clear()
        self._usable.clear()
        self._rankings.forget()
        self.intervals.forget()
