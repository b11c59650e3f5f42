"""Requests to make, change and release reservations."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, SkipValidation, StrictBool, StrictInt, model_validator
from pydantic_core import InitErrorDetails

from app.api.schemas.bounds import ITEM_BY_ITEM
from app.api.schemas.descriptions import example
from app.api.schemas.fields import (
    Count,
    Duration,
    Input,
    Instant,
    Labels,
    Name,
    PositiveDuration,
    Priority,
    RequestAmounts,
    Text,
    User,
    fault,
    reject,
)
from app.api.schemas.groups import GroupFields, GroupInput
from app.engine.caller import Caller
from app.errors import InvalidRequestError
from app.ledger.model import DEFAULT_POOL, Gang, Group
from app.records.parents import Within
from app.records.requests import Alternative, CountRange, DurationRange, OnNodeLoss, Request, WhenFull
from app.service.reservations.amendment import Amendment
from app.settings import Limits

MOST_ALTERNATIVES = 8
Member = Annotated[StrictInt, Field(ge=0, lt=2**53)]


class GangFields(GroupFields):
    groups: Annotated[list[GroupInput], Field(min_length=1), ITEM_BY_ITEM] | None = None
    """A gang, which is booked whole or not at all."""

    def gang_faults(self) -> list[InitErrorDetails]:
        if self.groups is None:
            return self.group_faults()
        faults = [
            fault("put this inside a group, or leave out `groups`", name)
            for name in GroupFields.model_fields
            if getattr(self, name)
        ]
        for position, group in enumerate(self.groups):
            faults += group.group_faults("groups", position)
            if group.min_count and len(self.groups) > 1:
                faults.append(
                    fault("only a reservation of one group takes this", "groups", position, "min_count")
                )
        if len(self._named_groups()) < len(self.groups):
            faults.append(fault("give each group a name of its own", "groups"))
        return faults

    def _named_groups(self) -> dict[str, GroupFields]:
        lone = len(groups := self.groups or ()) == 1
        return {group.name or ("main" if lone else f"group-{n}"): group for n, group in enumerate(groups)}

    def to_groups(self) -> tuple[Group, ...]:
        if self.groups is None:
            return (self.to_group("main"),)
        return tuple([group.to_group(name) for name, group in self._named_groups().items()])


class AlternativeInput(GangFields):
    """One way to meet a request: one group's fields, or a gang as `groups`."""

    name: Name | None = None
    """The name of its one group; `main` by default."""
    duration: PositiveDuration | None = None
    """How long this one lasts; as the request says by default."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        misplaced = [fault("put this inside a group", "name")] if self.name and self.groups else []
        reject(self.gang_faults() + misplaced)
        return self

    def to_alternative(self) -> Alternative:
        return Alternative((self.to_group(self.name),) if self.name else self.to_groups(), self.duration)


class ReservationRequest(GangFields):
    """One group's fields at the top level, or a gang as `groups`; and when and how to book it."""

    model_config = example({"resources": {"cpu": 2, "memory": "4Gi"}})
    COUNTED: ClassVar[dict[str, str]] = {"groups": "max_reservation_members"}

    name: Text | None = None
    """A name to find it by. It need not be unique."""
    pool: Name = DEFAULT_POOL
    """The pool to book in."""
    tenant: Name | None = None
    """Whom it is for; the token's own tenant by default."""
    user: User | None = None
    """The person that it is for; the token's own user by default."""
    labels: Labels | None = None
    """Labels to find it by."""
    alternatives: (
        Annotated[list[AlternativeInput], Field(min_length=1, max_length=MOST_ALTERNATIVES)] | None
    ) = None
    """In place of the groups. The first that fits is booked or, after a wait, the first that can start."""
    start: Instant | None = None
    """Now by default."""
    duration: PositiveDuration | None = None
    """How long it lasts; open-ended by default."""
    end: Instant | None = None
    """In place of `duration`."""
    min_duration: PositiveDuration | None = None
    """Book the longest window that is free at its start, from this up to `duration`, `end` or no end."""
    when_full: WhenFull = "reject"
    """`reject`: at `start` or never. `later`: the earliest start. `queue`: wait. `preempt`: may evict."""
    deadline: Instant | None = None
    """With `later` or `queue`: it must end by then."""
    queue_timeout: PositiveDuration | None = None
    """A request that is still queued after this long expires."""
    ttl: PositiveDuration | None = None
    """Once active, it expires unless it is renewed within this time."""
    priority: Priority = 0
    """Higher is served first."""
    preemptible: StrictBool = False
    """Whether it may be evicted. Such work can borrow past its tenant's quota."""
    grace: Duration | None = None
    """With `preemptible`: the least notice that it gets once active, up to the pool's `max_grace`."""
    on_node_loss: OnNodeLoss = "keep"
    """Whether members on a node that goes down keep their hold, or are placed anew."""
    open_to: Annotated[list[Name], Field(min_length=1, max_length=1_024, fail_fast=True)] | None = None
    """Makes it a parent: these tenants, and all beneath them, may read it and book inside it."""
    within: Name | None = None
    """The id of a parent to book inside. A series stands for its occurrence at `start`, or else the next."""

    @classmethod
    def check_counts(cls, body: object, limits: Limits) -> None:
        super().check_counts(body, limits)
        ways = body.get("alternatives") if isinstance(body, dict) else None
        if not isinstance(ways, list):
            return
        gangs = (way.get("groups") for way in ways if isinstance(way, dict))
        if sum(len(groups) for groups in gangs if isinstance(groups, list)) > (
            limit := limits.max_reservation_members
        ):
            raise InvalidRequestError.at("alternatives", f"give at most {limit} groups in all")

    @model_validator(mode="after")
    def _check(self) -> Self:
        faults = self._form_faults()
        if self.duration is not None and self.end is not None:
            faults.append(fault("give `duration` or `end`, not both", "end"))
        if self.deadline is not None and self.when_full not in ("later", "queue"):
            faults.append(fault("a deadline needs `when_full` to be `later` or `queue`", "deadline"))
        if self.deadline is not None and self._is_open_ended():
            faults.append(fault("open-ended work meets no deadline; give a `duration`", "deadline"))
        if self.grace and not self.preemptible:
            faults.append(fault("only `preemptible` work is evicted, so only it takes a grace", "grace"))
        reject(faults)
        return self

    def _is_open_ended(self) -> bool:
        if self.duration or self.end is not None or self.min_duration:
            return False
        return not (self.alternatives and all(way.duration for way in self.alternatives))

    def _form_faults(self) -> list[InitErrorDetails]:
        if self.groups is None and self.alternatives is None and not self.min_count:
            return self.group_faults()
        groups = [
            *(self.groups or ()),
            *(one for way in self.alternatives or () for one in (way, *(way.groups or ()))),
        ]
        min_count = self.min_count or any(group.min_count for group in groups)
        forms = {"min_count": min_count, "min_duration": self.min_duration, "alternatives": self.alternatives}
        if len(used := [name for name, value in forms.items() if value]) > 1:
            return [fault(f"give `{used[0]}` or `{used[1]}`, not both", used[1])]
        if self.alternatives is None:
            return self.gang_faults()
        beside = (name for name in GangFields.model_fields if getattr(self, name))
        return [fault("put this inside an alternative, or leave out `alternatives`", name) for name in beside]

    def to_request(self, caller: Caller) -> Request:
        alternatives = tuple(way.to_alternative() for way in self.alternatives) if self.alternatives else ()
        groups = alternatives[0].groups if alternatives else self.to_groups()
        min_count = (self.groups[0] if self.groups else self).min_count
        return Request(
            Gang(groups, caller.acting_for(self.tenant), self.preemptible, caller.user_for(self.user)),
            pool=self.pool,
            name=self.name,
            labels=self.labels or {},
            start_ms=self.start,
            duration_ms=self.duration,
            end_ms=self.end,
            when_full=self.when_full,
            deadline_ms=self.deadline,
            queue_timeout_ms=self.queue_timeout,
            ttl_ms=self.ttl,
            priority=self.priority,
            on_node_loss=self.on_node_loss,
            grace_ms=self.grace or 0,
            open_to=tuple(dict.fromkeys(self.open_to)) if self.open_to else (),
            within=Within(self.within) if self.within else None,
            count_range=CountRange(min_count, groups[0].count) if min_count else None,
            duration_range=DurationRange(self.min_duration) if self.min_duration else None,
            alternatives=alternatives,
        )


