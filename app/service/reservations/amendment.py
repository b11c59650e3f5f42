"""Changing a reservation's window, size or ttl. What runs stays where it is."""

from typing import TypedDict

from msgspec.structs import replace

from app.engine.searches import Search
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError, InvalidStateError
from app.ledger import verifier
from app.ledger.amounts import Amounts, to_numbers
from app.ledger.model import Demand, Gang, Hold, Window
from app.ledger.times import FOREVER, format_instant, instant_or_none, seconds_or_none
from app.records.requests import DurationRange, Request
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.moving import place_instead
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget
from app.service import conflicts, durations, queue
from app.service.parents import allotments, entry
from app.service.reservations import admission, flexible, in_place, members, recovery, search, states, waiting


class Amendment(TypedDict, total=False):
    """A key that is absent keeps its value, and None clears it."""

    start_ms: int | None
    end_ms: int | None
    duration_ms: int | None
    ttl_ms: int | None
    resources: Amounts
    count: int
    drop: list[int]


def amend(tx: Transaction, reservation: Reservation, change: Amendment) -> Reservation:
    tx.caller.check_owns(reservation)
    states.check_changeable(reservation)
    tx.check_not_moving(reservation)
    if not reservation.is_parent:
        return _amend(tx, reservation, change)
    allotments.check_settled(tx, reservation)
    if not reservation.gang.groups[0].demand.exclusive:
        entry.check_whole_cards(change.get("resources", {}))
    return allotments.amended(tx, reservation, _amend(tx, reservation, change))


def _amend(tx: Transaction, reservation: Reservation, change: Amendment) -> Reservation:
    _check_resizable(tx, reservation, change)
    count = change.get("count", 0)
    tx.emit(
        "reservation.changed",
        reservation.id,
        reservation.tenant,
        changes=_differences(tx, reservation, change),
        **{key: value for key, value in change.items() if key in ("count", "drop")},
    )
    if reservation.state == "queued":
        return _change(tx, reservation, change)
    # Members leave first and join last, so that each step asks for no more than the whole.
    if leaving := members.beyond(tx, reservation, count) if count else change.get("drop"):
        reservation = members.drop(tx, reservation, leaving)
    reservation = _change(tx, reservation, change)
    return members.grow(tx, reservation, count) if count > reservation.gang.members else reservation


def _differences(
    tx: Transaction, reservation: Reservation, change: Amendment
) -> dict[str, tuple[object, object]]:
    """Each field that changes, with its value before and after, as replies write them."""
    request, members = reservation.request, reservation.gang.members
    before, after = reservation.window, _new_window(tx, reservation, change)
    resources = request.gang.groups[0].demand.resources
    pairs: dict[str, tuple[object, object]] = {
        "ttl": (seconds_or_none(request.ttl_ms), seconds_or_none(change.get("ttl_ms", request.ttl_ms))),
        "resources": (to_numbers(resources), to_numbers(change.get("resources", dict(resources)).items())),
        "count": (members, change.get("count", members - len(change.get("drop", ())))),
    }
    if before is None:
        pairs["start"] = (
            instant_or_none(request.start_ms),
            instant_or_none(change.get("start_ms", request.start_ms)),
        )
        pairs["duration"] = seconds_or_none(request.duration_ms), seconds_or_none(after.duration_ms)
    else:
        pairs["start"] = format_instant(before.start_ms), format_instant(after.start_ms)
        pairs["end"] = instant_or_none(before.end_ms), instant_or_none(after.end_ms)
    return {field: pair for field, pair in pairs.items() if pair[0] != pair[1]}


def _check_resizable(tx: Transaction, reservation: Reservation, change: Amendment) -> None:
    is_undecided = reservation.state == "queued" and reservation.request.alternatives
    for field in ("resources", "count", "drop"):
        if field in change and is_undecided:
            raise InvalidRequestError.at(
                field, "it is queued with `alternatives`, so it has no one group yet"
            )
        if field in change and len(reservation.gang.groups) > 1:
            raise InvalidRequestError.at(field, "only a reservation of one group can be resized")
    if "drop" in change and reservation.state == "queued":
        raise InvalidStateError(
            "A queued reservation has no members yet; change its `count`.", state="queued"
        )
    admission.check_members(tx, change.get("count", 0))


