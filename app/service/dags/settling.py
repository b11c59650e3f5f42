"""What follows any change to a DAG: tasks are cancelled, placed or made ready, and its record is saved."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from app.engine.task_index import BEGUN, BLOCKED, READY, first
from app.engine.transaction import Transaction
from app.records.dags import Dag
from app.service.dags import cancellation, estimate, replanning
from app.service.dags.run import TASKS_A_TURN, UNFINISHED, Run


@contextmanager
def editing(tx: Transaction, dag_id: str) -> Iterator[Run]:
    run = Run(tx, tx.state.all(Dag)[dag_id])
    yield run
    settle(run)


@contextmanager
def editing_any(tx: Transaction) -> Iterator[Callable[[str], Run]]:
    """Opens DAGs by id, each once, and settles them in that order."""
    runs: dict[str, Run] = {}
    yield lambda key: runs.get(key) or runs.setdefault(key, Run(tx, tx.state.all(Dag)[key]))
    for run in runs.values():
        settle(run)


def settle(run: Run) -> None:
    """Each step does a turn's worth at most, and leaves the rest to the DAG's timer."""
    if not run.dag.is_staged and run.saved.finished_ms is None:
        cancellation.step(run)
        if not (run.dag.has_ended or run.defers_placing or cancellation.is_pending(run)):
            _begin_staged(run)
            replanning.reschedule(run)
        _end_if_done(run)
        if not run.dag.has_ended:
            _make_ready(run)
        _time_idleness(run)
        _summarise(run)
    if run.dag != run.saved:
        run.saved = run.tx.put(run.dag)


def resume(tx: Transaction, dag_id: str) -> bool:
    """Cancel or make ready the next tasks that an earlier command had no time for. True if more are left."""
    if has_backlog(tx, dag_id):
        settle(Run(tx, tx.state.all(Dag)[dag_id]))
    return has_backlog(tx, dag_id)


def has_backlog(tx: Transaction, dag_id: str) -> bool:
    dag = tx.state.all(Dag).get(dag_id)
    if dag is None or dag.resume_ms is None:
        return False
    run = Run(tx, dag)
    may_start = not dag.has_ended and bool(_startable(run) or run.table.staged[: run.size].any())
    return may_start or cancellation.is_pending(run)


def _begin_staged(run: Run) -> None:
    """Charge from now on for the windows that began before their admission was complete."""
    ordinals = first(run.table.staged[: run.size], TASKS_A_TURN + 1)
    missed = []
    for task in [run.tasks[ordinal] for ordinal in ordinals[:TASKS_A_TURN]]:
        # A hold that has ended would be credited to its budget, for the time since.
        has_ended = task.placements and task.window and task.window.end_ms <= run.tx.now_ms
        if has_ended or not run.try_put(replace(task, staged=None, begun=True)):
            missed.append(task.ordinal)
    if missed:
        replanning.unschedule(run, missed)
    if len(ordinals) > TASKS_A_TURN:
        run.resume_later()


def _end_if_done(run: Run) -> None:
    dag, table = run.dag, run.table
    if dag.has_ended:
        return
    if dag.failure is not None:
        if not table.stage[: run.size][table.always_runs[: run.size]].any():
            run.enter("failed", dag.failure)
            if cancellation.is_pending(run):
                run.resume_later()
    elif not (run.tasks or dag.options.open or dag.adding_until_ms is not None):
        failed = run.counts.get("failed", 0) - dag.allowed_failures
        run.enter("failed", f"{failed:,} of its tasks failed.") if failed else run.enter("succeeded")


def _make_ready(run: Run) -> None:
    ordinals = _startable(run)
    for ordinal in ordinals[:TASKS_A_TURN]:
        run.change(run.tasks[ordinal], "ready")
    if len(ordinals) > TASKS_A_TURN:
        run.resume_later()


def _startable(run: Run) -> list[int]:
    """The next tasks that may become ready. Plans allow for `max_parallel`, but only this enforces it."""
    table, dag, most = run.table, run.dag, TASKS_A_TURN + 1
    startable = (table.stage == BEGUN) & (table.unmet == 0)
    if dag.failure is not None:
        startable &= table.always_runs
    for task_id in dag.cancelling_after:
        startable[table.dependants_of(task_id)] = False
    ordinals = first(startable, most)
    if not ordinals or dag.max_parallel is None:
        return ordinals
    vacant = dag.max_parallel - int(((table.stage >= READY) & table.takes_time).sum())
    admitted = first(startable & table.takes_time, min(max(vacant, 0), most))
    return sorted(admitted + first(startable & ~table.takes_time, most))


def _time_idleness(run: Run) -> None:
    """The clock runs while no task is running, and one is ready or an open DAG has none left."""
    tx, dag, counts = run.tx, run.dag, run.counts
    unattended = not dag.has_ended and not counts.get("running") and dag.adding_until_ms is None
    if unattended and (counts.get("ready") or not any(map(counts.get, UNFINISHED))):
        if dag.idle_since_ms is None:
            run.update(idle_since_ms=tx.uptime_ms)
    elif dag.idle_since_ms is None:
        return
    elif unattended and tx.at_ms < tx.now_ms:
        # A timer is being caught up. What lapsed can only be placed from now, but was ready all along.
        run.update(resume_ms=tx.now_ms)
    else:
        run.update(idle_ms=dag.idle_ms + tx.uptime_ms - dag.idle_since_ms, idle_since_ms=None)


def _summarise(run: Run) -> None:
    tx, before, window = run.tx, run.saved, estimate.window(run)
    queued = run.table.queued[run.table.stage == BLOCKED]
    run.update(
        window=window,
        delays=estimate.delays(run, window.end_ms - before.window.end_ms),
        counts={state: count for state, count in run.counts.items() if count},
        blocked=not queued.all(),
        queued=bool(queued.any()),
        finished_ms=tx.at_ms if run.dag.has_ended and not run.tasks else None,
    )
    dag = run.dag
    if run.moved:
        tx.emit("dag.replanned", dag.id, dag.tenant)
    if dag.is_late and not before.is_late:
        tx.emit("dag.late", dag.id, dag.tenant, tasks=list(dict.fromkeys(delay.task for delay in dag.delays)))
    run.moved, run.blamed = False, None
