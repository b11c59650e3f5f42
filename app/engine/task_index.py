"""A DAG's unfinished tasks, and arrays over them that answer the run's questions with no Python loop.

A finished task has left memory, so a need is met exactly when it is not here: the descendants of a task
that fails for good are cancelled with it.
"""

from itertools import chain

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


class TaskIndex:
    def __init__(self) -> None:
        self.tasks: dict[int, Task] = {}
        """By turn."""
        self._table: TaskTable | None = None

    @property
    def table(self) -> "TaskTable":
        """Drawn when it is first needed, since tasks arrive in any order; kept up to date from then on."""
        if self._table is None:
            self._table = TaskTable(self.tasks)
        return self._table

    def swap(self, turn: int, task: Task | None) -> None:
        if task is None:
            del self.tasks[turn]
        else:
            self.tasks[turn] = task
        if self._table is not None and self._table.knows(turn):
            self._table.set(turn, task)
        else:
            self._table = None


class TaskTable:
    """Every array has an entry for each turn."""

    def __init__(self, tasks: dict[int, Task]) -> None:
        size = max(tasks, default=0) + 1
        rows = np.array([_row(tasks.get(turn)) for turn in range(size)], np.int64).T.copy()
        self.stage = rows[0].astype(np.int8)
        self.start_ms: Ints = rows[1]
        """FOREVER without a window."""
        self.end_ms: Ints = rows[2]
        """When it is expected to end; 0 without a window."""
        self.node: Ints = rows[3]
        """A hash of its first node's name."""
        self.delayed: Mask = rows[4] > 0
        self._known: Mask = self.stage != FINISHED
        specs = [tasks[turn].spec if turn in tasks else None for turn in range(size)]
        self.takes_time: Mask = np.array([bool(spec and spec.duration_ms) for spec in specs])
        shapes: dict[object, int] = {}
        self.shape: Ints = np.array(
            [shapes.setdefault(spec and (spec.demand, spec.count), len(shapes)) for spec in specs]
        )

        turns = {task.spec.id: turn for turn, task in tasks.items()}
        needs = [[turns[need] for need in spec.needs if need in turns] if spec else [] for spec in specs]
        self.unmet = np.array([len(some) for some in needs], np.int32)
        """How many of its needs are unfinished."""
        self._needs = np.fromiter(chain.from_iterable(needs), np.int64)
        self._first_need = np.append(0, self.unmet.cumsum())
        needing = np.repeat(np.arange(size), self.unmet)
        self._dependants = needing[self._needs.argsort(kind="stable")]
        self._first_dependant = np.append(0, np.bincount(self._needs, minlength=size).cumsum())
        unplaced = np.isin(self.stage[self._needs], (BLOCKED, UNPLACED))
        self.unplaced_needs = np.bincount(needing[unplaced], minlength=size).astype(np.int32)

    def knows(self, turn: int) -> bool:
        return turn < len(self._known) and self._known.item(turn)

    def set(self, turn: int, task: Task | None) -> None:
        before = self.stage.item(turn)
        stage, self.start_ms[turn], self.end_ms[turn], self.node[turn], self.delayed[turn] = _row(task)
        self.stage[turn] = stage
        if change := (stage != FINISHED) - (before != FINISHED):
            self.unmet[self.dependants(turn)] += change
        if change := (stage in (BLOCKED, UNPLACED)) - (before in (BLOCKED, UNPLACED)):
            self.unplaced_needs[self.dependants(turn)] += change

    def dependants(self, turn: int) -> Ints:
        """In order of turn."""
        return self._dependants[self._first_dependant.item(turn) : self._first_dependant.item(turn + 1)]

    def needs_end_ms(self, turn: int) -> int:
        """When the last of its needs is expected to end; FOREVER if one has no window."""
        if self.unplaced_needs.item(turn):
            return FOREVER
        if not self.unmet.item(turn):
            return 0
        needs = self._needs[self._first_need.item(turn) : self._first_need.item(turn + 1)]
        return int(self.end_ms[needs].max())

    def movable(self) -> Mask:
        """The tasks that have a window and have not started."""
        movable: Mask = (self.stage >= PLANNED) & (self.stage < RUNNING)
        return movable

    def at_limit(self, turn: int, within: Window, max_parallel: int) -> Spans:
        """When, inside a span, as many other tasks are planned as may run at once."""
        meets = self.takes_time & (self.start_ms < within.end_ms) & (self.end_ms > within.start_ms)
        meets[turn] = False
        starts_ms, ends_ms = np.sort(self.start_ms[meets]), np.sort(self.end_ms[meets])
        times_ms = np.sort(np.concatenate([starts_ms, ends_ms, [within.start_ms]]), kind="stable")
        times_ms = times_ms[times_ms >= within.start_ms]
        planned = starts_ms.searchsorted(times_ms, "right") - ends_ms.searchsorted(times_ms, "right")
        return spans_where(times_ms, planned >= max_parallel)


def first(chosen: Mask, most: int) -> list[int]:
    """The earliest turns among those chosen."""
    begin = int(chosen.argmax())
    turns = chosen[begin : begin + 8 * most].nonzero()[0]
    if len(turns) < most:
        turns = chosen[begin:].nonzero()[0]
    earliest: list[int] = (turns[:most] + begin).tolist()
    return earliest


def _row(task: Task | None) -> tuple[int, int, int, int, bool]:
    if task is None:
        return FINISHED, FOREVER, 0, 0, False
    if task.window is None:
        return UNPLACED if task.waiting_for is None else BLOCKED, FOREVER, 0, 0, task.delayed
    stage = RUNNING if task.state == "running" else READY if task.state == "ready" else PLANNED + task.begun
    node = hash(task.placements[0].node) if task.placements else 0
    return stage, task.window.start_ms, task.window.end_ms + SILENCE_MS * task.overdue, node, task.delayed
