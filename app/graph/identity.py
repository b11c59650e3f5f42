"""A graph's identity: the same work gives the same fingerprint, however it was written down."""

import hashlib
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from app.graph.model import Task


def fingerprint(tasks: Sequence[Task], max_parallel: int | None = None) -> str:
    """SHA-256 over the tasks by id. Their order, that of needs and tags, and the name play no part."""
    # Values leave out their defaults, so a field added later changes no earlier fingerprint.
    canonical = [
        msgspec.structs.replace(task, needs=_as_set(task.needs), tags=_as_set(task.tags))
        for task in sorted(tasks, key=attrgetter("id"))
    ]
    return hashlib.sha256(msgspec.json.encode((canonical, max_parallel), order="sorted")).hexdigest()


def _as_set(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names))) if names else ()
