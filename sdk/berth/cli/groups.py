"""Options that commands share as a group: a function takes them, and the command gets what it returns."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """Marks a parameter, as in `Annotated[Document, Group(read)]`."""

    read: Callable[..., object]


def grouped(function: Callable[..., T]) -> Callable[..., T]:
    """Put each group's options in the place of its parameter. A group may have groups of its own."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Callable[..., object]] = {}
    for each in inspect.signature(function).parameters.values():
        if isinstance(group := getattr(each.annotation, "__metadata__", [None])[0], Group):
            groups[each.name] = grouped(group.read)
            parameters += inspect.signature(groups[each.name]).parameters.values()
        else:
            parameters.append(each.replace(kind=each.KEYWORD_ONLY))

    def run(**given: Any) -> T:
        for name, read in groups.items():
            given[name] = read(**{option: given.pop(option) for option in inspect.signature(read).parameters})
        return function(**given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
