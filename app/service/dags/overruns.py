"""A running task that needs longer than it was booked for. Only its own DAG makes way for it."""

from msgspec.structs import replace

from app.engine.task_index import SILENCE_MS
from app.ledger.model import Hold, Window
from app.ledger.times import MINUTE, SECOND
from app.records.dags import Task
from app.service.dags import replanning, yielding
from app.service.dags.run import Run

_LEAST_TIMEOUT_MS = 10 * MINUTE


def timeout_ms(task: Task) -> int:
    given_ms = task.spec.timeout_ms
    return max(3 * task.spec.duration_ms, _LEAST_TIMEOUT_MS) if given_ms is None else given_ms


def overrun(run: Run, task: Task, window: Window, started_ms: int) -> None:
    """Its window has ended. Each extension is longer than the last, so a long overrun takes few."""
    now_ms, duration_ms = run.tx.now_ms, task.spec.duration_ms
    step_ms = max(SECOND, duration_ms // 4, (now_ms - started_ms - duration_ms) // 2)
    if extend(run, task, window, min(now_ms + step_ms, started_ms + timeout_ms(task))):
        return
    task = run.put(replace(task, silent_ms=run.tx.uptime_ms + SILENCE_MS))
    run.emit("overdue", task)
    replanning.unschedule(run, replanning.too_early_after(run, task))
    replanning.reschedule(run)


def extend(run: Run, task: Task, window: Window, wanted_end_ms: int) -> bool:
    """Extend the hold as far towards an end as others' promises allow. False if that is not at all."""
    if wanted_end_ms <= window.end_ms:
        return False
    hold = Hold(window, task.placements, task.tenant)
    end_ms, displaced = yielding.displace(run, task, hold, wanted_end_ms, run.table.movable())
    if end_ms == window.end_ms:
        return False
    replanning.unschedule(run, displaced)
    task = run.put(replace(task, window=Window(window.start_ms, end_ms)))
    run.emit("extended", task)
    replanning.unschedule(run, replanning.too_early_after(run, task))
    replanning.reschedule(run)
    yielding.catch_up(run)
    return True
