"""Where a queued reservation stands: its place, what it waits for, and when it should start."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from app.engine.claims import QueuePlan
from app.engine.transaction import Transaction
from app.ledger.model import Window
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.claims import binding
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import place
from app.scheduler.refusal import Reason
from app.scheduler.steps import ON_WRITER, StepBudget


class Standing(NamedTuple):
    position: int
    waiting_for: list[Reason]
    estimated_start_ms: int | None


class QueueReport:
    """Requests that are alike get one diagnosis between them."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._obstacles: dict[object, list[Reason]] = {}

    def of(self, reservation: Reservation) -> Standing:
        plan = self._tx.queue_plan(reservation.scope)
        position, window = plan.lineup.position(reservation.id), plan.window(reservation)
        key = (reservation.scope, reservation.gang, window)
        if key not in self._obstacles:
            self._obstacles[key] = self._waiting_for(reservation, window)
        return Standing(position + 1, self._obstacles[key], self._estimate_ms(plan, position))

    def in_order(self, pool: str) -> Iterator[Reservation]:
        """A pool's queue, from its front."""
        self._tx.pool(pool)
        plan = self._tx.queue_plan(pool)
        return map(plan.request, range(len(plan.lineup)))

    def _waiting_for(self, reservation: Reservation, window: Window) -> list[Reason]:
        """What the pool lacks for it or, if it would fit but for claims, `queue`."""
        ledger, gang = self._tx.ledger(reservation.scope), reservation.gang
        if place(ledger, gang, window, steps=StepBudget(ON_WRITER // 2)):
            return [Reason(reason="queue", nodes=len(ledger.fleet.columns))]
        reasons = refusal.insufficient(ledger, gang, window, None, steps=StepBudget(ON_WRITER)).facts[
            "reasons"
        ]
        return cast("list[Reason]", reasons) or [Reason(reason="capacity", nodes=len(ledger.fleet.columns))]

    def _estimate_ms(self, plan: QueuePlan, position: int) -> int | None:
        """Its claim's start. A request that waits for its own limits has none, and is looked at here."""
        reservation = plan.request(position)
        if claim := plan.claim_at(position):
            return claim.hold.window.start_ms if claim.has_start else None
        ahead = plan.claims_before(position)
        own = sum(claim.hold.tenant == reservation.tenant for claim in ahead)
        if plan.is_too_far_back(position) or plan.lineup.of_same_tenant(position)[:position].sum() > own:
            return None
        claims = binding((claim._replace(is_head=True) for claim in ahead), plan.rank(reservation))
        window, ledger = plan.window(reservation), self._tx.ledger(reservation.scope, claims)
        hold = place_earliest(
            ledger, reservation.gang, window.start_ms, window.duration_ms, steps=StepBudget(ON_WRITER)
        )
        return hold.window.start_ms if hold else None
