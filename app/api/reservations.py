"""Routes that make, read, change and release one reservation."""

from typing import Annotated, get_args

from fastapi import Path, Query

from app.api import previews
from app.api.bookings import NO_ROOM, ReservationQuery, Wait, book_once, find_page, wait_seconds
from app.api.call import Call, IdempotencyKey, Json
from app.api.leases import After, renew_and_wait, with_token
from app.api.previews import DryRun, Expect, Expectation
from app.api.routing import READERS, SCHEDULERS, Router
from app.api.schemas import affected
from app.api.schemas.reservation_requests import ReservationPatch, ReservationRequest
from app.api.schemas.reservations import Reservation, ReservationPage, show_reservation
from app.engine import turns
from app.engine.transaction import Transaction
from app.records import reservations as records
from app.service import parent_moves
from app.service.reservations import admission, amendment, states

router = Router("Reservations")
Id = Annotated[str, Path(description="The reservation's id.")]
ExitCode = Annotated[int | None, Query(ge=0, le=255, description="How its work ended, to be kept with it.")]


def status_of(reservation: records.Reservation, dry_run: bool) -> int:
    return 200 if dry_run else 202 if reservation.state == "queued" else 201


@router.post(
    "/reservations",
    SCHEDULERS,
    status_code=201,
    also={200: "What a dry run would book.", 202: "Queued."},
    conflicts=[*NO_ROOM, "invalid_state"],
)
async def create_reservation(
    call: Call,
    body: ReservationRequest,
    dry_run: DryRun = False,
    expect: Expect = None,
    idempotency_key: IdempotencyKey = None,
) -> Json[Reservation]:
    """Book one member or a whole gang, now or in a window. A refusal says why, and when it would fit."""
    request = body.to_request(call.caller)
    key = None if dry_run else call.idempotency_key(idempotency_key)

    def decide(tx: Transaction) -> tuple[Reservation, int, bool]:
        with tx.trial(dry_run):
            booked, replayed = book_once(
                tx, key, request.gang.tenant, records.Reservation, lambda: admission.admit(tx, request)
            )
            reply = with_token(call, show_reservation(tx, booked, dry_run=dry_run), "reservation")
            if (dry_run or expect is not None) and not replayed:
                outcome = previews.of_reservation(booked, reply, tx.now_ms)
                reply = Expectation(expect, dry_run).settle(reply, outcome)
            return reply, status_of(booked, dry_run), replayed

    return await call.book("reservation", decide)


@router.get("/reservations", READERS)
async def list_reservations(call: Call, query: Annotated[ReservationQuery, Query()]) -> Json[ReservationPage]:
    """List reservations, finished ones too until their retention ends."""
    found, cursor = await find_page(call, records.Reservation, query, get_args(records.ReservationState))

    def show(tx: Transaction, item: records.Reservation) -> Reservation:
        # A place in the queue can only be told for a request as it now stands.
        current = tx.find(records.Reservation, item.id) if item.state == "queued" else None
        return show_reservation(tx, current or item)

    items = await turns.in_turns(call.writer, call.caller, found, show, only_reads=True)
    return Json(ReservationPage(items=items, next=cursor))


@router.get("/reservations/{id}", READERS, lease="reservation")
async def get_reservation(call: Call, id: Id, wait: Wait = None) -> Json[Reservation]:
    """Read a reservation. With `wait`, answer once it is active or final, or when the time is up."""
    reply = await call.writer.poll(
        id,
        wait_seconds(wait),
        lambda tx: show_reservation(tx, tx.booking(records.Reservation, id)),
        lambda seen: seen["state"] not in ("queued", "scheduled"),
        call.caller,
    )
    return Json(reply)


@router.patch("/reservations/{id}", SCHEDULERS, conflicts=[*NO_ROOM, "invalid_state", "in_use"])
async def update_reservation(
    call: Call, id: Id, patch: ReservationPatch, dry_run: DryRun = False, expect: Expect = None
) -> Json[Reservation]:
    """Change its window, size or ttl. An active reservation never moves, and a refusal changes nothing."""

    def decide(tx: Transaction) -> Reservation:
        old, expectation = tx.booking(records.Reservation, id), Expectation(expect, dry_run)
        inside = affected.inside(tx, [id]) if expectation.applies else []
        with tx.trial(dry_run):
            new = amendment.amend(tx, old, patch.to_amendment())
            reply = show_reservation(tx, new)
            if not expectation.applies:
                return reply
            leaves = sorted({one.node for one in old.placements} - {one.node for one in new.placements})
            inside = inside if _has_moved(old, new) else []
            if dry_run:
                reply["leaves"], reply["inside"] = leaves, affected.show(tx, inside)
            outcome = previews.of_reservation(new, reply, tx.now_ms, leaves, [one.key for one in inside])
            return expectation.settle(reply, outcome)

    return await _once_followed(call, await call.run(decide))


@router.post(
    "/reservations/{id}/renew", SCHEDULERS, lease="reservation", conflicts=["invalid_state", "in_use"]
)
async def renew_reservation(call: Call, id: Id, after: After = None, wait: Wait = None) -> Json[Reservation]:
    """Restart its ttl, and perhaps wait for a change. `invalid_state` means that the work must stop."""
    return await renew_and_wait(
        call, lambda tx: tx.booking(records.Reservation, id), states.renew, show_reservation, after, wait
    )


@router.delete("/reservations/{id}", SCHEDULERS, lease="reservation", conflicts=["in_use"])
async def release_reservation(
    call: Call, id: Id, exit_code: ExitCode = None, dry_run: DryRun = False, expect: Expect = None
) -> Json[Reservation]:
    """Free it and all that is inside it. Once it has ended, only a first `exit_code` is still taken."""

    def decide(tx: Transaction) -> Reservation:
        old, expectation = tx.booking(records.Reservation, id), Expectation(expect, dry_run)
        inside = affected.inside(tx, [id]) if expectation.applies else []
        with tx.trial(dry_run):
            reply = show_reservation(tx, states.release(tx, old, exit_code))
        if dry_run:
            reply["inside"] = affected.show(tx, inside)
        return expectation.settle(reply, previews.exactly(id, [one.key for one in inside]))

    return await _once_followed(call, await call.run(decide))


def _has_moved(old: records.Reservation, new: records.Reservation) -> bool:
    """Whether it begins at another time, or has given up a node or a card."""
    before, after = (
        {(member.node, card) for member in one.placements for card in (None, *member.cards)}
        for one in (old, new)
    )
    return (
        bool(old.window and new.window and old.window.start_ms != new.window.start_ms) or not before <= after
    )


async def _once_followed(call: Call, reply: Reservation) -> Json[Reservation]:
    if reply["open_to"] and reply["id"]:
        await parent_moves.followed(call.writer, [reply["id"]])
    return Json(reply)
