"""Bookings that a job names with `--comment=berth:ID`, or `berth:DAG/TASK`.

In a parent the job gets a booking of its own. In any other it takes part of what is held, and gets none.
"""

import time
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import quote, unquote

from berth.client import Client
from berth.errors import InvalidArgument, Refused, found
from berth.mirror import BookingPhase
from berth.models import Dag, Reservation, Task
from berth.slurm.bookings import CLUSTER, timestamp
from berth.slurm.notes import REFERENCE
from berth.slurm.room import Room

_FRESH_SECONDS = 10
_PHASES = {
    **dict.fromkeys(("queued", "scheduled", "waiting"), BookingPhase.PENDING),
    **dict.fromkeys(("active", "ready", "running"), BookingPhase.ACTIVE),
}
"""By the state of a reservation or a task. In any other it has ended."""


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
    room: Room

    def phase(self, kill_seconds: int) -> BookingPhase:
        is_due = self.preempt_at and self.preempt_at - min(self.grace, kill_seconds) <= time.time()
        return BookingPhase.ENDED if is_due else self.state


def named_by(comment: str) -> str | None:
    """In a form that has no spaces, for a note."""
    if not comment.startswith(REFERENCE):
        return None
    return REFERENCE + quote(unquote(comment.removeprefix(REFERENCE).strip()), errors="replace")[:1000]


def booking_id(reference: str) -> str:
    return unquote(reference.removeprefix(REFERENCE).partition("/")[0])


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
        end = (timestamp(task.started_at) or time.time()) + task.timeout
        state = _PHASES.get(task.state, BookingPhase.ENDED)
        return Host(dag.tenant, dag.user, dag.pool, False, state, end, None, 0, Room.of(task.placements))


def _of_reservation(one: Reservation) -> Host | None:
    """None if its room is already another's: a job's, a Slurm reservation's, or that of a bank's slices."""
    if one.bank or CLUSTER in one.labels:
        return None
    state = _PHASES.get(one.state, BookingPhase.ENDED)
    room = Room.of(one.placements, is_whole=any(group.exclusive for group in one.groups))
    times = timestamp(one.end), timestamp(one.preempt_at), one.grace
    return Host(one.tenant, one.user, one.pool, bool(one.open_to), state, *times, room)
