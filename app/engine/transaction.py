"""What a command works with: the state at one time, and a journal of changes that can be undone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar, cast

import msgspec
from sqlalchemy import Connection

from app.engine import metering
from app.engine.caller import BERTH, Caller
from app.engine.state import PoolIndex, State
from app.errors import InvalidRequestError, NotFoundError, RejectedHoldError, quoted, suggestion
from app.ledger import verifier
from app.ledger.times import DAY, MINUTE, format_instant
from app.records.banks import Bank, Slice
from app.records.base import Booking, Event, Record
from app.records.usage import Meter, MeterReading
from app.scheduler.scored_ledger import NO_CLAIMS, Claims, ScoredLedger
from app.settings import Limits
from app.store import journal
from app.store.journal import Address
from app.store.mappings import R

B = TypeVar("B", bound=Booking)
ADMINS = ""
"""The audience of an event that no tenant may see."""

_ID_BITS_PER_MS = 20


class Change(NamedTuple):
    address: Address
    old: Record | None
    new: Record | None


class Transaction:
    """One batch of commands, under the ledger's lock."""

    def __init__(self, state: State, connection: Connection, limits: Limits) -> None:
        self.state = state
        self.connection = connection
        self.limits = limits
        self.caller: Caller = BERTH
        self.now_ms = state.now_ms
        """The batch's time. Nothing is booked before it."""
        self.at_ms = state.now_ms
        """When the present change takes effect: earlier than `now_ms` only while a timer is caught up."""
        self.last_id = state.head.last_id
        self.changes: list[Change] = []
        self.events: list[Event] = []
        self._retired: dict[Address, list[Record]] = {}

    # Reading

    @property
    def uptime_ms(self) -> int:
        return self.state.uptime.reading(self.at_ms)

    def pool(self, name: str) -> PoolIndex:
        if name not in self.state.indexes:
            hint = suggestion(name, self.state.indexes) or "; create it with PUT /v1/pools/{name}."
            raise NotFoundError(f"There is no pool {quoted(name)}{hint}")
        return self.state.indexes[name]

    def claims(self, pool: str, priority: int) -> Claims:
        """The claims that bind new work of this priority."""
        head = self.pool(pool).pending.head
        if head is None or head.claim is None or priority > head.priority:
            return NO_CLAIMS
        return {("claim", head.id): head.claim}

    def ledger(self, pool: str, claims: Claims = NO_CLAIMS) -> ScoredLedger:
        """A pool's ledger, with these claims held too."""
        return self.pool(pool).ledger.under(claims)

    def find(self, record_type: type[R], key: str) -> R | None:
        """A record, live or retired."""
        return self.find_all(record_type, [key]).get(key)

    def find_all(self, record_type: type[R], keys: Iterable[str]) -> dict[str, R]:
        live = self.state.all(record_type)
        found, stored = {}, []
        for key in keys:
            if key in live:
                found[key] = live[key]
            elif retired := self._retired.get((record_type.KIND, key)):
                found[key] = cast(R, retired[-1])
            else:
                stored.append(key)
        return found | journal.read(self.connection, record_type, stored)

    def booking(self, record_type: type[B], key: str) -> B:
        """A booking that the caller may see. Another tenant's is as absent as one that never was."""
        booking = self.find(record_type, key)
        if booking is None or not self.caller.sees(booking.tenant):
            raise NotFoundError(f"There is no {record_type.KIND} {quoted(key)}; check the id.")
        return booking

    def check_horizon(self, loc: str, instant_ms: int) -> None:
        if instant_ms > self.horizon_ms:
            raise InvalidRequestError.at(
                loc, f"Berth books at most {self.limits.max_horizon_days} days ahead"
            )

    @property
    def horizon_ms(self) -> int:
        return self.now_ms + self.limits.max_horizon_days * DAY

    def start_time(self, requested_ms: int | None) -> int:
        """The instant that a request's `start` stands for. Up to a minute ago means now."""
        if requested_ms is None:
            return self.now_ms
        if requested_ms < self.now_ms - MINUTE:
            now = format_instant(self.now_ms)
            raise InvalidRequestError.at(
                "start", f"this is in the past (it is {now}); leave it out to start now"
            )
        self.check_horizon("start", requested_ms)
        return max(requested_ms, self.now_ms)

    # Changing

    def new_id(self) -> str:
        """Ids sort in order of arrival, so lists page by them and indexes grow at one end."""
        self.last_id = max(self.last_id + 1, self.now_ms << _ID_BITS_PER_MS)
        return f"{self.last_id:016x}"

    def put(self, record: R, claims: Claims | None = None) -> R:
        """Write a record. A hold that it gains or changes must pass the verifier, or nothing is written.

        `claims` are those that bind it: by default, all that bind new work of its priority.
        """
        if broken := self.violation(record, claims):
            raise RejectedHoldError(broken)
        return self.put_observed(record)

    def violation(self, record: Record, claims: Claims | None = None) -> str | None:
        """The rule for which `put` would refuse the record."""
        if isinstance(record, Slice) and record.key not in self.state.all(Slice):
            block = self.state.bank_indexes.by_bank[record.bank].blocks[record.block]
            reservation = self.state.reservations[block.id]
            if reservation.hold and verifier.spent_budget(self.ledger(reservation.pool), reservation.hold):
                return "a budget is spent"
            granted = reservation.placements[0].granted
            size, is_taken = self.state.all(Bank)[record.bank].slice, bool(block.taken >> record.index & 1)
            return "the slice is taken" if is_taken else verifier.slice_violation(granted, size, record.index)
        hold = record.hold if isinstance(record, Booking) else None
        if (
            not isinstance(record, Booking)
            or not hold
            or hold == self.ledger(record.pool).holds.get(record.owner)
        ):
            return None
        ledger = self.ledger(
            record.pool, self.claims(record.pool, record.priority) if claims is None else claims
        )
        return verifier.violation(ledger, record.owner, hold, record.gang, overruns=record.may_overrun)

    def put_observed(self, record: R) -> R:
        """Write, unverified, what is so whether or not it fits, such as a pod that is already bound."""
        self._change((record.KIND, record.key), record)
        return record

    def delete(self, record: Record) -> None:
        self._change((record.KIND, record.key), None)

    def emit(self, event_type: str, subject: str, audience: str | None, **data: object) -> None:
        """Log an event for the tenant `audience`, for everyone (None), or for ADMINS."""
        # A tenant does not learn which token or user of another tenant touched its booking, or a node.
        caller = self.caller
        actor, user = (caller.actor, caller.user) if caller.sees(audience) else (caller.role, None)
        cursor = self.state.head.last_event + len(self.events) + 1
        text = msgspec.json.encode(data).decode() if data else "{}"
        self.events.append(Event(cursor, self.at_ms, event_type, subject, actor, audience, text, user))

    def savepoint(self) -> tuple[int, int]:
        return len(self.changes), len(self.events)

    def undo(self, savepoint: tuple[int, int] = (0, 0)) -> None:
        while len(self.changes) > savepoint[0]:
            address, old, new = self.changes.pop()
            self.state.swap(address, old)
            if new is not None and new.retired_ms is not None:
                self._retired[address].pop()
        del self.events[savepoint[1] :]

    @contextmanager
    def trial(self, active: bool = True) -> Iterator[None]:
        """Undo, at the end, whatever is done inside. This is all that a dry run is."""
        savepoint, dirty_pools = self.savepoint(), set(self.state.dirty_pools)
        yield
        if active:
            self.undo(savepoint)
            self.state.dirty_pools = dirty_pools

    @contextmanager
    def acting_as(self, caller: Caller) -> Iterator[None]:
        before, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = before

    def _change(self, address: Address, new: Record | None) -> None:
        old = self.state.swap(address, new)
        self.changes.append(Change(address, old, new))
        if new is not None and new.retired_ms is not None:
            self._retired.setdefault(address, []).append(new)
        if self.state.usage.unchecked and not isinstance(new, Meter | MeterReading):
            metering.update(self)
