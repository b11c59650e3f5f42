"""Why tasks are not admitted, and what one that has no room waits for."""

from app.engine.transaction import Transaction
from app.errors import (
    DeadlineUnreachableError,
    InsufficientCapacityError,
    InvalidRequestError,
    NoRoomError,
    quoted,
)
from app.graph import measures, model
from app.ledger.model import Gang, Window
from app.ledger.times import FOREVER, format_instant, to_seconds
from app.records.dags import DagOptions, Task
from app.scheduler import refusal
from app.scheduler.placement import place
from app.scheduler.refusal import Reason
from app.scheduler.scored_ledger import NO_CLAIMS, Claims, ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service.reservations import admission


def check_end(tx: Transaction, options: DagOptions, end_ms: int, promised_ms: int = 0) -> None:
    """A DAG that is late already may take tasks that do not make it end after `promised_ms`."""
    tx.check_horizon("tasks", end_ms)
    if end_ms > (latest_ms := tx.ledger(options.scope).span.end_ms):
        end, earliest = format_instant(latest_ms), format_instant(end_ms)
        detail = f"The parent reservation ends at {end}, and the earliest end that Berth finds is {earliest}."
        # A plan is not proven to be the shortest, so this is not `unsatisfiable`.
        raise InsufficientCapacityError(
            detail, reasons=[], closest=None, earliest_start=None, earliest_end=earliest, latest_end=end
        )
    if options.deadline_ms is not None and end_ms > max(options.deadline_ms, promised_ms):
        earliest_end = format_instant(end_ms)
        detail = f"The earliest end that Berth finds is {earliest_end}; move the deadline, or ask for less."
        raise DeadlineUnreachableError(detail, earliest_end=earliest_end)


def check_length(task: Task, longest_ms: int, loc: str | None = None) -> None:
    """`max_duration` bounds a hold with its margin."""
    if longest_ms < FOREVER and task.spec.holds_capacity and task.booked_ms > longest_ms:
        message = (
            f"task {quoted(task.spec.id)} would hold its room for longer than the max_duration of its pool "
            f"or tenant, {to_seconds(longest_ms):,} seconds; ask for less time or a smaller margin"
        )
        raise InvalidRequestError.at(loc or f"tasks.{task.position}.duration", message)


def no_room(tx: Transaction, options: DagOptions, task: model.Task) -> NoRoomError:
    """Why a task fits at no time. A plan would have bent around whatever ends."""
    length_ms = measures.length_ms(task, options.margin)
    ledger = tx.ledger(options.scope, tx.claims(options.scope, options.priority or 0, length_ms))
    gang = Gang((task.group,), options.tenant, user=options.user)
    # By the horizon only the holds that never end are left, and those are the cause.
    error = refusal.unsatisfiable(ledger, gang, steps=StepBudget(ON_WRITER))
    error = error or refusal.over_budget(ledger, gang, Window.lasting(tx.now_ms, length_ms))
    last_ms = max(min(tx.horizon_ms, ledger.span.end_ms - length_ms), tx.now_ms)
    error = error or admission.refuse(
        tx, options.scope, ledger.claims, gang, Window.lasting(last_ms, length_ms)
    )
    error = error.about(f"Task {quoted(task.id)}", task=task.id)
    error.facts.pop("group", None)  # a task has none
    return error


def waiting_for(
    ledger: ScoredLedger, task: Task, window: Window, more_claims: Claims = NO_CLAIMS
) -> tuple[Reason, ...]:
    """The cause is `queue` if only the claims keep the task out of the window."""
    if not task.spec.holds_capacity:
        return (Reason(reason="capacity", nodes=0),)
    steps, gang, claims = StepBudget(ON_WRITER), task.gang, ledger.claims or more_claims
    with ledger.simulate(dict.fromkeys(ledger.claims)):
        if claims and place(ledger, gang, window, steps=steps):
            return (Reason(reason="queue", nodes=len(ledger.fleet.columns)),)
        found = refusal.insufficient(ledger, gang, window, None, steps=steps).facts["reasons"]
    return tuple(found) if isinstance(found, list) and found else (Reason(reason="capacity", nodes=0),)
