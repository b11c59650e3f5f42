"""Why a gang does not fit, in words and in figures. Nothing here names another booking."""

from app.errors import InsufficientCapacityError, NoRoomError, UnsatisfiableError, quoted
from app.ledger.amounts import BUILT_IN
from app.ledger.arrays import Ints
from app.ledger.fit import fits
from app.ledger.model import Gang, Group, Placement, Window
from app.ledger.times import instant_or_none
from app.scheduler.diagnosis import Closest, Diagnosis, Reason
from app.scheduler.gang.groups import Unplaceable
from app.scheduler.gang.search import GangSearch
from app.scheduler.over_limit import over_limit, when_to_ask
from app.scheduler.placement import candidates, is_single, lacking, least_granted, reading_steps, room_for
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import OutOfStepsError, StepBudget

__all__ = ["Closest", "Reason", "insufficient", "over_budget", "unsatisfiable"]

_GAVE_UP = "The search gave up before it found a placement, although there may be one"


def unsatisfiable(ledger: ScoredLedger, gang: Gang, *, steps: StepBudget | None = None) -> NoRoomError | None:
    """The refusal of a gang that is proven too large for the idle pool, or for its quota."""
    steps = StepBudget() if steps is None or is_single(gang) else steps
    if not steps.spend(reading_steps(gang)):
        return None
    granted = least_granted(ledger, gang)
    if not (is_single(gang) and ledger.usable(gang).any()):
        outcome = _search(ledger, gang, None, None, steps)
        if isinstance(outcome, Unplaceable) and outcome.is_proven:
            diagnosis = Diagnosis(ledger, outcome, any_state=True)
            detail = (
                f"{_subject(gang, outcome.group)} would not fit even if {ledger.noun} were idle: {diagnosis}"
            )
            more = "book outside it" if ledger.is_parent else "add nodes"
            advice = _misnamed(ledger, outcome.group) or f"ask for less or {more}"
            return diagnosis.error(UnsatisfiableError, f"{detail}; {advice}.{diagnosis.how_many_fit()}", None)
    for account in ledger.accounts(gang):
        if granted.get(account.resource, 0) > account.limit:
            return over_limit(ledger, account, granted[account.resource], None, None)
    return None


def insufficient(
    ledger: ScoredLedger,
    gang: Gang,
    window: Window,
    earliest_ms: int | None,
    *,
    among: Ints | None = None,
    steps: StepBudget | None = None,
) -> NoRoomError:
    """The refusal of a gang that `place` could not fit in the window, or on the columns `among`."""
    steps = StepBudget() if steps is None or is_single(gang) else steps
    if not steps.spend(reading_steps(gang)):
        return _gave_up(earliest_ms)
    accounts = ledger.accounts(gang)
    granted = least_granted(ledger, gang)
    short = lacking(accounts, granted, window)
    if not short:
        outcome = _search(ledger, gang, window, among, steps)
        if outcome is None:
            return _gave_up(earliest_ms)
        if isinstance(outcome, Unplaceable):
            diagnosis = Diagnosis(ledger, outcome, any_state=False, among=among)
            verdict = f"{_subject(gang, outcome.group)} does not fit then" if outcome.is_proven else _GAVE_UP
            figures = diagnosis.how_many_fit() if outcome.is_proven else ""
            detail = f"{verdict}: {diagnosis}; {when_to_ask(earliest_ms)}.{figures}"
            return diagnosis.error(InsufficientCapacityError, detail, earliest_ms)
        granted = gang.holding(window, outcome).total()
        short = lacking(accounts, granted, window)
    if not short:  # the search is bounded, and here it went better than in `place`
        return _gave_up(earliest_ms)
    account = short[-1]
    return over_limit(ledger, account, granted[account.resource], window, earliest_ms)


def _gave_up(earliest_ms: int | None) -> NoRoomError:
    detail = f"{_GAVE_UP}; {when_to_ask(earliest_ms)}."
    return InsufficientCapacityError(
        detail, reasons=[], closest=None, earliest_start=instant_or_none(earliest_ms)
    )


def over_budget(ledger: ScoredLedger, gang: Gang, window: Window) -> NoRoomError | None:
    """The refusal of a gang that a budget cannot pay for. Such work neither waits nor evicts."""
    granted = least_granted(ledger, gang)
    short = lacking([account for account in ledger.accounts(gang) if account.is_budget], granted, window)
    return over_limit(ledger, short[-1], granted[short[-1].resource], window, None) if short else None


def _search(
    ledger: ScoredLedger, gang: Gang, window: Window | None, among: Ints | None, steps: StepBudget
) -> tuple[Placement, ...] | Unplaceable | None:
    """As `place`, or on the idle pool if there is no window. None where the budget ran out."""
    if window and among is None and is_single(gang):
        footprint = ledger.footprint(gang.groups[0].demand)
        room = ledger.headroom(candidates(ledger, gang), window, footprint)
        if not fits(room, footprint).any():
            return Unplaceable(gang.groups[0], room)
    try:
        room = room_for(ledger, gang, window, steps, among)
        search = GangSearch(ledger, gang.groups, room, steps, any_state=window is None)
        return search.place(by_strategy=window is not None)
    except OutOfStepsError:
        return None


def _subject(gang: Gang, group: Group) -> str:
    return "The request" if len(gang.groups) == 1 else f"Group {quoted(group.name)}"


def _misnamed(ledger: ScoredLedger, group: Group) -> str | None:
    """Advice on a node, label or resource that the group names and the pool has never heard of."""
    fleet, demand = ledger.fleet, group.demand
    if not fleet.columns:
        return None
    if unknown := [node for node in demand.nodes if node not in fleet.columns]:
        return f"check `nodes`, as {ledger.noun} has no node {quoted(unknown[0])}"
    for label in filter(None, (*(key for key, _ in demand.selector), group.same, group.apart)):
        if fleet.index.label_codes(label).max() < 0:
            return f"check the label {quoted(label)}, as no node has it"
    for resource in ledger.footprint(demand).plain:
        if resource not in fleet.rows and resource not in BUILT_IN:
            return f"check the resource {quoted(resource)}, as no node has it"
    return None
