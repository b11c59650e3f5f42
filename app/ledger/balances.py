"""What holds have drawn on one account: at each instant for a quota, and in each period for a budget."""

import copy
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.model import Period, Window
from app.ledger.periods import period_at
from app.ledger.times import FOREVER

Draw = tuple[Window, int]
"""A window, which starts at 0 if it has begun, and the units that are held throughout it."""


class Total:
    """The units of all draws, whenever they are. While that is within a limit, their times do not matter."""

    def __init__(self, total: int) -> None:
        self.total = total

    def copy(self) -> "Total":
        return Total(self.total)

    def add(self, _: Window, units: int) -> None:
        self.total += units


class Drawn:
    """The units held over time, as a step function from time 0."""

    def __init__(self, draws: Iterable[Draw]) -> None:
        changes = Counter({0: 0})
        self.total = 0
        """Of all draws, whenever they are. It bounds every step."""
        for (start_ms, end_ms), units in draws:
            changes[start_ms] += units
            changes[end_ms] -= units
            self.total += units
        self._starts = [
            at_ms for at_ms in sorted(changes) if at_ms == 0 or (changes[at_ms] and at_ms < FOREVER)
        ]
        levels = list(accumulate(changes[at_ms] for at_ms in self._starts))
        self._levels = np.array(levels, np.int64 if self.total < FOREVER else object)

    def copy(self) -> "Drawn":
        twin = copy.copy(self)
        twin._starts, twin._levels = self._starts.copy(), self._levels.copy()
        return twin

    def add(self, window: Window, units: int) -> None:
        """Negative units take a draw back."""
        self.total += units
        if self.total >= FOREVER and self._levels.dtype != object:
            self._levels = self._levels.astype(object)
        first, stop = self._split(window.start_ms), self._split(window.end_ms)
        if stop - first == 1:
            self._levels[first] += units
        else:
            self._levels[first:stop] += units
        if units < 0:
            self._merge(stop)
            self._merge(first)

    def most(self, window: Window) -> int:
        first = bisect_right(self._starts, window.start_ms) - 1
        stop = bisect_left(self._starts, window.end_ms)
        if stop - first > 1:
            first += int(self._levels[first:stop].argmax())
        return int(self._levels.item(first))

    def steps(self) -> tuple[Ints, Ints]:
        return np.array(self._starts, np.int64), self._levels[: len(self._starts)]

    def _split(self, instant_ms: int) -> int:
        """The step that starts at an instant, which is made if there is none."""
        starts = self._starts
        step, length = bisect_left(starts, instant_ms), len(starts)
        if instant_ms < FOREVER and (step == length or starts[step] != instant_ms):
            if length == len(self._levels):
                self._levels = np.concatenate((self._levels, self._levels))
            self._levels[step : length + 1] = self._levels[step - 1 : length]
            starts.insert(step, instant_ms)
        return step

    def _merge(self, step: int) -> None:
        levels, length = self._levels, len(self._starts)
        if 0 < step < length and levels.item(step) == levels.item(step - 1):
            levels[step : length - 1] = levels[step + 1 : length]
            del self._starts[step]


class Booked:
    """Units times milliseconds that are booked in each period. Holds with no end book nothing ahead.

    A hold is a rise in the level at its start and a fall at its end, so a long one costs no more to count
    than a short one, and nothing is recounted as time passes.
    """

    def __init__(self, period: Period, draws: Iterable[Draw]) -> None:
        self._period = period
        self._begun = 0
        """The units of the holds that have begun."""
        self._changes: dict[int, tuple[int, int]] = {}
        """By a period's start: how much the level changes within it, and what that adds until its end."""
        for window, units in draws:
            self.add(window, units)

    def copy(self) -> "Booked":
        twin = copy.copy(self)
        twin._changes = self._changes.copy()
        return twin

    def add(self, window: Window, units: int) -> None:
        """Negative units take a draw back."""
        if window.end_ms == FOREVER:
            return
        if window.start_ms:
            self._change(window.start_ms, units)
        else:
            self._begun += units
        self._change(window.end_ms, -units)

    def ahead(self, period: Window, now_ms: int) -> int:
        """What is booked in the present period from now on, or in a later one."""
        start_ms, end_ms = period
        booked = self._begun * (end_ms - (start_ms if start_ms > now_ms else now_ms))
        for its_start_ms, (change, added) in self._changes.items():
            if its_start_ms == start_ms:
                booked += added
            elif its_start_ms < start_ms:
                booked += change * (end_ms - start_ms)
        return booked

    @property
    def last_ms(self) -> int:
        """The start of the last period in which anything is booked."""
        return max(self._changes, default=0)

    def _change(self, at_ms: int, units: int) -> None:
        start_ms, end_ms = period_at(self._period, at_ms)
        change, added = self._changes.pop(start_ms, (0, 0))
        if (now := (change + units, added + units * (end_ms - at_ms))) != (0, 0):
            self._changes[start_ms] = now
