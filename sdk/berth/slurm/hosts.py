"""Bookings that a job names with `--comment=berth:ID`, or `berth:DAG/TASK`.

In a parent the job gets a booking of its own. In any other it takes part of what is held, and gets none.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, unquote

from berth.client import Client
from berth.errors import InvalidArgument, Refused, found
from berth.mirror import BookingPhase
from berth.models import Dag, Placement, Reservation, Task
from berth.slurm.bookings import CLUSTER
from berth.slurm.jobs import Share
from berth.slurm.shapes import Shape

PREFIX = "berth:"
_FRESH_SECONDS = 10
_TASK_PHASES = {"waiting": BookingPhase.PENDING, "ready": BookingPhase.ACTIVE, "running": BookingPhase.ACTIVE}


class Host(NamedTuple):
    tenant: str
    user: str | None
    pool: str
    is_parent: bool
    state: BookingPhase
    """PENDING, ACTIVE or ENDED."""
    end: float | None
    preempt_at: float | None
    grace: float
    room: dict[str, Share]

    def phase(self, kill_seconds: int) -> BookingPhase:
        is_due = self.preempt_at and self.preempt_at - min(self.grace, kill_seconds) <= time.time()
        return BookingPhase.ENDED if is_due else self.state

    def held_part(self, amounts: Mapping[str, int]) -> dict[str, int]:
        """Slurm gives every job a core and some memory, even in a booking that holds only cards."""
        held = {name for share in self.room.values() for name in share.amounts}
        return {
            name: amount for name, amount in amounts.items() if name in held or name not in ("cpu", "memory")
        }

    def place(
        self, ways: Iterable[Shape], taken: Iterable[Mapping[str, Share]] = ()
    ) -> tuple[Shape, list[str]] | None:
        """The first way that fits beside the other jobs in it, and its nodes."""
        left = {node: dict(share.amounts) for node, share in self.room.items()}
        for shares in taken:
            for node in shares.keys() & left.keys():
                for name in left[node]:
                    left[node][name] -= shares[node].amounts.get(name, 0)
        for way in ways:
            needs = self.held_part(way.share.amounts).items()
            nodes = [
                node
                for node in sorted(left.keys() & way.nodes, key=lambda node: (node not in way.required, node))
                if all(amount <= left[node].get(name, 0) for name, amount in needs)
                and (
                    not way.share.exclusive
                    or self.room[node] == Share(left[node], self.room[node].cards, True)
                )
            ][: way.size]
            if len(nodes) == way.size and set(way.required) <= set(nodes):
                return way, nodes
        return None


def named_by(comment: str) -> str | None:
    """In a form that has no spaces, for a note."""
    if not comment.startswith(PREFIX):
        return None
    return PREFIX + quote(unquote(comment.removeprefix(PREFIX).strip()), errors="replace")[:1000]


def booking_id(reference: str) -> str:
    return unquote(reference.removeprefix(PREFIX).partition("/")[0])


class Hosts:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, tuple[float, Host | None]] = {}
        self._dags: dict[str, tuple[Dag, dict[str, Task]]] = {}
        """Read at most once in a round."""

    def forget(self, changed: Collection[str]) -> None:
        self._dags.clear()
        old = time.monotonic() - _FRESH_SECONDS
        self._known = {
            key: known
            for key, known in self._known.items()
            if known[0] > old and booking_id(key) not in changed
        }

    def get(self, reference: str) -> Host | None:
        if reference not in self._known:
            self._known[reference] = time.monotonic(), self._read(reference)
        return self._known[reference][1]

    def _read(self, reference: str) -> Host | None:
        key, task = booking_id(reference), unquote(reference.partition("/")[2])
        if not key.isalnum():
            return None
        try:
            return self._task(key, task) if task else self._reservation_or_series(key)
        except (Refused, InvalidArgument) as error:
            if error.transient or error.code == "unauthenticated":
                raise
        return None

    def _reservation_or_series(self, key: str) -> Host | None:
        if reservation := found(self._client.reservations.get, key):
            return _of_reservation(reservation)
        occurrences = self._client.reservations.list(series=key, state=("scheduled", "active"), limit=1)
        return next((_of_reservation(one) for one in occurrences if one.open_to), None)

    def _task(self, dag_id: str, task_id: str) -> Host | None:
        if dag_id not in self._dags:
            dag = self._client.dags.get(dag_id)
            self._dags[dag_id] = dag, {task.id: task for task in dag.tasks}
        dag, tasks = self._dags[dag_id]
        if not (task := tasks.get(task_id)):
            return None
        # A task's hold is extended as it overruns, up to its timeout.
        end = (seconds(task.started_at) or time.time()) + task.timeout
        state = _TASK_PHASES.get(task.state, BookingPhase.ENDED)
        return Host(dag.tenant, dag.user, dag.pool, False, state, end, None, 0, room(task.placements))


def _of_reservation(one: Reservation) -> Host | None:
    """None if its room is already another's: a job's, a Slurm reservation's, or that of a bank's slices."""
    if one.bank or CLUSTER in one.labels:
        return None
    phases = {
        "queued": BookingPhase.PENDING,
        "scheduled": BookingPhase.PENDING,
        "active": BookingPhase.ACTIVE,
    }
    state, held = (
        phases.get(one.state, BookingPhase.ENDED),
        room(one.placements, is_whole=any(g.exclusive for g in one.groups)),
    )
    times = seconds(one.end), seconds(one.preempt_at), one.grace
    return Host(one.tenant, one.user, one.pool, bool(one.open_to), state, *times, held)


def room(placements: Iterable[Placement], *, is_whole: bool = False) -> dict[str, Share]:
    """By node. Slurm gives whole cores and cards: part of a core counts as one, and of a card as none."""
    amounts: dict[str, dict[str, float]] = {}
    cards: dict[str, list[int]] = {}
    for member in placements:
        there = amounts.setdefault(member.node, {})
        for name, amount in member.granted.items():
            there[name] = there.get(name, 0) + (int(amount) if name == "gpu" else amount)
        cards.setdefault(member.node, []).extend(
            member.gpu_indexes if member.granted.get("gpu", 0) >= 1 else ()
        )
    return {
        node: Share(
            {name: -int(-amount // 1) for name, amount in there.items()}, tuple(sorted(cards[node])), is_whole
        )
        for node, there in amounts.items()
    }


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
