"""A graph's identity: the same work gives the same fingerprint, however it was written down."""

import hashlib
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from app.graph.model import Task


def fingerprint(tasks: Sequence[Task], max_parallel: int | None = None) -> str:
    """SHA-256 over the tasks by id. Kinds, the name, and the order of tasks, needs and tags play no part."""
    canonical = [_canonical(task) for task in sorted(tasks, key=attrgetter("id"))]
    return hashlib.sha256(msgspec.json.encode((canonical, max_parallel))).hexdigest()


def _canonical(task: Task) -> tuple[object, ...]:
    """Spelled out, since a Task's own JSON omits a default only when it is the very same object."""
    # These count only when set, so that a graph that does not use them keeps its fingerprint.
    optional = {
        name: getattr(task, name) for name in ("allow_failure", "always_run", "same", "apart", "near")
    }
    return (
        task.id,
        sorted(set(task.needs)),
        task.duration_ms,
        task.demand,
        task.count,
        task.timeout_ms,
        task.retry,
        sorted(set(task.tags)),
        *((name, value) for name, value in optional.items() if value),
    )
