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

_MOST_ONE_BY_ONE = 16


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
        if len(self._stale) > _MOST_ONE_BY_ONE:
            self._refresh_together(np.fromiter(self._stale, np.int64))
            self._stale.clear()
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

    def _refresh_together(self, columns: Ints) -> None:
        slots, firsts = self._timelines.slots_in(columns, Window(0))
        starts, free = self._timelines.starts[slots], self._timelines.free.take(slots, axis=1)
        rises, falls = np.zeros((2, len(slots)), np.bool_)
        rises[1:], falls[1:] = (free[:, 1:] > free[:, :-1]).any(0), (free[:, 1:] < free[:, :-1]).any(0)
        rises[firsts] = falls[firsts] = False
        self._free[:, columns] = np.minimum.reduceat(free, firsts, axis=1)
        self._first_rise_ms[columns] = np.minimum.reduceat(np.where(rises, starts, FOREVER), firsts)
        self._last_fall_ms[columns] = np.maximum.reduceat(np.where(falls, starts, 0), firsts)
