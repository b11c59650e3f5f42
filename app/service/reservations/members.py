"""Changing how many members a booked reservation of one group has. Those that stay do not move."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from app.engine.searches import Search
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.ledger.model import Gang, Placement, Window
from app.records.requests import CountRange, Request
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.moving import beside, place_beside
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import StepBudget
from app.service import conflicts
from app.service.parents import allotments
from app.service.reservations import search, states


def beyond(tx: Transaction, reservation: Reservation, count: int) -> list[int]:
    """The members to drop so that this many are left: those with no room, the lost, and then the newest.

    A parent first drops those on whose nodes nothing is booked inside.
    """
    busy_nodes = allotments.nodes_in_use(tx, reservation)
    placed = zip(reservation.members, reservation.placements, strict=False)
    ranks = {number: (member.node not in busy_nodes, member.lost) for number, member in placed}
    return sorted(reservation.members, key=lambda number: (*ranks.get(number, (True, 2)), number))[count:]


def drop(tx: Transaction, reservation: Reservation, numbers: Collection[int]) -> Reservation:
    """This always works, and makes whole a reservation whose only trouble was with these members."""
    leaving = set(numbers)
    if strangers := leaving.difference(reservation.members):
        raise InvalidRequestError.at("drop", f"the reservation has no member {min(strangers)}")
    staying = [number for number in reservation.members if number not in leaving]
    if not staying:
        raise InvalidRequestError.at("drop", "keep a member, or release the reservation")
    placed = zip(reservation.members, reservation.placements, strict=False)
    placements = tuple(placement for number, placement in placed if number not in leaving)
    request = _with_count(reservation.request, len(staying))
    (group,) = request.gang.groups
    if group.demand.every_node and len(placements) == len(staying):
        demand = replace(group.demand, nodes=tuple(sorted(placement.node for placement in placements)))
        request = replace(request, gang=replace(request.gang, groups=(replace(group, demand=demand),)))
    smaller = replace(reservation.numbered(staying), request=request, placements=placements)
    is_whole = len(placements) == len(staying) and not any(placement.lost for placement in placements)
    return _put_whole(tx, smaller) if is_whole and smaller.hold else tx.put(smaller)


def grow(tx: Transaction, reservation: Reservation, count: int) -> Reservation:
    """New members take free room for the rest of its window, and numbers that it has never used."""
    if reservation.preempt_at_ms is not None or reservation.window is None:
        raise states.only_shrinks(reservation)
    request, kept = _with_count(reservation.request, count), reservation.placements
    window = reservation.window.since(tx.now_ms)
    run, claims = partial(_find_more, request.gang, kept, window), tx.claims_on(request, reservation.window)
    found = tx.search(reservation.scope, Search(request.gang, run, claims, question=len(kept)))
    if found.hold is None:
        raise conflicts.refusal(tx, found)
    first = reservation.next_member
    numbers = [*reservation.members, *range(first, first + count - len(reservation.members))]
    larger = replace(reservation.numbered(numbers), request=request, placements=kept + found.hold.placements)
    return tx.put(larger) if larger.state == "active" else _put_whole(tx, larger)


def _with_count(request: Request, count: int) -> Request:
    counts = request.count_range and CountRange(min(request.count_range.least, count), count)
    return replace(request, gang=request.gang.resized(count), count_range=counts, alternatives=())


def _put_whole(tx: Transaction, reservation: Reservation) -> Reservation:
    if reservation.degraded:
        tx.emit("reservation.recovered", reservation.id, reservation.tenant)
    if reservation.degraded and reservation.state == "scheduled" and (hold := reservation.hold):
        return states.book(tx, reservation, replace(hold, window=hold.window.since(tx.now_ms)))
    return tx.put(replace(reservation, degraded=False))


def _find_more(
    gang: Gang, kept: tuple[Placement, ...], window: Window, ledger: ScoredLedger, steps: StepBudget
) -> Proposal:
    more = gang.resized(gang.members - len(kept))
    among = beside(ledger, more.groups[0], kept)
    if hold := place_beside(ledger, more, kept, window, among, steps):
        return Proposal(hold)
    if hopeless := refusal.unsatisfiable(ledger, gang, steps=steps):
        return Proposal(refusal=hopeless)
    return search.explain(ledger, more, window, None, steps, among)
