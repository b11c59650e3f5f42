"""Argo's `{{parameters}}` and loops, as far as they are known before the workflow runs."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from app.errors import InvalidRequestError, quoted
from app.formats.argo import schema
from app.formats.documents import read_json
from app.settings import Limits

PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_ITEM_FORMAT = re.compile(r"[^%]*%0?[0-9]{0,2}[dxXo][^%]*")
_CHARACTERS_A_TASK = 1_280
_WORKFLOW, _INPUT = "workflow.parameters.", "inputs.parameters."


class UnknownShapeError(ValueError):
    """The plan depends on something that the file does not hold, or that only the run will know."""


class Budget:
    """Bounds the work that yields no task: parameters that double at each level, loops of empty loops."""

    def __init__(self, limits: Limits) -> None:
        self._left = limits.max_body_bytes + _CHARACTERS_A_TASK * limits.max_dag_tasks
        self._most_tasks = limits.max_dag_tasks

    def spend(self, characters: int) -> None:
        self._left -= characters
        if self._left < 0:
            raise InvalidRequestError.at(
                "spec",
                f"the templates and parameters expand to too much for a DAG of at most {self._most_tasks:,} "
                "tasks; split it",
            )


@dataclass(slots=True)
class Scope:
    """What placeholders mean inside one call of a template. Values are worked out only if they are used."""

    budget: Budget
    workflow: Mapping[str, str]
    arguments: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    caller: "Scope | None" = None
    item: object = None
    inline: bool = False
    """An inline template is part of its caller's text, so it sees the caller's item and inputs too."""
    _inputs: dict[str, str | None] = field(default_factory=dict)

    def with_item(self, item: object) -> "Scope":
        return replace(self, item=item)

    def calling(self, arguments: Mapping[str, str], defaults: Mapping[str, str], *, inline: bool) -> "Scope":
        return Scope(self.budget, self.workflow, arguments, defaults, self, inline=inline)

    def fill(self, text: str) -> str:
        """The text with every placeholder that is known replaced; the others stay."""
        self.budget.spend(len(text))
        return PLACEHOLDER.sub(lambda match: self.value(match[1]), text)

    def fill_all(self, value: object) -> object:
        """A JSON value with all its text filled."""
        self.budget.spend(8)
        if isinstance(value, dict):
            return {self.fill(key): self.fill_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill_all(item) for item in value]
        return self.fill(value) if isinstance(value, str) else value

    def value(self, name: str) -> str:
        value = self._look_up(name)
        if value is None and self.inline and self.caller:
            return self.caller.value(name)
        value = f"{{{{{name}}}}}" if value is None else value
        self.budget.spend(len(value) + 32)
        return value

    def _look_up(self, name: str) -> str | None:
        if name.startswith(_WORKFLOW):
            return self.workflow.get(name.removeprefix(_WORKFLOW))
        if name.startswith(_INPUT):
            return self._input(name.removeprefix(_INPUT))
        if name.startswith("item.") and isinstance(self.item, dict):
            member = self.item.get(name.removeprefix("item."))
            return None if member is None else as_text(member)
        return as_text(self.item) if name == "item" and self.item is not None else None

    def _input(self, name: str) -> str | None:
        if name not in self._inputs:
            self._inputs[name] = None
            if self.caller and name in self.arguments:
                self._inputs[name] = self.caller.fill(self.arguments[name])
            elif name in self.defaults:
                self._inputs[name] = self.fill(self.defaults[name])
        return self._inputs[name]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def values_of(parameters: schema.Parameters) -> dict[str, str]:
    """Later ones win. One that comes from a ConfigMap or a person stays a placeholder."""
    values = {}
    for each in parameters.parameters:
        fallback = "{{valueFrom}}" if each.value_from else each.default
        if (value := fallback if each.value is None else each.value) is not None:
            values[each.name] = as_text(value)
    return values


def known(value: object, what: str) -> str:
    """The value's text, unless a placeholder is left in it."""
    text = as_text(value)
    if "{{=" in text:
        raise UnknownShapeError(
            f"{what} is {quoted(text)}, an expression that Argo works out at run time; give a plain value"
        )
    if "{{" in text:
        raise UnknownShapeError(
            f"{what} is {quoted(text)}, which is not known before run time; give a plain value"
        )
    return text


def whole_number(value: object, what: str) -> int:
    text = known(value, what).strip()
    if not _INTEGER.fullmatch(text):
        raise ValueError(f"{what} is {quoted(text)}; give a whole number of at most 18 digits")
    return int(text)


def loop_items(call: schema.Call, scope: Scope, limits: Limits) -> Sequence[object] | None:
    """What the call loops over, or None if it runs once. A sequence is a range, so it costs nothing yet."""
    if call.with_items:
        return call.with_items
    if not call.with_param:
        return None if call.with_sequence is None else _sequence(call.with_sequence, scope)
    text = scope.fill(call.with_param)
    with suppress(InvalidRequestError):
        if isinstance(items := read_json(text.encode(), limits), list):
            return items
    raise ValueError(f"withParam is {quoted(known(text, 'withParam'))}; give a JSON list")


def item_value(call: schema.Call, item: object, scope: Scope) -> object:
    """What `{{item}}` stands for."""
    if call.with_sequence and isinstance(item, int) and _ITEM_FORMAT.fullmatch(call.with_sequence.format):
        return scope.fill(call.with_sequence.format % item)
    return scope.fill_all(item)


def _sequence(sequence: schema.Sequence, scope: Scope) -> range:
    def number(value: object, name: str) -> int:
        return whole_number(scope.fill(as_text(value)), f"withSequence.{name}")

    if (sequence.count is None) == (sequence.end is None):
        raise ValueError("withSequence takes either `count` or `end`")
    start = number(sequence.start, "start")
    if sequence.end is not None:
        end = number(sequence.end, "end")
        return range(start, end + 1) if start <= end else range(start, end - 1, -1)
    if (count := number(sequence.count, "count")) < 0:
        raise ValueError("withSequence.count cannot be negative")
    return range(start, start + count)
