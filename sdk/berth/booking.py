"""A reservation that is held for the length of a `with`."""

import threading
from collections.abc import Callable, Generator
from typing import Any, Self

from berth.api.reservations import Reservation, until_active
from berth.errors import BerthError, HoldLost
from berth.lease import Lease, OnLost, OnPreempt, logger
from berth.replies import Document
from berth.times import Duration
from berth.transport import Transport, finish, route

_RELEASE_TIMEOUT_SECONDS = 10


class _Held(Reservation):
    """Its fields follow the renewals."""

    def __init__(
        self,
        http: Transport,
        request: Document,
        key: str | None,
        on_lost: OnLost | None,
        on_preempt: OnPreempt | None,
    ) -> None:
        self._http, self._request, self._key = http, request, key
        self._callbacks = on_lost, on_preempt
        self._lease: Lease | None = None

    @property
    def loss(self) -> HoldLost | None:
        """Why the work must stop, once it must. It sends no request."""
        return self._lease.loss() if self._lease else None

    def check(self) -> None:
        """Raise HoldLost if the work must stop."""
        if loss := self.loss:
            raise loss

    async def _book(self) -> Self:
        if not self:
            self.update(await self._http.book("reservations", self._request, self._key))
        return self

    async def _wait(
        self, timeout: Duration | None = None, on_pending: Callable[[Reservation], object] | None = None
    ) -> None:
        if self.state != "active":
            self.update(await until_active(self._http, self.id, timeout, on_pending))

    async def _enter(self) -> Lease:
        await self._book()
        try:
            await self._wait()
            self._lease = Lease(self._http, self, *self._callbacks)
            await self._lease.renew()
            self.check()
        except BaseException:
            await self._leave()
            raise
        return self._lease

    async def _release(self) -> None:
        if self._lease:
            self._lease.close()
        if self.state != "released":
            http = self._http.limited(timeout_seconds=_RELEASE_TIMEOUT_SECONDS)
            self.update(await http.send("DELETE", route("reservations", self.id)))

    async def _leave(self) -> None:
        """A failure here must not hide the work's own result, and the lease runs out by itself."""
        try:
            await self._release()
        except BerthError as error:
            logger.warning("Reservation %s could not be released. %s", self.id, error)


class Booking(_Held):
    """Callbacks run on the thread that renews, so they should return at once."""

    def wait(
        self, timeout: Duration | None = None, on_pending: Callable[[Reservation], object] | None = None
    ) -> None:
        """Until it is active, as entering the `with` does."""
        finish(self._wait(timeout, on_pending))

    def release(self) -> None:
        finish(self._release())

    def start_renewing(self) -> None:
        """What entering the `with` does. It goes on until `release`."""
        lease = finish(self._enter())
        threading.Thread(target=finish, args=(lease.keep(),), name="berth-lease", daemon=True).start()

    def __enter__(self) -> Self:
        self.start_renewing()
        return self

    def __exit__(self, *_: object) -> None:
        finish(self._leave())


class AsyncBooking(_Held):
    """It is booked when it is awaited or entered. Callbacks run on the event loop."""

    def __await__(self) -> Generator[Any, None, Self]:
        return self._book().__await__()

    async def wait(
        self, timeout: Duration | None = None, on_pending: Callable[[Reservation], object] | None = None
    ) -> None:
        await self._book()
        await self._wait(timeout, on_pending)

    async def release(self) -> None:
        await self._release()

    async def __aenter__(self) -> Self:
        import asyncio

        self._renewing = asyncio.create_task((await self._enter()).keep())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._renewing.cancel()
        await self._leave()
