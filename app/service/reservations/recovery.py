"""A reservation whose nodes change. One that has not started moves whole, ahead of the queue's claims."""

from collections.abc import Collection, Sequence
from typing import cast

from msgspec.structs import replace

from app.engine.searches import Search
from app.engine.transaction import Transaction
from app.errors import RejectedHoldError, quoted
from app.ledger import verifier
from app.ledger.ledger import Owner
from app.ledger.model import Hold, Window
from app.records.base import Fate
from app.records.reservations import Reservation
from app.scheduler.moving import place_instead, replace_lost
from app.scheduler.preemption import may_evict
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import NO_CLAIMS, Claims, ScoredLedger
from app.scheduler.steps import STEPS_A_SIMULATED_MEMBER, StepBudget
from app.service.reservations import eviction, flexible, states

_MOST_DONORS = 64


def node_changed(tx: Transaction, reservation: Reservation, may_move: bool) -> Fate | None:
    if reservation.state == "active":
        if (degraded := states.mark_lost(tx, reservation)) is None:
            return None
        return "moved" if may_move and degraded.lacks_room and _move_lost(tx, degraded) else "degraded"
    if reservation.hold is None:  # it gave its room to one that answered before it
        return None
    if reservation.gang.is_promised_outside:  # the work will begin there, whatever Berth says
        return None
    nodes = verifier.infeasible_nodes(tx.ledger(reservation.scope), reservation.owner, reservation.gang)
    if not nodes:
        return None
    if may_move and (
        _move_whole(tx, reservation, leaving=nodes) or _move_by_evicting(tx, reservation, nodes)
    ):
        eviction.reprieve(tx, tx.state.reservations[reservation.id])
        return "moved"
    # The members on sound nodes keep their room, so that the whole is easier to find again.
    states.degrade(tx, reservation.without_room_on(nodes), nodes)
    return "degraded"


def retry(tx: Transaction, reservation: Reservation) -> None:
    if reservation.lacks_room and reservation.state == "active":
        _move_lost(tx, reservation)
    elif reservation.lacks_room:
        has_moved = (
            _reprieve_anywhere(tx, reservation)
            or _move_whole(tx, reservation)
            or ((donors := _donors(tx, reservation)) and _move_whole(tx, reservation, donors))
            or _move_by_evicting(tx, reservation)
        )
        if not has_moved and reservation.is_late and reservation.preempt_at_ms is None:
            _take_less(tx, reservation)
    elif reservation.postponed and reservation.preempt_at_ms is None:
        _begin_sooner(tx, reservation)
    eviction.reprieve(tx, tx.state.reservations[reservation.id])


def node_removed(tx: Transaction, reservation: Reservation, node: str) -> None:
    states.finish(tx, reservation, "released", f"Its node {quoted(node)} was removed by force.")


def _remaining(tx: Transaction, reservation: Reservation) -> Window | None:
    if reservation.window is None:
        return None
    start_ms, end_ms = (
        max(reservation.window.start_ms, tx.now_ms),
        reservation.preempt_at_ms or reservation.window.end_ms,
    )
    return Window(start_ms, end_ms) if start_ms < end_ms else None


def _donors(tx: Transaction, reservation: Reservation) -> list[Owner]:
    """The others that have not started and hold only part of their room, which is of no use to them so."""
    ledger, window = tx.ledger(reservation.scope), _remaining(tx, reservation)
    partial_holds = tx.pool(reservation.scope).held_in_part - {reservation.owner}
    meeting = (owner for owner in partial_holds if window and ledger.holds[owner].window.overlaps(window))
    return sorted(meeting)[-_MOST_DONORS:]


def _move_whole(
    tx: Transaction, reservation: Reservation, donors: Sequence[Owner] = (), leaving: Collection[str] = ()
) -> bool:
    window = _remaining(tx, reservation)
    hold = window and _seek(
        tx, reservation, window, "move with donors" if donors else "move", NO_CLAIMS, donors
    )
    if hold is None:
        return False
    for owner in donors:  # each gives up its members on the nodes that are short, or all for a limit
        ledger, donor = tx.ledger(reservation.scope), tx.state.reservations[owner[1]]
        short = set(verifier.nodes_over_capacity(ledger, reservation.owner, hold))
        is_limited = verifier.overdrawn(ledger, reservation.owner, hold, reservation.gang)
        thinned = donor.without_room_on({member.node for member in donor.placements} if is_limited else short)
        if thinned.placements != donor.placements:
            tx.put(thinned)
    tx.emit("reservation.moved", reservation.id, reservation.tenant, nodes=sorted(leaving))
    states.book(tx, reservation, hold, NO_CLAIMS)
    return True


def _reprieve_anywhere(tx: Transaction, victim: Reservation) -> bool:
    """A victim that holds nothing and has lost its nodes is reprieved by any room for its whole window."""
    if victim.preempt_at_ms is None or victim.hold:
        return False
    spared = replace(victim, preempt_at_ms=None, reason=None)
    hold = (window := _remaining(tx, spared)) and _seek(tx, spared, window, "reprieve", NO_CLAIMS)
    if hold is None:
        return False
    tx.emit("reservation.reprieved", victim.id, victim.tenant)
    tx.emit("reservation.moved", victim.id, victim.tenant, nodes=[])
    states.book(tx, spared, hold, NO_CLAIMS)
    return True


