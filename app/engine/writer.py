"""The single writer: a thread that commits, as one batch, all the commands that waited for the last one.

A second thread answers reads in the same way, without the head's lock.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from app.engine.backlog import Backlog
from app.engine.batch import Command, Deferred, Outcome
from app.engine.caller import BERTH, Caller
from app.engine.clock import steady_clock
from app.engine.engine import Engine
from app.engine.transaction import Transaction
from app.engine.watches import Watches
from app.errors import OverloadedError, StoreUnavailableError

T = TypeVar("T")
_REPLICA_POLL_SECONDS = 0.1
_UNHURRIED_SECONDS = 0.1
_STALLED_MS = 5_000
_SEARCH_THREADS = 2
_MOST_DEFERRED = 32
"""Each keeps a snapshot while it waits for a thread."""
_MOST_REHEARSALS = 4
"""Each builds a ledger of its own."""
_LAST_COMMITS_SECONDS = 8

logger = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    command: Command
    future: asyncio.Future[Any]
    decisions: int
    unhurried: bool


class _Inbox:
    """What waits for one thread. The event loop adds to it."""

    def __init__(self, limit: int) -> None:
        self.backlog: Backlog[_Waiting] = Backlog(limit)
        self.arrived = threading.Event()
        self._wakes: set[bool] = set()

    def wake_soon(self, unhurried: bool) -> None:
        """After this turn of the loop at the soonest, so that requests which came together share a batch."""
        if unhurried not in self._wakes:
            self._wakes.add(unhurried)
            if unhurried:
                asyncio.get_running_loop().call_later(_UNHURRIED_SECONDS, self._wake, unhurried)
            else:
                asyncio.get_running_loop().call_soon(self._wake, unhurried)

    def take(self, wait_seconds: Callable[[], float]) -> list[_Waiting]:
        self.arrived.clear()
        if not self.backlog:
            self.arrived.wait(wait_seconds())
        return self.backlog.take()

    def _wake(self, unhurried: bool) -> None:
        self._wakes.discard(unhurried)
        if self.backlog:
            self.arrived.set()


class Writer:
    """Its methods are for the event loop."""

    def __init__(self, engine: Engine, on_batch: Callable[[int, float], None]) -> None:
        self.engine = engine
        self.closing = False
        self._on_batch = on_batch
        self._loop = asyncio.get_running_loop()
        self._writes, self._reads = _Inbox(engine.settings.max_backlog), _Inbox(engine.settings.max_backlog)
        self._watches = Watches()
        self.watching = self._watches.watching
        self._stopped = False
        self._searches = ThreadPoolExecutor(_SEARCH_THREADS, "search")
        self._deferred = self._rehearsals = 0
        engine.submit = self._search_in_background
        self._threads = [
            threading.Thread(target=self._serve_writes, name="writer", daemon=True),
            threading.Thread(target=self._serve_reads, name="reader", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    @property
    def backlog(self) -> int:
        return len(self._writes.backlog)

    def run(
        self,
        decide: Callable[[Transaction], T],
        caller: Caller = BERTH,
        decisions: int = 1,
        *,
        unhurried: bool = False,
    ) -> asyncio.Future[T]:
        """Queue a command that makes so many decisions. Its result comes once it is on disk.

        An unhurried one waits up to a tenth of a second for others to share its batch.
        """
        future = self._loop.create_future()
        self._enqueue(self._writes, Command(decide, caller), future, decisions, unhurried)
        return future

    def read(
        self,
        look: Callable[[Transaction], T],
        caller: Caller = BERTH,
        decisions: int = 1,
        *,
        unhurried: bool = False,
    ) -> asyncio.Future[T]:
        """As `run`, for a command that changes nothing. It sees all that any replica has acknowledged."""
        future = self._loop.create_future()
        self._enqueue(self._reads, Command(look, caller), future, decisions, unhurried)
        return future

    def _enqueue(
        self,
        inbox: _Inbox,
        command: Command,
        future: asyncio.Future[Any],
        decisions: int = 1,
        unhurried: bool = False,
    ) -> None:
        if self._stopped:
            future.set_exception(StoreUnavailableError("This replica is shutting down; retry."))
            return
        waiting = _Waiting(command, future, decisions, unhurried)
        if refused := inbox.backlog.add(waiting, command.caller, decisions, unhurried):
            overloaded = OverloadedError("Too many requests are waiting for the ledger; retry shortly.")
            self._deliver([refused], [Outcome(error=overloaded)])
        inbox.wake_soon(unhurried)

    def _defer(self, deferred: Deferred, future: asyncio.Future[Any]) -> None:
        """Run a command's search on another thread, and then queue the command again."""

        def resume(search: asyncio.Future[Command]) -> None:
            self._deferred -= 1
            if future.cancelled():
                return
            if error := search.exception():
                future.set_exception(error)
            else:
                self._enqueue(self._writes, search.result(), future)

        if self._deferred >= _MOST_DEFERRED:
            future.set_exception(
                OverloadedError("Too many hard requests are being searched for; retry shortly.")
            )
        else:
            self._deferred += 1
            self._loop.run_in_executor(self._searches, deferred.resume).add_done_callback(resume)

    async def rehearse(self, decide: Callable[[Transaction], T], caller: Caller) -> T:
        """Run a long dry run on another thread, on a copy of the live records."""
        rebuild = await self.read(lambda tx: tx.state.copier(), caller)

        def on_copy(connection: Connection) -> T:
            tx = Transaction(rebuild(), connection, self.engine.settings)
            tx.begin(caller)
            tx.steps_left = math.inf  # nobody waits for it
            return decide(tx)

        if self._rehearsals >= _MOST_REHEARSALS:
            raise OverloadedError("Too many long dry runs are under way; retry shortly.")
        self._rehearsals += 1
        try:
            return await self.query(on_copy)
        finally:
            self._rehearsals -= 1

    def _search_in_background(self, search: Callable[[], T]) -> Future[T]:
        future = self._searches.submit(search)
        future.add_done_callback(lambda _: self._writes.arrived.set())
        return future

    async def query(self, read: Callable[[Connection], T]) -> T:
        """Read history from a snapshot of the database, off the writer."""

        def on_snapshot() -> T:
            with self.engine.database.snapshot() as connection:
                return read(connection)

        try:
            return await asyncio.to_thread(on_snapshot)
        except DBAPIError as error:
            raise StoreUnavailableError("The store is unavailable; retry.") from error

    async def poll(
        self,
        topic: str,
        seconds: float,
        look: Callable[[Transaction], T],
        enough: Callable[[T], bool],
        caller: Caller,
    ) -> T:
        """Look again whenever the topic changes, until what is seen is enough or the time is up."""
        deadline = self._loop.time() + seconds
        with self.watching(topic) as changed:
            while True:
                changed.clear()
                seen = await self.read(look, caller)
                if enough(seen) or self.closing or self._loop.time() >= deadline:
                    return seen
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), deadline - self._loop.time())

    async def changes(self, topics: Sequence[str], after: int, seconds: float) -> bool:
        """Wait until one of the topics has changed since a revision. False if the time is up first."""
        if self.closing or self._watches.has_changed(topics, after):
            return True
        with self.watching(*topics) as changed, suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()
        return changed.is_set()

    def end_watches(self) -> None:
        """Make long polls and streams finish, as the server is about to stop. Safe from any thread."""
        self.closing = True
        self._loop.call_soon_threadsafe(self._watches.wake)

    async def stop(self) -> None:
        """Finish the commands that wait, then end the threads. A store that hangs is not waited for."""
        self._stopped = True
        self._writes.arrived.set()
        self._reads.arrived.set()
        await asyncio.gather(*(asyncio.to_thread(each.join, _LAST_COMMITS_SECONDS) for each in self._threads))
        self._searches.shutdown(wait=False)

    def _serve_writes(self) -> None:
        began_ms = steady_clock()
        while not self._stopped or self._writes.backlog:
            batch: list[_Waiting] = []
            outcomes: list[Outcome] = []
            try:
                batch += self._writes.take(lambda: 0 if self._stopped else self.engine.wait_ms() / 1000)
                before_ms, began_ms, began = began_ms, steady_clock(), time.perf_counter()
                if began_ms - before_ms > _STALLED_MS:  # frozen or held up, which is downtime too
                    self.engine.interrupted = True
                outcomes = self.engine.execute([waiting.command for waiting in batch])
                if batch:
                    self._on_batch(len(batch), time.perf_counter() - began)
            except Exception as error:  # without this thread, every request would wait for ever
                logger.exception("The writer failed")
                self.engine.state = None
                outcomes = outcomes or [Outcome(error=error)] * len(batch)
            self._announce()
            if batch:
                self._loop.call_soon_threadsafe(self._deliver, batch, outcomes)

    def _serve_reads(self) -> None:
        """While anyone watches, it also looks for what other replicas have committed."""
        while not self._stopped or self._reads.backlog:
            batch = self._reads.take(lambda: 0 if self._stopped else _REPLICA_POLL_SECONDS)
            if not (batch or self._watches):
                continue
            outcomes = self.engine.read([waiting.command for waiting in batch])
            self._announce()
            if outcomes is None and batch:
                self._loop.call_soon_threadsafe(self._hand_to_writer, batch)
            elif outcomes is None and not self.engine.interrupted:
                self._writes.arrived.set()
            elif outcomes:
                self._loop.call_soon_threadsafe(self._deliver, batch, outcomes)

    def _announce(self) -> None:
        engine = self.engine
        if engine.changed_topics is None or engine.changed_topics:
            with engine.memory_lock:  # so that announcements keep their order
                topics, engine.changed_topics = engine.changed_topics, {}
                revision = state.head.revision if (state := engine.state) else 0
                self._loop.call_soon_threadsafe(self._watches.announce, topics, revision)

    def _hand_to_writer(self, batch: list[_Waiting]) -> None:
        for waiting in batch:
            if not waiting.future.cancelled():
                self._enqueue(self._writes, *waiting)

    def _deliver(self, batch: list[_Waiting], outcomes: list[Outcome]) -> None:
        for (_, future, _, _), (value, error) in zip(batch, outcomes, strict=True):
            if future.cancelled():
                continue
            if error is None:
                future.set_result(value)
            elif isinstance(error, Deferred):
                self._defer(error, future)
            else:
                future.set_exception(error)
