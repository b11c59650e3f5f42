"""One pass over every timeline: the stretches of time in which a member fits on each node."""

import numpy as np

from app.ledger.arrays import Ints, Mask, joined_ranges
from app.ledger.fit import Need, Room, copies, fits
from app.ledger.ledger import Ledger
from app.ledger.times import FOREVER


def last_starts(ends_ms: Ints, duration_ms: int | None) -> Ints:
    """The latest that work can start and still finish by each end; below zero if it never can."""
    return np.where(ends_ms == FOREVER, FOREVER, ends_ms - (duration_ms or FOREVER))


class Openings:
    """Runs of steps in each of which the member fits, on the nodes where it is allowed.

    A run is needed for a fit but does not prove one: its steps may have room on different cards.
    """

    def __init__(self, ledger: Ledger, need: Need, duration_ms: int | None) -> None:
        self._timelines = timelines = ledger.timelines
        self._need = need
        used = slice(timelines.slots)
        self._steps = Room(ledger.fleet, timelines.column_of[used], timelines.free[:, used])
        firsts, stops = timelines.runs(fits(self._steps, need))
        columns = timelines.column_of[firsts]
        from_ms, until_ms = timelines.starts[firsts], last_starts(timelines.starts[stops], duration_ms)
        kept: Mask = (from_ms <= until_ms) & ledger.fleet.index.allowed(need.demand)[columns]
        self._firsts, self._stops, self._columns = firsts[kept], stops[kept], columns[kept]
        self._from_ms, self._until_ms = from_ms[kept], until_ms[kept]
        self._rank = ledger.fleet.index.rank

    def first(self, not_before_ms: int) -> int | None:
        """The earliest start that some run allows."""
        starts_ms = self._from_ms[self._until_ms >= not_before_ms]
        return max(int(starts_ms.min()), not_before_ms) if len(starts_ms) else None

    def columns_at(self, start_ms: int) -> Ints:
        """The nodes with a run that allows this start, by name."""
        columns = self._columns[(self._from_ms <= start_ms) & (start_ms <= self._until_ms)]
        return columns[self._rank[columns].argsort()]

    def seats(self, most_per_node: int) -> tuple[Ints, Ints]:
        """A step function over start times: no more members than this can start then."""
        counts = self._stops - self._firsts
        slots = joined_ranges(self._firsts, counts)[0]
        starts = self._timelines.starts
        from_ms = starts[slots]
        stop_ms = np.minimum(starts[slots + 1], np.repeat(self._until_ms, counts) + 1)
        kept = from_ms < stop_ms
        seats = np.minimum(copies(self._steps.only(slots[kept]), self._need), most_per_node)
        times_ms, step_of = np.unique(
            np.concatenate([[0], from_ms[kept], stop_ms[kept]]), return_inverse=True
        )
        changes = np.bincount(step_of, np.concatenate([[0], seats, -seats]))
        return times_ms, changes.cumsum().astype(np.int64)
