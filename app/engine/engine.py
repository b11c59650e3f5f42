"""The one commit path: lock, catch up, run what is due, decide each command in memory, write, commit.

The engine has no thread and reads time from the clock that it is given, so tests and replays drive it
directly. In the server the writer's thread executes, and the reader's reads.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar, cast

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from app.engine import batch, watches
from app.engine.batch import Command, CommandFaultError, Deferred, Lifecycle, Outcome
from app.engine.caller import ADMIN, Caller
from app.engine.clock import Clock, LedgerClock, WrongClockError, is_rewound
from app.engine.searches import Submit, search_at_once
from app.engine.state import State
from app.engine.transaction import Transaction
from app.errors import StoreUnavailableError
from app.ledger.model import DEFAULT_POOL, DEFAULT_TENANT
from app.ledger.times import DAY, MINUTE, SECOND
from app.records.access import Tenant
from app.records.base import Head, Record, Uptime
from app.records.cluster import DEFAULT_POLICY, Pool
from app.settings import Settings
from app.store import journal, retention
from app.store.database import Database
from app.store.errors import is_outage
from app.store.rewind import rewind

T = TypeVar("T")
PULSE_MS = SECOND
"""While any timer is armed the head's time is written this often, so that an outage can be measured."""
EVENTS_TOPIC = "/events"

logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, database: Database, settings: Settings, clock: Clock, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self.database = database
        self.settings = settings
        self.clock = clock if isinstance(clock, LedgerClock) else LedgerClock(clock)
        self.state: State | None = None
        self.memory_lock = threading.RLock()
        """Held while the state is used. The writer takes it after the head's lock, so that reads never wait
        for that, and keeps it until it has committed."""
        self._is_clock_checked = False
        self._idle_ms: int | None = None
        """Since when nothing has been executed."""
        self.changed_topics: dict[str, int] | None = None
        """What has changed, at which revision, since the writer emptied this; None if anything may have."""
        self.on_commit: Callable[[list[tuple[Record | None, Record | None]]], None] = lambda _: None
        """Hears what this replica has committed: each record as it was, and as it is."""
        self.interrupted = True
        """Berth may have been down since the head was last written."""
        self._outage_cause: str | None = None
        self._sweep_ms = self._written_step_ms = 0
        self.submit: Submit = search_at_once
        """Runs a search that no command waits for. The writer gives these to other threads."""

    def run(self, decide: Callable[[Transaction], T], caller: Caller = ADMIN) -> T:
        """Execute one command as a batch of its own."""
        value, error = self.execute([Command(decide, caller)])[0]
        while isinstance(error, Deferred):
            value, error = self.execute([error.resume()])[0]
        if error is not None:
            raise error
        return cast(T, value)

    def execute(self, commands: Sequence[Command]) -> list[Outcome]:
        """Decide the commands in order and commit them together. Outcomes are durable when returned."""
        self._idle_ms = None
        try:
            outcomes = self._execute(commands)
        except WrongClockError as error:
            self._log_outage(str(error))
            self.interrupted, self._is_clock_checked = True, False
            return [Outcome(error=error.with_traceback(None)) for _ in commands]
        except CommandFaultError as error:
            logger.error("A command failed", exc_info=error.fault)
            self.state, at = None, error.position
            others = self.execute([*commands[:at], *commands[at + 1 :]]) if len(commands) > 1 else []
            return [*others[:at], Outcome(error=error.fault), *others[at:]]
        except Exception as error:
            if isinstance(error, DBAPIError) and is_outage(error):
                self._log_outage(str(error.orig))
                self.interrupted = True
                detail = "The store is unavailable; retry, with an Idempotency-Key if the request books."
                return [Outcome(error=StoreUnavailableError(detail)) for _ in commands]
            # Rows that the database refuses have been undone, so memory serves until the culprit is found.
            if len(commands) <= 1 or not isinstance(error, DBAPIError):
                self.state = None
            if len(commands) > 1:
                logger.warning("A batch of %d failed, and is tried in halves", len(commands), exc_info=True)
                half = len(commands) // 2
                return self.execute(commands[:half]) + self.execute(commands[half:])
            logger.exception("A command failed")
            return [Outcome(error=error) for _ in commands]
        finally:
            self._idle_ms = state.now_ms if (state := self.state) and not self.interrupted else self.clock()
        self._log_outage(None)
        return outcomes

    def read(self, commands: Sequence[Command]) -> list[Outcome] | None:
        """Answer from a snapshot of all that is committed, without the head's lock.

        None if they must be executed instead, since something has to be written first.
        """
        try:
            with self._using_memory():
                if (state := self.state) is None or not self._is_clock_checked:
                    return None
                with self.database.snapshot() as connection:
                    if not self._catch_up(connection, state, journal.read_head(connection)):
                        return None
                    now_ms = max(self.clock(), state.head.time_ms, state.now_ms)
                    return (
                        None
                        if self._is_due(state, now_ms)
                        else self._answer(connection, state, now_ms, commands)
                    )
        except Exception:  # executing them meets it again, and reports it
            return None

    def _is_due(self, state: State, now_ms: int) -> bool:
        """Timers ring early for every lease that was renewed. Those are set anew here."""
        while ringing := state.timers.pop(now_ms):
            armed, address = ringing
            record = state.get(address)
            due = record.due(state.uptime) if record else None
            state.timers.set(address, due)
            if due is not None and due <= armed:
                return True
        # After a sleep of the machine, say, the writer's next pulse has a lot to see to.
        return batch.has_work(state) or (self._idle_ms is not None and now_ms > self._idle_ms + 2 * PULSE_MS)

    def _answer(
        self, connection: Connection, state: State, now_ms: int, commands: Sequence[Command]
    ) -> list[Outcome] | None:
        state.advance(now_ms)
        tx = Transaction(state, connection, self.settings)
        try:
            outcomes = [batch.decide_one(tx, command) for command in commands]
            has_written = bool(tx.changes or tx.events)
        finally:
            tx.undo()
        batch.launch_searches(state, self.submit)
        return None if has_written else outcomes

    @contextmanager
    def _using_memory(self, writing: Connection | None = None) -> Iterator[None]:
        if writing is None:
            self.memory_lock.acquire()
        elif not self.memory_lock.acquire(blocking=False):
            with self.database.working(writing):
                self.memory_lock.acquire()
        try:
            yield
        except Exception as error:
            if not isinstance(error, DBAPIError):  # a fault, whose traces the other thread must not see
                self.state = None
            raise
        finally:
            self.memory_lock.release()

    def wait_ms(self) -> int:
        """How long there is nothing to do unless a command arrives."""
        with self.memory_lock:
            if (state := self.state) is None or self.interrupted:
                return PULSE_MS
            now_ms = max(self.clock(), state.now_ms)
            next_ms = min(state.timers.next_ms() or self._sweep_ms, self._sweep_ms)
            return 0 if batch.has_work(state) else min(max(next_ms - now_ms, 0), PULSE_MS)

    def _log_outage(self, cause: str | None) -> None:
        """Log each new cause, since the first is often only a lost connection, and the outage's end."""
        if cause != self._outage_cause:
            self._outage_cause = cause
            if cause is None:
                logger.warning("The store is available again")
            else:
                logger.error("The store is unavailable: %s", cause)

    def _execute(self, commands: Sequence[Command]) -> list[Outcome]:
        while True:
            if self.state is None or self.interrupted:
                # A long way is made up without the head's lock, so that other replicas go on meanwhile.
                with self._using_memory():
                    loaded = self.state or self._load()
                    with self.database.snapshot() as connection:
                        self._catch_up(connection, loaded, journal.read_head(connection))
            with self.database.writing() as (connection, head):
                is_current = self._keep_time(connection, head)
                with self._using_memory(connection):
                    if is_current and (state := self.state) and self._catch_up(connection, state, head):
                        return self._transact(connection, state, commands)
                    self.state = None

    def _keep_time(self, connection: Connection, head: Head) -> bool:
        """False if the ledger went back with the clock, and must be loaded again."""
        self.clock.compare_with(partial(self.database.now_ms, connection))
        if adopted_ms := self.clock.follow(head):
            self.interrupted = True  # so it counts against no lease
            if is_rewound(adopted_ms) and (now_ms := self.clock()) < head.time_ms:
                rewind(self.database, connection, head, now_ms)
                connection.commit()
                return False
        self._is_clock_checked = True
        return True

    def _load(self) -> State:
        """Rebuild memory from one snapshot, without the lock, so that other replicas go on meanwhile."""
        with self.database.snapshot() as connection:
            head, records = journal.read_live(connection)
        self.state, self.changed_topics, self._sweep_ms = State(head, records), None, 0
        return self.state

    def _catch_up(self, connection: Connection, state: State, head: Head) -> bool:
        if head != state.head:
            changed = journal.read_changes(connection, state.head, head)
            if changed is None:
                return False
            self._announce([(state.get(at), record) for at, record in changed.items()], head, state.head)
            with self.database.working(connection):
                state.catch_up(head, changed)
        return True

    def _transact(self, connection: Connection, state: State, commands: Sequence[Command]) -> list[Outcome]:
        state.advance(max(self.clock(), state.head.time_ms, state.now_ms))
        tx = Transaction(state, connection, self.settings)
        uptime = state.uptime
        try:
            with self.database.working(connection):
                if self.interrupted:
                    self._resume(tx)
                outcomes = batch.decide(tx, self._lifecycle, commands)
            self._commit(tx)
        except DBAPIError:
            # If the commit did land, the next batch finds it in the log, as it would another replica's.
            tx.undo()
            state.set_uptime(uptime)
            state.agenda.woken.update(state.agenda.passes)
            state.agenda.passes.clear()
            for scope, index in state.active_indexes():
                state.agenda.woken.add(scope)
                index.reviewed_epoch = None
            raise
        batch.launch_searches(state, self.submit)
        return outcomes

    def _resume(self, tx: Transaction) -> None:
        """Stop the uptime clock for as long as no replica wrote, and create what always exists."""
        state = tx.state
        state.set_uptime(Uptime(state.head.paused_ms + tx.now_ms - state.head.time_ms, tx.now_ms))
        if DEFAULT_POOL not in state.pools:
            tx.put(Pool(DEFAULT_POOL, DEFAULT_POLICY))
            tx.put(Tenant(DEFAULT_TENANT))

    def _commit(self, tx: Transaction) -> None:
        state = tx.state
        sweeps = tx.now_ms >= self._sweep_ms
        pulses = bool(state.timers) and tx.now_ms - state.head.time_ms >= PULSE_MS
        stepped = self.clock.step_ms != self._written_step_ms
        if not (tx.changes or tx.events or sweeps or pulses or stepped or self.interrupted):
            return
        after_gap = self.interrupted and tx.now_ms - state.head.time_ms > MINUTE
        last_event, uptime = state.head.last_event + len(tx.events), state.uptime
        head = Head(
            state.head.revision + 1,
            tx.now_ms,
            tx.last_id,
            last_event,
            uptime.paused_ms,
            uptime.resumed_ms,
            self.clock.step_ms,
            tx.now_ms if after_gap else state.head.gap_ended_ms,
        )
        records = {address: new for address, _, new in tx.changes}
        in_memory = {at: None for at, old, new in tx.changes if old or (new and new.retired_ms is None)}
        journal.write(tx.connection, head, records, in_memory, tx.events)
        if self.interrupted:
            journal.try_room(tx.connection)
        if sweeps:
            more = retention.sweep(tx.connection, head, round(self.settings.retention_days * DAY))
            self._sweep_ms = tx.now_ms + (SECOND // 10 if more else MINUTE)
        tx.connection.commit()
        swaps = [(old, new) for _, old, new in tx.changes]
        self._announce(swaps, head, state.head)
        self.on_commit(swaps)
        state.head, self.interrupted, self._written_step_ms = head, False, head.step_ms

    def _announce(
        self, swaps: Iterable[tuple[Record | None, Record | None]], head: Head, before: Head
    ) -> None:
        if self.changed_topics is not None:
            self.changed_topics.update(dict.fromkeys(watches.changed_topics(swaps), head.revision))
            if head.last_event > before.last_event:
                self.changed_topics[EVENTS_TOPIC] = head.revision
