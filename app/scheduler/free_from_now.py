"""The least that each node has free from now until any end, without reading its timeline.

As the end moves out, that least falls in a few steps. The first of them are kept for each node.
"""

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.fit import Headroom
from app.ledger.ledger import Ledger
from app.ledger.model import Window
from app.ledger.times import FOREVER

_STEPS_KEPT = 4


class FreeFromNow:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.shape = ledger.fleet.offered.shape
        self._least = np.zeros((self.shape[0], _STEPS_KEPT, self.shape[1]), np.int64)
        self._falls_ms = np.zeros((_STEPS_KEPT, self.shape[1]), np.int64)
        """A window that ends by a step's fall, and after the one before, has that step's `_least` free."""
        self._good_until_ms = np.zeros(self.shape[1], np.int64)
        """When each node's timeline next changes."""

    def touch(self, column: int) -> None:
        self._good_until_ms[column : column + 1] = 0

    def headroom(self, columns: Ints, end_ms: int, rows: list[int]) -> Headroom:
        """Only these rows are filled in, and the others are not to be read."""
        ledger = self._ledger
        if len(stale := columns[self._good_until_ms.take(columns) <= ledger.now_ms]):
            self._refresh(stale)
        steps = np.add.reduce(self._falls_ms < end_ms, dtype=np.int8).take(columns).astype(np.int64)
        places = np.minimum(steps, _STEPS_KEPT - 1) * self.shape[1] + columns
        free = np.empty((self.shape[0], len(columns)), np.int64)
        for row in rows:
            self._least[row].take(places, out=free[row], mode="clip")
        if len(beyond := (steps == _STEPS_KEPT).nonzero()[0]):
            free[:, beyond] = ledger.timelines.least_of(columns[beyond], Window(ledger.now_ms, end_ms))
        return Headroom(ledger.fleet, columns, free)

    def _refresh(self, columns: Ints) -> None:
        timelines = self._ledger.timelines
        slots, firsts = timelines.slots_in(columns, Window(self._ledger.now_ms))
        starts_ms, free = timelines.starts.take(slots), timelines.free.take(slots, axis=1)
        self._good_until_ms[columns] = timelines.starts.take(slots.take(firsts) + 1)
        least, lengths = free.take(firsts, axis=1), np.diff(firsts, append=len(slots))
        for step in range(_STEPS_KEPT):
            is_lower = np.logical_or.reduce(free < least.repeat(lengths, axis=1))
            falls = np.minimum.reduceat(np.where(is_lower, np.arange(len(slots)), len(slots)), firsts)
            has_fall = falls < len(slots)
            falls = np.where(has_fall, falls, firsts)
            self._least[:, step, columns] = least
            self._falls_ms[step, columns] = np.where(has_fall, starts_ms.take(falls), FOREVER)
            least = np.minimum(least, free.take(falls, axis=1))
