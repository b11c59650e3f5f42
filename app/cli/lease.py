"""Keeping an active reservation alive, and knowing when it can no longer be counted on."""

import math
import threading
import time
from typing import Self

from app.cli.client import Client, route
from app.cli.exits import CommandError, Document, Exit
from app.ledger.times import SECOND, parse_instant

_LONGEST_INTERVAL_SECONDS = 2.0
"""A renewal is also how an eviction is noticed, so a long ttl does not make them rare."""


class Lease:
    """Renews on a thread of its own, so that a request that hangs cannot put off the verdict.

    The deadlines are lengths of time that the service gave, counted on this machine's monotonic clock from
    before the request was sent. So the two machines' clocks need not agree.
    """

    def __init__(self, client: Client, reservation: Document) -> None:
        self._client = client
        self._path = route("reservations", reservation["id"], "renew")
        self._ttl_seconds: float = reservation["ttl"]
        self._lapses_at = time.monotonic() + self._ttl_seconds
        self._ends_at = math.inf
        self._refusal: str | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._renew()
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def loss(self) -> str | None:
        """Why the work must stop, once it must."""
        if time.monotonic() >= self._ends_at:
            return "The reservation's window ended."
        if self._refusal is None and time.monotonic() >= self._lapses_at:
            return f"Berth could not be reached for the whole ttl of {self._ttl_seconds:g}s."
        return self._refusal

    def _keep(self) -> None:
        while self._refusal is None and not self._closed.wait(self._interval_seconds()):
            self._renew()

    def _interval_seconds(self) -> float:
        return min(self._ttl_seconds / 4, _LONGEST_INTERVAL_SECONDS)

    def _renew(self) -> None:
        sent_at = time.monotonic()
        try:
            renewed = self._client.send(
                "POST", self._path, patience_seconds=0, timeout_seconds=self._ttl_seconds / 2
            )
        except CommandError as error:
            if error.problem and error.code == "invalid_state":
                self._refusal = f"The reservation is {error.problem['state']}."
            elif error.status not in (Exit.UNREACHABLE, Exit.FAILED):
                self._refusal = str(error)
            return
        self._lapses_at = sent_at + (renewed["ttl"] or math.inf)
        if renewed["end"] and renewed["expires_at"]:
            ahead_ms = parse_instant(renewed["end"]) - parse_instant(renewed["expires_at"])
            self._ends_at = self._lapses_at + ahead_ms / SECOND
        else:
            self._ends_at = math.inf
        self._ttl_seconds = renewed["ttl"] or self._ttl_seconds
