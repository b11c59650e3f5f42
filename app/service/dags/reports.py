"""What a scheduler tells Berth: what became of a task, and that its DAG is alive, complete or unwanted."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import BerthError, InvalidStateError, NotFoundError, quoted
from app.ledger.times import format_instant
from app.records.dags import Dag, DagState, Task
from app.service.dags import cancellation, failures, learning, overruns, replanning, waiting
from app.service.dags.finder import Finder
from app.service.dags.run import Run, check_unended, owned
from app.service.dags.settling import editing, settle

Status = Literal["started", "succeeded", "failed", "skipped"]


class Report(NamedTuple):
    task: str
    status: Status
    attempt: int = 0
    retry_with: failures.RetryWith | None = None


def take(tx: Transaction, dag_id: str, reports: Sequence[Report]) -> list[Task | BerthError]:
    """The outcomes of the first reports, as many as the turn has time for.

    The DAG settles once at the end, and before a report that depends on it.
    """
    run, outcomes, is_unsettled = Run(tx, owned(tx, dag_id)), list[Task | BerthError](), False
    for report in reports:
        task = tx.find(Task, Task.key_of(dag_id, report.task))
        if is_unsettled and task is not None and (task.state == "waiting" or run.is_stopping):
            settle(run)
            if (task := run.tasks.get(task.ordinal)) and not run.dag.has_ended:
                (finder := Finder(run, task)).book(finder.earlier())
                settle(run)
            task = tx.find(Task, Task.key_of(dag_id, report.task))
        if report.status == "started" and task and task.state == "ready" and tx.is_relocating(task):
            run = _relocated(run, task)
            task = tx.find(Task, task.key)
        try:
            outcomes.append(_take(run, task, report))
        except (InvalidStateError, NotFoundError) as refused:
            outcomes.append(refused)
        is_unsettled = True
        if tx.is_turn_over:
            break
    if not run.is_stopping and any(one.status == "started" for one in reports[: len(outcomes)]):
        replanning.catch_up(run)
    settle(run)
    live = tx.state.all(Task)
    return [live.get(one.key, one) if isinstance(one, Task) and not one.window else one for one in outcomes]


def renew(tx: Transaction, dag_id: str) -> Dag:
    run = Run(tx, owned(tx, dag_id))
    check_unended(run.dag)
    run.renew()
    return run.dag if run.dag is run.saved else tx.put(run.dag)


def set_open(tx: Transaction, dag_id: str, is_open: bool) -> None:
    """A DAG that is closed with nothing left to run ends at once. Closing one that has ended is harmless."""
    dag = owned(tx, dag_id)
    if is_open:
        check_unended(dag)
    if not dag.has_ended and dag.options.open != is_open:
        with editing(tx, dag.id) as run:
            run.update(options=replace(dag.options, open=is_open))
            tx.emit("dag.opened" if is_open else "dag.closed", dag.id, dag.tenant)


def cancel(tx: Transaction, dag_id: str) -> Dag:
    dag = owned(tx, dag_id)
    return dag if dag.finished_ms is not None else end(tx, dag, "cancelled")


def end(tx: Transaction, dag: Dag, state: DagState, reason: str | None = None) -> Dag:
    """Free some of what the DAG holds, for running tasks too. Repeat it until the DAG has finished."""
    with editing(tx, dag.id) as run:
        if not dag.has_ended:
            run.enter(state, reason)
        elif dag.state == "failed":
            cancellation.stop_running(run)
    return run.dag


def _relocated(run: Run, task: Task) -> Run:
    """Let the task answer its node's change out of turn. Returns its DAG, opened anew."""
    tx = run.tx
    settle(run)
    if unfinished := run.tasks.get(task.ordinal):
        with tx.acting_as(BERTH):
            waiting.node_changed(tx, unfinished, may_move=True)
    return Run(tx, tx.booking(Dag, task.dag))


def _take(run: Run, task: Task | None, report: Report) -> Task:
    tx, (task_id, status, attempt, retry_with) = run.tx, report
    if task is None or task.ordinal >= run.size:
        raise NotFoundError(f"The DAG has no task {quoted(task_id)}; GET /v1/dags/{{id}}/tasks lists them.")
    is_repeat = _is_repeat(task, status, attempt)
    if not is_repeat and (problem := _problem(run, task, status, attempt)):
        raise InvalidStateError(f"Task {quoted(task_id)} {problem}.", state=task.state, task=task_id)
    if not run.dag.has_ended:
        run.renew()
    if is_repeat:
        return task
    run.update(idle_ms=0, idle_since_ms=None)
    if run.dag.state == "scheduled":
        run.enter("running")
    if status == "succeeded":
        learning.record(tx, task, run.dag.options.workflow)
    if status != "skipped" and task.state == "ready" and (window := task.window):
        if tx.now_ms > window.end_ms:
            run.blame(task, "late_start")
        if status != "started":
            run.change(replace(task, started_ms=tx.now_ms), "started")
        elif not overruns.start(run, task, window):
            detail = (
                f"Task {quoted(task_id)} is too late to have its guaranteed time; wait until it is ready."
            )
            raise InvalidStateError(detail, state="waiting", task=task_id)
        run.update(first_start_ms=min(run.dag.first_start_ms or window.start_ms, window.start_ms))
        task = run.tasks[task.ordinal]
    if status == "failed":
        return failures.fail(run, task, None, retry_with)
    return task if status == "started" else run.change(replace(task, reason=None), status)


def _is_repeat(task: Task, status: Status, attempt: int) -> bool:
    if attempt != task.attempt:
        return status == "failed" and attempt == task.attempt - 1
    if status == "started":
        return task.started_ms is not None and task.state != "cancelled"
    return status == task.state


def _problem(run: Run, task: Task, status: Status, attempt: int) -> str | None:
    if attempt != task.attempt:
        return f"is at attempt {task.attempt}, not {attempt}; echo its `attempt`"
    if task.finished_ms is not None:
        return f"is {task.state} and takes no more reports"
    if task.state == "running":
        return None
    if run.dag.has_ended:
        return f"cannot start, since its DAG is {run.dag.state}"
    if run.dag.failure is not None and not task.spec.always_run:
        return "cannot start, since its DAG is failing"
    if task.state == "ready" or status == "skipped":
        return None
    if run.table.unmet[task.ordinal]:
        return "needs tasks that have not finished; wait until it is ready"
    if task.window is not None and not task.begun:
        return f"has no hold until {format_instant(task.window.start_ms)}; wait until it is ready"
    return "has no room to run in yet; wait until it is ready"
