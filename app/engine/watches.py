"""Who waits for which topic to change, and at which revision each topic last did."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from app.records.base import Record

_TOPICS_A_GENERATION = 50_000


def changed_topics(swaps: Iterable[tuple[Record | None, Record | None]]) -> list[str]:
    """Of pairs of old and new records. A renewal is no news, or each holder would wake itself."""
    return [
        record.topic for old, new in swaps if (record := new or old) and not (old and _is_renewal(old, new))
    ]


def _is_renewal(old: Any, new: Any) -> bool:
    lease_ms = getattr(new, "lease_ms", None)
    return bool(lease_ms) and replace(old, lease_ms=lease_ms) == new


class Watches:
    """For the event loop. Revisions are the head's, so they mean the same on every replica."""

    def __init__(self) -> None:
        self._flags: dict[str, set[asyncio.Event]] = {}
        self._recent: dict[str, int] = {}
        self._older: dict[str, int] = {}
        self._forgotten = 0
        """Any topic may have changed up to this revision."""
        self._older_until = 0

    def __bool__(self) -> bool:
        return bool(self._flags)

    @contextmanager
    def watching(self, *topics: str) -> Iterator[asyncio.Event]:
        """A flag that is set when a commit, on any replica, touches one of the topics."""
        changed = asyncio.Event()
        for topic in topics:
            self._flags.setdefault(topic, set()).add(changed)
        try:
            yield changed
        finally:
            for topic in topics:
                self._flags[topic].discard(changed)
                if not self._flags[topic]:
                    del self._flags[topic]

    def has_changed(self, topics: Iterable[str], after: int) -> bool:
        """It errs towards yes, which costs the caller one more look."""
        return after < self._forgotten or any(
            self._recent.get(topic, self._older.get(topic, 0)) > after for topic in topics
        )

    def announce(self, topics: Mapping[str, int] | None, revision: int) -> None:
        """The topics that changed up to a revision, each with its own. None stands for every topic."""
        if topics is None:
            self._recent, self._older = {}, {}
            self._forgotten = self._older_until = revision
        else:
            self._recent.update(topics)
        if len(self._recent) > _TOPICS_A_GENERATION:
            self._recent, self._older = {}, self._recent
            self._forgotten, self._older_until = self._older_until, revision
        self.wake(topics)

    def wake(self, topics: Collection[str] | None = None) -> None:
        for topic in self._flags if topics is None else filter(self._flags.__contains__, topics):
            for changed in self._flags[topic]:
                changed.set()
