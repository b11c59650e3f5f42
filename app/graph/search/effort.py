"""How much searching each effort buys. It is counted, never timed, so that plans are reproducible."""

from typing import Literal, NamedTuple

Effort = Literal["fast", "thorough"]


class Allowance(NamedTuple):
    work: int
    """In units of about one step of a timeline read."""
    orders: int
    """The most task orders to try, however cheap each is."""


ALLOWANCES: dict[Effort, Allowance] = {
    "fast": Allowance(work=30_000_000, orders=300),
    "thorough": Allowance(work=80_000_000, orders=30_000),
}
