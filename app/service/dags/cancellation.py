"""Cancelling the tasks that will never run, a turn's worth in each command."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from app.engine.task_index import FINISHED, RUNNING, first
from app.errors import quoted
from app.ledger.arrays import Mask
from app.service.dags.run import TASKS_A_TURN, Run


def is_pending(run: Run) -> bool:
    return bool(_unwanted(run).any()) if run.is_stopping else bool(run.dag.cancelling_after)


def step(run: Run) -> None:
    if not is_pending(run):
        return
    if run.is_stopping:
        unwanted = _unwanted(run)
        last_first = first(unwanted[::-1], TASKS_A_TURN)
        _cancel(run, {len(unwanted) - 1 - from_end: None for from_end in last_first})
    else:
        descendants = dict(islice(_descendants(run), TASKS_A_TURN))
        _cancel(run, descendants)
        if len(descendants) < TASKS_A_TURN:
            run.update(cancelling_after=())
    if is_pending(run):
        run.resume_later()


def stop_running(run: Run) -> None:
    """Cancel some of the tasks that a failed DAG has left running."""
    _cancel(run, dict.fromkeys(first(run.table.stage == RUNNING, TASKS_A_TURN)))


def _unwanted(run: Run) -> Mask:
    """A DAG that has failed leaves its running tasks alone. One that was cancelled or expired does not."""
    table, state = run.table, run.dag.state
    unwanted: Mask = table.stage != FINISHED
    if state not in ("cancelled", "expired"):
        unwanted &= table.stage != RUNNING
    if not run.dag.has_ended:
        unwanted[: run.size] &= ~table.always_runs[: run.size]
    return unwanted


def _descendants(run: Run) -> Iterator[tuple[int, str | None]]:
    """Those of the failed tasks, each before all that it needs, so that the rest can be found again."""
    table, seen = run.table, set()
    for failed in run.dag.cancelling_after:
        reason = f"It depends on {quoted(failed)}, which failed."
        pending = [(ordinal, False) for ordinal in table.dependants_of(failed).tolist()]
        while pending:
            ordinal, is_expanded = pending.pop()
            if is_expanded and not table.always_runs[ordinal]:
                yield ordinal, reason
            elif (
                ordinal not in seen and ordinal < run.size and FINISHED < table.stage.item(ordinal) < RUNNING
            ):
                seen.add(ordinal)
                pending.append((ordinal, True))
                pending += [(dependant, False) for dependant in table.dependants(ordinal).tolist()]


def _cancel(run: Run, reasons: dict[int, str | None]) -> None:
    if not run.dag.has_ended:
        _keep_order(run, set(reasons))
    for ordinal, reason in reasons.items():
        task = run.tasks[ordinal]
        run.change(replace(task, reason=reason), "cancelled" if task.state == "running" else "dropped")


def _keep_order(run: Run, cancelled: set[int]) -> None:
    """A task that always runs goes on waiting for the unfinished needs of its cancelled needs."""
    table, tasks = run.table, run.tasks
    followers = {
        follower
        for ordinal in cancelled
        for dependants in [table.dependants(ordinal)]
        for follower in dependants[table.always_runs[dependants]].tolist()
    }
    for follower in sorted(followers & tasks.keys() - cancelled):
        pending = list(cancelled.intersection(table.needs(follower)))
        reached = set(pending)
        while pending:
            needs = set(table.needs(pending.pop())) - reached
            reached |= needs
            pending += needs & cancelled
        task = tasks[follower]
        inherited = reached.union(
            table.ordinals[task_id] for task_id in task.after if task_id in table.ordinals
        )
        ids = {tasks[ordinal].spec.id for ordinal in inherited - cancelled if ordinal in tasks}
        if (after := tuple(sorted(ids.difference(task.spec.needs)))) != task.after:
            run.put(replace(task, after=after))
