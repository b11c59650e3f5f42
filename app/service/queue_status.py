"""Where a queued reservation stands: its place, what it waits for, and when it should start."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from typing_extensions import TypedDict

from app.engine.claims import QueuePlan
from app.engine.shares import Party
from app.engine.transaction import Transaction
from app.ledger.model import Gang, Window
from app.records.reservations import Reservation
from app.scheduler import refusal
from app.scheduler.claims import binding_claims
from app.scheduler.earliest import place_earliest
from app.scheduler.placement import place
from app.scheduler.refusal import Reason
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import tenants


class Turn(TypedDict):
    """Why a request has its place in the queue. Within a priority the lowest share goes first."""

    tenant_share: float
    """Its tenant's share of the pool, as in the tenant's `share`."""
    user_share: float
    """Its user's, which orders it within the tenant."""
    behind_priority: int
    """How many stand before it for their higher priority."""
    behind_share: int
    """How many of other tenants and users do, for their lower share or, at an equal one, by arrival."""
    behind_own: int
    """How many of its own user's do."""


class QueueStatus(NamedTuple):
    position: int
    waiting_for: list[Reason]
    estimated_start_ms: int | None
    turn: Turn


class QueueReport:
    """Requests that are alike get one diagnosis between them."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._obstacles: dict[object, list[Reason]] = {}

    def of(self, reservation: Reservation) -> QueueStatus:
        plan = self._tx.queue_plan(reservation.scope)
        position = plan.position(reservation.owner)
        window = plan.window(position)
        estimate_ms, claim = self._estimate_ms(plan, position), plan.claim_at(position)
        choices = reservation.request.choices(window.start_ms)
        choice = next((one for one in choices if claim and one.alternative == claim.alternative), choices[0])
        key = (reservation.scope, choice.gang, choice.window)
        if key not in self._obstacles:
            self._obstacles[key] = self._waiting_for(*key)
        return QueueStatus(
            position + 1, self._obstacles[key], estimate_ms, self._turn(plan, position, reservation)
        )

    def in_order(self, pool: str) -> Iterator[Reservation]:
        """A pool's queue, from its front. Tasks and banks wait between these."""
        order = self._tx.queue_plan(pool).order
        waiting = (self._tx.state.get(order[position]) for position in range(len(order)))
        return (one for one in waiting if isinstance(one, Reservation))

    def _turn(self, plan: QueuePlan, position: int, reservation: Reservation) -> Turn:
        tx, scope, tenant = self._tx, reservation.scope, reservation.tenant
        equals = plan.order.priorities[:position] == reservation.priority
        higher, own = (
            position - int(equals.sum()),
            int((equals & plan.order.of_same_user(position)[:position]).sum()),
        )
        return Turn(
            tenant_share=tenants.share(tx, scope, Party(tenant)),
            user_share=tenants.share(tx, scope, Party(tenant, "user", reservation.user)),
            behind_priority=higher,
            behind_share=position - higher - own,
            behind_own=own,
        )

    def _waiting_for(self, scope: str, gang: Gang, window: Window) -> list[Reason]:
        """What the pool lacks for it or, if it would fit but for claims, `queue`."""
        ledger = self._tx.ledger(scope)
        if place(ledger, gang, window, steps=StepBudget(ON_WRITER // 2)):
            return [Reason(reason="queue", nodes=len(ledger.fleet.columns))]
        reasons = refusal.insufficient(ledger, gang, window, None, steps=StepBudget(ON_WRITER)).facts[
            "reasons"
        ]
        return cast("list[Reason]", reasons) or [Reason(reason="capacity", nodes=len(ledger.fleet.columns))]

    def _estimate_ms(self, plan: QueuePlan, position: int) -> int | None:
        """Its claim's start. A request that waits for its own limits has none, and is looked at here."""
        request = plan.waiter(position).request
        if claim := plan.claim_at(position):
            return claim.hold.window.start_ms if claim.has_start else None
        ahead = plan.claims_before(position)
        own = sum(claim.hold.tenant == request.gang.tenant for claim in ahead)
        if plan.is_too_far_back(position) or plan.order.of_same_tenant(position)[:position].sum() > own:
            return None
        heads, rank = [claim._replace(is_head=True) for claim in ahead], plan.rank(position)
        starts_ms, steps = [], StepBudget(ON_WRITER)
        for _, gang, window in request.choices(plan.window(position).start_ms):
            claims = binding_claims(heads, rank._replace(duration_ms=window.duration_ms))
            ledger = self._tx.ledger(request.scope, claims)
            hold = place_earliest(ledger, gang, window.start_ms, window.duration_ms, steps=steps)
            if hold and ledger.spans(hold.window):
                starts_ms.append(hold.window.start_ms)
        return min(starts_ms, default=None)
