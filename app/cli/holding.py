"""Getting a reservation to the point where it is active, and giving it back."""

from contextlib import ExitStack

from app.cli import signals, terminal, units
from app.cli.client import LONG_POLL_SECONDS, Client, route
from app.cli.exits import CommandError, Document, Exit, describe_reasons

_PENDING = ("queued", "scheduled")


def acquire(client: Client, request: Document, key: str | None, on_exit: ExitStack) -> Document:
    """Book, and wait until it is active. Its release is on `on_exit` from the moment that it exists."""
    with signals.postponed():  # or it could be booked, and its id never be known here
        reservation = client.book("reservations", request, key)
        on_exit.callback(_give_back, client, reservation["id"])
    if reservation["state"] in _PENDING:
        terminal.note(f"Reservation {reservation['id']} is {standing(reservation)}.")
        with terminal.progress("Waiting") as update:
            while reservation["state"] in _PENDING:
                update(f"Waiting: {standing(reservation)}")
                reservation = client.poll(route("reservations", reservation["id"]), wait=LONG_POLL_SECONDS)
    if reservation["state"] != "active":
        status = Exit.NOT_NOW if reservation["state"] == "expired" else Exit.LOST
        message = f"The reservation is {reservation['state']}. {reservation['reason'] or ''}"
        raise CommandError(status, message.rstrip())
    return reservation


def standing(reservation: Document) -> str:
    """Why one that is queued or scheduled has not started."""
    if reservation["state"] == "scheduled":
        return f"scheduled for {units.instant(reservation['start'])}"
    clauses = [f"number {reservation['position']} in the queue" if reservation["position"] else "queued"]
    if reasons := reservation["waiting_for"]:
        clauses.append(f"held up by {describe_reasons(reasons)}")
    if start := reservation["estimated_start"]:
        clauses.append(f"expected at {units.instant(start)}")
    return ", ".join(clauses)


def _give_back(client: Client, reservation_id: str) -> None:
    with signals.postponed():
        try:
            client.send("DELETE", route("reservations", reservation_id), timeout_seconds=10)
        except CommandError as error:
            terminal.note(f"Reservation {reservation_id} could not be released. {error}")
