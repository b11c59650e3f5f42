"""A program as sizing sees it: blocks that flatten into slots, each with the plans that could run it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple


class Plan(NamedTuple):
    """One way to run a step, by its author's own estimates."""

    driver_bytes: int = 0
    worker_bytes: int = 0
    seconds: float = 0
    map_seconds: float = 0
    reduce_seconds: float = 0

    @property
    def uses_workers(self) -> bool:
        return bool(self.worker_bytes or self.map_seconds or self.reduce_seconds)


class Block(NamedTuple):
    kind: Literal["step", "for", "while", "if", "function"]
    name: str | None = None
    plans: tuple[Plan, ...] = ()
    """A step's plans, or those of a condition."""
    body: tuple["Block", ...] = ()
    repeats: float = 1
    """How often the body runs: a loop's iterations, or the probability of `then`."""
    otherwise: tuple["Block", ...] = ()


class Slot(NamedTuple):
    """A step or a condition. Each has a worker size of its own."""

    name: str
    plans: tuple[Plan, ...]
    """Empty for a condition that costs nothing."""
    runs: float = 1
    """How often it is expected to run."""


def slots_of(blocks: Sequence[Block], path: str = "program", runs: float = 1) -> Iterator[Slot]:
    """Depth first, with a condition ahead of its children. A slot with no name is called by its path."""
    for position, block in enumerate(blocks):
        here = f"{path}.{position}"
        if block.kind != "function":
            yield Slot(
                block.name or here, block.plans, runs * block.repeats if block.kind == "while" else runs
            )
        yield from slots_of(
            block.body, f"{here}.{'then' if block.kind == 'if' else 'body'}", runs * block.repeats
        )
        yield from slots_of(block.otherwise, f"{here}.else", runs * (1 - block.repeats))
