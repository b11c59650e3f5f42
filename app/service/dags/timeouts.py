"""What the passing of time does to a DAG and its tasks."""

from msgspec.structs import replace

from app.service.dags import admission, overruns, replanning, reports, yielding
from app.service.dags.board import PLANNED, first
from app.service.dags.room import Finder
from app.service.dags.run import Run, changing
from app.service.transaction import Transaction
from app.store.records.dags import Dag, Task

_BEGUN_AT_ONCE = 256


def advance_dag(tx: Transaction, dag: Dag) -> None:
    if dag.admitting_until_ms is not None:
        admission.withdraw(tx, dag.id)
        return
    with changing(tx, dag.id) as run:
        run.dag = replace(dag, resume_ms=None)
        if dag.expires_ms(tx.state.uptime) <= tx.at_ms:
            run.enter("expired", "Its tasks were ready, and nobody reported within its idle_timeout.")
        elif not dag.has_ended:
            replanning.pull_startable(run, Finder(run))
            replanning.mend(run)
            if tx.at_ms == tx.now_ms:
                # Before the idle clock is looked at: what was placed for this instant is ready in it.
                begin_all(run)


def advance_task(tx: Transaction, task: Task) -> None:
    if tx.state.all(Dag)[task.dag].admitting_until_ms is not None or task.window is None:
        return  # the last step of admission sets its timer again
    with changing(tx, task.dag) as run:
        if task.overdue:
            fail_attempt(run, task, "It was overdue, and silent for five minutes.")
        elif task.started_ms is not None:
            overruns.overrun(run, task, task.window, task.started_ms)
        elif run.dag.has_ended:
            run.finish(task, "cancelled")
        elif task.begun:
            _lapse(run, task)
        else:
            begin_all(run, task.turn)


def fail_attempt(run: Run, task: Task, reason: str) -> None:
    reports.fail(run, task, reason)
    if not run.dag.has_ended:
        replanning.mend(run)


def begin_all(run: Run, *also: int) -> None:
    """Begin the windows whose time has come, or push back the tasks that the run has not kept up with."""
    chart = run.chart
    due = first((chart.stage == PLANNED) & (chart.start_ms <= run.tx.at_ms), _BEGUN_AT_ONCE)
    behind = []
    for turn in sorted({*due, *also}):
        if _is_behind(run, turn):
            behind.append(turn)
        else:
            run.put(replace(run.tasks[turn], begun=True))
    if behind:
        replanning.lift(run, behind + _missed(run, behind[0]))
        replanning.pull_startable(run, Finder(run))
        yielding.catch_up(run)


def _is_behind(run: Run, turn: int) -> bool:
    chart, limit = run.chart, run.dag.max_parallel
    start_ms = chart.start_ms.item(turn)
    if chart.needs_end_ms(turn) > start_ms:
        return True
    if limit is None or not chart.takes_time[turn]:
        return False
    # Those that have begun, so that of two which are due together the first in turn goes ahead.
    return int((chart.takes_time & (chart.stage > PLANNED) & (chart.end_ms > start_ms)).sum()) >= limit


def _lapse(run: Run, task: Task) -> None:
    """Its window has ended and nobody started it."""
    lapsed = {task.turn, *_missed(run, task.turn)}
    for turn in sorted(lapsed):
        if (ready := run.tasks[turn]).state == "ready":
            run.emit("lapsed", run.put(replace(ready, lapses=ready.lapses + 1)))
    replanning.lift(run, lapsed)
    replanning.mend(run)


def _missed(run: Run, turn: int) -> list[int]:
    """Once one task's window has passed unused: all that have. After an outage, that saves many steps."""
    chart, now_ms = run.chart, run.tx.now_ms
    if chart.end_ms[turn] > now_ms:
        return []
    return first(chart.movable() & chart.takes_time & (chart.end_ms <= now_ms), len(run.tasks))
