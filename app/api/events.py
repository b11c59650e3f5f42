"""The event log, by page and as a stream of server-sent events."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from app.api.call import Call, Json
from app.api.paging import DEFAULT_LIMIT, Limit
from app.api.routing import READERS, Router
from app.api.schemas.events import EventPage, show_event
from app.records import base
from app.service import events

router = Router("Events")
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

_KEEP_ALIVE_SECONDS = 10


@router.get("/events", READERS)
async def list_events(
    call: Call,
    cursor: EventCursor = None,
    type: OfType = None,
    subject: OfSubject = None,
    user: ByUser = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Json[EventPage]:
    """List every change that the caller may see, in commit order."""
    wanted = events.wanted_by(call.caller, type, subject, user)
    after = await call.run(lambda tx: events.position(tx, cursor or "0"))
    found, following = await events.page(call.writer, wanted, after, limit)
    return Json(EventPage(items=[show_event(event) for event in found], next=str(following)))


@router.get(
    "/events/stream",
    READERS,
    responses={
        200: {
            "description": "Each event's JSON, with its cursor as the id.",
            "content": {"text/event-stream": {"schema": {"type": "string"}}},
        }
    },
    response_class=StreamingResponse,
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
    wanted = events.wanted_by(call.caller, type, subject, user)
    after = await call.run(lambda tx: events.resuming(tx, last_event_id or cursor or "0"))
    texts = _kept_alive(call.state.feed.follow(call.caller, wanted, after))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(texts, media_type="text/event-stream", headers=headers)


def render(event: base.Event) -> bytes:
    """As a server-sent event."""
    return b"id: %d\ndata: %b\n\n" % (event.cursor, msgspec.json.encode(show_event(event)))


async def _kept_alive(texts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield b"retry: 1000\n\n"
    sent = time.monotonic()
    async for text in texts:
        if text or time.monotonic() - sent >= _KEEP_ALIVE_SECONDS:
            sent = time.monotonic()
            yield text or b": keep-alive\n\n"
