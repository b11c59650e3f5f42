"""An attempt that has failed: its task is retried, perhaps with other figures, or has failed for good."""

from typing import NamedTuple

from msgspec.structs import replace

from app.errors import InvalidRequestError, quoted
from app.graph.tags import apply_tags
from app.ledger.amounts import Amounts
from app.ledger.model import Demand, Window
from app.records.dags import Task
from app.scheduler import refusal
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service.dags import refusals, replanning
from app.service.dags.run import Run, longest_hold_ms


class RetryWith(NamedTuple):
    resources: Amounts | None = None
    duration_ms: int | None = None


def fail(run: Run, task: Task, reason: str | None, retry_with: RetryWith | None = None) -> Task:
    """End a running attempt with a retry, which has no window yet, or for good."""
    spec, task = task.spec, replace(task, reason=reason)
    why: dict[str, object] = {"reason": reason} if reason else {}
    nodes = run.tx.state.nodes  # an overdue task holds nothing, so its node may have been removed
    if lost := sorted({p.node for p in task.placements if p.node not in nodes or nodes[p.node].is_lost}):
        task, why["nodes"] = replace(task, lost_node=lost[0], displaced=True), lost
    is_wanted = not run.is_stopping or (spec.always_run and not run.dag.has_ended)
    if task.attempt < spec.retry.max_retries and is_wanted:
        run.blame(task, "retry")
        retry = replace(task, attempt=task.attempt + 1, started_ms=None, silent_ms=None)
        retry = replace(retry, not_before_ms=run.tx.at_ms + spec.retry.backoff_ms)
        retry = _with_figures(run, retry, retry_with) if retry_with else retry
        retry = run.unschedule(retry, "retried", attempt=task.attempt, **why)
        if retry_with:
            del run.unscheduled[task.ordinal]  # what it held may not be what it asks for now
        replanning.push_back_dependants(run, retry)
        return retry
    if spec.allow_failure:
        run.update(allowed_failures=run.dag.allowed_failures + 1)
    elif not run.is_stopping and run.dag.options.on_failure == "continue":
        run.update(cancelling_after=(*run.dag.cancelling_after, spec.id))
    elif not run.is_stopping:
        run.update(failure=f"Task {quoted(spec.id)} failed.", cancelling_after=())
    return run.change(task, "failed", None, **why)


def _with_figures(run: Run, task: Task, wanted: RetryWith) -> Task:
    """The task as `retry_with` asks or, if that could never be admitted, as it was and with the reason."""
    spec, changed = task.spec, task
    if wanted.resources is not None:
        demand = replace(spec.demand, resources=Demand.of(wanted.resources).resources)
        spec = replace(spec, demand=apply_tags(demand, spec.tags))
    if wanted.duration_ms is not None:
        spec = replace(spec, duration_ms=wanted.duration_ms)
        changed = replace(task, learned_ms=None, keeps_duration=True)
    changed = replace(changed, spec=spec)
    if problem := _never_admitted(run, changed):
        return replace(task, reason=f"The retry keeps its old figures. {problem}")
    return changed


def _never_admitted(run: Run, task: Task) -> str | None:
    tx, window = run.tx, Window.lasting(max(task.not_before_ms, run.tx.now_ms), task.booked_ms)
    try:
        tx.check_horizon("retry_with", window.end_ms)
        refusals.check_length(task, longest_hold_ms(tx, run.dag.options), "retry_with")
    except InvalidRequestError as error:
        return error.detail
    if not task.spec.holds_capacity:
        return None
    with (ledger := tx.ledger(task.scope)).simulate({task.owner: None}):
        refused = refusal.unsatisfiable(ledger, task.gang, steps=StepBudget(ON_WRITER))
        refused = refused or refusal.over_budget(ledger, task.gang, window)
    return refused.detail if refused else None
