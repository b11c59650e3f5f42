"""Keeping the plan true to the run, a bounded number of tasks at a time.

Only the tasks at the front are moved. Those further off keep their holds, even where a need is now expected
to end after such a hold begins: each is checked when its window begins, or moves when the front reaches it.
"""

import heapq
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from app.engine.task_index import BLOCKED, PLANNED, RUNNING, UNPLACED, first
from app.ledger.model import Placement, Window
from app.ledger.times import FOREVER
from app.records.dags import Task
from app.scheduler import refusal
from app.scheduler.refusal import Reason
from app.service.dags.finder import Finder
from app.service.dags.run import Run

FRONTIER = 16
"""How many tasks of a large DAG one step of replanning looks at."""
SMALL_DAG = 64
"""With no more unfinished tasks than this, the whole plan is kept in order."""
_MISSES = 4
_NEXT_ON_A_NODE = 4


def pull_forward(run: Run, freed: tuple[Placement, ...] = ()) -> None:
    """Start tasks sooner where there is room. No task is made later."""
    table, finder = run.table, Finder(run)
    pull_startable(run, finder)
    later = (table.stage == PLANNED) & (table.start_ms > run.tx.now_ms)
    turns = first(later, _reach(run))
    if freed:
        turns += first(later & (table.node == hash(freed[0].node)), _NEXT_ON_A_NODE)
    for turn in sorted(set(turns)):
        if hold := finder.earlier(run.tasks[turn]):
            run.book(run.tasks[turn], hold)


def pull_startable(run: Run, finder: Finder) -> None:
    """Offer what is free now to the tasks whose needs are met, until several in a row cannot use it."""
    table, now_ms = run.table, run.tx.now_ms
    misses = 0
    turns = first((table.stage == PLANNED) & (table.unmet == 0) & (table.start_ms > now_ms), SMALL_DAG)
    for turn in turns:
        if hold := finder.earlier(run.tasks[turn]):
            run.book(run.tasks[turn], hold)
        misses = 0 if hold and hold.window.start_ms == now_ms else misses + 1
        if misses == _MISSES:
            return
    if len(turns) == SMALL_DAG:
        run.resume_later()


def unschedule(run: Run, turns: Iterable[int]) -> None:
    """Take their windows from some tasks and their nearest descendants, so that `mend` keeps their order."""
    table, roots = run.table, set(turns)
    pending, left = sorted(roots), _reach(run)
    while pending:
        turn = heapq.heappop(pending)
        if not PLANNED <= table.stage[turn] < RUNNING or (not left and turn not in roots):
            continue
        run.unschedule(run.tasks[turn])
        left -= turn not in roots
        for dependant in table.dependants(turn)[:left].tolist():
            heapq.heappush(pending, dependant)


def too_early_after(run: Run, task: Task) -> list[int]:
    """The first of the task's dependants that are planned to start before it is expected to end."""
    table = run.table
    dependants = table.dependants(task.turn)
    end_ms = table.end_ms[task.turn] if task.window else FOREVER
    early = dependants[(table.start_ms[dependants] < end_ms) & (table.stage[dependants] >= PLANNED)]
    turns: list[int] = early[: _reach(run)].tolist()
    return turns


def reschedule(run: Run) -> None:
    """Place the tasks that have no window, in turn. Once one finds no room, those like it are not tried."""
    table, finder = run.table, Finder(run)
    hopeless: dict[int, tuple[Reason, ...]] = {}
    progressed = False
    for _ in range(3 * _reach(run)):
        turn = _next_to_place(run, hopeless)
        if turn is None:
            return
        task, shape = run.tasks[turn], table.shape.item(turn)
        if shape not in hopeless and (hold := finder.anew(task)):
            run.book(task, hold)
            progressed = True
        elif task.waiting_for is not None:
            hopeless[shape] = task.waiting_for
        else:
            if shape not in hopeless:
                hopeless[shape] = _why_not(run, task, finder.not_before_ms(task))
            run.emit("blocked", run.put(replace(task, waiting_for=hopeless[shape])))
            progressed = True
        if progressed and finder.is_spent:
            break
    if progressed:
        run.resume_later()


def _reach(run: Run) -> int:
    return SMALL_DAG if len(run.tasks) <= SMALL_DAG else FRONTIER


def _next_to_place(run: Run, hopeless: Iterable[int]) -> int | None:
    table = run.table
    for stage in (UNPLACED, BLOCKED):
        waiting = table.stage == stage
        if waiting.any():
            waiting &= table.unplaced_needs == 0
            if stage == BLOCKED:
                waiting &= ~np.isin(table.shape, list(hopeless))
            if waiting.item(turn := int(waiting.argmax())):
                return turn
    return None


def _why_not(run: Run, task: Task, not_before_ms: int) -> tuple[Reason, ...]:
    window = Window.lasting(not_before_ms, task.spec.duration_ms)
    reasons = (
        task.spec.holds_capacity
        and refusal.insufficient(run.ledger, task.gang, window, None).facts["reasons"]
    )
    return tuple(reasons) if isinstance(reasons, list) and reasons else (Reason(reason="capacity", nodes=0),)
