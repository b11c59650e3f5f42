"""Changing a reservation's window, size or ttl. What runs stays where it is."""

from typing import TypedDict

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InvalidRequestError, InvalidStateError, NoRoomError
from app.ledger import verifier
from app.ledger.amounts import Amounts
from app.ledger.model import Demand, Gang, Hold, Window
from app.ledger.times import FOREVER
from app.records.reservations import Request, Reservation
from app.scheduler import refusal
from app.scheduler.moving import place_instead, resize
from app.scheduler.scored_ledger import ScoredLedger
from app.service import durations, queue
from app.service.reservations import admission, recovery, states


class Amendment(TypedDict, total=False):
    """A key that is absent keeps its value, and None clears it."""

    start_ms: int | None
    end_ms: int | None
    duration_ms: int | None
    ttl_ms: int | None
    resources: Amounts


def amend(tx: Transaction, reservation: Reservation, change: Amendment) -> Reservation:
    tx.caller.check_owns(reservation)
    states.check_changeable(reservation)
    window = _new_window(tx, reservation, change)
    request = replace(
        reservation.request,
        gang=_new_gang(reservation.gang, change),
        start_ms=change.get("start_ms", reservation.request.start_ms),
        duration_ms=window.duration_ms,
        ttl_ms=change.get("ttl_ms", reservation.request.ttl_ms),
    )
    amended = replace(reservation, request=request)
    if "ttl_ms" in change and reservation.state == "active":
        amended = replace(amended, lease_ms=request.ttl_ms and tx.uptime_ms + request.ttl_ms)
    tx.emit("reservation.changed", reservation.id, reservation.tenant)
    if reservation.state == "queued":
        return _requeue(tx, amended, window)
    if (request.gang, window) == (reservation.gang, reservation.window):
        return tx.put(amended)
    if (
        reservation.state == "scheduled"
        and reservation.degraded
        and _is_reduction(reservation, request, window)
    ):
        return _reduce_degraded(tx, reservation, amended, window)
    hold = _new_hold(tx, reservation, request, window)
    if reservation.state == "active":
        return tx.put(replace(amended, window=window, placements=hold.placements))
    return states.book(tx, amended, hold)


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
    durations.check(tx, reservation.pool, window, loc, before)
    return window


def _new_gang(gang: Gang, change: Amendment) -> Gang:
    if "resources" not in change:
        return gang
    if len(gang.groups) > 1:
        raise InvalidRequestError.at("resources", "only a reservation of one group can be resized")
    (group,) = gang.groups
    demand = replace(group.demand, resources=Demand.of(change["resources"]).resources)
    if not (demand.resources or demand.exclusive):
        raise InvalidRequestError.at("resources", "ask for something, or release the reservation")
    return replace(gang, groups=(replace(group, demand=demand),))


def _requeue(tx: Transaction, amended: Reservation, window: Window) -> Reservation:
    if hopeless := refusal.unsatisfiable(tx.ledger(amended.pool), amended.gang):
        raise hopeless
    if spent := refusal.over_budget(tx.ledger(amended.pool), amended.gang, window):
        raise spent
    if amended.request.deadline_ms is not None:
        admission.check_deadline(amended.request.deadline_ms, window)
    tx.put(
        replace(amended, not_before_ms=window.start_ms if window.start_ms > tx.now_ms else None, claim=None)
    )
    queue.serve(tx, amended.pool)
    return tx.state.reservations[amended.id]


def _is_reduction(reservation: Reservation, request: Request, window: Window) -> bool:
    booked, before = reservation.window, dict(reservation.gang.groups[0].demand.resources)
    return (
        booked is not None
        and booked.start_ms <= window.start_ms
        and window.end_ms <= booked.end_ms
        and all(units <= before.get(name, 0) for name, units in request.gang.groups[0].demand.resources)
    )


def _reduce_degraded(
    tx: Transaction, before: Reservation, amended: Reservation, window: Window
) -> Reservation:
    """Asking for less always works, even if what is left still lacks room."""
    kept = before.hold and _in_place(tx.ledger(before.pool), before, amended.gang, window)
    recovery.retry(tx, tx.put(replace(amended, window=window, placements=kept.placements if kept else ())))
    return tx.state.reservations[before.id]


def _new_hold(tx: Transaction, reservation: Reservation, request: Request, window: Window) -> Hold:
    ledger = tx.ledger(request.pool, tx.claims(request.pool, request.priority))
    is_active = reservation.state == "active"
    remaining = Window(max(window.start_ms, tx.now_ms), window.end_ms)
    hold = (
        _in_place(ledger, reservation, request.gang, window)
        if is_active or not reservation.degraded
        else None
    )
    if hold is None and not is_active:
        hold = place_instead(ledger, reservation.owner, request.gang, remaining)
    if hold is not None:
        return hold
    with ledger.simulate({reservation.owner: None}):
        if is_active:
            raise _refuse_in_place(ledger, reservation, request.gang, remaining)
        raise admission.refuse(tx, ledger, request.gang, remaining)


def _in_place(ledger: ScoredLedger, reservation: Reservation, gang: Gang, window: Window) -> Hold | None:
    """The changed hold on the same nodes. One that is not ready allows only less."""
    placements = reservation.placements
    if gang != reservation.gang:
        placements = resize(ledger, reservation.owner, gang.groups[0].demand, window)
    hold = gang.holding(window, placements)
    return hold if placements and not verifier.violation(ledger, reservation.owner, hold, gang) else None


def _refuse_in_place(
    ledger: ScoredLedger, reservation: Reservation, gang: Gang, window: Window
) -> NoRoomError:
    nodes = tuple(sorted({placement.node for placement in reservation.placements}))
    groups = tuple(replace(group, demand=replace(group.demand, nodes=nodes)) for group in gang.groups)
    return refusal.unsatisfiable(ledger, gang) or refusal.insufficient(
        ledger, replace(gang, groups=groups), window, None
    )
