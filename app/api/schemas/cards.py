"""A node's GPU cards."""

from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator, StrictBool, StrictInt, WithJsonSchema
from typing_extensions import TypedDict

from app.api.schemas.fields import Input, Text
from app.ledger import model as ledger
from app.ledger.amounts import GPU_MEMORY, parse_amount
from app.ledger.cards import read_profile
from app.records.cluster import CardOverride

_MOST_SLICES = 64


def _size(value: object) -> int:
    if size := parse_amount(GPU_MEMORY, value, "capacity"):
        return size
    raise ValueError("give a size above zero, or leave it out")


def _profile(text: str) -> str:
    read_profile(text)
    return text


def _uuid(text: str) -> str:
    if not text.isprintable() or "," in text or " " in text:
        raise ValueError("give a uuid as the driver prints it, with no comma or space")
    return text


CardSize = Annotated[
    int,
    PlainValidator(_size),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}], "examples": ["80Gi"]}),
]
CardText = Annotated[str, Field(min_length=1, max_length=256)]
_Uuid = Annotated[CardText, AfterValidator(_uuid)]


class InstanceInput(Input):
    """A MIG instance of a card."""

    profile: Annotated[CardText, AfterValidator(_profile)]
    """It is offered as one unit of `nvidia.com/mig-` and this."""
    uuid: _Uuid | None = None
    """What a launcher puts in `CUDA_VISIBLE_DEVICES`."""


class CardInput(Input):
    """A GPU card. Its position in the list is its index."""

    memory: CardSize | None = None
    """Its size; the node's `gpu_memory` by default."""
    model: CardText | None = None
    """What `gpu_model` matches; the node's label `model` by default."""
    uuid: _Uuid | None = None
    """What a launcher puts in `CUDA_VISIBLE_DEVICES`."""
    island: CardText | None = None
    """A name that the cards share which fast links join."""
    numa: Annotated[StrictInt, Field(ge=0, lt=2**31)] | None = None
    """Its NUMA node."""
    usable: StrictBool | None = None
    """True by default. A card that is not takes nothing new, and bookings that have not started leave it."""
    reason: Text | None = None
    """Why it is not usable."""
    instances: Annotated[list[InstanceInput], Field(max_length=_MOST_SLICES, fail_fast=True)] | None = None
    """Its MIG instances. A card that has any offers only those."""
    slices: Annotated[StrictInt, Field(ge=1, le=_MOST_SLICES)] | None = None
    """Its compute slices, 7 by default. An instance of N `g` counts as N of these of one `gpu`."""

    def to_card(self) -> ledger.Card:
        given = {name: value for name, value in self if value is not None}
        given["instances"] = tuple(
            ledger.Instance(instance.profile, instance.uuid) for instance in self.instances or ()
        )
        return ledger.Card(**given)

    def to_override(self) -> CardOverride:
        return CardOverride(tuple(sorted(self.model_fields_set)), self.to_card())


Cards = Annotated[list[CardInput], Field(max_length=4_096, fail_fast=True)]


class Instance(TypedDict):
    """A MIG instance of a card."""

    profile: str
    """It is offered as one unit of `nvidia.com/mig-` and this."""
    uuid: str | None
    """What a launcher puts in `CUDA_VISIBLE_DEVICES`."""


class Card(TypedDict):
    """A GPU card. Its position in the list is its index."""

    memory: int | None
    """Its size in bytes; null for the node's `gpu_memory`."""
    model: str | None
    """What `gpu_model` matches; null for the node's label `model`."""
    uuid: str | None
    """What a launcher puts in `CUDA_VISIBLE_DEVICES`."""
    island: str | None
    """A name that the cards share which fast links join."""
    numa: int | None
    """Its NUMA node."""
    usable: bool
    """Whether it takes new work."""
    reason: str | None
    """Why it is not usable."""
    instances: list[Instance]
    """Its MIG instances. A card that has any offers only those."""
    slices: int
    """Its compute slices. An instance of N `g` counts as N of these of one `gpu`."""


def show_card(card: ledger.Card) -> Card:
    return {
        "memory": card.memory,
        "model": card.model,
        "uuid": card.uuid,
        "island": card.island,
        "numa": card.numa,
        "usable": card.usable,
        "reason": card.reason,
        "instances": [{"profile": instance.profile, "uuid": instance.uuid} for instance in card.instances],
        "slices": card.slices,
    }
