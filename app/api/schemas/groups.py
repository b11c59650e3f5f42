"""What members ask for and what they are granted, for reservations and for tasks alike."""

from functools import lru_cache
from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import (
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import InitErrorDetails
from typing_extensions import TypedDict

from app.api.schemas.cards import CardSize
from app.api.schemas.fields import Count, Input, LabelKey, Name, Numbers, RequestAmounts, Text, fault, reject
from app.ledger import model
from app.ledger.amounts import GPU, GPU_MEMORY, Amounts, to_numbers
from app.ledger.cards import MIG, cards_under
from app.records.requests import CountRange


class TolerationInput(Input):
    """A taint that the work accepts."""

    key: LabelKey
    """The taint's key."""
    value: Text | None = None
    """The taint's value; any value if left out."""


def _as_one_fault(given: object, read: ValidatorFunctionWrapHandler) -> object:
    """Or each side of the union reports a fault of its own, at a path that is not in the body."""
    try:
        return read(given)
    except ValidationError:
        raise ValueError("give a string of up to 1,024 characters, or a list of 1 to 10,000 such") from None


_LabelValues = Text | Annotated[list[Text], Field(min_length=1, max_length=10_000, fail_fast=True)]
Selector = Annotated[
    dict[LabelKey, Annotated[_LabelValues, WrapValidator(_as_one_fault)]],
    Field(max_length=64, examples=[{"model": ["A100", "H100"]}]),
]
Near = Annotated[list[LabelKey], Field(max_length=8, examples=[["rack", "row"]])]
Tolerations = Annotated[list[TolerationInput], Field(max_length=256)]


def to_demand(
    resources: Amounts | None,
    selector: dict[str, str | list[str]] | None,
    tolerations: list[TolerationInput] | None,
    nodes: list[str] | None = None,
    exclusive: bool = False,
) -> model.Demand:
    return model.Demand.of(
        resources or {},
        selector and {key: [value] if isinstance(value, str) else value for key, value in selector.items()},
        [model.Toleration(toleration.key, toleration.value) for toleration in tolerations or ()],
        nodes or (),
        exclusive=exclusive,
    )


def to_near(labels: list[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(labels)) if labels else ()


class CardFields(Input):
    gpus_same: model.CardDomain | None = None
    """What each member's cards agree on: `island` for fast links between them, or `numa`."""
    gpu_model: Annotated[_LabelValues, WrapValidator(_as_one_fault)] | None = None
    """The model that its cards must be of, or a list of models."""
    min_gpu_memory: CardSize | None = None
    """The least size of each of its cards."""

    def with_card_rules(self, demand: model.Demand) -> model.Demand:
        """The demand with these fields, if it takes cards."""
        if self.gpu_model is None and not (self.gpus_same or self.min_gpu_memory):
            return demand
        models = [self.gpu_model] if isinstance(self.gpu_model, str) else self.gpu_model or ()
        ruled = replace(
            demand,
            gpus_same=self.gpus_same,
            gpu_models=tuple(sorted(set(models))),
            min_gpu_memory=self.min_gpu_memory or 0,
        )
        return ruled if demand.exclusive or demand.on_gpu_node or _kinds_of_card(demand) else demand

    def card_faults(self, demand: model.Demand) -> list[tuple[str, str]]:
        """Each of these fields that has no meaning for the demand, and what to change."""
        kinds = _kinds_of_card(demand)
        if self.gpus_same and kinds > 1:
            return [("gpus_same", "ask for whole cards or for one MIG profile, or leave this out")]
        if kinds or demand.exclusive or demand.on_gpu_node:
            return []
        given = (name for name in CardFields.model_fields if getattr(self, name) is not None)
        return [
            (name, "ask for `gpu`, `gpu_memory` or a MIG instance too, or leave this out") for name in given
        ]


def _kinds_of_card(demand: model.Demand) -> int:
    return sum(name in (GPU, GPU_MEMORY) or name.startswith(MIG) for name, _ in demand.resources)


class GroupFields(CardFields):
    resources: RequestAmounts | None = None
    """What each member takes on its node."""
    count: Count | None = None
    """How many members: 1, or for an `exclusive` group with `nodes` their number."""
    selector: Selector | None = None
    """Labels that a node must have: a value, or a list of values."""
    tolerations: Tolerations | None = None
    """The taints that it accepts."""
    nodes: Annotated[list[Name], Field(min_length=1, max_length=100_000, fail_fast=True)] | None = None
    """Only these nodes."""
    exclusive: StrictBool = False
    """Each member takes a whole node, the smallest that holds `resources`."""
    same: LabelKey | None = None
    """A label on which all members agree; `node` means the node itself."""
    apart: LabelKey | None = None
    """A label on which all members differ; `node` means the node itself."""
    near: Near | None = None
    """Labels from narrow to wide: one domain of the first that has room, or else as few as can be found."""
    min_count: Count | None = None
    """For a reservation of one group: book as many members as fit, from this up to `count`."""
    every_node: StrictBool = False
    """For admins: one member on each node that `selector` and `nodes` pick, whatever its state or taints."""

    @model_validator(mode="after")
    def _check_card_rules(self) -> Self:
        is_gang = getattr(self, "groups", None) or getattr(self, "alternatives", None)
        if not is_gang and (self.gpus_same or self.min_gpu_memory or self.gpu_model is not None):
            demand = to_demand(self.resources, None, None, exclusive=self.exclusive)
            reject([fault(message, name) for name, message in self.card_faults(demand)])
        return self

    @property
    def members(self) -> int:
        return self.count or (len(set(self.nodes)) if self.exclusive and self.nodes else 1)

    def group_faults(self, *loc: str | int) -> list[InitErrorDetails]:
        faults = []
        if not (self.exclusive or (self.resources and any(self.resources.values()))):
            faults.append(
                fault('ask for something, such as {"cpu": 1}, or set `exclusive`', *loc, "resources")
            )
        if self.every_node:
            given = (name for name in ("count", "min_count", "same", "apart") if getattr(self, name))
            faults += [
                fault("`every_node` is one member on each node; leave this out", *loc, name) for name in given
            ]
        elif self.min_count and self.min_count > self.members:
            faults.append(
                fault("give a `count` of at least this, as the most that it takes", *loc, "min_count")
            )
        return faults

    def to_group(self, name: str) -> model.Group:
        demand = to_demand(self.resources, self.selector, self.tolerations, self.nodes, self.exclusive)
        demand = self.with_card_rules(replace(demand, every_node=True) if self.every_node else demand)
        return model.Group(demand, self.members, name, self.same, self.apart, to_near(self.near))


class GroupInput(GroupFields):
    """Members of a gang that ask for the same thing."""

    name: Name | None = None
    """Its name in `placements`. A lone group is `main`; others are `group-0`, `group-1` and so on."""


class Toleration(TypedDict):
    """A taint that the work accepts."""

    key: str
    """The taint's key."""
    value: str | None
    """The taint's value; null for any."""


class Group(TypedDict):
    """A group, as it was asked for."""

    name: str
    """Its name in `placements`."""
    count: int
    """How many members it has or, with `min_count`, the most."""
    min_count: int | None
    """The fewest members that would do."""
    resources: Numbers
    """What each member asked for."""
    selector: dict[str, list[str]]
    """The values that each label may have."""
    tolerations: list[Toleration]
    """The taints that it accepts."""
    nodes: list[str] | None
    """The only nodes that it may use. With `every_node`, those that were picked."""
    every_node: bool
    """Whether it has one member on each of `nodes`, whatever its state or taints."""
    exclusive: bool
    """Whether each member takes a whole node."""
    same: str | None
    """The label on which its members agree."""
    apart: str | None
    """The label on which its members differ."""
    near: list[str]
    """The labels, from narrow to wide, by which its members keep close."""
    gpus_same: model.CardDomain | None
    """What each member's cards agree on."""
    gpu_model: list[str] | None
    """The models that its cards may be of."""
    min_gpu_memory: int | None
    """The least size of each of its cards, in bytes."""


class Placement(TypedDict):
    """Where one member sits, and what it was granted."""

    group: str
    """The member's group."""
    member: int
    """Its number in the booking, from 0. It never changes, and no later member is given it."""
    node: str
    """The node's name."""
    granted: Numbers
    """What it holds, after rounding. For a share of a card, `gpu` is that share."""
    quanta: dict[str, int]
    """How many slices it takes of each resource that has a quantum."""
    gpu_indexes: list[int]
    """Its cards on the node, from 0; for a MIG instance, its card. Empty where the kubelet picks them."""
    gpu_uuids: list[str]
    """The uuids of its cards and MIG instances; empty unless the node lists them all."""
    lost: bool
    """Whether its node is down."""


@lru_cache(maxsize=128)
def show_group(group: model.Group, counts: CountRange | None = None) -> Group:
    """Replies share the result, so it is not to be written to."""
    demand = group.demand
    return {
        "name": group.name,
        "count": counts.most if counts else group.count,
        "min_count": counts.least if counts else None,
        "resources": to_numbers(demand.resources),
        "selector": {key: list(values) for key, values in demand.selector},
        "tolerations": [
            {"key": toleration.key, "value": toleration.value} for toleration in demand.tolerations
        ],
        "nodes": list(demand.nodes) or None,
        "every_node": demand.every_node,
        "exclusive": demand.exclusive,
        "same": group.same,
        "apart": None if demand.every_node else group.apart,
        "near": list(group.near),
        "gpus_same": demand.gpus_same,
        "gpu_model": list(demand.gpu_models) or None,
        "min_gpu_memory": demand.min_gpu_memory or None,
    }


def show_placement(placement: model.Placement, member: int) -> Placement:
    if placement.unnamed:
        placement = replace(placement, cards=(), instances=(), uuids=())
    return {
        "group": placement.group,
        "member": member,
        "node": placement.node,
        "granted": to_numbers(placement.granted.items()),
        "quanta": placement.quanta,
        "gpu_indexes": cards_under(placement) if placement.instances else list(placement.cards),
        "gpu_uuids": list(placement.uuids),
        "lost": placement.lost,
    }
