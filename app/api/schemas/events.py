"""Events."""

from typing import Any

import msgspec
from typing_extensions import TypedDict

from app.api.schemas.fields import InstantText
from app.ledger.times import format_instant
from app.records import base


class Event(TypedDict):
    """One change."""

    cursor: str
    """Its place in commit order."""
    time: InstantText
    """When it took effect."""
    type: str
    """A noun and what happened to it, such as `reservation.activated`."""
    subject: str
    """The id or name of what changed."""
    actor: str
    """`admin`, `token:ID`, a role, or `berth` for what time or another's request brought about."""
    user: str | None
    """The person behind the actor, where that is known."""
    tenant: str | None
    """The tenant that it concerns, if one."""
    data: dict[str, Any]
    """Details that depend on the type, such as a `reason`."""


class EventPage(TypedDict):
    """A page of events."""

    items: list[Event]
    """In commit order."""
    next: str
    """Where to go on from. It is never null, as more may come."""


def show_event(event: base.Event) -> Event:
    return {
        "cursor": str(event.cursor),
        "time": format_instant(event.time_ms),
        "type": event.type,
        "subject": event.subject,
        "actor": event.actor,
        "user": event.user,
        "tenant": event.audience or None,
        "data": msgspec.json.decode(event.data),
    }
