"""The search for a new reservation's room, and for the reason why there is none. Safe on any thread."""

from app.errors import InsufficientCapacityError
from app.ledger.arrays import Ints
from app.ledger.ledger import Owner
from app.ledger.model import Gang, Window
from app.ledger.times import instant_or_none
from app.records.requests import Request
from app.scheduler import preemption, refusal
from app.scheduler.claims import find_claim
from app.scheduler.conflicts import in_the_way
from app.scheduler.earliest import earliest_window
from app.scheduler.earliest_room import earliest_room
from app.scheduler.placement import is_single, place
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import STEPS_A_SIMULATED_MEMBER, StepBudget
from app.service.conflicts import MOST_CONFLICTS
from app.service.parents import entry

_KEPT_FOR_THE_QUEUE = "The room that is free then is kept for the head of the queue; ask for less, or wait."


def propose(
    request: Request,
    window: Window,
    horizon_ms: int,
    ledger: ScoredLedger,
    steps: StepBudget,
) -> Proposal:
    """A hold or a refusal; for a request that is to wait, neither."""
    gang = request.gang
    if not ledger.spans(window):
        return _outside(ledger, gang, window, horizon_ms, steps)
    if hold := place(ledger, gang, window, steps=steps):
        return Proposal(hold)
    if hopeless := refusal.unsatisfiable(ledger, gang, steps=steps):
        return Proposal(refusal=hopeless)
    if request.when_full != "reject" and (spent := refusal.over_budget(ledger, gang, window)):
        return Proposal(refusal=spent)
    if (evicting := evict(ledger, request, window, steps)).hold:
        return evicting
    if request.when_full == "queue":
        claim = None if is_single(gang) else find_claim(gang, window, ledger, steps)
        return Proposal(claim=claim)
    if request.when_full != "later":
        return explain(ledger, gang, window, _earliest_ms(ledger, gang, window, horizon_ms, steps), steps)
    rank = request.rank(ledger.policy)
    later = earliest_room(ledger, gang, Window(window.start_ms), window.duration_ms, steps, rank)
    if later.hold and _is_in_reach(ledger, later.hold.window, horizon_ms):
        return later
    return explain(ledger, gang, window, None, steps)


def evict(ledger: ScoredLedger, request: Request, window: Window, steps: StepBudget) -> Proposal:
    rank = request.rank(ledger.policy)
    return preemption.propose(ledger, request.gang, window, rank, steps, keeps_end=request.end_ms is not None)


def refuse(gang: Gang, window: Window, horizon_ms: int, ledger: ScoredLedger, steps: StepBudget) -> Proposal:
    """Why a gang that `place` turned down does not fit, and when it would."""
    if hopeless := refusal.unsatisfiable(ledger, gang, steps=steps):
        return Proposal(refusal=hopeless)
    return explain(ledger, gang, window, _earliest_ms(ledger, gang, window, horizon_ms, steps), steps)


def _earliest_ms(
    ledger: ScoredLedger, gang: Gang, window: Window, horizon_ms: int, steps: StepBudget
) -> int | None:
    later = earliest_window(ledger, gang, window.start_ms, window.duration_ms, steps)
    return later.start_ms if later and _is_in_reach(ledger, later, horizon_ms) else None


def _is_in_reach(ledger: ScoredLedger, window: Window, horizon_ms: int) -> bool:
    return window.start_ms + (window.duration_ms or 0) <= horizon_ms and ledger.spans(window)


def _outside(
    ledger: ScoredLedger, gang: Gang, window: Window, horizon_ms: int, steps: StepBudget
) -> Proposal:
    """The refusal of a window that does not lie in its parent's."""
    first = Window.lasting(max(window.start_ms, ledger.span.start_ms), window.duration_ms)
    if hopeless := refusal.unsatisfiable(ledger, gang, steps=steps):
        return Proposal(refusal=hopeless)
    earliest_ms = _earliest_ms(ledger, gang, first, horizon_ms, steps) if ledger.spans(first) else None
    return Proposal(refusal=entry.outside(ledger, window, earliest_ms))


def explain(
    ledger: ScoredLedger,
    gang: Gang,
    window: Window,
    earliest_ms: int | None,
    steps: StepBudget,
    among: Ints | None = None,
) -> Proposal:
    """A claim may lie on top of holds, so a shortfall leaves claims out. If only they bar it, it says so."""
    claims = {owner: hold for owner, hold in ledger.claims.items() if hold.window.overlaps(window)}
    with ledger.simulate(dict.fromkeys(claims if _afford_removing(ledger, list(claims), steps) else ())):
        unclaimed = place(ledger, gang, window, among, steps=steps) if claims else None
        if unclaimed is None:
            error = refusal.insufficient(ledger, gang, window, earliest_ms, among=among, steps=steps)
            return Proposal(refusal=error, in_the_way=in_the_way(ledger, gang, window, MOST_CONFLICTS, among))
    reasons = [refusal.Reason(reason="queue", nodes=len(ledger.fleet.columns))]
    error = InsufficientCapacityError(
        _KEPT_FOR_THE_QUEUE, reasons=reasons, closest=None, earliest_start=instant_or_none(earliest_ms)
    )
    usable = ledger.usable(gang)
    claimed = (
        (owner, next((p.node for p in hold.placements if usable[ledger.fleet.columns.get(p.node, 0)]), None))
        for owner, hold in claims.items()
    )
    return Proposal(refusal=error, in_the_way=[(owner, node) for owner, node in claimed if node])


def _afford_removing(ledger: ScoredLedger, owners: list[Owner], steps: StepBudget) -> bool:
    held = (ledger.holds[owner] for owner in owners if owner in ledger.holds)
    return not owners or steps.spend(STEPS_A_SIMULATED_MEMBER * sum(len(hold.placements) for hold in held))
