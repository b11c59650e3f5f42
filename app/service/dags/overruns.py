"""A running task that needs longer than it was booked for. Plans make way, and for a time the queue."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.task_index import RUNNING, SILENCE_MS
from app.ledger.ledger import Owner
from app.ledger.model import Window
from app.ledger.times import SECOND
from app.records.dags import Dag, Task, default_timeout_ms
from app.scheduler.claims import claimant
from app.scheduler.scored_ledger import NO_CLAIMS, Claims
from app.scheduler.sliding import affordable_end
from app.service.dags import replanning
from app.service.dags.run import Run, longest_hold_ms
from app.service.dags.settling import editing_any

_PUNCTUAL_MS = SECOND
"""A start that is no later than this does not move the plan."""


class Extension(NamedTuple):
    window: Window
    displaced: list[Task]
    claims: Claims


def overrun(run: Run, task: Task) -> None:
    """Its window has ended. This cannot take turns, so a large DAG sees to all such tasks at once."""
    table = run.table
    ended = (table.stage == RUNNING) & (table.end_ms <= run.tx.at_ms)
    ordinals = ended.nonzero()[0].tolist() if run.is_large else [task.ordinal]
    if sum(_overrun(run, run.tasks[ordinal]) for ordinal in ordinals):
        replanning.catch_up(run)


def _overrun(run: Run, task: Task) -> bool:
    """False unless it is extended. Each extension is longer than the last, so a long overrun takes few."""
    if task.window is None or task.started_ms is None or task.overdue:
        return False
    now_ms, duration_ms, started_ms = run.tx.now_ms, task.duration_ms, task.started_ms
    run.blame(task, "overrun")
    step_ms = max(SECOND, duration_ms // 4, (now_ms - started_ms - duration_ms) // 2)
    wanted_end_ms = min(now_ms + step_ms, started_ms + task.timeout_ms)
    if _extend(run, task, _extension(run, task, task.window, started_ms, wanted_end_ms)):
        return True
    overdue = replace(task, silent_ms=run.tx.uptime_ms + SILENCE_MS)
    replanning.push_back_dependants(run, run.change(overdue, "overdue"))
    return False


def start(run: Run, task: Task, window: Window) -> bool:
    """Start a task, with its window extended if it is late. A margin absorbs some lateness.

    False if it is postponed instead, since another booking follows too closely for its guaranteed time.
    """
    now_ms, extension = run.tx.now_ms, None
    if (wanted_end_ms := now_ms + min(task.duration_ms, task.timeout_ms)) > window.end_ms + _PUNCTUAL_MS:
        run.blame(task, "late_start")
        extension = _extension(run, task, window, now_ms, wanted_end_ms)
        if extension.window.end_ms + _PUNCTUAL_MS < min(wanted_end_ms, _owed_until_ms(run, task)):
            replanning.unschedule(run, [task.ordinal], "postponed")
            return False
    task = run.change(replace(task, started_ms=now_ms), "started")
    if extension:
        _extend(run, task, extension)
    return True


def _owed_until_ms(run: Run, task: Task) -> int:
    """What is guaranteed, short of the limits that no later window would escape."""
    if not (task.spec.guaranteed and (hold := task.hold)):
        return 0
    ledger, longest_ms = run.tx.ledger(task.scope), longest_hold_ms(run.tx, run.dag.options)
    owed_ms = min(
        run.tx.now_ms + task.spec.duration_ms, hold.window.start_ms + longest_ms, ledger.span.end_ms
    )
    return affordable_end(ledger, hold, max(owed_ms, hold.window.end_ms))


def _extension(run: Run, task: Task, window: Window, started_ms: int, wanted_end_ms: int) -> Extension:
    """As far towards an end as others' promises allow."""
    wanted_end_ms = min(wanted_end_ms, window.start_ms + longest_hold_ms(run.tx, run.dag.options))
    if wanted_end_ms <= window.end_ms:
        return Extension(window, [], NO_CLAIMS)
    protected_until_ms = started_ms + default_timeout_ms(task.booked_ms)
    if max(window.end_ms, run.tx.now_ms) < protected_until_ms:
        claims, wanted_end_ms = NO_CLAIMS, min(wanted_end_ms, protected_until_ms)
    else:
        claims = {at: hold for at, hold in run.claims_on(task).items() if not _is_forecast(run, claimant(at))}
    ledger, hold = run.tx.ledger(task.scope, claims), task.holding(window, task.placements)
    movable = _postponable(run, Window(window.end_ms, wanted_end_ms))
    others = (other for other in movable if other.key != task.key)
    end_ms, displaced = replanning.displace(ledger, task, hold, wanted_end_ms, others)
    return Extension(Window(window.start_ms, end_ms), displaced, claims)


def _is_forecast(run: Run, owner: Owner) -> bool:
    task = run.tx.state.get(owner)
    return isinstance(task, Task) and run.tx.state.all(Dag)[task.dag].options.plan == "forecast"


def _postponable(run: Run, window: Window) -> Iterator[Task]:
    """The unstarted tasks of forecasts, and those of the DAG itself, which go first."""
    tx, dags = run.tx, run.tx.state.all(Dag)
    for dag_id in sorted(tx.state.freed_room.of(run.dag.scope).dags.keys() - {run.dag.id}):
        if dags[dag_id].options.plan == "forecast":
            other = Run(tx, dags[dag_id])
            yield from replanning.planned_during(other, other.table.movable(), window)
    yield from replanning.planned_during(run, run.table.movable(), window)


def _extend(run: Run, task: Task, extension: Extension) -> bool:
    if extension.window == task.window:
        return False
    with editing_any(run.tx) as open_run:
        for dag_id in dict.fromkeys(other.dag for other in extension.displaced):
            ordinals = [other.ordinal for other in extension.displaced if other.dag == dag_id]
            theirs = run if dag_id == task.dag else open_run(dag_id)
            replanning.unschedule(theirs, ordinals, "postponed", displaced=theirs is not run)
        if not run.try_put(task := replace(task, window=extension.window), extension.claims):
            return False
        run.emit("extended", task)
        replanning.push_back_dependants(run, task)
    return True
