"""How much searching each effort buys. It is counted, never timed, so that plans are reproducible."""

from typing import Literal, NamedTuple

Effort = Literal["fast", "thorough"]


class Allowance(NamedTuple):
    work: int
    """In units of about one step of a timeline read."""
    orders: int
    """The most task orders to try, however cheap each is."""


def allowances(effort: Effort, tasks: int) -> list[Allowance]:
    """The stages of a search. `thorough` goes on from where `fast` ends, so its plan is never longer."""
    fast = Allowance(work=30_000_000, orders=300)
    thorough = Allowance(work=min(max(50_000_000, 200_000 * tasks), 1_000_000_000), orders=30_000)
    return [fast] if effort == "fast" else [fast, thorough]