def _change(tx: Transaction, reservation: Reservation, change: Amendment) -> Reservation:
    """All but the number of booked members."""
    window = _new_window(tx, reservation, change)
    request = _new_request(reservation, change, window)
    if request.within and not change.keys().isdisjoint(("start_ms", "end_ms", "duration_ms")):
        _check_inside(tx, reservation, request.gang, window)
    amended = replace(reservation, request=request, is_late=reservation.is_late and "start_ms" not in change)
    if (request.gang, window) != (reservation.gang, reservation.window):
        amended = _check_victim(reservation, replace(amended, postponed=None), window)
    if "ttl_ms" in change and reservation.state == "active":
        amended = replace(amended, lease_ms=request.ttl_ms and tx.uptime_ms + request.ttl_ms)
    if reservation.state == "queued":
        return _requeue(tx, amended, Window.lasting(window.start_ms, request.duration_ms))
    if (request.gang, window) == (reservation.gang, reservation.window):
        return tx.put(amended)
    lacks_room = reservation.state == "scheduled" and reservation.degraded
    if amended.preempt_at_ms or (lacks_room and _is_reduction(reservation, request, window)):
        return _reduce(tx, reservation, amended, window)
    hold = _new_hold(tx, reservation, request, window)
    if reservation.state == "active":
        return tx.put(replace(amended, window=window, placements=hold.placements))
    return states.book(tx, amended, hold)


def _check_inside(tx: Transaction, reservation: Reservation, gang: Gang, window: Window) -> None:
    if not (ledger := tx.ledger(reservation.scope)).spans(window):
        error = entry.outside(ledger, window, None)
        raise error.adding(**in_place.latest_end(tx, reservation, gang, window))


def _check_victim(reservation: Reservation, amended: Reservation, window: Window) -> Reservation:
    """One that is to be evicted may only shrink. If it then ends in time, it is not evicted after all."""
    if reservation.preempt_at_ms is None:
        return amended
    if not _is_reduction(reservation, amended.request, window):
        raise states.only_shrinks(reservation)
    ends_in_time = window.end_ms <= reservation.preempt_at_ms
    return replace(amended, preempt_at_ms=None, reason=None) if ends_in_time else amended


def _new_window(tx: Transaction, reservation: Reservation, change: Amendment) -> Window:
    request = reservation.request
    window = reservation.window or Window.lasting(reservation.not_before_ms or tx.now_ms, request.duration_ms)
    before = window
    if "start_ms" in change and change["start_ms"] != window.start_ms:
        if reservation.state == "active":
            raise InvalidStateError("An active reservation has started; leave out `start`.", state="active")
        window = Window.lasting(tx.start_time(change["start_ms"]), window.duration_ms)
    if change.get("duration_ms") is not None:
        window = Window.lasting(window.start_ms, change["duration_ms"])
    elif "end_ms" in change or "duration_ms" in change:
        end_ms = change.get("end_ms")
        window = Window(window.start_ms, FOREVER if end_ms is None else end_ms)
    loc = "end" if "end_ms" in change else "duration"
    admission.check_end(tx, window, loc)
    durations.check(tx, reservation.scope, reservation.tenant, window, loc, before)
    return window


def _new_request(reservation: Reservation, change: Amendment, window: Window) -> Request:
    old, is_queued = reservation.request, reservation.state == "queued"
    request = replace(
        old,
        gang=_new_gang(old.gang, change),
        start_ms=change.get("start_ms", old.start_ms),
        duration_ms=window.duration_ms,
        ttl_ms=change.get("ttl_ms", old.ttl_ms),
    )
    if is_queued and "count" in change:
        request = replace(request, gang=request.gang.resized(change["count"]), count_range=None)
    is_retimed = "duration_ms" in change or "end_ms" in change
    if old.duration_range and is_retimed:  # while it waits, this is its new upper bound
        least_ms = min(old.duration_range.least_ms, window.duration_ms or FOREVER)
        lengths = DurationRange(least_ms, window.duration_ms, change.get("end_ms") if is_queued else None)
        request = replace(
            request, duration_range=lengths, duration_ms=least_ms if is_queued else window.duration_ms
        )
    if old.alternatives and is_queued and is_retimed:
        if len({one.duration_ms for one in old.alternatives}) > 1:
            raise InvalidRequestError.at("duration", "its alternatives differ in length; ask anew")
        return replace(
            request,
            alternatives=tuple(replace(one, duration_ms=window.duration_ms) for one in old.alternatives),
        )
    # The other alternatives were not asked for in this new size.
    return replace(request, alternatives=()) if is_retimed or "resources" in change else request


