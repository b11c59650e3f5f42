"""Berth's side as the bridge knows it. It is listed now and then, and in between follows the event log."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from berth.api.reservations import LIVE
from berth.client import Client
from berth.errors import Refused, found
from berth.models import BatchResult, Reservation
from berth.replies import Document
from berth.slurm.jobs import Share

CLUSTER, JOB, RESERVATION, REQUEST = "slurm/cluster", "slurm/job", "slurm/reservation", "slurm/request"
"""The labels. The last is a digest of what the job asked for."""
_RELEASED = "Slurm no longer needs it."
_LIST_SECONDS = 30
_MOST_READ_SINGLY = 50
_BATCH = 200


class Bookings:
    def __init__(self, client: Client, pool: str, cluster: str) -> None:
        self._client, self._pool, self._labels = client, pool, {CLUSTER: cluster}
        self.by_id: dict[str, Reservation] = {}
        """One that has ended stays until it is released here, so that its job is stopped first."""
        self._cursor = ""
        self._list_at = 0.0

    def invalidate(self) -> None:
        """After a failure it is not known which of the bridge's changes were made."""
        self._list_at = 0.0

    def refresh(self) -> dict[str, str]:
        """Returns the type of the latest event on each subject, since the last call."""
        subjects = {}
        self._cursor = self._cursor or self._client.request("GET", "events", cursor="now")["next"]
        for event in self._client.events.list(cursor=self._cursor):
            self._cursor = event.cursor
            known = self.by_id.get(event.subject)
            if not known or event.type.removeprefix("reservation.") != _event_of(known):
                subjects[event.subject] = event.type
        changed = subjects.keys() & self.by_id.keys()
        if len(changed) > _MOST_READ_SINGLY or time.monotonic() >= self._list_at:
            listed = self._client.reservations.list(pool=self._pool, state=LIVE, label=self._labels)
            live = {booking.id: booking for booking in listed}
            changed = {key for key, one in self.by_id.items() if one.state in LIVE and key not in live}
            self.by_id |= live
            self._list_at = time.monotonic() + _LIST_SECONDS
        for key in changed:
            self.fetch(key)
        return subjects

    def fetch(self, key: str) -> Reservation | None:
        """None unless it is one of this cluster's that the bridge has not released."""
        self.by_id.pop(key, None)
        booking = found(self._client.reservations.get, key)
        if booking and booking.reason != _RELEASED and self._labels.items() <= booking.labels.items():
            self.by_id[key] = booking
        return self.by_id.get(key)

    def by_label(self, label: str) -> dict[str, list[Reservation]]:
        """Oldest first."""
        bookings: dict[str, list[Reservation]] = {}
        for _, booking in sorted(self.by_id.items()):
            if label in booking["labels"]:
                bookings.setdefault(booking["labels"][label], []).append(booking)
        return bookings

    def request(self, requests: Sequence[Document]) -> list[BatchResult]:
        bodies = [self._labelled(request) | {"pool": self._pool} for request in requests]
        return self._kept(self._client.reservations.create_many(bodies)) if bodies else []

    def extend(self, booking: Reservation, end: float) -> bool:
        try:
            self.by_id[booking.id] = self._client.reservations.update(booking.id, end=instant(end))
        except Refused as error:
            if error.transient:
                raise
            return False
        return True

    def report(self, holds: Sequence[Document], ended: Sequence[str]) -> list[BatchResult]:
        """Releases go last, so that no room that a job has is ever free in between."""
        results: list[BatchResult] = []
        holds, ended = list(map(self._labelled, holds)), list(ended)
        while holds or ended:
            some, holds = holds[:_BATCH], holds[_BATCH:]
            gone, ended = ([], ended) if holds else (ended[:_BATCH], ended[_BATCH:])
            answers = self._client.reservations.observe(some, pool=self._pool, ended=gone, reason=_RELEASED)
            replaced = (hold.get("id") for hold, one in zip(some, answers, strict=True) if one.reservation)
            for key in (*gone, *replaced):
                self.by_id.pop(key or "", None)
            results += self._kept(answers)
        return results

    def _labelled(self, body: Document) -> Document:
        return body | {"labels": body["labels"] | self._labels}

    def _kept(self, results: list[BatchResult]) -> list[BatchResult]:
        self.by_id |= {result.reservation.id: result.reservation for result in results if result.reservation}
        return results


def _event_of(booking: Reservation) -> str | None:
    """The event that says nothing new of it."""
    return {"queued": "queued", "active": "activated"}.get(booking.state)


def instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def timestamp(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def placements(shares: Mapping[str, Share]) -> list[Document]:
    return [
        {
            "node": node,
            "resources": _plain(share.amounts),
            "gpu_indexes": share.cards,
            "exclusive": share.exclusive,
        }
        for node, share in shares.items()
    ]


def _plain(amounts: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if amount and name != "gpu"}
