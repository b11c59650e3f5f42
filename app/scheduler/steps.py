"""The bound on one request's searches. It counts steps, never time, so that answers are reproducible.

A step is about a microsecond of work. Searches charge for work before they do it.
"""

ON_WRITER = 10_000
"""What a request may spend while others wait for it."""
IN_FULL = 5_000_000
"""What it may spend on a snapshot, in a thread of its own."""


class StepBudget:
    def __init__(self, steps: int = IN_FULL) -> None:
        self.left = steps
        self.is_spent = False
        """Whether a search was cut short. If so, its None does not prove that nothing fits."""

    def spend(self, steps: int) -> bool:
        """Take the steps if that many are left. After one refusal every later call is refused too."""
        if self.is_spent or steps > self.left:
            self.left, self.is_spent = 0, True
            return False
        self.left -= steps
        return True
