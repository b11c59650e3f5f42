"""A reservation's way from queued to scheduled to active to its end, with an event for each step."""

from collections.abc import Callable
from typing import NamedTuple, cast

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InUseError, InvalidStateError, quoted
from app.ledger.model import Hold, Window
from app.ledger.times import FOREVER, instant_or_none
from app.records.reservations import Reservation, ReservationState
from app.records.series import Series
from app.scheduler.scored_ledger import Claims


def book(tx: Transaction, reservation: Reservation, hold: Hold, claims: Claims | None = None) -> Reservation:
    """Give a reservation that has not started its room, and start it if its time has come."""
    return tx.put(booked(tx, reservation, hold), claims)


def booked(tx: Transaction, reservation: Reservation, hold: Hold) -> Reservation:
    """The record that `book` writes. Its event is logged here."""
    # What a late timer books from now is left to its own timer, or it would be metered too soon.
    begins, ttl_ms = hold.window.start_ms <= tx.at_ms, reservation.request.ttl_ms
    if begins or reservation.window is None:
        tx.emit(f"reservation.{'activated' if begins else 'scheduled'}", reservation.id, reservation.tenant)
    return replace(
        reservation,
        state="active" if begins else "scheduled",
        window=reservation.window._replace(start_ms=hold.window.start_ms)
        if reservation.window and reservation.preempt_at_ms
        else hold.window,
        placements=hold.placements,
        member_numbers=reservation.member_numbers
        if hold.placements is reservation.placements
        else tuple(sorted(reservation.member_numbers)),
        degraded=False,
        is_late=False,
        lease_ms=tx.uptime_ms + ttl_ms if begins and ttl_ms else None,
        not_before_ms=None,
        claim=None,
        start_unknown=False,
        postponed=None if begins else reservation.postponed,
        reason=reservation.reason if reservation.preempt_at_ms else None,
    )


def mark_lost(tx: Transaction, reservation: Reservation) -> Reservation | None:
    """A lost member keeps its hold, since the work may still run. None unless this degrades it anew."""
    watched = {group.name for group in reservation.gang.groups if not group.demand.every_node}
    placements = tuple(
        replace(member, lost=member.group in watched and tx.state.nodes[member.node].is_lost)
        for member in reservation.placements
    )
    if placements == reservation.placements:
        return None
    if lost := {member.node for member in placements if member.lost}:
        return degrade(tx, replace(reservation, placements=placements), lost)
    tx.emit("reservation.recovered", reservation.id, reservation.tenant)
    tx.put(replace(reservation, placements=placements, degraded=False))
    return None


def degrade(tx: Transaction, reservation: Reservation, nodes: set[str]) -> Reservation:
    tx.emit("reservation.degraded", reservation.id, reservation.tenant, nodes=sorted(nodes))
    return tx.put(replace(reservation, degraded=True))


def finish(
    tx: Transaction, reservation: Reservation, state: ReservationState, reason: str | None
) -> Reservation:
    details = {"reason": reason or None, "exit_code": reservation.exit_code}
    data = {name: value for name, value in details.items() if value is not None}
    tx.emit(f"reservation.{state}", reservation.id, reservation.tenant, **data)
    finished = tx.put(
        replace(
            reservation,
            state=state,
            window=shown_window(tx, reservation),
            finished_ms=tx.at_ms,
            reason=reason,
            lease_ms=None,
            claim=None,
            preempt_at_ms=tx.at_ms if state == "preempted" else None,
        )
    )
    if (series := reservation.request.series) and series not in tx.state.occurrences:
        _end_series(tx, tx.state.all(Series)[series])
    return finished


def shown_window(tx: Transaction, reservation: Reservation) -> Window | None:
    """Work with no end of its own ends with its parent, however that is changed meanwhile."""
    window, within = reservation.window, reservation.request.within
    if within is None or window is None or window.end_ms < FOREVER or reservation.finished_ms is not None:
        return window
    return window._replace(end_ms=max(tx.ledger(within.scope).span.end_ms, window.start_ms))


def _end_series(tx: Transaction, series: Series) -> None:
    if not series.is_staged:
        tx.emit("series.ended", series.id, series.tenant)
        state = "ended" if series.state == "active" else series.state
        tx.put(replace(series, state=state, resume_ms=None, finished_ms=tx.at_ms))


