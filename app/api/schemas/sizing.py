"""A request to size a program, and the configuration that it gets."""

from fractions import Fraction
from typing import NotRequired, Self

from pydantic import Field, SkipValidation, StrictBool, model_validator
from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.fields import Count, Input, Name, Numbers, fault, reject
from app.api.schemas.groups import Selector, Toleration, Tolerations, show_group
from app.api.schemas.programs import BlockInput, Memory
from app.ledger.amounts import MEMORY, MIB, Amounts, add_to, to_numbers
from app.ledger.model import DEFAULT_POOL, Group
from app.sizing import optimiser
from app.sizing.budgets import MemoryRules
from app.sizing.grids import GridName
from app.sizing.idle_pool import IdlePool

_DEFAULT_MIN_ALLOCATION_BYTES = 1024 * MIB
_EXAMPLE = {
    "program": [
        {
            "kind": "step",
            "name": "load",
            "plans": [
                {"driver_memory": "6Gi", "seconds": 40},
                {"worker_memory": "500Mi", "seconds": 20, "map_seconds": 900},
            ],
        }
    ]
}


class SizingRequest(Input):
    """A program, and the pool and rules to size it for."""

    model_config = example(_EXAMPLE)

    pool: Name = DEFAULT_POOL
    """The pool whose ready nodes it is to run on."""
    program: SkipValidation[list[BlockInput]]
    """Steps, loops, branches and functions, in the order in which they run."""
    grid: GridName = "hybrid"
    """Which heap sizes to try."""
    config: str | None = None
    """A configuration to cost in place of a search, such as `2048,1024,1536`."""
    min_allocation: Memory | None = None
    """Containers are multiples of this. By default the pool's memory quantum, or else 1Gi."""
    max_allocation: Memory | None = None
    """The largest container. By default the memory of the largest node."""
    sort_buffer: Memory = 0
    """What comes off a worker's heap for map work, before its budget is taken."""
    max_reducers: Count = 10
    """The most workers that share reduce work."""
    fixed_reducers: StrictBool = False
    """Divide reduce work by `max_reducers` even if fewer workers fit."""
    budget_ratio: float = Field(0.7, ge=0.01, le=1, strict=True)
    """The part of a heap that a plan may use."""
    container_ratio: float = Field(1.5, ge=1, le=10, strict=True)
    """A container's size over its heap's. The overhead is never more than 2Gi."""
    selector: Selector | None = None
    """Labels that a node must have: a value, or a list of values."""
    tolerations: Tolerations | None = None
    """The taints that the program accepts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        faults = [
            fault("give a size above zero, or leave it out", name)
            for name in ("min_allocation", "max_allocation")
            if getattr(self, name) == 0
        ]
        if self.min_allocation and self.max_allocation and self.min_allocation > self.max_allocation:
            faults.append(fault("give at least `min_allocation`", "max_allocation"))
        reject(faults)
        return self

    def to_rules(self, pool: IdlePool) -> MemoryRules:
        return MemoryRules(
            self.min_allocation or pool.policy.quantum.get(MEMORY, _DEFAULT_MIN_ALLOCATION_BYTES),
            self.max_allocation or pool.largest_memory_bytes,
            self.sort_buffer,
            Fraction(repr(self.budget_ratio)),  # the decimal that was written
            Fraction(repr(self.container_ratio)),
        )


class SizedSlot(TypedDict):
    """How one step or condition runs."""

    name: str
    """The block's name, or else its path."""
    worker_memory: int
    """Each worker's heap, in bytes."""
    workers: int
    """How many run at once; 0 if the plan needs only the driver."""
    plan: int | None
    """The position of its plan, from 0; null for a condition that has none."""
    seconds: float
    """The time of one run."""
    runs: float
    """How often it is expected to run."""


class SizedGroup(TypedDict):
    """One member on each of some nodes."""

    name: str
    """`driver`, or `workers-1` and so on."""
    count: int
    """How many members it has."""
    resources: Numbers
    """The driver's container, or the most that any slot's workers take on the node."""
    nodes: list[str]
    """Its nodes."""
    apart: NotRequired[str]
    """`node`, if it has several members."""
    selector: NotRequired[dict[str, list[str]]]
    """As in the request."""
    tolerations: NotRequired[list[Toleration]]
    """As in the request."""


class SizedReservation(TypedDict):
    """A body for `POST /v1/reservations`, which the idle pool admits."""

    pool: str
    """The pool that was sized for."""
    groups: list[SizedGroup]
    """The driver, and then the workers."""


class Sizing(TypedDict):
    """A configuration, its estimated time, and what to reserve for it."""

    config: str
    """Heaps in whole MB, comma separated: the driver's, then each slot's."""
    driver_memory: int
    """The driver's heap, in bytes."""
    slots: list[SizedSlot]
    """Depth first, with a condition ahead of its children."""
    max_worker_memory: int
    """The largest heap of any slot, in bytes; 0 without slots."""
    seconds: float
    """The program's expected time: each slot's `seconds` times its `runs`."""
    reserved: Numbers
    """What the reservation holds in all."""
    reservation: SizedReservation
    """What to book."""


def show_sizing(pool: str, sizing: optimiser.Sizing) -> Sizing:
    reserved: Amounts = {}
    for group in sizing.groups:
        add_to(reserved, dict(group.demand.resources), group.count)
    return {
        "config": str(sizing.config),
        "driver_memory": sizing.config.driver_mb * MIB,
        "slots": [
            {
                "name": choice.slot.name,
                "worker_memory": choice.worker_mb * MIB,
                "workers": choice.workers,
                "plan": choice.plan,
                "seconds": choice.seconds,
                "runs": choice.slot.runs,
            }
            for choice in sizing.choices
        ],
        "max_worker_memory": max(sizing.config.workers_mb, default=0) * MIB,
        "seconds": sizing.seconds,
        "reserved": to_numbers(reserved.items()),
        "reservation": {"pool": pool, "groups": [_as_request(group) for group in sizing.groups]},
    }


def _as_request(group: Group) -> SizedGroup:
    shown = show_group(group)
    request = SizedGroup(
        name=group.name, count=group.count, resources=shown["resources"], nodes=list(group.demand.nodes)
    )
    if group.apart:
        request["apart"] = group.apart
    if shown["selector"]:
        request["selector"] = shown["selector"]
    if shown["tolerations"]:
        request["tolerations"] = shown["tolerations"]
    return request
