"""What the passing of time does to a DAG and its tasks."""

from msgspec.structs import replace

from app.engine.task_index import PLANNED, first
from app.engine.transaction import Transaction
from app.records.dags import Dag, Task
from app.service.dags import admission, failures, overruns, replanning
from app.service.dags.run import TASKS_A_TURN, Run
from app.service.dags.settling import editing


def advance_dag(tx: Transaction, dag: Dag) -> None:
    uptime = tx.state.uptime
    if dag.is_staged or dag.addition_ends_ms(uptime) <= tx.at_ms:
        admission.withdraw(tx, dag.id)
        return
    with editing(tx, dag.id) as run:
        run.update(resume_ms=None)
        if dag.lease_ends_ms(uptime) <= tx.at_ms:
            run.enter("expired", "Nobody reported or renewed it within its ttl.")
        elif dag.idle_ends_ms(uptime) <= tx.at_ms and run.tasks:
            run.enter("expired", "Its tasks were ready, and nobody reported within its idle_timeout.")
        elif dag.idle_ends_ms(uptime) <= tx.at_ms:
            run.enter("expired", "It had nothing left to run, and was not closed within its idle_timeout.")
        elif tx.at_ms == tx.now_ms and not run.is_stopping:
            _begin(run)  # before the idle clock is looked at: what was placed for this instant is ready in it


def advance_task(tx: Transaction, task: Task) -> None:
    if task.window is None:
        return
    if task.ordinal >= tx.state.all(Dag)[task.dag].size:
        tx.put(replace(task, staged="ended" if task.staged else "begun"))
        return
    with editing(tx, task.dag) as run:
        if task.overdue:
            failures.fail(run, task, "It was overdue, and silent for five minutes.")
        elif task.started_ms is not None:
            overruns.overrun(run, task)
        elif run.dag.has_ended:
            run.change(task, "dropped")
        elif task.begun or task.staged:
            _lapse(run, task)
        else:
            _begin(run, task.ordinal)


def _begin(run: Run, *also: int) -> None:
    """Begin the windows whose time has come, or push back the tasks that the run has not kept up with."""
    table, behind = run.table, []
    due = (table.stage == PLANNED) & (table.start_ms <= run.tx.at_ms) & ~table.staged
    for ordinal in sorted({*first(due[: run.size], TASKS_A_TURN), *also}):
        if _is_behind(run, ordinal):
            behind.append(ordinal)
        else:
            run.put(replace(run.tasks[ordinal], begun=True))
    if behind:
        replanning.unschedule(run, behind + _missed(run, behind[0]))
        replanning.catch_up(run)


def _is_behind(run: Run, ordinal: int) -> bool:
    table, limit = run.table, run.dag.max_parallel
    start_ms = table.start_ms.item(ordinal)
    if table.needs_end_ms(ordinal) > start_ms:
        return True
    if limit is None or not table.takes_time[ordinal]:
        return False
    # Those that have begun, so that of two which are due together the lower ordinal goes ahead.
    return int((table.takes_time & (table.stage > PLANNED) & (table.end_ms > start_ms)).sum()) >= limit


def _lapse(run: Run, task: Task) -> None:
    """Its window has ended and nobody started it."""
    run.blame(task, "not_started")
    lapsed = {task.ordinal, *_missed(run, task.ordinal)}
    for ordinal in sorted(lapsed):
        if (ready := run.tasks[ordinal]).state == "ready":
            run.change(replace(ready, lapses=ready.lapses + 1), "lapsed")
    replanning.unschedule(run, lapsed)


def _missed(run: Run, ordinal: int) -> list[int]:
    """Once one task's window has passed unused: a turn's worth that have. That saves many steps."""
    table, now_ms = run.table, run.tx.now_ms
    if table.end_ms[ordinal] > now_ms:
        return []
    return first((table.movable() & table.takes_time & (table.end_ms <= now_ms))[: run.size], TASKS_A_TURN)
