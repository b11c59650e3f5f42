"""Writing notices as events, so that `kubectl describe` shows them and the object itself stays as it is."""

import time
from collections.abc import Sequence
from typing import Any

from app.kubernetes.job import Job
from app.kubernetes.outcome import Notice
from app.kubernetes.pod import Pod
from app.ledger.times import SECOND, format_instant

_LEAST_SECONDS = 5
_RENEWED_SECONDS = 30 * 60
"""The API server keeps an event for an hour."""
_OBJECTS_A_SECOND = 4
_NORMAL = ("Queued", "Admitted")


class EventThrottle:
    """Decides which of one gang's notices are worth a write."""

    def __init__(self) -> None:
        self._written: dict[str, tuple[str, frozenset[str], float]] = {}
        self._last_reason: str | None = None

    def is_due(self, notice: Notice, targets: Sequence[Job | Pod]) -> bool:
        if notice.reason not in self._written:
            return notice.reason != "Admitted" or bool(self._written)  # a start at once needs no word
        text, uids, written_at = self._written[notice.reason]
        seconds = time.monotonic() - written_at
        if notice.reason == "Queued" and self._last_reason not in (None, "Queued"):
            return True
        if text == notice.text and uids.issuperset(target.uid for target in targets):
            return seconds > _RENEWED_SECONDS
        return notice.reason in ("Admitted", "Stopped") or seconds >= interval(notice, len(targets))

    def note(self, notice: Notice, targets: Sequence[Job | Pod]) -> None:
        self._written[notice.reason] = notice.text, frozenset(one.uid for one in targets), time.monotonic()
        if notice.reason in ("Queued", "Admitted", "Stopped", "CannotRun"):
            self._last_reason = notice.reason

    def forget(self, notice: Notice) -> None:
        self._written.pop(notice.reason, None)


def interval(notice: Notice, targets: int) -> float:
    """A request n places back is told every n seconds, so a queue of any length costs few writes a second."""
    return max(
        _LEAST_SECONDS, notice.position * max(targets / _OBJECTS_A_SECOND, 1), targets / _OBJECTS_A_SECOND
    )


def as_event(notice: Notice, target: Job | Pod, now_ms: int) -> dict[str, Any]:
    """Its name follows from the object and the reason, so replicas write the same event."""
    kind, api = ("Job", "batch/v1") if isinstance(target, Job) else ("Pod", "v1")
    names = {"namespace": target.namespace, "name": target.name, "uid": target.uid}
    now = format_instant(now_ms - now_ms % SECOND)
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": target.namespace, "name": f"berth.{target.uid}.{notice.reason.lower()}"},
        "involvedObject": {"apiVersion": api, "kind": kind, **names},
        "type": "Normal" if notice.reason in _NORMAL else "Warning",
        "reason": notice.reason,
        "message": notice.text,
        "source": {"component": "berth"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
