"""Why a gang does not fit, in words and in figures. Nothing here names another booking."""

import numpy as np
from typing_extensions import TypedDict

from app.errors import (
    InsufficientCapacityError,
    NoRoomError,
    UnsatisfiableError,
    quoted,
)
from app.ledger.amounts import (
    BUILT_IN,
    CARD,
    GPU,
    GPU_MEMORY,
    MEMBW,
    MEMBW_READ,
    MEMBW_WRITE,
    Amounts,
    Number,
    to_numbers,
    to_text,
)
from app.ledger.arrays import Ints
from app.ledger.fit import EXCLUSIVE, Constraint, Footprint, Headroom, constraints, fits
from app.ledger.model import Gang, Group, Placement, Window
from app.ledger.times import format_instant, instant_or_none
from app.scheduler.gang import Seating, Unplaceable
from app.scheduler.over_limit import over_limit
from app.scheduler.placement import candidates, is_single, lacking, least_granted, pass_steps, place_on_idle
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget


class Reason(TypedDict):
    """A cause, and how many nodes it ruled out."""

    reason: str
    """A resource's name, or a cause such as `membw`, `selector`, `taint` or `state`."""
    nodes: int
    """How many nodes it ruled out."""


class Closest(TypedDict):
    """The node that came nearest to taking one more member, and what it lacks."""

    node: str
    """The node's name."""
    short: dict[str, Number]
    """How much more of each resource it would need."""


def unsatisfiable(ledger: ScoredLedger, gang: Gang, *, steps: StepBudget | None = None) -> NoRoomError | None:
    """The refusal of a gang that waiting cannot help: too large for the idle pool, or for its quota."""
    if steps and not is_single(gang) and not steps.spend(pass_steps(ledger, gang)):
        return None
    granted = least_granted(ledger, gang)
    if not (is_single(gang) and _one_fits_idle(ledger, gang.groups[0])):
        outcome = place_on_idle(ledger, gang)
        if isinstance(outcome, Unplaceable):
            diagnosis = _Diagnosis(ledger, outcome, any_state=True)
            detail = f"{_subject(gang, outcome.group)} would not fit even if the pool were idle: {diagnosis}"
            advice = _misnamed(ledger, outcome.group) or "ask for less or add nodes"
            return diagnosis.error(UnsatisfiableError, f"{detail}; {advice}.", None)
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
    steps: StepBudget | None = None,
) -> NoRoomError:
    """The refusal of a gang that `place` could not fit in the window."""
    if steps and not is_single(gang) and not steps.spend(pass_steps(ledger, gang)):
        return _gave_up(earliest_ms)
    accounts = ledger.accounts(gang)
    granted = least_granted(ledger, gang)
    short = lacking(accounts, granted, window)
    if not short:
        outcome = _seat_or_stick(ledger, gang, window)
        if isinstance(outcome, Unplaceable):
            diagnosis = _Diagnosis(ledger, outcome, any_state=False)
            detail = (
                f"{_subject(gang, outcome.group)} does not fit then: {diagnosis}; {_advice(earliest_ms)}."
            )
            return diagnosis.error(InsufficientCapacityError, detail, earliest_ms)
        granted = gang.holding(window, outcome).total()
        short = lacking(accounts, granted, window)
    if not short:  # the search for seats is bounded, and here it went better than in `place`
        return _gave_up(earliest_ms)
    account = short[-1]
    return over_limit(ledger, account, granted[account.resource], window, earliest_ms)


def _gave_up(earliest_ms: int | None) -> NoRoomError:
    detail = f"The search gave up before it found a placement; {_advice(earliest_ms)}."
    return InsufficientCapacityError(
        detail, reasons=[], closest=None, earliest_start=instant_or_none(earliest_ms)
    )


