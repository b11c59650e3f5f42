"""The lease protocol: a renewal that waits for news, so one request at a time keeps and follows a booking."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Query

from app.api.bookings import wait_seconds
from app.api.call import Call, Json
from app.api.lease_tokens import Lease
from app.api.schemas import dags, reservations
from app.api.schemas.leases import Renewed
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError, InvalidStateError, NotFoundError
from app.ledger.times import format_instant
from app.records.dags import Dag
from app.records.reservations import Reservation

B = TypeVar("B", Reservation, Dag)
R = TypeVar("R", bound=Renewed)
L = TypeVar("L", reservations.Reservation, dags.Dag)
_UNHURRIED_WAIT_MS = 5_000
After = Annotated[
    int | None,
    Query(ge=0, description="The `revision` of the last renewal. With `wait`, any change since is answered."),
]


def with_token(call: Call, reply: L, kind: str) -> L:
    """The reply that creates a booking, with its lease token if it has a ttl. A dry run has none."""
    if reply["ttl"] and reply["id"]:
        reply["lease_token"] = call.lease_tokens.issue(
            Lease(kind, reply["id"], reply["tenant"], reply["user"])
        )
    return reply


async def renew_and_wait(
    call: Call,
    find: Callable[[Transaction], B],
    renew: Callable[[Transaction, B], B],
    show: Callable[[Transaction, B], R],
    after: int | None,
    wait_ms: int | None,
) -> Json[R]:
    """Renew now. Answer once the booking has changed since the revision `after`, or when the time is up."""
    if wait_ms and after is None:
        raise InvalidRequestError.at("after", "give the `revision` of a renewal without `wait`")

    def live(tx: Transaction) -> B:
        """Both refusals have `state`, by which a holder tells them from any other 404 or 409."""
        try:
            booking = find(tx)
        except NotFoundError as unknown:
            raise NotFoundError(unknown.detail, state="unknown") from None
        if booking.finished_ms is not None:
            tx.caller.check_owns(booking)
            detail = f"The {booking.KIND} is {booking.state} and holds nothing; make a new one."
            raise InvalidStateError(detail, state=booking.state)
        return booking

    def reply(tx: Transaction, booking: B) -> R:
        shown = show(tx, booking)
        shown["revision"], shown["now"] = tx.state.head.revision, format_instant(tx.now_ms)
        return shown

    if not wait_ms or after is None:
        return await call.reply(lambda tx: reply(tx, renew(tx, live(tx))))
    writer, unhurried = call.writer, wait_ms >= _UNHURRIED_WAIT_MS
    booking, revision = await writer.run(
        lambda tx: (renew(tx, live(tx)), tx.state.head.revision), call.caller, unhurried=unhurried
    )
    # Work with no end of its own ends with its parent. A later revision is from before a restore.
    topics = [booking.topic, booking.within.parent] if booking.within else [booking.topic]
    has_news = after > revision or await writer.changes(topics, after, wait_seconds(wait_ms))
    # After an outage every holder comes back at once, from revision 0.
    unhurried &= not (has_news and after)
    return Json(await writer.read(lambda tx: reply(tx, live(tx)), call.caller, unhurried=unhurried))
