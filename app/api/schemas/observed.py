"""What an outside scheduler has already given to its jobs."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from app.api.schemas.descriptions import example
from app.api.schemas.fields import Input, Instant, Labels, Name, RequestAmounts, Text, User, fault, reject
from app.ledger.amounts import GPU, GPU_MEMORY
from app.ledger.model import DEFAULT_POOL, DEFAULT_TENANT
from app.ledger.times import FOREVER
from app.service.observed import Member, Observation


class ObservedPlacement(Input):
    """What a job holds on one node."""

    node: Name
    """The node's name."""
    resources: RequestAmounts | None = None
    """All that it holds there, but for cards."""
    gpu_indexes: Annotated[list[Annotated[StrictInt, Field(ge=0)]], Field(max_length=1_024)] = []
    """The whole cards that it holds."""
    exclusive: StrictBool = False
    """Whether it holds the whole node."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.resources and (GPU in self.resources or GPU_MEMORY in self.resources):
            reject([fault("name the cards in `gpu_indexes` instead", "resources")])
        if not (self.exclusive or self.gpu_indexes or any((self.resources or {}).values())):
            reject([fault("give `resources` or `gpu_indexes`, or set `exclusive`", "resources")])
        return self


class ObservedHold(Input):
    """One job, or one reservation, of the outside scheduler."""

    id: Name | None = None
    """A live reservation to correct. It keeps its name, owner and labels. Without it, one is made."""
    name: Text | None = None
    """A name to find it by."""
    tenant: Name = DEFAULT_TENANT
    """Whom it is charged to. No limit of theirs refuses it."""
    user: User | None = None
    """The person that it is for."""
    labels: Labels | None = None
    """Labels to find it by."""
    start: Instant | None = None
    """Now by default, and at the earliest."""
    end: Instant | None = None
    """Open-ended by default, and if it lies past the horizon."""
    placements: Annotated[list[ObservedPlacement], Field(min_length=1, max_length=100_000, fail_fast=True)]
    """One for each of its nodes."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({one.node for one in self.placements}) < len(self.placements):
            reject([fault("list each node once", "placements")])
        return self

    def to_observation(self) -> Observation:
        members = tuple(
            Member(one.node, one.resources or {}, tuple(sorted(set(one.gpu_indexes))), one.exclusive)
            for one in self.placements
        )
        end_ms = FOREVER if self.end is None else self.end
        return Observation(
            self.id, self.tenant, self.user, self.name, self.labels or {}, self.start, end_ms, members
        )


class ObservedHolds(Input):
    """What has changed in the outside scheduler. It takes effect as one step."""

    model_config = example({"holds": [], "ended": []})
    COUNTED: ClassVar[dict[str, str]] = {"holds": "max_batch_items", "ended": "max_batch_items"}

    pool: Name = DEFAULT_POOL
    """The pool of the nodes."""
    holds: list[ObservedHold] = []
    """Work that is running, or that the scheduler has promised room."""
    ended: list[Name] = []
    """The ids of reservations to release. One that is unknown or has ended is passed over."""
    reason: Text | None = None
    """The `reason` that those are to show."""
