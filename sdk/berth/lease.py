"""Keeping a reservation or a DAG alive, and knowing when it can no longer be counted on."""

import math
import time
from collections.abc import Callable

from berth.errors import BerthError, HoldLost
from berth.models import DagSummary, Reservation
from berth.outages import Outage, logger
from berth.transport import OUTAGE_SECONDS, Transport, route

LONGEST_WAIT_SECONDS = 55.0
"""Proxies commonly cut a request that has been quiet for a minute."""
_LONGEST_LATENCY_SECONDS = 30.0
_SHORTEST_SECONDS = 0.1


class Lease:
    """Renews `booking`, and keeps it up to date in place. Each renewal waits in Berth for a change.

    The deadlines are lengths of time that Berth gave, counted on this machine's monotonic clock. So the two
    machines' clocks need not agree, and a request that hangs cannot put off a loss.
    """

    def __init__(
        self,
        http: Transport,
        booking: Reservation | DagSummary,
        stop_when_unreachable: bool,
        outage: Outage | None = None,
    ) -> None:
        self._http, self._booking = http, booking
        self._outage = outage or Outage(http.outage_pause_seconds)
        self._noun = "reservation" if isinstance(booking, Reservation) else "DAG"
        self._path = route(f"{self._noun.lower()}s", booking.id, "renew")
        self._stop_when_unreachable = stop_when_unreachable
        self._renewed_at = time.monotonic()
        self._ends_at = self._preempted_at = math.inf
        self._after: int | None = None
        """The revision that was last heard. After a failure it is 0, so that Berth answers at once."""
        self._loss: HoldLost | None = None
        self._cancel: Callable[[], object] | None = None
        self._closed = False

    @property
    def longest_outage_seconds(self) -> float:
        return self._ttl_seconds if self._stop_when_unreachable else math.inf

    def seconds_left(self) -> float:
        return max(min(self._ends_at, self._preempted_at) - time.monotonic(), 0)

    def loss(self) -> HoldLost | None:
        """Why the work must stop, once it must. A loss is final."""
        if self._loss is None and not self._closed:
            now = time.monotonic()
            if now >= self._preempted_at:
                self._loss = HoldLost("The reservation is preempted.", "preempted")
            elif now >= self._ends_at:
                self._loss = HoldLost("The reservation's window ended.", "expired")
            elif now >= self._renewed_at + self.longest_outage_seconds:
                self._loss = HoldLost(
                    f"Berth could not be reached for the whole ttl of {self._ttl_seconds:g}s."
                )
        return self._loss

    async def confirm(self) -> None:
        """Until Berth has answered one renewal, so that no work starts without its deadlines."""
        while not self.loss() and (pause_seconds := await self._renew()):
            await self._http.sleep(pause_seconds)

    def keep(self, on_change: Callable[[], object]) -> None:
        """Renew in the background until it is lost or closed. Calling this again changes nothing."""
        self._cancel = self._cancel or self._http.spawn(self._keep(on_change))

    def close(self) -> None:
        self._closed = True
        if self._cancel:
            self._cancel()

    async def _keep(self, on_change: Callable[[], object]) -> None:
        pause_seconds = 0.0
        while not self._closed:
            loss = self.loss()
            if loss or not pause_seconds:
                try:
                    on_change()
                except Exception:  # the renewals must go on
                    logger.exception("A booking's callback failed")
            if loss:
                return
            await self._http.sleep(min(pause_seconds or _SHORTEST_SECONDS, self._seconds_to_loss()))
            if not (self._closed or self.loss()):
                pause_seconds = await self._renew()

    async def _renew(self) -> float:
        """Zero if Berth answered, and else the seconds to pause for."""
        ttl, left, sent_at = self._ttl_seconds, self._seconds_to_loss(), time.monotonic()
        # The wait comes off the outage that can be ridden out, where that is limited.
        wait = min(ttl / (10 if self._stop_when_unreachable else 4), LONGEST_WAIT_SECONDS)
        wait = 0 if self._after is None else round(wait, 3)
        expected = (wait if self._after else 0) + min(ttl / 2, _LONGEST_LATENCY_SECONDS)
        timeout = max(min(expected, left), _SHORTEST_SECONDS)
        http, booking = self._http.limited(0, timeout), self._booking
        try:
            renewed = await http.about(booking.id, "POST", self._path, after=self._after or 0, wait=wait)
        except BerthError as error:
            return 0 if self._closed else self._failed(error)
        if self._closed:
            return 0
        self._outage.end()
        booking.update(renewed)
        self._renewed_at, self._after = sent_at, booking.revision
        if isinstance(booking, Reservation) and (now := booking.now):
            self._ends_at, self._preempted_at = (
                time.monotonic() + (moment - now).total_seconds() if moment else math.inf
                for moment in (booking.end, booking.preempt_at)
            )
        return 0

    def _failed(self, error: BerthError) -> float:
        """Only a refusal that gives the booking's state ends it. A 401, say, tells nothing about the room."""
        if state := error.problem and error.problem.state:
            self._loss = HoldLost(f"The {self._noun} is {state}.", state)
            return 0
        self._after = 0
        return self._outage.failed(error)

    @property
    def _ttl_seconds(self) -> float:
        return self._booking.ttl or OUTAGE_SECONDS

    def _seconds_to_loss(self) -> float:
        lapse_seconds = self._renewed_at + self.longest_outage_seconds - time.monotonic()
        return max(min(self.seconds_left(), lapse_seconds), 0)
