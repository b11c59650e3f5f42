"""The stretches of time in which a member fits on each node, from one pass over the timelines."""

import numpy as np

from app.ledger.arrays import Ints, Mask, joined_ranges
from app.ledger.fit import Footprint, Headroom, copies, fits
from app.ledger.times import FOREVER
from app.scheduler.scored_ledger import ScoredLedger


def last_starts(ends_ms: Ints, duration_ms: int | None) -> Ints:
    """The latest that work can start and still finish by each end; below zero if it never can."""
    return np.where(ends_ms == FOREVER, FOREVER, ends_ms - (duration_ms or FOREVER))


class FeasibleIntervals:
    """Runs of steps in each of which the member fits, on the nodes where it is allowed.

    A run is needed for a fit but does not prove one: its steps may have room on different cards.
    """

    def __init__(self, ledger: ScoredLedger, footprint: Footprint, duration_ms: int | None) -> None:
        self._ledger = ledger
        self._footprint = footprint
        self._duration_ms = duration_ms
        self._columns, self._from_ms, self._to_ms = _runs(ledger, footprint)

    def first(self, not_before_ms: int) -> int | None:
        """The earliest start that some run allows."""
        starts_ms = np.maximum(self._from_ms, not_before_ms)
        allowed = self._to_ms >= self._ends(starts_ms)
        first_ms = int(np.where(allowed, starts_ms, FOREVER).min(initial=FOREVER))
        return first_ms if first_ms < FOREVER else None

    def columns_at(self, start_ms: int) -> Ints:
        """The nodes with a run that allows this start, by name."""
        columns = self._columns[(self._from_ms <= start_ms) & (self._to_ms >= self._ends(start_ms))]
        by_name: Ints = columns[self._ledger.fleet.index.rank[columns].argsort()]
        return by_name

    def starts_for(self, members: int, most_per_node: int, domains: Ints | None) -> tuple[Ints, Mask]:
        """A step function over start times: whether one domain may have room for this many members then.

        `domains` has a number for each column, or -1. Without it the pool is one domain.
        """
        steps, starts_ms = _steps(self._ledger, None)
        firsts, stops = _edges(self._ledger, steps, self._footprint)
        slots = joined_ranges(firsts, stops - firsts)[0]
        until_ms = np.repeat(last_starts(starts_ms[stops], self._duration_ms), stops - firsts)
        from_ms, stop_ms = starts_ms[slots], np.minimum(starts_ms[slots + 1], until_ms + 1)
        kept = from_ms < stop_ms
        fitting = steps.only(slots[kept])
        counts = np.minimum(copies(fitting, self._footprint), most_per_node)
        edges_ms = np.concatenate([[0], from_ms[kept], stop_ms[kept]])
        times_ms, step_of = np.unique(edges_ms, return_inverse=True)
        if domains is None:
            return times_ms, np.bincount(step_of, np.concatenate([[0], counts, -counts])).cumsum() >= members
        domain = domains[fitting.columns]
        counts *= domain >= 0
        # Each domain's changes add up to nothing, so one running sum serves them all in turn.
        order = np.argsort(np.concatenate([[0], domain, domain]) * len(times_ms) + step_of)
        enough = np.concatenate([[0], counts, -counts])[order].cumsum() >= members
        return times_ms, np.bincount(step_of[order], np.diff(enough, prepend=0)).cumsum() > 0

    def _ends(self, starts_ms: Ints | int) -> Ints | int:
        return FOREVER if self._duration_ms is None else starts_ms + self._duration_ms


def _runs(ledger: ScoredLedger, footprint: Footprint) -> Ints:
    """Three rows: each run's node, start and end. Only the nodes touched since last time are read again."""
    kept = ledger.intervals.take(footprint.demand, len(ledger.fleet.columns) // 2)
    if kept is None:
        runs = _scan(ledger, footprint, None)
    else:
        runs, touched = kept
        if len(touched):
            is_touched = np.zeros(ledger.fleet.offered.shape[1], bool)
            is_touched[touched] = True
            runs = _replaced(runs, is_touched.take(runs[0]).nonzero()[0], _scan(ledger, footprint, touched))
    ledger.intervals.keep(footprint.demand, runs, runs.size)
    return runs


def _replaced(runs: Ints, old: Ints, new: Ints) -> Ints:
    """Runs are in no order, so the new ones, and then the last ones, take the places of the old."""
    count = runs.shape[1] + new.shape[1] - len(old)
    runs = np.concatenate([runs, new], axis=1)
    moved = np.ones(len(old), bool)
    moved[old[old >= count] - count] = False
    runs[:, old[old < count]] = runs[:, count:][:, moved]
    return runs[:, :count]


def _scan(ledger: ScoredLedger, footprint: Footprint, columns: Ints | None) -> Ints:
    steps, starts_ms = _steps(ledger, columns)
    firsts, stops = _edges(ledger, steps, footprint)
    return np.array([steps.columns.take(firsts), starts_ms.take(firsts), starts_ms.take(stops)])


def _steps(ledger: ScoredLedger, columns: Ints | None) -> tuple[Headroom, Ints]:
    """Every step of some nodes, or of all, as if each were a node; and when each starts."""
    timelines = ledger.timelines
    slots = slice(timelines.slots) if columns is None else timelines.slabs(columns)
    free = timelines.free[:, slots] if isinstance(slots, slice) else timelines.free.take(slots, axis=1)
    return Headroom(ledger.fleet, timelines.column_of[slots], free), timelines.starts[slots]


def _edges(ledger: ScoredLedger, steps: Headroom, footprint: Footprint) -> tuple[Ints, Ints]:
    """The first step of each run on an allowed node, and the step after its last."""
    fitting = np.concatenate([[False], fits(steps, footprint)])
    edges = (fitting[1:] != fitting[:-1]).nonzero()[0]
    firsts, stops = edges[0::2], edges[1::2]
    allowed = ledger.fleet.index.allowed(footprint.demand).take(steps.columns.take(firsts))
    return firsts[allowed], stops[allowed]
