"""What a node's draining or going down did to the bookings on it, as the event log tells."""

from itertools import takewhile
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import Connection

from app.engine.caller import Caller
from app.records.dags import Dag
from app.records.reservations import Reservation
from app.service import events
from app.store import browsing, journal, queries

LatestFate = Literal["moved", "degraded", "retried", "failed"]
_FATES: dict[str, LatestFate] = {
    "reservation.moved": "moved",
    "reservation.degraded": "degraded",
    "task.displaced": "moved",
    "task.retried": "retried",
    "task.failed": "failed",
}
_LOSSES = ("node.draining", "node.down", "node.silent")
_NODE_EVENTS_READ = 100
_MOST_LOSSES = 4


class Displaced(NamedTuple):
    booking: Reservation | Dag
    task: str | None
    fate: LatestFate
    time_ms: int


class _Data(msgspec.Struct):
    nodes: list[str] = []
    task: str | None = None
    placed: bool = True


def displaced_from(connection: Connection, caller: Caller, node: str) -> list[Displaced]:
    """Since it was last ready, oldest first, and each booking or task once with its latest fate."""
    of_node = queries.EventFilter(type="node", subject=node)
    latest = browsing.latest_events(connection, of_node, _NODE_EVENTS_READ)
    outage = takewhile(lambda event: event.type not in ("node.ready", "node.created"), latest)
    losses = [event.cursor for event in outage if event.type in _LOSSES][:_MOST_LOSSES]
    if not losses:
        return []
    last: dict[tuple[str, str | None], tuple[LatestFate, int]] = {}
    name = msgspec.json.encode(node).decode()
    for event in browsing.events_naming(connection, events.wanted_by(caller), name, losses):
        if event.type in _FATES and node in (data := msgspec.json.decode(event.data, type=_Data)).nodes:
            last[event.subject, data.task] = _FATES[event.type] if data.placed else "degraded", event.time_ms
    bookings: dict[str, Reservation | Dag] = {
        **journal.read(connection, Reservation, [key for key, task in last if task is None]),
        **journal.read(connection, Dag, list({key for key, task in last if task is not None})),
    }
    return [
        Displaced(bookings[key], task, *outcome) for (key, task), outcome in last.items() if key in bookings
    ]