def over_budget(ledger: ScoredLedger, gang: Gang, window: Window) -> NoRoomError | None:
    """The refusal of a gang that a budget cannot pay for. Such work neither waits nor evicts."""
    granted = least_granted(ledger, gang)
    short = lacking([account for account in ledger.accounts(gang) if account.is_budget], granted, window)
    return over_limit(ledger, short[-1], granted[short[-1].resource], window, None) if short else None


def _one_fits_idle(ledger: ScoredLedger, group: Group) -> bool:
    columns = ledger.fleet.index.eligible(group.demand, any_state=True)
    footprint = ledger.footprint(group.demand)
    return any(fits(ledger.idle_headroom(some), footprint).any() for some in (columns[:32], columns))


def _seat_or_stick(ledger: ScoredLedger, gang: Gang, window: Window) -> tuple[Placement, ...] | Unplaceable:
    columns = candidates(ledger, gang)
    if is_single(gang):
        footprint = ledger.footprint(gang.groups[0].demand)
        room = ledger.headroom(columns, window, footprint)
        if not fits(room, footprint).any():
            return Unplaceable(gang.groups[0], room)
    return Seating(ledger, gang.groups, ledger.headroom(columns, window)).solve()


def _subject(gang: Gang, group: Group) -> str:
    return "The request" if len(gang.groups) == 1 else f"Group {quoted(group.name)}"


def _misnamed(ledger: ScoredLedger, group: Group) -> str | None:
    """Advice on a node, label or resource that the group names and the pool has never heard of."""
    fleet, demand = ledger.fleet, group.demand
    if not fleet.columns:
        return None
    if strangers := [node for node in demand.nodes if node not in fleet.columns]:
        return f"check `nodes`, as the pool has no node {quoted(strangers[0])}"
    for label in filter(None, (*(key for key, _ in demand.selector), group.same, group.apart)):
        if fleet.index.label_codes(label).max() < 0:
            return f"check the label {quoted(label)}, as no node has it"
    for resource in ledger.footprint(demand).plain:
        if resource not in fleet.rows and resource not in BUILT_IN:
            return f"check the resource {quoted(resource)}, as no node has it"
    return None


def _advice(earliest_ms: int | None) -> str:
    if earliest_ms is None:
        return "ask for less, or wait for capacity to be released"
    return f"ask for less, or for a start at {format_instant(earliest_ms)}"


