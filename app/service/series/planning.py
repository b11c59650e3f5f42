"""The first half of admitting a series: copy the pool on the writer, and try each date on the copy."""

from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.records.requests import Request
from app.scheduler.preemption import put_evicting
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import IN_FULL, ON_WRITER, StepBudget
from app.scheduler.stretching import free_until
from app.service.reservations import admission, flexible

_STEPS_A_SERIES = 2 * IN_FULL
_OCCURRENCE = "occurrence"


class PlanInput(NamedTuple):
    options: flexible.Options
    snapshot: ScoredLedger


class Date(NamedTuple):
    start_ms: int
    found: Proposal
    """A hold or a refusal."""
    window: Window | None = None
    """All that it would be given, where `found` has only its minimum."""


def plan_input(tx: Transaction, request: Request, starts_ms: list[int]) -> PlanInput:
    """Raise whatever is wrong with the request itself, at any date."""
    if request.within and request.within.parent in tx.state.occurrences:
        raise InvalidRequestError.at("within", "a series lies inside one parent, and not inside a series")
    longest_ms = max([request.duration_ms or 0, *(way.duration_ms or 0 for way in request.alternatives)])
    tx.check_horizon("rrule", starts_ms[-1] + longest_ms)
    request = admission.prepared(tx, replace(request, start_ms=max(starts_ms[0], tx.now_ms)))
    options = flexible.for_new(tx, request, tx.now_ms)
    return PlanInput(options, tx.ledger(request.scope, options.claims.lasting).snapshot())


def plan(given: PlanInput, starts_ms: list[int], *, skips: bool) -> list[Date]:
    """Slow, and safe on any thread. Each date is tried around those before it, until one must not fail."""
    ledger, request, steps_left, dates = given.snapshot, given.options.request, _STEPS_A_SERIES, []
    for start_ms in starts_ms:
        options = given.options._replace(choices=request.choices(max(start_ms, ledger.now_ms)))
        allowed = min(max(steps_left, ON_WRITER), IN_FULL)
        found = options.propose(ledger, steps := StepBudget(allowed))
        steps_left -= allowed - steps.left
        owner = _OCCURRENCE, str(start_ms)
        window = _hold(ledger, request, owner, found, found.hold) if found.hold else None
        dates.append(Date(start_ms, _without_own_dates(found), window))
        if found.refusal and not skips:
            break
    return dates


def _without_own_dates(found: Proposal) -> Proposal:
    """An earlier date of the series is no booking yet, so the refusal can only tell of it."""
    others = [(owner, node) for owner, node in found.in_the_way if owner[0] != _OCCURRENCE]
    if found.refusal is None or len(others) == len(found.in_the_way):
        return found
    note = "An earlier occurrence of this series is in the way."
    return found._replace(refusal=found.refusal.adding(note), in_the_way=others)


def _hold(ledger: ScoredLedger, request: Request, owner: Owner, found: Proposal, hold: Hold) -> Window:
    """Count it in the copy, as booking it would."""
    put_evicting(ledger, owner, hold, found.victims)
    if request.duration_range:
        start_ms = hold.window.start_ms
        ledger.put(owner, None)
        wanted_end_ms = Window.lasting(start_ms, request.duration_range.most_ms).end_ms
        hold = replace(hold, window=Window(start_ms, free_until(ledger, hold, wanted_end_ms)))
        ledger.put(owner, hold)
    return hold.window
