"""The program that is to be sized, and the limits on it."""

import re
from collections import Counter
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError, WithJsonSchema

from app.api.findings import findings_of
from app.api.schemas.bounds import ITEM_BY_ITEM
from app.api.schemas.fields import Input, Text
from app.errors import Finding, InvalidRequestError, quoted
from app.ledger.amounts import MEMORY, parse_amount
from app.ledger.times import parse_duration
from app.sizing.program import Block, Plan, Slot, slots_of

_PLANS_A_SLOT = 10
_MOST_SECONDS = 10**15
_MOST_RUNS = 10**15
_KIND_IN_A_PATH = re.compile(r"(?<=\d)\.(step|for|while|if|function)\b")
_NUMBER_OR_TEXT = WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]})


def _read_seconds(given: object) -> float:
    """An estimate is not rounded to the millisecond, as a loop may multiply it by millions."""
    if isinstance(given, bool) or not isinstance(given, int | float):
        return parse_duration(given) / 1000
    if not 0 <= given <= _MOST_SECONDS:
        raise ValueError(f"give 0 to {_MOST_SECONDS:.0e} seconds")
    return float(given)


Memory = Annotated[int, PlainValidator(partial(parse_amount, MEMORY, role="request")), _NUMBER_OR_TEXT]
Seconds = Annotated[float, PlainValidator(_read_seconds), _NUMBER_OR_TEXT]


class PlanInput(Input):
    """One way to run a step. The figures are your own estimates."""

    driver_memory: Memory = 0
    """What the driver's budget must cover."""
    worker_memory: Memory = 0
    """What each worker's budget must cover."""
    seconds: Seconds = 0
    """Time that more workers do not shorten."""
    map_seconds: Seconds = 0
    """Work that is divided among all the workers that fit."""
    reduce_seconds: Seconds = 0
    """Work that is divided among the reducers."""


class _BlockInput(Input):
    name: Text | None = None
    """What replies call it; its path by default."""


class _PlannedInput(_BlockInput):
    plans: Annotated[list[PlanInput], ITEM_BY_ITEM] = []
    """The ways in which its condition can run. Without any it costs nothing."""

    def _plans(self) -> tuple[Plan, ...]:
        return tuple(
            Plan(plan.driver_memory, plan.worker_memory, plan.seconds, plan.map_seconds, plan.reduce_seconds)
            for plan in self.plans
        )


class StepInput(_PlannedInput):
    """Work that takes the fastest of its plans that the memory allows."""

    kind: Literal["step"]
    """What this block is."""
    plans: Annotated[list[PlanInput], ITEM_BY_ITEM] = Field(min_length=1)
    """The ways in which it can run."""

    def to_block(self) -> Block:
        return Block(self.kind, self.name, self._plans())


class LoopInput(_PlannedInput):
    """A loop. The condition of a `for` runs once, and that of a `while` in every iteration."""

    kind: Literal["for", "while"]
    """What this block is."""
    iterations: float = Field(ge=0, le=_MOST_RUNS, strict=True)
    """How often its body is expected to run."""
    body: Annotated[list["BlockInput"], ITEM_BY_ITEM]
    """What it repeats."""

    def to_block(self) -> Block:
        return Block(self.kind, self.name, self._plans(), _blocks(self.body), self.iterations)


class BranchInput(_PlannedInput):
    """A choice of two ways. Both must be able to run, and each counts by its probability."""

    kind: Literal["if"]
    """What this block is."""
    probability: float = Field(0.5, ge=0, le=1, strict=True)
    """How likely `then` is."""
    then: Annotated[list["BlockInput"], ITEM_BY_ITEM] = []
    """What runs if the condition holds."""
    otherwise: Annotated[list["BlockInput"], ITEM_BY_ITEM] = Field([], alias="else")
    """What runs if it does not."""

    def to_block(self) -> Block:
        then, otherwise = _blocks(self.then), _blocks(self.otherwise)
        return Block(self.kind, self.name, self._plans(), then, self.probability, otherwise)


class FunctionInput(_BlockInput):
    """Blocks that run once, where it stands. It has no slot of its own."""

    kind: Literal["function"]
    """What this block is."""
    body: Annotated[list["BlockInput"], ITEM_BY_ITEM]
    """What it runs."""

    def to_block(self) -> Block:
        return Block(self.kind, self.name, body=_blocks(self.body))


BlockInput = Annotated[StepInput | LoopInput | BranchInput | FunctionInput, Field(discriminator="kind")]
for _model in (LoopInput, BranchInput, FunctionInput):
    _model.model_rebuild()
_PROGRAM: TypeAdapter[list[BlockInput]] = TypeAdapter(Annotated[list[BlockInput], ITEM_BY_ITEM])


def read_slots(program: object, max_slots: int) -> list[Slot]:
    """The slots of a program that is still plain JSON. It is counted before it is validated."""
    _check_size(program, max_slots)
    try:
        slots = list(slots_of(_blocks(_PROGRAM.validate_python(program))))
    except ValidationError as error:
        faults = [{**fault, "loc": ("program", *fault["loc"])} for fault in error.errors(include_url=False)]
        findings = findings_of(faults, BlockInput)
        raise InvalidRequestError(
            [Finding(_KIND_IN_A_PATH.sub("", loc), why) for loc, why in findings]
        ) from None
    for slot in slots:
        if not slot.runs <= _MOST_RUNS:
            message = f"{quoted(slot.name)} runs over {_MOST_RUNS:.0e} times; give its loops fewer iterations"
            raise InvalidRequestError.at("program", message)
    return slots


def _blocks(blocks: list[BlockInput]) -> tuple[Block, ...]:
    return tuple(block.to_block() for block in blocks)


def _check_size(program: object, max_slots: int) -> None:
    limits = {"slots": max_slots, "functions": max_slots, "plans": max_slots * _PLANS_A_SLOT}
    counts: Counter[str] = Counter()
    bodies = [program]
    while bodies:
        body = bodies.pop()
        for block in body if isinstance(body, list) else ():
            fields = block if isinstance(block, dict) else {}
            counts["functions" if fields.get("kind") == "function" else "slots"] += 1
            counts["plans"] += len(plans) if isinstance(plans := fields.get("plans"), list) else 0
            bodies += [fields[name] for name in ("body", "then", "else") if name in fields]
            for noun, limit in limits.items():
                if counts[noun] > limit:
                    raise InvalidRequestError.at(
                        "program", f"a program has at most {limit:,} {noun}; split it"
                    )
