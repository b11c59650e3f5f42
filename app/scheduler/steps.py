"""The bound on one request's searches. It counts steps, never time, so that answers are reproducible.

A step is about a microsecond of work. Searches charge for work before they do it.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from app.ledger.arrays import Ints

ON_WRITER = 10_000
"""What a request may spend while others wait for it."""
IN_FULL = 8_000_000
"""What it may spend on a snapshot, in a thread of its own."""
STEPS_A_SIMULATED_MEMBER = 60
"""To take a member's hold out of the ledger for a search, and to put it back."""
_SMALL = IN_FULL // 8


class OutOfStepsError(Exception):
    """Unwinds a search whose budget is spent. It never leaves the scheduler."""


class StepBudget:
    def __init__(self, steps: int = IN_FULL) -> None:
        self.left = steps
        self.is_spent = False
        """Whether a search was cut short. If so, its None does not prove that nothing fits."""
        self.is_small = steps < _SMALL
        """A small budget runs out where the solver would start, so that the request is run again in full."""
        self.failures: dict[Hashable, tuple[Ints, bool]] = {}
        """By groups and nodes: the free capacity in which the solver last failed, and whether by proof."""

    @property
    def is_low(self) -> bool:
        """Whether a full budget is down to what is kept for finishing and for the explanation."""
        return not self.is_small and self.left < 2 * _SMALL

    def spend(self, steps: int) -> bool:
        """Take the steps if that many are left. After one refusal every later call is refused too."""
        if self.is_spent or steps > self.left:
            self.left, self.is_spent = 0, True
            return False
        self.left -= steps
        return True

    def charge(self, steps: int) -> None:
        """As `spend`, from deep inside a search."""
        if not self.spend(steps):
            raise OutOfStepsError

    @contextmanager
    def optional(self) -> Iterator["StepBudget"]:
        """For improving on an answer. A full budget lends as to the solver; a small one is spent as usual."""
        if self.is_small:
            yield self
        else:
            with self.for_solver() as part:
                yield part

    @contextmanager
    def for_solver(self) -> Iterator["StepBudget"]:
        """Half of what is left, or nothing if that is low. Running out of it only ends the block."""
        if self.is_small:
            self.charge(self.left + 1)
        allowed = 0 if self.is_low else self.left // 2
        part = StepBudget(allowed)
        try:
            yield part
        except OutOfStepsError:
            pass
        finally:
            self.left -= allowed - part.left