def release(tx: Transaction, reservation: Reservation, exit_code: int | None = None) -> Reservation:
    """Free a reservation. One that has already ended stays as it ended, but its work may end later."""
    tx.caller.check_owns(reservation)
    if reservation.finished_ms is not None:
        if exit_code is None or reservation.exit_code is not None:
            return reservation
        tx.emit("reservation.exited", reservation.id, reservation.tenant, exit_code=exit_code)
        return tx.put(replace(reservation, exit_code=exit_code))
    if reservation.pod is None or tx.caller.role != "admin":  # or a cluster that is gone would hold on
        check_changeable(reservation)
    return finish(tx, replace(reservation, exit_code=exit_code), "released", None)


def renew(tx: Transaction, reservation: Reservation) -> Reservation:
    """Restart a reservation's lease. Before it is active, or with no ttl, it has none."""
    tx.caller.check_owns(reservation)
    check_changeable(reservation)
    if reservation.lease_ms is None or reservation.request.ttl_ms is None:
        return reservation
    return tx.put(replace(reservation, lease_ms=tx.uptime_ms + reservation.request.ttl_ms))


def only_shrinks(victim: Reservation) -> InvalidStateError:
    detail = f"It is to be preempted at {instant_or_none(victim.preempt_at_ms)}, so it can only shrink."
    return InvalidStateError(detail, state=victim.state)


def check_changeable(reservation: Reservation) -> None:
    if reservation.finished_ms is not None:
        detail = f"The reservation is {reservation.state} and holds nothing; make a new one."
        raise InvalidStateError(detail, state=reservation.state)
    if reservation.bank is not None:
        raise InUseError(
            f"This is a block of slice bank {quoted(reservation.bank)}; change the bank instead."
        )
    if reservation.pod is not None:
        raise InUseError("This holds room for a Kubernetes pod; change or delete the pod instead.")


class _Transition(NamedTuple):
    applies: Callable[[Reservation, int], object]
    """To a reservation whose timer rings at this instant."""
    take: Callable[[Transaction, Reservation], object]


def _begin(tx: Transaction, reservation: Reservation) -> None:
    begun, gang = book(tx, reservation, cast(Hold, reservation.hold)), reservation.gang
    if gang.is_promised_outside:  # from now on the state of its nodes matters, as to any work that runs
        groups = tuple(replace(one, demand=replace(one.demand, every_node=False)) for one in gang.groups)
        request = replace(begun.request, gang=replace(gang, groups=groups))
        mark_lost(tx, tx.put(replace(begun, request=request)))


def _retry(**changes: object) -> Callable[[Transaction, Reservation], None]:
    def take(tx: Transaction, reservation: Reservation) -> None:
        tx.put(replace(reservation, **changes))
        tx.state.agenda.woken.add(reservation.scope)

    return take


def _expire(reason: str) -> Callable[[Transaction, Reservation], Reservation]:
    return lambda tx, reservation: finish(tx, reservation, "expired", reason)


_PREEMPTION = _Transition(
    lambda one, at_ms: (one.preempt_at_ms or FOREVER) <= at_ms,
    lambda tx, one: finish(tx, one, "preempted", one.reason),
)
_WHEN_DUE: dict[ReservationState, tuple[_Transition, ...]] = {
    "queued": (
        _Transition(lambda one, at_ms: at_ms < one.gives_up_ms, _retry(not_before_ms=None)),
        _Transition(
            lambda *_: True,
            _expire("It was still queued at its queue_timeout, or too late for its deadline."),
        ),
    ),
    "scheduled": (
        _Transition(lambda one, _: one.hold and not one.degraded, _begin),
        _Transition(lambda one, _: one.may_become_late, _retry(is_late=True)),
        _PREEMPTION,
        _Transition(lambda *_: True, _expire("Its window ended before room was found for it again.")),
    ),
    "active": (
        _PREEMPTION,
        _Transition(
            lambda one, at_ms: one.window and one.window.end_ms <= at_ms, _expire("Its window ended.")
        ),
        _Transition(lambda *_: True, _expire("It was not renewed within its ttl.")),
    ),
}


def advance(tx: Transaction, reservation: Reservation) -> None:
    """Take the first transition of its state that applies."""
    next(one for one in _WHEN_DUE[reservation.state] if one.applies(reservation, tx.at_ms)).take(
        tx, reservation
    )
