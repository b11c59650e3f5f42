"""The work that no command waits for, and how far it has come.

It is done as jobs: generators that pause when their turn is over, so that commands are let in. A job is a
hint, kept by each replica for itself. One that is lost begins again.
"""

from collections import deque
from collections.abc import Callable, Container, Generator
from dataclasses import dataclass, field
from typing import Any

from app.records.base import Due
from app.store.journal import Address

Job = Generator[None, Any, None]
"""It begins each step with `tx = yield`, since the next may be in another batch."""
Stage = Callable[[Any, str], Job]
"""One part of the scheduling pass, for a transaction and a scope."""


@dataclass
class Pass:
    """What is left of a scheduling pass in one scope."""

    due: set[Stage] = field(default_factory=set)
    paused: dict[Stage, Job] = field(default_factory=dict)
    setbacks: int = 0
    """How many turns a wake has kept from the last stages."""


@dataclass
class Agenda:
    woken: set[str] = field(default_factory=set)
    """The scopes in which something has changed since their last pass began."""
    passes: dict[str, Pass] = field(default_factory=dict)
    late_timers: deque[tuple[Due, Address]] = field(default_factory=deque)
    """Those that rang together, and that one turn had no time for."""
    takeovers: dict[str, int] = field(default_factory=dict)
    """The pools whose pass is up to another replica, and when to run one here in case that has stopped."""

    def take_over(self, now_ms: int, pools: Container[str]) -> None:
        """Only a batch calls this, so it never makes a read wait for the lock."""
        for pool in [pool for pool, due_ms in self.takeovers.items() if due_ms <= now_ms]:
            del self.takeovers[pool]
            if pool in pools:
                self.woken.add(pool)

    def __bool__(self) -> bool:
        return bool(self.woken or self.passes or self.late_timers)
