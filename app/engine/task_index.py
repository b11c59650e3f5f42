"""A DAG's unfinished tasks, and arrays over them that answer the run's questions with no Python loop.

A finished task has left memory, so a need has ended exactly when it is not here.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from app.ledger.arrays import Ints, Mask
from app.ledger.model import Window
from app.ledger.times import FOREVER, MINUTE
from app.records.dags import Task
from app.scheduler.sliding import Spans, spans_where

FINISHED, BLOCKED, UNPLACED, PLANNED, BEGUN, READY, RUNNING = range(7)
"""A task's stage. BLOCKED has looked for room in vain; BEGUN is in its window but may not start yet."""
SILENCE_MS = 5 * MINUTE
"""How long an overdue task may go without a report."""
_Ordinals = partial(array, "q")


class TaskIndex:
    def __init__(self) -> None:
        self.tasks: dict[int, Task] = {}
        """By ordinal."""
        self.table = TaskTable()

    def __len__(self) -> int:
        return len(self.tasks)

    def swap(self, ordinal: int, task: Task | None) -> None:
        if task is None:
            del self.tasks[ordinal]
        else:
            self.tasks[ordinal] = task
        self.table.set(ordinal, task)


class TaskTable:
    """Every array has an entry for each ordinal, and spare ones that read as finished.

    Tasks may come in any order. A change costs as much as the task has edges, however large the DAG is.
    """

    def __init__(self) -> None:
        self.stage = np.zeros(0, np.int8)
        self.start_ms: Ints = np.zeros(0, np.int64)
        """FOREVER without a window."""
        self.end_ms: Ints = np.zeros(0, np.int64)
        """When it is expected to end; 0 without a window."""
        self.earliest_end_ms: Ints = np.zeros(0, np.int64)
        """When it could end if the DAG's later tasks gave up their room."""
        self.node: Ints = np.zeros(0, np.int64)
        """A hash of its first node's name."""
        self.shape: Ints = np.zeros(0, np.int64)
        """A hash of its `shape`."""
        self.unmet = np.zeros(0, np.int32)
        """How many of its needs are unfinished."""
        self.unplaced_needs = np.zeros(0, np.int32)
        self.delayed: Mask = np.zeros(0, bool)
        self.takes_time: Mask = np.zeros(0, bool)
        self.always_runs: Mask = np.zeros(0, bool)
        self.queued: Mask = np.zeros(0, bool)
        self.staged: Mask = np.zeros(0, bool)
        self._waiting_for_room: Ints | None = None
        self.tails: Iterator[Ints | None] | None = None
        """The estimate's work so far, which is dropped when the graph or a task's length changes."""
        self.ordinals: dict[str, int] = {}
        """By task id. A task that has finished may still be here."""
        self._linked: dict[int, Task] = {}
        self._needs: dict[int, array[int]] = {}
        self._dependants: dict[str, array[int]] = defaultdict(_Ordinals)

    def set(self, ordinal: int, task: Task | None) -> None:
        if task is not None:
            self._describe(ordinal, task)
        before = self.stage.item(ordinal)
        stage, self.start_ms[ordinal], self.end_ms[ordinal], self.earliest_end_ms[ordinal] = _timing(task)
        self.stage[ordinal], self._waiting_for_room = stage, None
        self.delayed[ordinal], self.queued[ordinal] = (task.delayed, task.queued) if task else (False, False)
        self.staged[ordinal] = task is not None and task.staged is not None
        if stage == FINISHED and self.unmet.item(ordinal):  # a chain has lost a link from its middle
            self.tails = None
        if stage == before or not self._dependants.get(self._linked[ordinal].spec.id):
            return
        if change := (stage != FINISHED) - (before != FINISHED):
            self.unmet[self.dependants(ordinal)] += change
        if change := (stage in (BLOCKED, UNPLACED)) - (before in (BLOCKED, UNPLACED)):
            self.unplaced_needs[self.dependants(ordinal)] += change

    def dependants(self, ordinal: int) -> Ints:
        """A task that has finished may be forgotten, and then has none."""
        task = self._linked.get(ordinal)
        return self.dependants_of(task.spec.id if task else "")

    def dependants_of(self, task_id: str) -> Ints:
        """The ordinals of the tasks that need this one, whether or not it has finished."""
        return np.array(self._dependants.get(task_id, ()), np.int64)

    def needs(self, ordinal: int) -> "array[int]":
        """The ordinals of its needs, among which some may have finished. Not to be written to."""
        return self._needs[ordinal]

    def needs_end_ms(self, ordinal: int) -> int:
        """When the last of its needs is expected to end; FOREVER if one has no window."""
        if self.unplaced_needs.item(ordinal):
            return FOREVER
        return int(self.end_ms.take(self._needs[ordinal]).max()) if self.unmet.item(ordinal) else 0

    def waiting_for_room(self) -> Ints:
        """The ordinals of the tasks whose needs are met, and whose windows have not begun."""
        if self._waiting_for_room is None:
            self._waiting_for_room = ((self.stage == PLANNED) & (self.unmet == 0)).nonzero()[0]
        return self._waiting_for_room

    def movable(self) -> Mask:
        """The tasks that have a window and have not started."""
        movable: Mask = (self.stage >= PLANNED) & (self.stage < RUNNING)
        return movable

    def at_limit(self, ordinal: int, within: Window, max_parallel: int) -> Spans:
        """When, inside a span, as many other tasks are planned as may run at once."""
        meets = self.takes_time & (self.start_ms < within.end_ms) & (self.end_ms > within.start_ms)
        meets[ordinal] = False
        starts_ms, ends_ms = np.sort(self.start_ms[meets]), np.sort(self.end_ms[meets])
        times_ms = np.sort(np.concatenate([starts_ms, ends_ms, [within.start_ms]]), kind="stable")
        times_ms = times_ms[times_ms >= within.start_ms]
        planned = starts_ms.searchsorted(times_ms, "right") - ends_ms.searchsorted(times_ms, "right")
        return spans_where(times_ms, planned >= max_parallel)

    def _describe(self, ordinal: int, task: Task) -> None:
        old, spec = self._linked.get(ordinal), task.spec
        if ordinal >= len(self.stage):
            self._grow(ordinal + ordinal // 4 + 8)
        if old is None or old.spec is not spec or old.after != task.after:
            if old is None or (old.spec.id, old.waits_for) != (spec.id, task.waits_for):
                self._link(ordinal, task)
            self.takes_time[ordinal], self.always_runs[ordinal] = spec.duration_ms > 0, spec.always_run
            self.shape[ordinal] = hash(spec.shape)
        if old is not None and old.duration_ms != task.duration_ms:
            self.tails = None
        self._linked[ordinal] = task
        self.node[ordinal] = hash(task.placements[0].node) if task.placements else 0

    def _link(self, ordinal: int, task: Task) -> None:
        """After an addition was undone, its ordinals and its ids can come back in other pairs."""
        task_id, self.tails = task.spec.id, None
        for stale in (ordinal, self.ordinals.get(task_id, ordinal)):
            if stale in self._linked:
                self._unlink(stale)
        self.ordinals[task_id] = ordinal
        needs = self._needs[ordinal] = _Ordinals()
        for need in task.waits_for:
            self._dependants[need].append(ordinal)
            if need in self.ordinals:
                needs.append(self.ordinals[need])
        for dependant in self._dependants.get(task_id, ()):
            self._needs[dependant].append(ordinal)
        stages = list(map(self.stage.item, needs))
        self.unmet[ordinal] = len(stages) - stages.count(FINISHED)
        self.unplaced_needs[ordinal] = stages.count(BLOCKED) + stages.count(UNPLACED)

    def _unlink(self, ordinal: int) -> None:
        task = self._linked.pop(ordinal)
        del self.ordinals[task.spec.id], self._needs[ordinal]
        for need in task.waits_for:
            self._dependants[need].remove(ordinal)
        for dependant in self._dependants.get(task.spec.id, ()):
            self._needs[dependant].remove(ordinal)

    def _grow(self, size: int) -> None:
        self.tails, self._waiting_for_room, before = None, None, len(self.stage)
        for name, column in list(vars(self).items()):
            if isinstance(column, np.ndarray):
                setattr(self, name, np.append(column, np.zeros(size - before, column.dtype)))
        self.start_ms[before:] = FOREVER


def first(chosen: Mask, most: int) -> list[int]:
    """The earliest ordinals among those chosen."""
    begin = int(chosen.argmax()) if len(chosen) else 0
    ordinals = chosen[begin : begin + 8 * most].nonzero()[0]
    if len(ordinals) < most:
        ordinals = chosen[begin:].nonzero()[0]
    earliest: list[int] = (ordinals[:most] + begin).tolist()
    return earliest


def _timing(task: Task | None) -> tuple[int, int, int, int]:
    if task is None:
        return FINISHED, FOREVER, 0, 0
    if task.window is None:
        return UNPLACED if task.waiting_for is None else BLOCKED, FOREVER, 0, 0
    stage = RUNNING if task.state == "running" else READY if task.state == "ready" else PLANNED + task.begun
    start_ms, end_ms = task.window.start_ms, task.window.end_ms + SILENCE_MS * task.overdue
    could_gain_ms = max(start_ms - task.could_start_ms, 0) if task.could_start_ms and stage == PLANNED else 0
    return stage, start_ms, end_ms, end_ms - could_gain_ms
