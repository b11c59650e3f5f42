"""The event log, by page and as it grows."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from app.engine.caller import BERTH, Caller
from app.engine.engine import EVENTS_TOPIC
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError
from app.records.base import Event
from app.store import queries
from app.store.queries import EventFilter

Render = Callable[[Event], bytes]
_CATCH_UP_EVENTS = 500
_ROUND_EVENTS = 5_000
_IDLE_ROUND_SECONDS = 5
_SHORTEST_REST_SECONDS = 0.05
_LONGEST_REST_SECONDS = 2
_RESTS_A_ROUND = 25
"""After a round the feed rests this many times as long as its readers took over it."""


def wanted_by(
    caller: Caller, event_type: str | None = None, subject: str | None = None, user: str | None = None
) -> EventFilter:
    tenants = caller.visible()
    return EventFilter(
        None if tenants is None else frozenset(tenants), event_type, subject, user, caller.pools
    )


def position(tx: Transaction, cursor: str) -> int:
    return tx.state.head.last_event if cursor == "now" else int(cursor)


def resuming(tx: Transaction, cursor: str) -> int:
    """A cursor from before the ledger was restored may lie past its end, and would hear nothing."""
    return min(position(tx, cursor), position(tx, "now"))


async def page(writer: Writer, wanted: EventFilter, after: int, limit: int) -> tuple[list[Event], int]:
    """The events after a cursor, and the cursor from which to go on."""
    return await writer.query(lambda connection: queries.events(connection, wanted, after, limit))


@dataclass(eq=False)
class _Reader:
    caller: Caller


@dataclass
class _Round:
    """All the events between two cursors. Readers that want the same share one text."""

    after: int
    last: int
    events: list[tuple[Event, bytes]]
    _texts: dict[tuple[EventFilter, int], bytes] = field(default_factory=dict)

    def text(self, wanted: EventFilter, after: int) -> bytes:
        if (wanted, after) not in self._texts:
            self._texts[wanted, after] = b"".join(
                [text for event, text in self.events if event.cursor > after and _passes(wanted, event)]
            )
        return self._texts[wanted, after]


class Feed:
    """Reads the log's end once for all of a replica's streams. One that falls behind reads for itself."""

    def __init__(self, writer: Writer, render: Render) -> None:
        self._writer, self._render = writer, render
        self._readers: set[_Reader] = set()
        self._latest: _Round | None = None
        self._published = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def follow(self, caller: Caller, wanted: EventFilter, after: int) -> AsyncIterator[bytes]:
        """Yields at least every few seconds, if only nothing.

        It ends when the server stops, the store fails or the caller's access ends.
        """
        self._readers.add(reader := _Reader(caller))
        if self._task is None:
            self._task = asyncio.create_task(self._publish())
        try:
            while reader in self._readers:
                latest = self._latest
                if latest is None or after >= latest.last:
                    yield b""
                    if self._latest is latest and reader in self._readers:
                        await self._published.wait()
                elif after >= latest.after and wanted.pools is None:  # only the database knows their pools
                    text, after = latest.text(wanted, after), latest.last
                    yield text
                else:
                    events, after = await page(self._writer, wanted, after, _CATCH_UP_EVENTS)
                    await self._writer.read(lambda _: None, caller)  # checks its access
                    yield b"".join(map(self._render, events))
        except BerthError:
            return
        finally:
            self._readers.discard(reader)

    async def _publish(self) -> None:
        try:
            with self._writer.watching(EVENTS_TOPIC) as changed, suppress(BerthError):
                last = await self._writer.read(lambda tx: position(tx, "now"))
                while self._readers and not self._writer.closing:
                    changed.clear()
                    self._latest = latest = await self._read_round(last)
                    last, began = latest.last, time.thread_time()
                    self._wake()
                    await asyncio.sleep(0)  # the readers send it now
                    rest_seconds = min((time.thread_time() - began) * _RESTS_A_ROUND, _LONGEST_REST_SECONDS)
                    await asyncio.sleep(max(rest_seconds, _SHORTEST_REST_SECONDS))
                    if len(latest.events) < _ROUND_EVENTS:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(changed.wait(), _IDLE_ROUND_SECONDS)
        finally:
            self._readers.clear()
            self._latest = self._task = None
            self._wake()

    async def _read_round(self, after: int) -> _Round:
        """Access is checked after the read, so nothing later than its end is sent."""
        events, last = await page(self._writer, EventFilter(), after, _ROUND_EVENTS)
        readers = list(self._readers)
        self._readers -= await self._writer.read(lambda tx: _without_access(tx, readers), BERTH)
        return _Round(after, last, [(event, self._render(event)) for event in events])

    def _wake(self) -> None:
        self._published.set()
        self._published = asyncio.Event()


def _passes(wanted: EventFilter, event: Event) -> bool:
    """What `queries.events` asks of the database."""
    return (
        (wanted.tenants is None or event.audience is None or event.audience in wanted.tenants)
        and wanted.type in (None, event.type, event.type.partition(".")[0])
        and wanted.subject in (None, event.subject)
        and wanted.user in (None, event.user)
    )


def _without_access(tx: Transaction, readers: list[_Reader]) -> set[_Reader]:
    ended = set()
    for reader in readers:
        try:
            reader.caller.check_current(tx.state)
        except BerthError:
            ended.add(reader)
    return ended
