"""A ledger together with what searches keep beside it: the pool's strategy, and caches by demand."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from app.ledger.arrays import Floats, Ints
from app.ledger.fit import Footprint, fits
from app.ledger.ledger import Ledger, Owner
from app.ledger.model import Hold, Policy, StrategyName
from app.scheduler.cache import DemandCache
from app.scheduler.scoring.pack import Pack
from app.scheduler.scoring.strategies import Balanced, Spread, Strategy
from app.scheduler.scoring.workload import Workload

Claims = Mapping[Owner, Hold]
"""Room that waiting requests have claimed, and that some work must leave to them."""
NO_CLAIMS: Claims = {}
_MOST_VIEWS = 4
_FARTHEST_BEHIND = 10_000
_STRATEGIES: dict[StrategyName, type[Strategy]] = {
    "pack": Pack,
    "best_fit": Strategy,
    "spread": Spread,
    "balanced": Balanced,
}


class ScoredLedger(Ledger):
    """A booking changes one node, so a cache is brought up to date by reading only the nodes touched."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.strategy = _STRATEGIES[policy.strategy](policy)
        self.workload = Workload()
        self.claims = NO_CLAIMS
        """Those of its holds that are claims. The live ledger has none."""
        self._start_caches()

    def _start_caches(self) -> None:
        self._views: dict[ScoredLedger, set[Owner]] = {}
        """Copies with claims in them, and for each the holds that have changed since it was last used."""
        self.intervals: DemandCache[Ints] = DemandCache()
        self._rankings: DemandCache[Floats] = DemandCache()
        self._filling: tuple[Footprint, Ints] | None = None
        """The last footprint and its best node, while nothing has happened but more holds on that node."""

    def snapshot(self) -> Self:
        twin = super().snapshot()
        twin.strategy = copy.copy(self.strategy)
        twin._start_caches()
        return twin

    def under(self, claims: Claims) -> "ScoredLedger":
        """The pool as work finds it that these claims bind. Ask again after a change: a view stands still."""
        if not claims:
            return self
        view = next((view for view in self._views if view.claims == claims), None)
        if view is None and len(self._views) < _MOST_VIEWS:
            self._views[view := self.snapshot()] = set()
        elif view is None:
            view = min(self._views, key=lambda view: len(view.claims.keys() ^ claims.keys()))
        view.now_ms, view.book.spending = self.now_ms, self.book.spending
        view.learn(self.workload)
        for owner in self._views[view]:
            view.put(owner, self.holds.get(owner))
        self._views[view].clear()
        for owner in {**view.claims, **claims} if view.claims != claims else ():
            view.put(owner, claims.get(owner))
        view.claims = dict(claims)
        return view

    def put(self, owner: Owner, hold: Hold | None) -> None:
        super().put(owner, hold)
        for view, behind in list(self._views.items()):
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
        if self._filling and self._filling[0] is footprint and self.strategy.keeps_filling:
            node = self._filling[1]
            if fits(self.minimum_free.headroom(node), footprint).item():
                return node.item()
        column = self.first_ranked(self.ranking(footprint))
        self._filling = None if column is None else (footprint, np.array([column]))
        return column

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

    def _touch(self, column: int, *, only_less: bool = False) -> None:
        super()._touch(column)
        if not (only_less and self._filling and self._filling[1].item() == column):
            self._filling = None
        self._rankings.touch(column)
        self.intervals.touch(column)

    def _forget(self) -> None:
        super()._forget()
        self._views.clear()
        self._rankings.forget()
        self.intervals.forget()