class _Diagnosis:
    """What keeps each node from taking one more member of the group that is stuck."""

    def __init__(self, ledger: ScoredLedger, stuck: Unplaceable, *, any_state: bool) -> None:
        self._ledger = ledger
        self._group, self._room = stuck
        footprint = ledger.footprint(self._group.demand)
        self._constraints = list(constraints(self._room, footprint))
        self._counts = [self._count(constraint) for constraint in self._constraints]
        self._seats: Ints = np.minimum.reduce(self._counts)
        self._causes = self._ineligible(any_state) | self._shortages()
        self._closest = self._nearest(footprint)

    def __str__(self) -> str:
        if not self._ledger.fleet.columns:
            return "the pool has no nodes"
        clauses = [
            f"{cause} rules out {nodes} node{'s' * (nodes != 1)}" for cause, nodes in self._ranked()[:3]
        ]
        if 0 < (seats := sum(self._seats.tolist())) < self._group.count:
            clauses.insert(0, f"there is room for at most {seats} of its {self._group.count} members")
        if self._closest:
            node, short = self._closest
            lacks = " and ".join(
                f"{to_text(resource, units)} {resource}" for resource, units in short.items()
            )
            clauses.append(f"the closest, {quoted(node)}, lacks {lacks}")
        return ", ".join(clauses)

    def error(self, kind: type[NoRoomError], detail: str, earliest_ms: int | None) -> NoRoomError:
        closest = self._closest and Closest(node=self._closest[0], short=to_numbers(self._closest[1].items()))
        reasons = [Reason(reason=cause, nodes=nodes) for cause, nodes in self._ranked()]
        earliest_start = instant_or_none(earliest_ms)
        return kind(
            detail, reasons=reasons, closest=closest, earliest_start=earliest_start, group=self._group.name
        )

    def _count(self, constraint: Constraint) -> Ints:
        """How many members the term allows. For a group of one, dividing would say no more than comparing."""
        return constraint.copies() if self._group.count > 1 else constraint.holds().astype(np.int64)

    def _ranked(self) -> list[tuple[str, int]]:
        return sorted(((cause, nodes) for cause, nodes in self._causes.items() if nodes), key=lambda c: -c[1])

    def _ineligible(self, any_state: bool) -> dict[str, int]:
        """Each node is counted under the first of these that rules it out."""
        index, demand = self._ledger.fleet.index, self._group.demand
        if len(self._room.columns) == len(index.order):
            return {}
        selected = int(index.selected(demand)[index.order].sum())
        tolerated = len(index.eligible(demand, any_state=True))
        allowed = len(index.eligible(demand, any_state=any_state))
        unlabelled = allowed - len(self._room.columns)
        return {
            "selector": len(index.order) - selected + unlabelled,
            "taint": selected - tolerated,
            "state": tolerated - allowed,
        }

    def _shortages(self) -> dict[str, int]:
        """A node is counted under every resource that it runs out of first."""
        group, seats = self._group, self._seats
        by_labels = (group.same or group.apart) and sum(seats.tolist()) >= group.count
        full = seats == 0 if by_labels else np.ones(len(seats), bool)
        causes = {"apart" if group.apart else "same": int((~full).sum())}
        unexplained = full.copy()
        for constraint, counts in zip(self._constraints, self._counts, strict=True):
            binding = (counts == seats) & (unexplained if constraint.cause == EXCLUSIVE else full)
            causes[constraint.cause] = causes.get(constraint.cause, 0) + int(binding.sum())
            unexplained &= ~binding
        return causes

    def _nearest(self, footprint: Footprint) -> tuple[str, Amounts] | None:
        """The node that lacks the smallest part of one more member."""
        if not len(self._seats):
            return None
        gaps = {
            constraint.cause: self._gap(constraint)
            for constraint in self._constraints
            if constraint.cause != EXCLUSIVE
        }
        distance = np.zeros(len(self._seats))
        for constraint in self._constraints[:-1]:
            distance += gaps[constraint.cause] / constraint.want
        distance[distance == 0] = np.inf
        if distance[position := int(distance.argmin())] == np.inf:
            return None
        short: Amounts = {}
        column = self._room.columns.item(position)
        for cause, gap in gaps.items():
            if gap[position]:
                short |= _in_base_units(self._room, column, footprint, cause, int(gap[position]))
        return self._room.fleet.specs[column].name, short

    def _gap(self, constraint: Constraint) -> Ints:
        """What each node lacks for one member more than it can take, in the term's own units."""
        if constraint.have.ndim == 1:
            return np.maximum(constraint.want * (self._seats + 1) - constraint.have, 0)
        rest = np.maximum(constraint.have, 0) % constraint.want if self._group.count > 1 else constraint.have
        gap: Ints = (constraint.want - rest.max(axis=0, initial=0)) * (self._count(constraint) == self._seats)
        return gap


def _in_base_units(room: Headroom, column: int, footprint: Footprint, cause: str, gap: int) -> Amounts:
    if cause == MEMBW:
        if MEMBW_READ not in room.fleet.specs[column].capacity:
            return {
                name: footprint.granted[name]
                for name in (MEMBW_READ, MEMBW_WRITE)
                if name in footprint.granted
            }
        read_limit, write_limit = room.fleet.bandwidth[:, column].tolist()
        return (
            {MEMBW_READ: -(-gap // write_limit)} if footprint.read else {MEMBW_WRITE: -(-gap // read_limit)}
        )
    if cause == GPU_MEMORY:
        return {cause: -(-gap // CARD)}
    if cause == GPU:
        return {cause: gap * CARD if footprint.whole_cards else -(-gap // room.fleet.card_bytes.item(column))}
    return {cause: gap}