def _move_by_evicting(tx: Transaction, reservation: Reservation, leaving: Collection[str] = ()) -> bool:
    """It evicts whom it could as a new request. It keeps its end, so their grace may shorten it."""
    ledger, window = tx.ledger(reservation.scope), _remaining(tx, reservation)
    rank = reservation.request.rank(ledger.policy)
    if window is None or reservation.preempt_at_ms is not None or not may_evict(ledger, rank):
        return False
    found = flexible.as_booked(tx, reservation, window).seek(tx, reservation, "evict")
    hold, savepoint = found.hold, tx.savepoint()
    if hold is None or not found.victims:
        return False
    try:
        told = eviction.give_notice(
            tx, hold, found.victims, claims=NO_CLAIMS, asked=reservation.evicts_others
        )
        tx.emit("reservation.moved", reservation.id, reservation.tenant, nodes=sorted(leaving))
        evicts = tuple({one.id: one for one in (*told, *reservation.evicts)}.values())[: eviction.MOST_LISTED]
        moved = replace(reservation, evicts=evicts, postponed=found.postponed or reservation.postponed)
        states.book(tx, moved, hold, NO_CLAIMS)
    except RejectedHoldError:
        tx.undo(savepoint)
        return False
    return True


def _take_less(tx: Transaction, reservation: Reservation) -> None:
    """Until its start a flexible request waits for what it was promised. Then it takes what it allows."""
    options = flexible.reduced(tx, reservation)
    if options is None or not (found := options.seek(tx, reservation, "less")).hold:
        return
    smaller, hold = options.accept(tx, reservation, found)
    kept = reservation.members[: len(hold.placements)]
    numbers, used = ((), 0) if smaller.request.alternatives else (kept, reservation.next_member)
    tx.emit("reservation.changed", reservation.id, reservation.tenant)
    states.book(tx, replace(smaller, member_numbers=tuple(numbers), numbers_used=used), hold, NO_CLAIMS)


def _begin_sooner(tx: Transaction, reservation: Reservation) -> None:
    """It was put off for its victims' grace, and they may have released their room since."""
    postponed, booked = reservation.postponed, reservation.window
    if postponed is None or booked is None:
        return
    window = postponed.window_from(max(postponed.asked_start_ms, tx.now_ms), booked)
    claims = tx.claims_on(reservation.request, window)
    if window.start_ms < booked.start_ms and (hold := _seek(tx, reservation, window, "sooner", claims)):
        request = reservation.request
        if request.duration_ms == booked.duration_ms:  # or a move has shortened it, and not what it asks for
            request = replace(request, duration_ms=window.duration_ms)
        tx.emit("reservation.moved", reservation.id, reservation.tenant)
        states.book(tx, replace(reservation, request=request, postponed=None), hold, claims)


def _move_lost(tx: Transaction, reservation: Reservation) -> bool:
    window = _remaining(tx, reservation)
    hold = window and _seek(tx, reservation, window, "replace", NO_CLAIMS)
    if hold is not None:
        lost = {member.node for member in reservation.placements if member.lost}
        tx.emit("reservation.moved", reservation.id, reservation.tenant, nodes=sorted(lost))
        tx.put(replace(reservation, placements=hold.placements, degraded=False), NO_CLAIMS)
    return hold is not None


def _seek(
    tx: Transaction,
    reservation: Reservation,
    window: Window,
    purpose: str,
    claims: Claims,
    donors: Sequence[Owner] = (),
) -> Hold | None:
    """New room for its members. A hard search runs in the background, and a later retry has its result."""
    owner, gang, holds = reservation.owner, reservation.gang, tx.ledger(reservation.scope).holds
    tx.steps_left -= STEPS_A_SIMULATED_MEMBER * sum(len(holds[donor].placements) for donor in donors)

    def run(ledger: ScoredLedger, steps: StepBudget) -> Proposal:
        if reservation.state == "active":
            hold = replace_lost(ledger, owner, gang, steps=steps)
            return Proposal(hold and replace(hold, window=window))
        with ledger.simulate(dict.fromkeys(donors)):
            return Proposal(place_instead(ledger, owner, gang, window, steps=steps))

    def recheck(found: Proposal, ledger: ScoredLedger) -> Proposal | None:
        hold = gang.holding(window, cast(Hold, found.hold).placements)
        with ledger.simulate(dict.fromkeys(donors)):
            return Proposal(hold) if _may_move_to(ledger, reservation, hold) else None

    search = Search(gang, run, claims, (owner, purpose), window, recheck=recheck)
    return tx.search(reservation.scope, search).hold


def _may_move_to(ledger: ScoredLedger, reservation: Reservation, hold: Hold) -> bool:
    """Running members that are not lost stay. Work that has not started must fit as if it were new."""
    owner, gang = reservation.owner, reservation.gang
    if reservation.state == "active" and reservation.hold:
        pairs = zip(reservation.placements, hold.placements, strict=False)
        if any(old.node == new.node if old.lost else old != new for old, new in pairs):
            return False
        return not verifier.violation(ledger, owner, replace(hold, window=reservation.hold.window), gang)
    if verifier.misplaced(ledger, gang, hold.placements):
        return False
    with ledger.simulate({owner: None}):
        if verifier.nodes_over_capacity(ledger, owner, hold):
            return False
    return not verifier.violation(ledger, owner, hold, gang)