class ReservationPatch(Input):
    """A field that is absent is kept, and null clears it."""

    model_config = example({"duration": "8h"})

    start: Instant | None = None
    """Before it is active: a new start, with the same duration. Null is now."""
    end: Instant | None = None
    """A new end. Null is open-ended."""
    duration: PositiveDuration | None = None
    """A new total, from `start`. Null is open-ended."""
    ttl: PositiveDuration | None = None
    """A new ttl, counted from now."""
    resources: RequestAmounts | None = None
    """For a reservation of one group: all that each member is to take."""
    count: Count | None = None
    """For a reservation of one group: exactly this many members. Those that stay do not move."""
    drop: Annotated[list[Member], Field(min_length=1, max_length=100_000, fail_fast=True)] | None = None
    """In place of `count`: the numbers of the members to give up."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.count and self.drop:
            reject([fault("give `count` or `drop`, not both", "drop")])
        if self.duration is not None and self.end is not None:
            reject([fault("give `duration` or `end`, not both", "end")])
        return self

    def to_amendment(self) -> Amendment:
        given, change = self.model_fields_set, Amendment()
        if "start" in given:
            change["start_ms"] = self.start
        if "end" in given:
            change["end_ms"] = self.end
        if "duration" in given:
            change["duration_ms"] = self.duration
        if "ttl" in given:
            change["ttl_ms"] = self.ttl
        if "resources" in given:
            change["resources"] = self.resources or {}
        if self.count:
            change["count"] = self.count
        if self.drop:
            change["drop"] = sorted(set(self.drop))
        return change


class BatchRequest(Input):
    """Reservations to decide in order, each as if it were sent alone."""

    COUNTED: ClassVar[dict[str, str]] = {"requests": "max_batch_items"}

    requests: list[SkipValidation[ReservationRequest]]
    """A request that is not valid gets its own 422 among the results."""


class ReleaseRequest(Input):
    """Reservations to release."""

    COUNTED: ClassVar[dict[str, str]] = {"ids": "max_batch_items"}

    ids: list[Text]
    """Their ids."""
