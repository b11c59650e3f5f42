"""A command's changes and events, in a journal that can be undone."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import msgspec
from sqlalchemy import Connection

from app.engine import metering, verification
from app.engine.agenda import Agenda
from app.engine.caller import Caller
from app.engine.searches import CommandSearches, Search
from app.engine.state import State
from app.engine.view import View
from app.errors import RejectedHoldError
from app.records.base import ID_BITS_PER_MS, Booking, Event, Record
from app.records.cluster import Node, Pool
from app.records.reservations import Reservation
from app.records.usage import Meter, MeterReading
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import Claims
from app.scheduler.steps import IN_FULL, StepBudget
from app.settings import Limits
from app.store.journal import Address
from app.store.mappings import R

ADMINS = ""
"""The audience of an event that no tenant may see."""

TURN = 48_000
"""The steps of work, each about a microsecond, after which whatever can pause lets other commands in."""
_STEPS_A_CHANGE = 250
_STEPS_A_MEMBER = 30
_NO_TRIAL = nullcontext()
Change = tuple[Address, Record | None, Record | None]
"""What was at an address, and what is."""


class Transaction(View):
    """One batch of commands, under the ledger's lock."""

    def __init__(self, state: State, connection: Connection, limits: Limits) -> None:
        super().__init__(state, connection, limits)
        self.last_id = state.head.last_id
        self.changes: list[Change] = []
        self.events: list[Event] = []
        self.proposals: Mapping[Hashable, Proposal] | None = None
        """What searches off the writer have found for the present command; None outside a command."""
        self.may_search_again = False
        """Whether the command is decided again if the verifier rejects one of those."""
        self.paused: set[str] = set()
        """The scopes whose scheduling pass has used up a turn in this batch."""
        self.steps_left: float = TURN
        """Of the present turn."""
        self._searches: CommandSearches | None = None

    def begin(self, caller: Caller, proposals: Mapping[Hashable, Proposal] | None = None) -> None:
        """Turn to the next command or, with no proposals, to what the engine does by itself."""
        self.caller, self.proposals, self.steps_left = caller, proposals, TURN
        self._searches = None if proposals is None else CommandSearches(proposals)
        self.forget_plans()

    def begin_turn(self) -> None:
        self.steps_left = TURN

    @contextmanager
    def own_turn(self) -> Iterator[None]:
        """A whole turn for what is done inside, which then counts against the present one."""
        before, self.steps_left = self.steps_left, TURN
        try:
            yield
        finally:
            self.steps_left += before - TURN

    @property
    def is_turn_over(self) -> bool:
        return self.steps_left <= 0

    def search(self, scope: str, search: Search) -> Proposal:
        """The one way to search. It runs here if that is quick, and otherwise off the writer."""
        if search.purpose and search.recheck:
            return self.pool(scope).searches.rechecked(search.purpose, search, search.recheck)
        if search.purpose:
            return self.pool(scope).searches.result(search.purpose, search)
        ledger = self.ledger(scope, search.claims)
        if self._searches is None:  # nobody waits behind a replay or a rehearsal
            return search.run(ledger, StepBudget(IN_FULL))
        return self._searches.result(ledger, search)

    def new_id(self) -> str:
        """Ids sort in order of arrival, so lists page by them and indexes grow at one end."""
        self.last_id = max(self.last_id + 1, self.now_ms << ID_BITS_PER_MS)
        return f"{self.last_id:016x}"

    def put(self, record: R, claims: Claims | None = None) -> R:
        """Write a record. A hold that it gains or changes must pass the verifier, or nothing is written.

        `claims` are those that bind it: by default, all that bind new work of its priority.
        """
        if broken := self.violation(record, claims):
            raise RejectedHoldError(broken)
        if isinstance(record, Booking) and (hold := record.hold):
            self.steps_left -= _STEPS_A_MEMBER * len(hold.placements)
            if verification.concerns_queue(self, record, hold, claims):
                self.state.agenda.woken.add(record.scope)
        self._change((record.KIND, record.key), record)
        return record

    def violation(self, record: Record, claims: Claims | None = None) -> str | None:
        """The rule for which `put` would refuse the record."""
        return verification.violation(self, record, claims)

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
        self.forget_plans()

    def trial(self, active: bool = True) -> AbstractContextManager[None]:
        """Undo, at the end, whatever is done inside. This is all that a dry run is."""
        return self._undoing() if active else _NO_TRIAL

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        savepoint, agenda = self.savepoint(), self.state.agenda
        self.state.agenda = Agenda(set(agenda.woken))
        try:
            yield
        finally:
            self.undo(savepoint)
            self.state.agenda = agenda

    @contextmanager
    def acting_as(self, caller: Caller) -> Iterator[None]:
        before, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = before

    def _change(self, address: Address, new: Record | None) -> None:
        if self.caller.pools is not None:  # here, so that no route can forget it
            for record in (self.state.get(address), new):
                if isinstance(record, Booking | Node | Pool):
                    self.caller.check_reaches(record.name if isinstance(record, Pool) else record.pool)
        old = self.state.swap(address, new)
        self.changes.append((address, old, new))
        self.steps_left -= _STEPS_A_CHANGE
        if new is not None and new.retired_ms is not None:
            self._retired.setdefault(address, []).append(new)
        if self.state.usage.unchecked and not self._is_metered_later(old, new):
            self.update_meters()

    def update_meters(self) -> None:
        metering.update(self.state, self.at_ms, self.put)

    def _is_metered_later(self, old: Record | None, new: Record | None) -> bool:
        """A batch's new reservations share one instant, so the engine writes their meters once, at its end.

        Only a queue, whose order goes by what tenants use, could tell the difference before that.
        """
        if type(new) is Reservation and not old and new.retired_ms is None and self.proposals is not None:
            return not self.state.indexes[new.pool].pending.waiters
        return isinstance(new, (Meter, MeterReading))
