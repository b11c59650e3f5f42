"""What each of many columns has free over time, as step functions in one table."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from app.ledger.arrays import Ints, distinct, joined_ranges, widened, with_own_arrays
from app.ledger.model import Window
from app.ledger.times import FOREVER

_UNUSED = -1


class Timelines:
    """Step functions of a vector, one for each column, laid end to end so that one pass scans them all.

    A column owns a slab of slots. Slot i holds `free[:, i]` from `starts[i]` until `starts[i + 1]`. A slab
    begins at time 0 and ends in at least one unused slot, which starts at FOREVER and has less than nothing
    free. So a run of slots in which something fits never crosses from one column into the next.

    A used slot is negative only where a node has shrunk below its holds, or under an open-ended claim.
    """

    def __init__(self, rows: int) -> None:
        self.starts: Ints = np.empty(0, np.int64)
        self.free: Ints = np.empty((rows, 0), np.int64)
        self.column_of: Ints = np.empty(0, np.int64)
        self.slots = 0
        self._offsets: Ints = np.zeros(0, np.int64)
        self._lengths: Ints = np.zeros(0, np.int64)
        self._sizes: Ints = np.zeros(0, np.int64)
        self._deferred: list[tuple[int, Window, Ints]] | None = None

    def copy(self) -> "Timelines":
        return with_own_arrays(self)

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Put off each `take` to the end, and count them all in one pass. Read nothing meanwhile."""
        self._deferred = []
        try:
            yield
        finally:
            self._take_deferred()
            self._deferred = None

    def insert_row(self, row: int) -> None:
        self._take_deferred()
        self.free = np.insert(self.free, row, 0, axis=0)

    def reset(self, column: int, free: Ints) -> None:
        """Make a column, new or not, flat at `free` for all time."""
        self._take_deferred()
        if column >= len(self._offsets):
            self._offsets, self._lengths, self._sizes = (
                widened(array, column + 1) for array in (self._offsets, self._lengths, self._sizes)
            )
        self._clear(*self._slab(column))
        self._lengths[column] = 0
        self._make_room(column, 1)
        offset = self._offsets[column]
        self.starts[offset], self.free[:, offset], self._lengths[column] = 0, free, 1

    def steps(self, column: int) -> tuple[Ints, Ints]:
        """Views of one column's step starts and of what is free in each step."""
        first, stop = self._slab(column)
        return self.starts[first:stop], self.free[:, first:stop]

    def take(self, column: int, window: Window, amounts: Ints) -> None:
        if self._deferred is not None:
            self._deferred.append((column, window, amounts))
            return
        first, stop = self._cut(column, window)
        if stop - first == 1:  # a vector costs numpy half as much as a table
            step = self.free[:, first]
            step -= amounts
        else:
            self.free[:, first:stop] -= amounts[:, None]

    def give_back(self, column: int, window: Window, amounts: Ints) -> None:
        first, stop = self._cut(column, window)
        self.free[:, first:stop] += amounts[:, None]
        self._merge(column, stop)
        self._merge(column, first)

    def least(self, column: int, window: Window) -> Ints:
        """The least that one column has free at any time in the window."""
        offset, stop = self._slab(column)
        if stop - offset == 1:
            return self.free[:, offset].copy()
        first, last = self.starts[offset:stop].searchsorted((window.start_ms + 1, window.end_ms)).tolist()
        least: Ints = np.minimum.reduce(self.free[:, offset + first - 1 : offset + last], axis=1)
        return least

    def least_of(self, columns: Ints, window: Window, rows: list[int] | None = None) -> Ints:
        """As `least`, for many columns, and for all rows or some."""
        if rows is None and len(columns) <= 8:
            least = [self.least(column, window) for column in columns.tolist()]
            return np.array(least, np.int64).reshape(len(columns), len(self.free)).T
        slots, firsts = self.slots_in(columns, window)
        free = self.free.take(slots, axis=1) if rows is None else [self.free[row].take(slots) for row in rows]
        least_free: Ints = np.minimum.reduceat(free, firsts, axis=1)
        return least_free

    def slots_in(self, columns: Ints, window: Window) -> tuple[Ints, Ints]:
        """The columns' slots that meet the window, and where each column's begin among them."""
        first, last = self._locate(columns, np.array([[window.start_ms], [window.end_ms - 1]]))
        return joined_ranges(first, last - first + 1)

    def nth_change(self, columns: Ints, after_ms: int, nth: int) -> int:
        """The nth instant, from 1, at which any of the columns changes; FOREVER if there are fewer."""
        guards = self._offsets[columns] + self._lengths[columns]
        unread = self._locate(columns, np.array([[after_ms]]))[0] + 1
        instants_ms, depth = np.full(1, FOREVER), 1
        # Only a column whose next change is before the last that has been kept is read further.
        while len(behind := (self.starts.take(unread) < instants_ms[-1]).nonzero()[0]):
            unread, guards = unread[behind], guards[behind]
            counts = np.minimum(guards - unread, depth := max(2 * depth, nth // len(behind)))
            read_ms = self.starts.take(joined_ranges(unread, counts)[0])
            instants_ms = distinct(np.concatenate([instants_ms, read_ms]))[:nth]
            unread += counts
        return int(instants_ms[-1])

    def slabs(self, columns: Ints) -> Ints:
        """All the columns' slots, and the unused one that ends each."""
        return joined_ranges(self._offsets[columns], self._lengths[columns] + 1)[0]

    def _take_deferred(self) -> None:
        """Build every slab anew, as the running sum of its present steps' changes and the deferred ones."""
        if not self._deferred:
            return
        taken_on, windows, amounts = zip(*self._deferred, strict=True)
        self._deferred.clear()
        slots = joined_ranges(self._offsets, self._lengths)[0]
        columns = np.concatenate([self.column_of[slots], taken_on, taken_on])
        instants_ms = np.concatenate([self.starts[slots], *zip(*windows, strict=True)])
        order = np.lexsort((instants_ms, columns))
        columns, instants_ms = columns[order], instants_ms[order]
        is_last_at_instant = np.append((np.diff(columns) != 0) | (np.diff(instants_ms) != 0), True)
        steps = is_last_at_instant & (instants_ms < FOREVER)
        free = np.empty((len(self.free), steps.sum()), np.int64)
        for row, taken in enumerate(np.concatenate(amounts).reshape(len(amounts), -1).T):
            # A column's takes sum to nothing, so its first change is from the last step of the one before.
            changes = np.concatenate([np.diff(self.free[row, slots], prepend=0), -taken, taken])
            free[row] = changes[order].cumsum()[steps]
        self.starts, self.free = instants_ms[steps], free
        self._lengths = np.bincount(columns[steps], minlength=len(self._lengths))
        self._offsets, self._sizes = self._lengths.cumsum() - self._lengths, self._lengths + 3
        self._repack(0)

    def _locate(self, columns: Ints, instants_ms: Ints) -> Ints:
        """For each instant, the slot that holds it in each column: a binary search in all at once."""
        offsets = self._offsets[columns]
        slots = offsets + np.zeros_like(instants_ms)
        changing = (self.starts.take(offsets + 1) <= instants_ms.max()).nonzero()[0]
        found, lengths = slots.take(changing, axis=1), self._lengths[columns[changing]]
        guards = found[0] + lengths
        for power in reversed(range(int(lengths.max(initial=1) - 1).bit_length())):
            probes = np.minimum(found + (1 << power), guards)
            found = np.where(self.starts.take(probes) <= instants_ms, probes, found)
        slots[:, changing] = found
        return slots

    def _slab(self, column: int) -> tuple[int, int]:
        offset = self._offsets.item(column)
        return offset, offset + self._lengths.item(column)

    def _cut(self, column: int, window: Window) -> tuple[int, int]:
        """Make steps begin at both ends of the window, and return the slots between."""
        if window == (0, FOREVER):
            return self._slab(column)
        self._make_room(column, 2)
        return self._split(column, window.start_ms), self._split(column, window.end_ms)

    def _split(self, column: int, instant_ms: int) -> int:
        offset, stop = self._slab(column)
        slot = offset + int(self.starts[offset:stop].searchsorted(instant_ms))
        if self.starts.item(slot) != instant_ms:
            self.starts[slot + 1 : stop + 1] = self.starts[slot:stop]
            self.free[:, slot : stop + 1] = self.free[:, slot - 1 : stop]
            self.starts[slot] = instant_ms
            self._lengths[column] += 1
        return slot

    def _merge(self, column: int, slot: int) -> None:
        offset, stop = self._slab(column)
        if offset < slot < stop and self.free[:, slot].tolist() == self.free[:, slot - 1].tolist():
            self.starts[slot:stop] = self.starts[slot + 1 : stop + 1]
            self.free[:, slot:stop] = self.free[:, slot + 1 : stop + 1]
            self._lengths[column] -= 1

    def _clear(self, first: int, stop: int) -> None:
        self.starts[first:stop], self.free[:, first:stop] = FOREVER, _UNUSED

    def _make_room(self, column: int, more: int) -> None:
        """Move a slab that has no room for `more` steps to the end of the table."""
        length = self._lengths.item(column)
        if length + more < self._sizes.item(column):
            return
        size = length + length // 4 + more + 1
        if self.slots + size > len(self.starts):
            self._repack(size)
        first, stop = self._slab(column)
        target = slice(self.slots, self.slots + length)
        self.starts[target], self.free[:, target] = self.starts[first:stop], self.free[:, first:stop]
        self._clear(first, stop)
        self.column_of[self.slots : self.slots + size] = column
        self._offsets[column], self._sizes[column] = self.slots, size
        self.slots += size

    def _repack(self, spare: int) -> None:
        """Close the gaps that moved slabs left. Every slot costs every scan, so slack is kept small."""
        lengths = self._lengths
        sizes = np.where(lengths > 0, np.minimum(self._sizes, lengths + lengths // 4 + 3), 0)
        offsets = np.cumsum(sizes) - sizes
        source, target = joined_ranges(self._offsets, lengths)[0], joined_ranges(offsets, lengths)[0]
        self.slots = int(sizes.sum())
        width = self.slots + self.slots // 3 + spare + 64
        starts = np.full(width, FOREVER, np.int64)
        free = np.full((len(self.free), width), _UNUSED, np.int64)
        starts[target], free[:, target] = self.starts[source], self.free[:, source]
        self.column_of = np.zeros(width, np.int64)
        self.column_of[: self.slots] = np.repeat(np.arange(len(sizes)), sizes)
        self.starts, self.free, self._offsets, self._sizes = starts, free, offsets, sizes
