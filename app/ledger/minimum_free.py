"""The least that each node has free over all the future.

It proves a fit in any window without reading a timeline, and for most windows it is exact.
"""

import numpy as np

from app.ledger.arrays import Ints, Mask, with_own_arrays
from app.ledger.fit import Headroom
from app.ledger.fleet import Fleet
from app.ledger.model import Window
from app.ledger.timelines import Timelines
from app.ledger.times import FOREVER


class MinimumFree:
    def __init__(self, fleet: Fleet, timelines: Timelines) -> None:
        self._fleet = fleet
        self._timelines = timelines
        self._free: Ints = np.zeros_like(fleet.offered)
        self._first_rise_ms: Ints = np.full(fleet.offered.shape[1], FOREVER)
        self._last_fall_ms: Ints = np.zeros(fleet.offered.shape[1], np.int64)
        self._stale = set(fleet.specs)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._free.shape

    def copy(self, fleet: Fleet, timelines: Timelines) -> "MinimumFree":
        twin = with_own_arrays(self)
        twin._fleet, twin._timelines, twin._stale = fleet, timelines, self._stale.copy()
        return twin

    def touch(self, column: int) -> None:
        self._stale.add(column)

    def headroom(self, columns: Ints) -> Headroom:
        self._refresh()
        return Headroom(self._fleet, columns, self._free.take(columns, axis=1))

    def understates(self, window: Window) -> Mask:
        """The columns that may have more than their minimum free throughout the window."""
        self._refresh()
        return (self._first_rise_ms <= window.start_ms) | (self._last_fall_ms >= window.end_ms)

    def _refresh(self) -> None:
        while self._stale:
            column = self._stale.pop()
            starts, free = self._timelines.steps(column)
            if len(starts) == 1:
                self._free[:, column] = free[:, 0]
                self._first_rise_ms[column], self._last_fall_ms[column] = FOREVER, 0
                continue
            self._free[:, column] = np.minimum.reduce(free, axis=1)
            change = free[:, 1:] - free[:, :-1]
            rises = (np.maximum.reduce(change) > 0).nonzero()[0]
            falls = (np.minimum.reduce(change) < 0).nonzero()[0]
            self._first_rise_ms[column] = starts[rises[0] + 1] if len(rises) else FOREVER
            self._last_fall_ms[column] = starts[falls[-1] + 1] if len(falls) else 0