def _new_gang(gang: Gang, change: Amendment) -> Gang:
    if "resources" not in change:
        return gang
    (group,) = gang.groups
    demand = replace(group.demand, resources=Demand.of(change["resources"]).resources)
    if not (demand.resources or demand.exclusive):
        raise InvalidRequestError.at("resources", "ask for something, or release the reservation")
    return replace(gang, groups=(replace(group, demand=demand),))


def _requeue(tx: Transaction, amended: Reservation, window: Window) -> Reservation:
    request, ledger = amended.request, tx.ledger(amended.scope)
    proof = Search(
        request.gang, lambda ledger, steps: Proposal(refusal=flexible.unsatisfiable(ledger, request, steps))
    )
    if hopeless := tx.search(amended.scope, proof).refusal:
        raise hopeless
    spent = [refusal.over_budget(ledger, way.gang, way.window) for way in request.choices(window.start_ms)]
    if spent[0] and all(spent):
        raise spent[0]
    admission.check_deadline(request, admission.soonest(request, window))
    tx.state.agenda.woken.add(amended.scope)
    return waiting.join(tx, replace(amended.claiming(None), reason=None), window.start_ms)


def _is_reduction(reservation: Reservation, request: Request, window: Window) -> bool:
    booked, before = reservation.window, dict(reservation.gang.groups[0].demand.resources)
    return (
        booked is not None
        and booked.start_ms <= window.start_ms
        and window.end_ms <= booked.end_ms
        and all(units <= before.get(name, 0) for name, units in request.gang.groups[0].demand.resources)
    )


def _reduce(tx: Transaction, before: Reservation, amended: Reservation, window: Window) -> Reservation:
    """Asking for less always works, even for a victim, or if what is left still lacks room."""
    held = window._replace(end_ms=amended.preempt_at_ms or window.end_ms)
    kept = in_place.changed_hold(tx.ledger(before.scope), before, amended.gang, held) if before.hold else None
    if kept is None and before.state == "active":
        raise in_place.refuse(tx, tx.ledger(before.scope), before, amended.gang, held)
    degraded = before.degraded or kept is None
    reduced = replace(amended, window=window, placements=kept.placements if kept else (), degraded=degraded)
    recovery.retry(tx, tx.put(reduced))
    return tx.state.reservations[before.id]


def _new_hold(tx: Transaction, reservation: Reservation, request: Request, window: Window) -> Hold:
    ledger, gang = tx.ledger(request.scope, tx.claims_on(request, window)), request.gang
    is_active = reservation.state == "active"
    if (
        reservation.hold
        and (is_active or not reservation.degraded)
        and (hold := in_place.changed_hold(ledger, reservation, gang, window))
    ):
        return hold
    if is_active:
        hold = (
            in_place.changed_hold(tx.ledger(request.scope), reservation, gang, window)
            if ledger.claims
            else None
        )
        if hold and queue.shift_claims(tx, request.scope, ledger.claims, reservation.owner, hold):
            ledger = tx.ledger(request.scope, tx.claims_on(request, window))
            if not verifier.violation(ledger, reservation.owner, hold, gang):
                return hold
        raise in_place.refuse(tx, ledger, reservation, gang, window)
    remaining, owner = window.since(tx.now_ms), reservation.owner
    horizon_ms = tx.horizon_ms

    def move(ledger: ScoredLedger, steps: StepBudget) -> Proposal:
        if hold := place_instead(ledger, owner, gang, remaining, steps=steps):
            return Proposal(hold)
        with ledger.simulate({owner: None}):
            return search.refuse(gang, remaining, horizon_ms, ledger, steps)

    found = tx.search(request.scope, Search(gang, move, ledger.claims))
    if found.hold:  # its window may have changed during a search off the writer
        return replace(found.hold, window=remaining)
    error = conflicts.refusal(tx, found)
    raise error.adding(**in_place.latest_end(tx, reservation, gang, window))
