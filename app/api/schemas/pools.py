"""Pools and their availability."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, StrictBool, model_validator
from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.etags import Tagged, etag_of
from app.api.schemas.fields import (
    Duration,
    Figure,
    Input,
    InstantText,
    LabelKey,
    LimitAmounts,
    Numbers,
    Page,
    PositiveDuration,
    Replacement,
    fault,
    reject,
)
from app.engine.transaction import Transaction
from app.ledger.amounts import BUILT_IN, CARD, GPU, to_numbers
from app.ledger.model import Policy, QueueOrder, StrategyName
from app.ledger.times import seconds_or_none, to_seconds
from app.records.cluster import DEFAULT_POLICY
from app.records.reservations import Reservation
from app.service import pools


class QueuePolicy(TypedDict):
    """The order of a pool's queue, within a priority and a tenant's turn."""

    order: QueueOrder
    """By arrival, or the least work first."""
    patience: Figure | None
    """Seconds after which a request goes ahead of smaller ones; null if it never does."""
    half_life: Figure
    """Seconds after which past use counts half as much in a share; with 0, only what is held now counts."""
    weights: dict[str, float]
    """What each resource costs in a share; empty if the dominant resource counts."""


class Pool(Tagged):
    """A set of nodes with one policy."""

    name: str
    """Its name."""
    quantum: Numbers
    """The size of a slice of each resource that has one."""
    strategy: StrategyName
    """How it chooses among the nodes that fit."""
    shared: Numbers
    """Resources that belong to the pool and to no node."""
    default_duration: Figure | None
    """Seconds for which a reservation with no end is booked; null to use `max_duration`."""
    max_duration: Figure | None
    """The most seconds that a reservation or a task may hold; null for no limit."""
    auto_preempt: bool
    """Whether firm work that finds no free room evicts preemptible work unasked."""
    max_grace: Figure
    """The longest `grace` that may be asked for, in seconds."""
    queue: QueuePolicy
    """The order of its queue."""
    nodes: int
    """How many nodes it has."""
    capacity: Numbers
    """What all its nodes offer, in whole slices, and its shared resources."""
    free: Numbers
    """What its ready nodes have free now, and what is left of its shared resources."""
    queued: int
    """How many reservations wait in its queue."""
    waiting: int
    """The same, with the tasks and banks that wait there."""


class PoolPage(Page):
    """A page of pools."""

    items: list[Pool]
    """By name."""


class AvailabilityStep(TypedDict):
    """A stretch of time in which what is free does not change."""

    start: InstantText
    """When it begins."""
    end: InstantText | None
    """When it ends; null if never."""
    free: Numbers
    """Summed over the ready nodes, so one request may not be able to take it all."""


class Availability(Page):
    """A pool's free capacity over time."""

    items: list[AvailabilityStep]
    """In time order, with no gaps."""


_Weight = Annotated[float, Field(ge=0, le=1_000_000, strict=True)]


class QueuePolicyInput(Input):
    """The order of a pool's queue, within a priority and a tenant's turn."""

    order: QueueOrder = "arrival"
    """`smallest` serves the least work first: dominant share times duration, and open-ended requests last."""
    patience: Duration | None = None
    """A request that has waited longer goes ahead of smaller ones, by arrival."""
    half_life: Duration | None = None
    """Past use counts half as much in a share after this long; 7 days by default. 0 forgets it at once."""
    weights: Annotated[dict[LabelKey, _Weight], Field(max_length=64)] | None = None
    """What a core, a card, a GiB or a unit of each resource costs in a share, not the dominant one."""


class PoolInput(Replacement):
    """A pool's policy. A duration, `auto_preempt` or `queue` that is left out stays; null clears it."""

    REPLY = Pool
    KEPT: ClassVar[dict[str, tuple[str, ...]]] = {
        "default_duration": ("default_duration_ms",),
        "max_duration": ("max_duration_ms",),
        "auto_preempt": ("auto_preempt",),
        "max_grace": ("max_grace_ms",),
        "queue": ("queue_order", "patience_ms"),
        "queue.half_life": ("half_life_ms",),
        "queue.weights": ("share_weights",),
    }
    model_config = example({"quantum": {"memory": "1Gi"}, "strategy": "pack"})

    quantum: LimitAmounts | None = None
    """Requests round up to whole slices of this size, and nodes offer only whole slices."""
    strategy: StrategyName = "pack"
    """How to choose among the nodes that fit."""
    shared: LimitAmounts | None = None
    """Resources that belong to the pool, such as licences. Each member that asks takes its amount."""
    default_duration: PositiveDuration | None = None
    """What a reservation with no end gets. Without it, such a reservation gets `max_duration`."""
    max_duration: PositiveDuration | None = None
    """The longest hold of a reservation or a task, extensions included. Pods, banks and admins are exempt."""
    auto_preempt: StrictBool | None = None
    """Firm work that finds no free room evicts preemptible work, whatever its `when_full`."""
    max_grace: Duration | None = None
    """The longest `grace` that a preemptible reservation may ask for; 30 seconds by default."""
    queue: QueuePolicyInput | None = None
    """The order of the queue; by arrival by default. Its `half_life` and `weights` also stay if left out."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        quantum = self.quantum or {}
        faults = [
            fault("give a size above zero, or leave it out", "quantum", r) for r in quantum if not quantum[r]
        ]
        if CARD % (quantum.get(GPU) or 1):
            faults.append(fault("a slice must divide one card evenly, as 0.25 or 1 does", "quantum", GPU))
        faults += [
            fault("this belongs to nodes; share a resource of your own naming", "shared", r)
            for r in self.shared or ()
            if r in BUILT_IN
        ]
        if self.queue and self.queue.weights and not any(self.queue.weights.values()):
            faults.append(fault("give some resource a weight above zero", "queue", "weights"))
        reject(faults)
        return self

    def to_policy(self, old: Policy | None = None) -> Policy:
        queue = self.queue or QueuePolicyInput()
        policy = Policy(
            quantum=self.quantum or {},
            strategy=self.strategy,
            shared=self.shared or {},
            default_duration_ms=self.default_duration,
            max_duration_ms=self.max_duration,
            auto_preempt=bool(self.auto_preempt),
            max_grace_ms=DEFAULT_POLICY.max_grace_ms if self.max_grace is None else self.max_grace,
            queue_order=queue.order,
            patience_ms=queue.patience,
            half_life_ms=DEFAULT_POLICY.half_life_ms if queue.half_life is None else queue.half_life,
            share_weights=queue.weights or {},
        )
        return self.keeping(old, policy)


def show_pool(tx: Transaction, name: str) -> Pool:
    policy, nodes, capacity, free, waiting = pools.status(tx, name)
    return {
        "name": name,
        "quantum": to_numbers(policy.quantum.items()),
        "strategy": policy.strategy,
        "shared": to_numbers(policy.shared.items()),
        "default_duration": seconds_or_none(policy.default_duration_ms),
        "max_duration": seconds_or_none(policy.max_duration_ms),
        "auto_preempt": policy.auto_preempt,
        "max_grace": to_seconds(policy.max_grace_ms),
        "queue": {
            "order": policy.queue_order,
            "patience": seconds_or_none(policy.patience_ms),
            "half_life": to_seconds(policy.half_life_ms),
            "weights": policy.share_weights,
        },
        "nodes": nodes,
        "capacity": to_numbers(capacity.items()),
        "free": to_numbers(free.items()),
        "queued": tx.pool(name).pending.kinds[Reservation.KIND],
        "waiting": waiting,
        "etag": etag_of(policy),
    }
