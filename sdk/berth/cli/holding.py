"""Getting a reservation to the point where it is active, and giving it back."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

from berth import units
from berth.api.reservations import PENDING
from berth.booking import Booking
from berth.cli import signals, terminal
from berth.cli.exits import CommandError, Exit, describe_reasons
from berth.client import Client
from berth.errors import BerthError, HoldLost
from berth.outages import persist
from berth.replies import Document
from berth.transport import finish


def acquire(
    client: Client,
    request: Document,
    on_exit: ExitStack,
    explain: Callable[[str], Iterable[str]] = lambda _id: (),
    on_booked: Callable[[Booking], object] = lambda _booking: None,
    *,
    outage_seconds: float = 0,
    idempotency_key: str | None = None,
    **options: Any,
) -> Booking:
    """Book, and wait until it is active. Its release is on `on_exit` from the moment that it exists.

    The request is repeated for `outage_seconds` while Berth is away, or the login does not work.
    """
    key = idempotency_key or uuid4().hex

    async def book() -> Booking:
        with signals.postponed():  # or it could be booked, and its id never be known here
            booking = client.reserve(request, idempotency_key=key, **options)
            on_booked(booking)
            on_exit.callback(_release, booking)
        return booking

    booking = finish(persist(client._http, book, outage_seconds, also=("unauthenticated",)))
    if booking.state in PENDING:
        terminal.note(f"Reservation {booking.id} is {describe_wait(booking)}.")
        for line in explain(booking.id):
            terminal.note("  ", line)
    try:
        with terminal.progress("Waiting") as update:
            booking.wait(on_pending=lambda pending: update(f"Waiting: {describe_wait(pending)}"))
    except HoldLost as loss:
        raise CommandError(Exit.NOT_NOW if loss.state == "expired" else Exit.LOST, str(loss)) from loss
    return booking


def describe_wait(reservation: Document) -> str:
    """Why one that is queued or scheduled has not started."""
    if reservation["state"] == "scheduled":
        return f"scheduled for {units.instant(reservation['start'])}"
    clauses = [f"number {reservation['position']} in the queue" if reservation["position"] else "queued"]
    if (turn := reservation["turn"]) and turn["behind_share"]:
        shares = f"its tenant's is {turn['tenant_share']:.3g}, its user's {turn['user_share']:.3g}"
        clauses.append(f"behind {turn['behind_share']:,} by fair share ({shares})")
    if reasons := reservation["waiting_for"]:
        clauses.append(f"held up by {describe_reasons(reasons)}")
    if start := reservation["estimated_start"]:
        clauses.append(f"expected at {units.instant(start)}")
    return ", ".join(clauses)


def _release(booking: Booking) -> None:
    with signals.postponed():
        try:
            booking.release()
        except BerthError as error:
            terminal.note(f"Reservation {booking.id} could not be released. {error}")
