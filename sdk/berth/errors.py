"""All that the package raises."""

from collections.abc import Callable
from typing import TypeVar

from berth.models import Problem

T = TypeVar("T")


class BerthError(Exception):
    problem: Problem | None = None
    """The service's own account, where it gave one."""

    @property
    def code(self) -> str | None:
        return self.problem.code if self.problem else None

    @property
    def transient(self) -> bool:
        """Whether the cause is the service's condition, and not the request."""
        return isinstance(self, Unavailable) or self.code == "overloaded"


class Refused(BerthError):
    """A 4xx answer. Branch on `code`."""

    problem: Problem

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return self.problem.detail


class Unavailable(BerthError):
    """No answer, or a 5xx, after the retries. A change may or may not have been made."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


class HoldLost(BerthError):
    """A booking ended or never began, so its work must not run. `state` is its last known state."""

    def __init__(self, message: str, state: str | None = None) -> None:
        super().__init__(message)
        self.state = state


class InvalidArgument(BerthError, ValueError):
    """Something that cannot be sent at all."""


def found(read: Callable[[str], T], name: str) -> T | None:
    """What `read` gives for the name, or None if there is no such thing."""
    try:
        return read(name)
    except Refused as error:
        if error.code != "not_found":
            raise
    return None
