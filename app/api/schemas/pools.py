"""Pools and their availability."""

from typing import ClassVar, Self

from pydantic import ConfigDict, model_validator
from typing_extensions import TypedDict

from app.api.schemas.descriptions import documented
from app.api.schemas.fields import InstantText, LimitAmounts, Numbers, Replacement, fault, reject
from app.engine.transaction import Transaction
from app.ledger.amounts import BUILT_IN, CARD, GPU, to_numbers
from app.ledger.model import Policy, StrategyName
from app.ledger.readings import pool_capacity, pool_free


@documented
class Pool(TypedDict):
    """A set of nodes with one policy."""

    name: str
    """Its name."""
    quantum: Numbers
    """The size of a slice of each resource that has one."""
    strategy: StrategyName
    """How it chooses among the nodes that fit."""
    shared: Numbers
    """Resources that belong to the pool and to no node."""
    nodes: int
    """How many nodes it has."""
    capacity: Numbers
    """What all its nodes offer, in whole slices, and its shared resources."""
    free: Numbers
    """What its ready nodes have free now, and what is left of its shared resources."""
    queued: int
    """How many requests wait in its queue."""


@documented
class PoolPage(TypedDict):
    """A page of pools."""

    items: list[Pool]
    """By name."""
    next: str | None
    """The cursor of the next page; null on the last."""


@documented
class AvailabilityStep(TypedDict):
    """A stretch of time in which what is free does not change."""

    start: InstantText
    """When it begins."""
    end: InstantText | None
    """When it ends; null if never."""
    free: Numbers
    """Summed over the ready nodes, so one request may not be able to take it all."""


@documented
class Availability(TypedDict):
    """A pool's free capacity over time."""

    items: list[AvailabilityStep]
    """In time order, with no gaps."""
    next: str | None
    """The cursor of the next page; null on the last."""


class PoolInput(Replacement):
    """A pool's policy."""

    READ_ONLY: ClassVar[frozenset[str]] = frozenset(("name", "nodes", "capacity", "free", "queued"))
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"quantum": {"memory": "1Gi"}, "strategy": "pack"}]}
    )

    quantum: LimitAmounts | None = None
    """Requests round up to whole slices of this size, and nodes offer only whole slices."""
    strategy: StrategyName = "pack"
    """How to choose among the nodes that fit."""
    shared: LimitAmounts | None = None
    """Resources that belong to the pool, such as licences. Each member that asks takes its amount."""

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
        reject(faults)
        return self

    def to_policy(self) -> Policy:
        return Policy(self.quantum or {}, self.strategy, self.shared or {})


def show_pool(tx: Transaction, name: str) -> Pool:
    ledger = tx.ledger(name)
    return {
        "name": name,
        "quantum": to_numbers(ledger.policy.quantum.items()),
        "strategy": ledger.policy.strategy,
        "shared": to_numbers(ledger.policy.shared.items()),
        "nodes": len(ledger.fleet.columns),
        "capacity": to_numbers(pool_capacity(ledger).items()),
        "free": to_numbers(pool_free(ledger, tx.now_ms).items()),
        "queued": tx.pool(name).pending.length,
    }
