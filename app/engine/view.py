"""What a command reads: the state at one time, as its caller may see it."""

from collections.abc import Collection, Iterable
from typing import TypeVar, cast

from sqlalchemy import Connection

from app.engine.caller import BERTH, Caller
from app.engine.claims import QueuePlan, stored_claims
from app.engine.pool_index import PoolIndex
from app.engine.state import State
from app.errors import InvalidRequestError, NotFoundError, OverloadedError, quoted, suggestion
from app.ledger.model import Hold, Window
from app.ledger.times import DAY, MINUTE, format_instant
from app.records.base import Booking, Record
from app.records.parents import InnerScope
from app.records.requests import Request
from app.records.waiters import Queueable
from app.scheduler.claims import Rank, binding_claims
from app.scheduler.scored_ledger import NO_CLAIMS, Claims, ScoredLedger
from app.settings import Limits
from app.store import journal
from app.store.journal import Address
from app.store.mappings import R

B = TypeVar("B", bound=Booking)


class View:
    def __init__(self, state: State, connection: Connection, limits: Limits) -> None:
        self.state = state
        self.connection = connection
        self.limits = limits
        self.caller: Caller = BERTH
        self.now_ms = state.now_ms
        """The batch's time. Nothing is booked before it."""
        self.at_ms = state.now_ms
        """When the present change takes effect: earlier than `now_ms` only while a timer is caught up."""
        self._retired: dict[Address, list[Record]] = {}
        """What this batch has retired, which is neither in memory nor in the database."""
        self._plans: dict[str, QueuePlan] = {}

    def forget_plans(self) -> None:
        self._plans.clear()

    @property
    def uptime_ms(self) -> int:
        return self.state.uptime.reading(self.at_ms)

    def pool(self, name: str) -> PoolIndex:
        """A pool or, by a booking's `scope`, the small pool inside a parent."""
        if self.caller.pools is not None and not isinstance(name, InnerScope):
            self.caller.check_reaches(name)
        if name not in self.state.indexes and not isinstance(name, InnerScope):
            hint = suggestion(name, self.state.indexes) or "; create it with PUT /v1/pools/{name}."
            raise NotFoundError(f"There is no pool {quoted(name)}{hint}")
        return self.state.indexes[name]

    def queue_plan(self, pool: str) -> QueuePlan:
        """The pool's queue and its claims. It is kept for one step, unless the queue itself changes."""
        plan, pending = self._plans.get(pool), self.pool(pool).pending
        if plan is None or plan.version != pending.version:
            plan = self._plans[pool] = QueuePlan(self.state, pool)
        return plan

    def claims(
        self,
        pool: str,
        priority: int,
        duration_ms: int | None = None,
        *,
        preemptible: bool = False,
        evicts: bool = False,
    ) -> Claims:
        """The claims that bind new work of this priority and length."""
        index = self.pool(pool)
        if not index.pending.waiters:
            return NO_CLAIMS
        rank = Rank(priority, duration_ms, preemptible, evicts or index.ledger.policy.auto_preempt)
        if index.pending.has_above(priority):
            return self.queue_plan(pool).binding_claims(rank)
        return binding_claims(stored_claims(self.state, pool), rank)

    def claims_on(self, request: Request, window: Window) -> Claims:
        preemptible, evicts = request.gang.preemptible, request.when_full == "preempt"
        return self.claims(
            request.scope, request.priority, window.duration_ms, preemptible=preemptible, evicts=evicts
        )

    def claim_of(self, waiter: Queueable) -> Hold | None:
        found = self.pool(waiter.scope).searches.last((waiter.owner, "claim"))
        return waiter.claim or (found.hold if found else None)

    def ledger(self, pool: str, claims: Claims = NO_CLAIMS) -> ScoredLedger:
        """A pool's ledger, with these claims held too."""
        ledger = self.pool(pool).ledger
        return ledger.under(claims) if claims else ledger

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
        # A row that is live, and not in memory, has been deleted by this batch.
        rows = journal.read(self.connection, record_type, stored)
        return found | {key: record for key, record in rows.items() if record.retired_ms is not None}

    def booking(self, record_type: type[B], key: str) -> B:
        """A booking that the caller may see. Another tenant's is as absent as one that never was."""
        booking = self.find(record_type, key)
        if not (
            booking and self.caller.reaches(booking.pool) and self.may_read(booking.tenant, booking.open_to)
        ):
            raise NotFoundError(f"There is no {record_type.KIND} {quoted(key)}; check the id.")
        return booking

    def may_read(self, tenant: str, open_to: Collection[str] = ()) -> bool:
        """Whether the caller may see a booking of this tenant."""
        return self.caller.sees(tenant) or self.is_open_to(open_to, self.caller.tenants)

    def is_open_to(self, open_to: Collection[str], tenants: Iterable[str]) -> bool:
        """Whether one of the tenants is named, or is beneath one that is."""
        return any(name in open_to for tenant in tenants for name in self.state.tenant_tree.path(tenant))

    def is_relocating(self, booking: Booking) -> bool:
        """Whether it may have yet to answer a change to one of its nodes. It must do so before it starts."""
        members = hold.placements if (hold := booking.hold) else ()
        return any((node := self.state.nodes.get(one.node)) and node.relocates_at_ms for one in members)

    def check_not_moving(self, booking: Booking) -> None:
        """Before a booking's hold is changed."""
        if booking.retired_ms is None and self.state.subpools.is_stale(booking):
            raise OverloadedError("Its parent has just moved or ended, and it is following; retry shortly.")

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
