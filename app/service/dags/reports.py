"""What a scheduler tells Berth: a task started, succeeded, failed or was skipped, or the DAG is cancelled."""

from typing import Literal

from msgspec.structs import replace

from app.engine.task_index import FINISHED, RUNNING, first
from app.engine.transaction import Transaction
from app.errors import InvalidStateError, NotFoundError, quoted
from app.ledger.times import SECOND, format_instant
from app.records.dags import Dag, Task
from app.service.dags import overruns, replanning, yielding
from app.service.dags.run import Run, changing, get

Status = Literal["started", "succeeded", "failed", "skipped"]
_PUNCTUAL_MS = SECOND
"""A start that is no later than this does not move the plan."""


def report(tx: Transaction, dag_id: str, task_id: str, status: Status, attempt: int) -> Task:
    dag, key = get(tx, dag_id), Task.key_of(dag_id, task_id)
    task = tx.find(Task, key)
    if task is None:
        raise NotFoundError(f"The DAG has no task {quoted(task_id)}; GET /v1/dags/{{id}}/tasks lists them.")
    if _is_repeat(task, status, attempt):
        return task
    _check(tx, dag, task, status, attempt)
    with changing(tx, dag.id) as run:
        unfinished_work = dag.resume_ms is not None
        run.dag = replace(dag, idle_ms=0, idle_since_ms=None, resume_ms=None)
        if dag.state == "scheduled":
            run.enter("running")
        if status != "skipped" and task.state != "running":
            task = _start(run, task)
        if status == "started":
            _allow_for_lateness(run, task)
        elif status == "failed":
            task = fail(run, task, None)
        else:
            task = run.finish(task, status)
            run.emit(status, task)
        if not run.dag.has_ended and (status != "started" or unfinished_work):
            replanning.pull_forward(run, task.placements)
            replanning.reschedule(run)
        if not run.dag.has_ended and status == "started":
            yielding.catch_up(run)
    return tx.state.all(Task).get(key, task)


def cancel(tx: Transaction, dag_id: str) -> Dag:
    """Free what the DAG holds, running tasks too. Repeat it until the DAG has finished."""
    dag = get(tx, dag_id)
    if dag.finished_ms is not None:
        return dag
    with changing(tx, dag.id) as run:
        if not dag.has_ended:
            run.enter("cancelled")
        for turn in first(run.table.stage == RUNNING, len(run.tasks)):
            run.emit("cancelled", run.finish(run.tasks[turn], "cancelled"))
    return run.dag


def fail(run: Run, task: Task, reason: str | None) -> Task:
    """End a running attempt: with a retry, which is left to `mend`, or for good."""
    retry, why = task.spec.retry, {"reason": reason} if reason else {}
    if task.attempt < retry.max_retries and not run.dag.has_ended:
        run.emit("retried", task, **why)
        not_before_ms = run.tx.at_ms + retry.backoff_ms
        task = replace(task, attempt=task.attempt + 1, not_before_ms=not_before_ms, reason=reason)
        run.unschedule(replace(task, started_ms=None, silent_ms=None))
        task = run.tasks[task.turn]
        replanning.unschedule(run, replanning.too_early_after(run, task))
        return task
    task = run.finish(task, "failed", reason)
    run.emit("failed", task, **why)
    if run.dag.options.on_failure == "continue" and not run.dag.has_ended:
        _cancel_descendants(run, task)
    elif not run.dag.has_ended:
        run.enter("failed", f"Task {quoted(task.spec.id)} failed.")
    return task


def _cancel_descendants(run: Run, failed: Task) -> None:
    reason = f"It depends on {quoted(failed.spec.id)}, which failed."
    pending = run.table.dependants(failed.turn).tolist()
    while pending:
        turn = pending.pop()
        if run.table.stage[turn] != FINISHED:
            run.finish(run.tasks[turn], "cancelled", reason)
            pending += run.table.dependants(turn).tolist()


def _start(run: Run, task: Task) -> Task:
    now_ms = run.tx.now_ms
    start_ms = task.window.start_ms if task.window else now_ms
    run.dag = replace(run.dag, first_start_ms=min(run.dag.first_start_ms or start_ms, start_ms))
    run.emit("started", task)
    return run.put(replace(task, state="running", started_ms=now_ms))


def _allow_for_lateness(run: Run, task: Task) -> None:
    """What is left of its window must last its duration. A margin absorbs some lateness."""
    end_ms = run.tx.now_ms + min(task.spec.duration_ms, overruns.timeout_ms(task))
    if task.window is not None and end_ms > task.window.end_ms + _PUNCTUAL_MS:
        overruns.extend(run, task, task.window, end_ms)


def _is_repeat(task: Task, status: Status, attempt: int) -> bool:
    if attempt != task.attempt:
        return status == "failed" and attempt == task.attempt - 1
    if status == "started":
        return task.started_ms is not None and task.state != "cancelled"
    return status == task.state


def _check(tx: Transaction, dag: Dag, task: Task, status: Status, attempt: int) -> None:
    if attempt != task.attempt:
        problem = f"is at attempt {task.attempt}, not {attempt}; echo its `attempt`"
    elif task.finished_ms is not None:
        problem = f"is {task.state} and takes no more reports"
    elif task.state == "running":
        return
    elif dag.has_ended:
        problem = f"cannot start, since its DAG is {dag.state}"
    elif task.state == "ready" or status == "skipped":
        return
    elif tx.state.task_indexes[dag.id].table.unmet[task.turn]:
        problem = "needs tasks that have not finished; wait until it is ready"
    elif task.window is not None and not task.begun:
        problem = f"has no hold until {format_instant(task.window.start_ms)}; wait until it is ready"
    else:
        problem = "has no room to run in yet; wait until it is ready"
    raise InvalidStateError(f"Task {quoted(task.spec.id)} {problem}.", state=task.state, task=task.spec.id)
