"""The room that has been freed where DAGs are planned, and how far their tasks have been offered it.

These are hints, kept by each replica for itself: a wrong one costs a look that finds nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from app.ledger.model import Placement, Window
from app.ledger.times import FOREVER
from app.records.access import Tenant
from app.records.base import Booking, Record
from app.records.cluster import Node, Pool
from app.records.dags import Dag, Task, TaskKind
from app.records.waiters import Queueable

_ALWAYS = Window(0)
_MOST_CREDIT = 50_000, 20_000_000
_CREDIT_A_MS = 10, 100
"""In steps of about a microsecond: for sweeps after tasks' own changes, and for those after any other."""


@dataclass
class FreedRoom:
    """One scope's."""

    dags: dict[str, str | None] = field(default_factory=dict)
    """By id, and for one that learns its tenant."""
    ended: dict[str, list[int]] = field(default_factory=dict)
    """The DAGs that have the first call on it, each with the ordinals of its tasks that just finished."""
    nodes: dict[int, None] | None = None
    """The hashes of nodes' names, as far as they are known. None once it has been offered to start in."""
    searching: set[str] = field(default_factory=set)
    """The keys of tasks for which earlier room is sought in the background."""
    from_ms: int = FOREVER
    """Its earliest instant, since the last sweep began."""
    has_learned: bool = False
    unswept: list[tuple[str, int]] = field(default_factory=list)
    is_major: bool = False
    """Whether something other than tasks made the sweep necessary."""
    _credit: list[float] = field(default_factory=lambda: list(_MOST_CREDIT))

    @property
    def credit(self) -> float:
        return self._credit[self.is_major]

    @property
    def is_due(self) -> bool:
        needs_sweep = self.unswept or self.from_ms < FOREVER
        return self.nodes is not None or bool(self.ended or (needs_sweep and self.credit > 0))

    def add(self, window: Window, where: Iterable[Placement] = ()) -> None:
        self.from_ms, self.nodes = min(self.from_ms, window.start_ms), self.nodes or {}
        self.nodes.update((hash(placement.node), None) for placement in where)

    def earn(self, elapsed_ms: int) -> None:
        earned = zip(self._credit, _CREDIT_A_MS, _MOST_CREDIT, strict=True)
        self._credit = [min(credit + rate * elapsed_ms, most) for credit, rate, most in earned]

    def spend(self, steps: float) -> None:
        self._credit[self.is_major] -= steps
        self.is_major &= bool(self.unswept) or self.from_ms < FOREVER


class FreedRooms:
    def __init__(self) -> None:
        self._by_scope: dict[str, FreedRoom] = {}

    def of(self, scope: str) -> FreedRoom:
        return self._by_scope.get(scope) or FreedRoom()

    def has_work(self, scope: str) -> bool:
        freed = self._by_scope.get(scope)
        return freed is not None and (freed.is_due or bool(freed.searching))

    def earn(self, elapsed_ms: int) -> None:
        """Let time pass, which earns sweeps their credit."""
        for freed in self._by_scope.values() if elapsed_ms else ():
            freed.earn(elapsed_ms)

    def due(self) -> set[str]:
        """The scopes in which a sweep may go on."""
        return {scope for scope, freed in self._by_scope.items() if freed.is_due}

    def free(self, scope: str, window: Window = _ALWAYS) -> None:
        """Room has become free, or a claim has let go of it."""
        if freed := self._by_scope.get(scope):
            freed.add(window)
            freed.is_major = True

    def note(self, old: Record | None, new: Record | None, now_ms: int) -> None:
        """A record has been swapped."""
        if isinstance(old or new, Dag):
            self._note_dag(old if isinstance(old, Dag) else None, new if isinstance(new, Dag) else None)
        elif not self._by_scope:
            return
        elif isinstance(old, Booking):
            if freed := self._by_scope.get(old.scope):
                _note_booking(freed, old, new if isinstance(new, Booking) else None, now_ms)
        elif isinstance(new, Node) and not (isinstance(old, Node) and old.spec == new.spec):
            self.free(new.pool)
        elif isinstance(new, Pool | Tenant):
            for scope in self._by_scope:
                self.free(scope)
        elif isinstance(new, TaskKind) and new.learned_ms != (
            old.learned_ms if isinstance(old, TaskKind) else None
        ):
            for scope, freed in self._by_scope.items():
                if new.tenant in freed.dags.values():
                    self.free(scope)
                    freed.has_learned = True

    def _note_dag(self, old: Dag | None, new: Dag | None) -> None:
        if old and new and old.within == new.within:
            return
        if old:
            del (dags := self._by_scope[old.scope].dags)[old.id]
            if not dags:
                del self._by_scope[old.scope]
        if new:
            freed = self._by_scope.setdefault(new.scope, FreedRoom())
            freed.dags[new.id] = new.tenant if new.options.learn else None
            if not new.is_staged:  # it was read from the store, or has followed its parent
                freed.add(_ALWAYS)
                freed.has_learned |= new.options.learn


def _note_booking(freed: FreedRoom, old: Booking, new: Booking | None, now_ms: int) -> None:
    before, after, task = old.hold, new.hold if new else None, old if isinstance(old, Task) else None
    if task and new is None:
        freed.ended.setdefault(task.dag, []).append(task.ordinal)
    if new is None:  # even at its end, since a sweep may not have come to the tasks that could follow it
        freed.nodes = freed.nodes or {}
    if before is not None:
        start_ms, end_ms = before.window
        if after and after.placements == before.placements and after.window.start_ms <= start_ms:
            start_ms = max(start_ms, after.window.end_ms)
        if max(start_ms, now_ms) < end_ms:
            freed.add(Window(start_ms, end_ms), before.placements)
            freed.is_major |= task is None
    elif isinstance(old, Queueable) and old.waiter:  # it may have had a claim
        freed.add(_ALWAYS)
        freed.is_major = True
