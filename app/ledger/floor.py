"""The least that each node has free over all the future, and rankings kept against it.

The floor proves a fit in any window without reading a timeline, and for most windows it is exact. A
booking changes one node, so a ranking is brought up to date by scoring only the nodes touched since.
"""

import numpy as np

from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.fit import Need, Room, fits
from app.ledger.fleet import Fleet
from app.ledger.memo import Memo
from app.ledger.model import Window
from app.ledger.strategies import Strategy
from app.ledger.timelines import Timelines
from app.ledger.times import FOREVER


def first_ranked(fleet: Fleet, scores: Floats) -> int | None:
    """The column with the best of these scores, which are in name order; None if no node fits."""
    best = scores.argmin()
    return fleet.index.order.item(best) if scores.item(best) < np.inf else None


class Floor:
    def __init__(self, fleet: Fleet, timelines: Timelines) -> None:
        self._fleet = fleet
        self._timelines = timelines
        self._free: Ints = np.zeros_like(fleet.offered)
        self._first_relief_ms: Ints = np.full(fleet.offered.shape[1], FOREVER)
        self._last_squeeze_ms: Ints = np.zeros(fleet.offered.shape[1], np.int64)
        self._stale = set(fleet.specs)
        self.rankings: Memo[Floats] = Memo()
        self._filling: tuple[Need, Ints] | None = None
        """The last need and its best node, as long as nothing has happened but more holds on that node."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._free.shape

    def touch(self, column: int, *, only_less: bool = False) -> None:
        """Note that a node has changed; with `only_less`, that it has nothing more free than before."""
        if not (only_less and self._filling and self._filling[1].item() == column):
            self._filling = None
        self._stale.add(column)
        self.rankings.touch(column)

    def room(self, columns: Ints) -> Room:
        self._refresh()
        return Room(self._fleet, columns, self._free.take(columns, axis=1))

    def understates(self, window: Window) -> Mask:
        """The columns that may have more than their floor free throughout the window."""
        self._refresh()
        return (self._first_relief_ms <= window.start_ms) | (self._last_squeeze_ms >= window.end_ms)

    def best(self, need: Need, strategy: Strategy) -> int | None:
        """The best node by its floor. A run of like requests fills one node without ranking again."""
        if self._filling and self._filling[0] is need and strategy.keeps_filling:
            node = self._filling[1]
            if fits(self.room(node), need).item():
                return node.item()
        column = first_ranked(self._fleet, self.ranking(need, strategy))
        self._filling = None if column is None else (need, np.array([column]))
        return column

    def ranking(self, need: Need, strategy: Strategy) -> Floats:
        """The strategy's score of every node by its floor, in name order. Not to be written to."""
        index = self._fleet.index
        eligible = index.eligible(need.demand)
        kept = self.rankings.take(need.demand, 4 * len(eligible))
        scores, changed = kept or (np.full(len(index.order), np.inf), eligible)
        if kept and len(eligible) < len(scores):
            changed = changed[index.allowed(need.demand)[changed]]
        if len(changed):
            scores[index.rank[changed]] = strategy.rank(self.room(changed), need)
        self.rankings.keep(need.demand, scores, len(scores))
        return scores

    def _refresh(self) -> None:
        while self._stale:
            column = self._stale.pop()
            starts, free = self._timelines.steps(column)
            if len(starts) == 1:
                self._free[:, column] = free[:, 0]
                self._first_relief_ms[column], self._last_squeeze_ms[column] = FOREVER, 0
                continue
            self._free[:, column] = np.minimum.reduce(free, axis=1)
            change = free[:, 1:] - free[:, :-1]
            reliefs = (np.maximum.reduce(change) > 0).nonzero()[0]
            squeezes = (np.minimum.reduce(change) < 0).nonzero()[0]
            self._first_relief_ms[column] = starts[reliefs[0] + 1] if len(reliefs) else FOREVER
            self._last_squeeze_ms[column] = starts[squeezes[-1] + 1] if len(squeezes) else 0
