"""The commands that wait for the writer. Tenants take turns, and one that floods is the one refused."""

import threading
import time
from collections import deque
from typing import Generic, TypeVar

from app.engine.caller import BERTH, Caller

T = TypeVar("T")
_DECISIONS_A_BATCH = 256
_FEW = 2
"""A tenant with more commands than this waiting at once is busy. Any other is quiet."""
_RECENT_SECONDS = 1
_CLUSTER = ""
"""The line of admins, agents, the extender and Berth itself. It is never slowed: heartbeats are in it."""
_UNHURRIED = "/unhurried"
"""The line of leases' holders. It is never slowed, and a rush of them gets nobody else refused."""


class Backlog(Generic[T]):
    """A line for each tenant. The event loop adds, and the writer's thread takes.

    A command waits for the batch before its own too. So while a quiet caller is about, a busy tenant gets
    only a few commands into each batch, which keeps batches short.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._length = 0
        self._lock = threading.Lock()
        self._lines: dict[str, deque[tuple[T, int]]] = {}
        """In the order of their turns. None is empty."""
        self._busy_until: dict[str, float] = {}
        self._quiet_until: dict[str, float] = {}
        """The latest last."""

    def __len__(self) -> int:
        return self._length

    def add(self, item: T, caller: Caller, decisions: int, unhurried: bool = False) -> T | None:
        """Returns the item to refuse if the backlog is full: the newest of the longest line."""
        name = caller.tenant if caller.role in ("scheduler", "viewer") else _CLUSTER
        name = _UNHURRIED if unhurried else name
        with self._lock:
            line = self._lines.get(name) or self._lines.setdefault(name, deque())
            line.append((item, decisions or 1))
            if caller is not BERTH and caller.role != "agent" and not unhurried:
                self._note(name, len(line))
            if self._length < self._limit:
                self._length += 1
                return None
            longest = max(self._lines, key=lambda other: (len(self._lines[other]), other == name))
            refused, _ = self._lines[longest].pop()
            if not self._lines[longest]:
                del self._lines[longest]
            return refused

    def take(self) -> list[T]:
        """The next batch: one from each line in turn, and few enough that the lock is never held for long."""
        batch: list[T] = []
        decisions = 0
        with self._lock:
            is_paced = next(reversed(self._quiet_until.values()), 0) > time.monotonic()
            turns = deque((name, 1) for name in self._lines)
            while turns and decisions < _DECISIONS_A_BATCH:
                name, turn = turns.popleft()
                line = self._lines.pop(name)
                item, its_decisions = line.popleft()
                batch.append(item)
                decisions += its_decisions
                if line:
                    self._lines[name] = line
                    if turn < _FEW or not is_paced or name in (_CLUSTER, _UNHURRIED):
                        turns.append((name, turn + 1))
            self._length -= len(batch)
        return batch

    def _note(self, name: str, waiting: int) -> None:
        now = time.monotonic()
        self._quiet_until.pop(name, None)
        if waiting > _FEW:
            self._busy_until[name] = now + _RECENT_SECONDS
        elif self._busy_until.get(name, 0) < now:
            self._quiet_until[name] = now + _RECENT_SECONDS
