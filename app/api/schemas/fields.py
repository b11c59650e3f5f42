"""Field types that many schemas share. What comes in is in base units and milliseconds once validated."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, ClassVar, NotRequired, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictInt,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import InitErrorDetails
from typing_extensions import TypedDict

from app.api.schemas.bounds import MOST_ENTRIES, check_width
from app.errors import InvalidRequestError, quoted
from app.ledger.amounts import Amounts, Number, Role, check_request, parse_amount
from app.ledger.names import LONGEST_NAME, check_name, check_user
from app.ledger.times import parse_duration, parse_instant
from app.settings import Limits

S = TypeVar("S", bound=Struct)
_MOST_FAULTY_AMOUNTS = 32
_AMOUNT = {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]}
_DURATION = WithJsonSchema(_AMOUNT | {"examples": ["1h30m"]})


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    COUNTED: ClassVar[dict[str, str]] = {}
    """Lists whose length a setting limits, and that setting."""

    _check_width = model_validator(mode="before")(staticmethod(check_width))

    @classmethod
    def check_counts(cls, body: object, limits: Limits) -> None:
        """Refuse a list past its limit before any of its items is validated."""
        for name, setting in cls.COUNTED.items():
            items = body.get(name) if isinstance(body, dict) else None
            if isinstance(items, list) and len(items) > (limit := getattr(limits, setting)):
                raise InvalidRequestError.at(name, f"give at most {limit} {name} at a time")


class Replacement(Input):
    """The body of a PUT. It ignores the read-only fields of its REPLY, so that one can be sent back."""

    REPLY: ClassVar[type]
    KEPT: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Fields that an older client does not know, each with the attributes in which it is stored.

    A body that leaves one out keeps its value, so that such a client cannot wipe it. Null clears it.
    `a.b` is a field inside another, which a null `a` clears too.
    """

    def keeping(self, old: S | None, new: S) -> S:
        """`new`, with what `old` has for each of the KEPT fields that this body leaves out."""
        if old is None:
            return new
        left_out = filter(self._leaves_out, self.KEPT)
        return replace(new, **{name: getattr(old, name) for field in left_out for name in self.KEPT[field]})

    def _leaves_out(self, field: str) -> bool:
        outer, _, name = field.rpartition(".")
        if outer and outer not in self.model_fields_set:
            return True
        body = getattr(self, outer) if outer else self
        return body is not None and name not in body.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _drop_read_only(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        read_only = cls.REPLY.__annotations__.keys() - cls.model_fields.keys()
        return {name: value for name, value in body.items() if name not in read_only}


def fault(message: str, *loc: str | int) -> InitErrorDetails:
    return InitErrorDetails(type="value_error", loc=loc, input=None, ctx={"error": message})


def reject(faults: list[InitErrorDetails]) -> None:
    """From inside a validator, report faults at paths below the value that it checks."""
    if faults:
        raise ValidationError.from_exception_data("Input", faults)


def read_amounts(role: Role, given: object, *, nullable: bool = False) -> Amounts:
    """With `nullable`, null is read as zero."""
    if not isinstance(given, dict) or len(given) > MOST_ENTRIES:
        raise ValueError('give an object of up to 4,096 amounts, such as {"cpu": 2, "memory": "4Gi"}')
    amounts, faults = {}, []
    for resource, value in given.items():
        try:
            if not 0 < len(resource) <= LONGEST_NAME:
                raise ValueError(f"a resource's name has 1 to {LONGEST_NAME} characters")
            amounts[resource] = 0 if nullable and value is None else parse_amount(resource, value, role)
        except ValueError as error:
            faults.append(fault(str(error), resource))
            if len(faults) == _MOST_FAULTY_AMOUNTS:
                break
    reject(faults)
    if role == "request":
        check_request(amounts)
    return amounts


def read_pairs(loc: str, texts: Iterable[str]) -> dict[str, str]:
    """A query's `key=value` pairs."""
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InvalidRequestError.at(loc, f"write {quoted(text)} as key=value")
        if pairs.setdefault(key, value) != value:
            raise InvalidRequestError.at(loc, f"give one value for {quoted(key)}")
    return pairs


def _positive_duration(value: object) -> int:
    if duration_ms := parse_duration(value):
        return duration_ms
    raise ValueError("give a duration above zero, or leave it out")


def _amounts_schema(example: dict[str, object], amount: dict[str, Any] = _AMOUNT) -> WithJsonSchema:
    return WithJsonSchema({"type": "object", "additionalProperties": amount, "examples": [example]})


Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME), AfterValidator(check_name)]
User = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME), AfterValidator(check_user)]
Text = Annotated[str, Field(max_length=1_024)]
LabelKey = Annotated[str, Field(min_length=1, max_length=320)]
Labels = Annotated[dict[LabelKey, Text], Field(max_length=1_024)]
Priority = Annotated[StrictInt, Field(ge=-(2**31), lt=2**31)]
Count = Annotated[StrictInt, Field(ge=1, lt=2**31)]

Instant = Annotated[
    int, PlainValidator(parse_instant), WithJsonSchema({"type": "string", "format": "date-time"})
]
Duration = Annotated[int, PlainValidator(parse_duration), _DURATION]
PositiveDuration = Annotated[int, PlainValidator(_positive_duration), _DURATION]

RequestAmounts = Annotated[
    Amounts, PlainValidator(partial(read_amounts, "request")), _amounts_schema({"cpu": 2, "memory": "4Gi"})
]
CapacityAmounts = Annotated[
    Amounts,
    PlainValidator(partial(read_amounts, "capacity")),
    _amounts_schema({"cpu": 64, "memory": "512Gi", "gpu": 8}),
]
CapacityChanges = Annotated[
    Amounts,
    PlainValidator(partial(read_amounts, "capacity", nullable=True)),
    _amounts_schema({"cpu": 32}, {"anyOf": [*_AMOUNT["anyOf"], {"type": "null"}]}),
]
LimitAmounts = Annotated[
    Amounts, PlainValidator(partial(read_amounts, "limit")), _amounts_schema({"gpu": 16})
]

InstantText = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Figure = Annotated[Number, WithJsonSchema({"type": "number"})]
Numbers = dict[str, Figure]
"""Amounts in a reply: plain numbers, in the unit that a bare number has."""


class Page(TypedDict):
    next: str | None
    """The cursor of the next page; null on the last."""


class Previewed(TypedDict):
    preview: NotRequired[str]
    """In a dry run: the `expect` that holds the same request to this outcome."""
