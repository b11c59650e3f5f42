"""What `berth run` waits for, and the options that would start it now. Dry runs find them."""

from collections.abc import Iterator

from berth import units
from berth.cli.exits import describe_conflict
from berth.client import Client
from berth.errors import BerthError
from berth.models import Reservation
from berth.replies import Document

_CONFLICTS_SHOWN = 3
_PARENTS_TRIED = 5
_SHORTEST_SECONDS = 60
_OF_WAITING = ("when_full", "queue_timeout")


def explain(client: Client, request: Document, own_id: str) -> Iterator[str]:
    try:
        client.reservations.create(_without(request, *_OF_WAITING), dry_run=True)
    except BerthError as error:
        conflicts = error.problem.conflicts if error.problem else []
        for conflict in [one for one in conflicts if one.id != own_id][:_CONFLICTS_SHOWN]:
            yield f"In the way: {describe_conflict(conflict)}"
        yield from ways_to_start_now(client, request)


def ways_to_start_now(client: Client, request: Document) -> Iterator[str]:
    request = _without(request, *_OF_WAITING)
    if (shorter := _tried(client, request | {"min_duration": _SHORTEST_SECONDS})) and shorter.duration:
        # It must still hold when the command has been typed again.
        least, end = units.whole_duration(0.9 * shorter.duration), units.instant(shorter["end"])
        yield f"It would start now with --min-duration {least} or less, and be stopped at {end}."
    if "within" not in request and (inside := _inside_a_parent(client, request)):
        yield f"It would start now with --within {inside.within}."
    if "nodes" in request and (moved := _tried(client, _without(request, "nodes"))):
        yield f"It would start now with --anywhere, on {moved.placements[0].node}."
    if not request.get("preemptible") and _tried(client, request | {"preemptible": True}):
        yield "It would start now with --preemptible, and might be evicted."


def _inside_a_parent(client: Client, request: Document) -> Reservation | None:
    try:
        tenant = request.get("tenant") or client.tokens.whoami().tenant
        where = {"state": "active", "open_to": tenant, "node": request.get("nodes", [None])[0]}
        parents = list(client.reservations.list(limit=_PARENTS_TRIED, **where))
    except BerthError:
        return None
    return next(filter(None, (_tried(client, request | {"within": one.id}) for one in parents)), None)


def _without(request: Document, *names: str) -> Document:
    return {name: value for name, value in request.items() if name not in names}


def _tried(client: Client, request: Document) -> Reservation | None:
    try:
        booked = client.reservations.create(request, dry_run=True)
    except BerthError:
        return None
    return booked if booked.state == "active" else None
