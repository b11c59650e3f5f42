"""Why a task finds no room."""

from app.errors import InsufficientCapacityError, NoRoomError
from app.ledger.model import Gang, Window
from app.scheduler import refusal
from app.scheduler.placement import place
from app.scheduler.refusal import Reason
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget


def explain(ledger: ScoredLedger, gang: Gang, window: Window) -> NoRoomError:
    """The cause is `queue` if only the ledger's claims keep the task out of the window."""
    steps = StepBudget(ON_WRITER)
    with ledger.simulate(dict.fromkeys(ledger.claims)):
        if not (ledger.claims and place(ledger, gang, window, steps=steps)):
            return refusal.insufficient(ledger, gang, window, None, steps=steps)
    return InsufficientCapacityError(
        "The room is claimed by requests that wait in the queue; queue too, or use a higher priority.",
        reasons=[Reason(reason="queue", nodes=len(ledger.fleet.columns))],
        closest=None,
        earliest_start=None,
    )


def reasons(ledger: ScoredLedger, gang: Gang, window: Window) -> tuple[Reason, ...]:
    found = explain(ledger, gang, window).facts["reasons"]
    return tuple(found) if isinstance(found, list) and found else (Reason(reason="capacity", nodes=0),)
