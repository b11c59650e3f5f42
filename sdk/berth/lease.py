"""Keeping an active reservation alive, and knowing when it can no longer be counted on."""

import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from berth import defaults
from berth.api.reservations import Reservation
from berth.errors import BerthError, HoldLost
from berth.transport import Transport, route

logger = logging.getLogger("berth")
OnLost = Callable[[HoldLost], object]
OnPreempt = Callable[[datetime], object]

_LONGEST_INTERVAL_SECONDS = 2.0
"""A renewal is also how an eviction is noticed, so a long ttl does not make them rare."""
_SHORTEST_REQUEST_SECONDS = 0.1


class Lease:
    """Renews `reservation`, and keeps it up to date in place.

    The deadlines are lengths of time that the service gave, counted on this machine's monotonic clock from
    before the request was sent. So the two machines' clocks need not agree, and a request that hangs cannot
    put off the verdict.
    """

    def __init__(
        self, http: Transport, reservation: Reservation, on_lost: OnLost | None, on_preempt: OnPreempt | None
    ) -> None:
        self._http, self._reservation = http, reservation
        self._on_lost, self._on_preempt = on_lost or _log_loss, on_preempt
        self._lapses_at = time.monotonic() + (reservation.ttl or math.inf)
        self._ends_at = self._preempted_at = math.inf
        self._loss: HoldLost | None = None
        self._notice: datetime | None = None
        self._closed = False

    def close(self) -> None:
        self._closed = True

    def loss(self) -> HoldLost | None:
        """Why the work must stop, once it must. A loss is final."""
        if self._loss is None and not self._closed:
            now = time.monotonic()
            if now >= self._preempted_at:
                self._loss = HoldLost("The reservation is preempted.", "preempted")
            elif now >= self._ends_at:
                self._loss = HoldLost("The reservation's window ended.", "expired")
            elif now >= self._lapses_at:
                ttl = self._reservation.ttl
                self._loss = HoldLost(f"Berth could not be reached for the whole ttl of {ttl:g}s.")
        return self._loss

    async def keep(self) -> None:
        """Renew, and call back, until it is lost or closed."""
        while not self._closed:
            if loss := self.loss():
                _call(self._on_lost, loss)
                return
            notice, self._notice = self._notice, self._reservation.preempt_at
            if self._on_preempt and self._notice and self._notice != notice:
                _call(self._on_preempt, self._notice)
            await self._http.sleep(min(self._interval_seconds, self._seconds_left()))
            if not (self._closed or self.loss()):
                await self.renew()

    async def renew(self) -> None:
        timeout_seconds = max(min(self._ttl_seconds / 2, self._seconds_left()), _SHORTEST_REQUEST_SECONDS)
        path, sent_at = route("reservations", self._reservation.id, "renew"), time.monotonic()
        try:
            renewed = Reservation(await self._http.limited(0, timeout_seconds).send("POST", path))
        except BerthError as error:
            if not (error.transient or self._closed):
                state = error.problem.state if error.problem else None
                self._loss = HoldLost(f"The reservation is {state}." if state else str(error), state)
            return
        if self._closed:
            return
        self._reservation.update(renewed)
        # Without a ttl the reply does not tell the service's time, and this machine's has to serve.
        expiry = renewed.expires_at or datetime.now(UTC)
        expires_at = sent_at + (renewed.ttl or 0)
        self._lapses_at = expires_at if renewed.ttl else math.inf
        self._ends_at, self._preempted_at = (
            expires_at + (moment - expiry).total_seconds() if moment else math.inf
            for moment in (renewed.end, renewed.preempt_at)
        )

    @property
    def _ttl_seconds(self) -> float:
        return self._reservation.ttl or defaults.TTL_SECONDS

    @property
    def _interval_seconds(self) -> float:
        """The time between renewals comes off a grace, so it is at most a tenth of that."""
        for_notice = max((self._reservation.grace or math.inf) / 10, _SHORTEST_REQUEST_SECONDS)
        return min(self._ttl_seconds / 4, for_notice, _LONGEST_INTERVAL_SECONDS)

    def _seconds_left(self) -> float:
        return max(min(self._lapses_at, self._ends_at, self._preempted_at) - time.monotonic(), 0)


def _log_loss(loss: HoldLost) -> None:
    logger.warning("The hold is lost, so its work should stop: %s", loss)


def _call(callback: Callable[[Any], object], argument: object) -> None:
    try:
        callback(argument)
    except Exception:  # the renewals must go on
        logger.exception("A booking's callback failed")
