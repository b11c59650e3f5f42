"""A ledger together with what searches keep beside it: the pool's strategy, and caches by demand."""

import numpy as np

from app.ledger.arrays import Floats, Ints
from app.ledger.fit import Footprint, fits
from app.ledger.ledger import Ledger
from app.ledger.model import Policy, StrategyName
from app.scheduler.cache import DemandCache
from app.scheduler.scoring.pack import Pack
from app.scheduler.scoring.strategies import Balanced, Spread, Strategy
from app.scheduler.scoring.workload import Workload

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
        self.intervals: DemandCache[Ints] = DemandCache()
        self._rankings: DemandCache[Floats] = DemandCache()
        self._filling: tuple[Footprint, Ints] | None = None
        """The last footprint and its best node, while nothing has happened but more holds on that node."""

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
        self._rankings.forget()
        self.intervals.forget()
