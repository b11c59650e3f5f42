"""What comparing a Job or a pod with its booking leaves to be done in the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from app.kubernetes.job import Job
from app.kubernetes.pod import Pod
from app.ledger.times import FOREVER


class Write(NamedTuple):
    """A patch or a deletion is made only to the version that was seen, so an old view does no harm."""

    verb: Literal["patch", "delete", "refresh"]
    target: Job | Pod
    patch: Mapping[str, Any] = {}


class Notice(NamedTuple):
    """An event, for `kubectl describe`. An object has one for each reason."""

    reason: Literal["Queued", "Admitted", "CannotRun", "NotChecked", "Degraded", "Stopped", "WriteFailed"]
    text: str
    position: int = 0
    """In the queue. The further back, the less often the event is brought up to date."""


@dataclass
class Outcome:
    writes: list[Write] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    due_ms: int = FOREVER
    """When it must be compared again, even if nothing has changed."""
    is_blocked: bool = False
    """It waits for something that no watch announces, and so is tried again now and then."""
    progress: tuple[int, int] | None = None
    """While some of its pods have yet to bind: how many have a member, and how many are bound."""
