"""A reservation that is held for the length of a `with`."""

import math
from collections.abc import Callable, Generator
from datetime import datetime
from functools import partial
from typing import Any, Self

from berth.api.base import Mode, Noun, operation
from berth.api.reservations import until_active
from berth.errors import BerthError, HoldLost
from berth.lease import Lease
from berth.models import Reservation
from berth.outages import logger, persist
from berth.replies import Document
from berth.times import Duration
from berth.transport import OUTAGE_SECONDS, AsyncTransport, BlockingTransport, finish, route

OnLost = Callable[[HoldLost], object]
OnPreempt = Callable[[datetime], object]
_RELEASE_TIMEOUT_SECONDS = 10


class BaseBooking(Reservation, Noun[Mode]):
    """Its fields follow the renewals."""

    def __init__(
        self,
        http: Mode,
        request: Document,
        key: str | None,
        on_lost: OnLost | None,
        on_preempt: OnPreempt | None,
        stop_when_unreachable: bool,
    ) -> None:
        self._http, self._request, self._key = http, request, key
        self._on_lost, self._on_preempt = on_lost or _log_loss, on_preempt
        self._stop_when_unreachable = stop_when_unreachable
        self._lease: Lease | None = None
        self._notice: datetime | None = None

    @property
    def loss(self) -> HoldLost | None:
        """Why the work must stop, once it must. It sends no request."""
        return self._lease.loss() if self._lease else None

    def check(self) -> None:
        """Raise HoldLost if the work must stop."""
        if loss := self.loss:
            raise loss

    def seconds_left(self) -> float:
        """Until its window ends or it is preempted, by Berth's clock. Infinite if neither is in sight."""
        return self._lease.seconds_left() if self._lease else math.inf

    async def _book(self) -> Self:
        if not self:
            self.update(await self._http.book("reservations", self._request, self._key))
            self._http = self._http.for_lease(self.lease_token, self.ttl)
        return self

    async def _wait(
        self, timeout: Duration | None = None, on_pending: Callable[[Reservation], object] | None = None
    ) -> None:
        """Until it is active, as entering the `with` does."""
        await self._book()
        if self.state != "active":
            outage_seconds = OUTAGE_SECONDS if self._stop_when_unreachable else math.inf
            self.update(await until_active(self._http, self.id, timeout, on_pending, outage_seconds))

    async def _enter(self) -> None:
        await self._book()
        try:
            await self._wait()
            self._lease = lease = Lease(self._http, self, self._stop_when_unreachable)
            await lease.confirm()
            self.check()
        except BaseException as error:
            await self._leave(type(error))
            raise
        lease.keep(self._run_callbacks)

    def _run_callbacks(self) -> None:
        if loss := self.loss:
            self._on_lost(loss)
        elif self._notice != self.preempt_at:
            self._notice = self.preempt_at
            if self._on_preempt and self._notice:
                self._on_preempt(self._notice)

    async def _release(self, *, keep_trying: bool = False, exit_code: int | None = None) -> None:
        """With `keep_trying` it outlasts an outage, as leaving the `with` does."""
        patient = keep_trying and not (self._stop_when_unreachable or self.loss)
        # Past the time at which Berth ends it anyway, only an exit code is still worth delivering.
        seconds = 0 if not patient else self.seconds_left() if exit_code is None else math.inf
        if self._lease:
            self._lease.close()
        if self.state != "released" or exit_code is not None:
            http = self._http.limited(0 if patient else None, _RELEASE_TIMEOUT_SECONDS)
            release = partial(
                http.about, self.id, "DELETE", route("reservations", self.id), exit_code=exit_code
            )
            self.update(await persist(http, release, seconds))

    async def _leave(self, raised: type[BaseException] | None) -> None:
        """A failure here must not hide the work's own result. Ctrl-C does not wait for an outage to end."""
        try:
            await self._release(keep_trying=raised is None or issubclass(raised, Exception))
        except BerthError as error:
            logger.warning("Reservation %s could not be released. %s", self.id, error)

    wait, release = operation(_wait), operation(_release)


def _log_loss(loss: HoldLost) -> None:
    logger.warning("The hold is lost, so its work should stop: %s", loss)


class Booking(BaseBooking[BlockingTransport]):
    """Callbacks run on the thread that renews, so they should return at once."""

    def start_renewing(self) -> None:
        """What entering the `with` does. It goes on until `release`."""
        finish(self._enter())

    def __enter__(self) -> Self:
        self.start_renewing()
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        finish(self._leave(raised))


class AsyncBooking(BaseBooking[AsyncTransport]):
    """It is booked when it is awaited or entered. Callbacks run on the event loop."""

    def __await__(self) -> Generator[Any, None, Self]:
        return self._book().__await__()

    async def __aenter__(self) -> Self:
        await self._enter()
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        await self._leave(raised)
