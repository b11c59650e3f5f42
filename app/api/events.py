"""The event log, by page and as a stream of server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from typing_extensions import TypedDict

from app.api.call import Call, Json
from app.api.guard import READERS, guarded_router
from app.api.paging import DEFAULT_LIMIT, Limit
from app.api.schemas.descriptions import documented
from app.api.schemas.fields import InstantText
from app.engine.engine import EVENTS_TOPIC
from app.errors import BerthError
from app.ledger.times import format_instant
from app.records import base
from app.store import queries

router = guarded_router("Events")
_CURSOR = r"^([0-9]{1,18}|now)$"
EventCursor = Annotated[
    str | None,
    Query(pattern=_CURSOR, description="List what came after this cursor; `now` skips all that is past."),
]
OfType = Annotated[
    str | None, Query(description="Only of this type, or of this noun, such as `reservation`.")
]
OfSubject = Annotated[str | None, Query(description="Only about this id or name.")]
ByUser = Annotated[str | None, Query(description="Only what this user did.")]

_STREAM_PAGE = 500
_KEEP_ALIVE_SECONDS = 15
_GATHER_SECONDS = 0.05


@documented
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


@documented
class EventPage(TypedDict):
    """A page of events."""

    items: list[Event]
    """In commit order."""
    next: str
    """Where to go on from. It is never null, as more may come."""


@router.get("/events", response_model=EventPage, openapi_extra=READERS)
async def list_events(
    call: Call,
    cursor: EventCursor = None,
    type: OfType = None,
    subject: OfSubject = None,
    user: ByUser = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """List every change that the caller may see, in commit order."""
    wanted = queries.EventFilter(call.caller.visible(), type, subject, user)
    events, following = await _read(call, wanted, await _position(call, cursor or "0"), limit)
    return Json(EventPage(items=events, next=str(following)))


@router.get(
    "/events/stream",
    response_class=StreamingResponse,
    responses={
        200: {
            "description": "Each event's JSON, with its cursor as the id.",
            "content": {"text/event-stream": {"schema": {"type": "string"}}},
        }
    },
    openapi_extra=READERS,
)
async def stream_events(
    call: Call,
    cursor: EventCursor = None,
    type: OfType = None,
    subject: OfSubject = None,
    user: ByUser = None,
    last_event_id: Annotated[
        str | None,
        Header(alias="Last-Event-ID", pattern=_CURSOR, description="In place of `cursor`, to resume."),
    ] = None,
) -> Response:
    """Send the same events as they happen. Each reader reads the log at its own pace, and holds up nobody."""
    wanted = queries.EventFilter(call.caller.visible(), type, subject, user)
    position = await _position(call, last_event_id or cursor or "0")
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_follow(call, wanted, position), media_type="text/event-stream", headers=headers)


async def _position(call: Call, cursor: str) -> int:
    return await call.run(lambda tx: tx.state.head.last_event if cursor == "now" else int(cursor))


async def _read(
    call: Call, wanted: queries.EventFilter, position: int, limit: int
) -> tuple[list[Event], int]:
    events, following = await call.writer.query(
        lambda connection: queries.events(connection, wanted, position, limit)
    )
    return [_show(event) for event in events], following


async def _follow(call: Call, wanted: queries.EventFilter, position: int) -> AsyncIterator[bytes]:
    """Ends when the server stops, the store fails or the token is revoked; the client then resumes."""
    yield b"retry: 1000\n\n"
    with call.writer.watching(EVENTS_TOPIC) as changed, suppress(BerthError):
        while not call.writer.closing:
            changed.clear()
            events, position = await _read(call, wanted, position, _STREAM_PAGE)
            await call.run(lambda _: None)  # checks the token
            if events:
                yield b"".join(
                    b"id: %b\ndata: %b\n\n" % (e["cursor"].encode(), msgspec.json.encode(e)) for e in events
                )
            if len(events) < _STREAM_PAGE:
                try:
                    await asyncio.wait_for(changed.wait(), _KEEP_ALIVE_SECONDS)
                    await asyncio.sleep(_GATHER_SECONDS)
                except TimeoutError:
                    yield b": keep-alive\n\n"


def _show(event: base.Event) -> Event:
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
