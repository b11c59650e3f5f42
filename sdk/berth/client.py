"""The two clients. They have the same methods; those of `AsyncClient` are awaited."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Generic, Self, TypeVar, Unpack

from berth import defaults, times
from berth.api.banks import Banks
from berth.api.base import Mode, Noun, operation
from berth.api.configuration import WholeConfiguration
from berth.api.dags import Dags
from berth.api.history import Events, UsageReports
from berth.api.nodes import Nodes
from berth.api.pools import Pools
from berth.api.reservations import ReservationRequest, Reservations
from berth.api.series import AllSeries
from berth.api.tenants import Tenants
from berth.api.tokens import Tokens
from berth.booking import AsyncBooking, BaseBooking, Booking, OnLost, OnPreempt
from berth.driver import Attempt, Driver, Work
from berth.models import Dag, DagSummary, Task
from berth.replies import Document
from berth.times import Duration
from berth.transport import AsyncTransport, BlockingTransport, Body, finish

Held = TypeVar("Held", bound=BaseBooking[Any])


class _Client(Noun[Mode], Generic[Mode, Held]):
    _transport: type[Mode]
    _booking: type[Held]

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_for: Duration | None = None,
        retry_reads_for: Duration | None = None,
        timeout: Duration | None = None,
    ) -> None:
        """`url` and `token` default to BERTH_URL and BERTH_TOKEN. See `with_options` for the rest."""
        super().__init__(self._transport(url, token))
        self._configure(retry_for, timeout)
        if retry_reads_for is not None:
            self._http.read_retry_seconds = times.seconds(retry_reads_for)

    def _configure(self, retry_for: Duration | None, timeout: Duration | None) -> None:
        limits = (None if limit is None else times.seconds(limit) for limit in (retry_for, timeout))
        self._http = http = self._http.limited(*limits)
        self.url = http.url
        self.reservations = Reservations(http)
        self.series = AllSeries(http)
        self.dags = Dags(http)
        self.nodes = Nodes(http)
        self.pools = Pools(http)
        self.banks = Banks(http)
        self.tenants = Tenants(http)
        self.tokens = Tokens(http)
        self.configuration = WholeConfiguration(http)
        self.events = Events(http)
        self.usage = UsageReports(http)

    def with_options(self, *, retry_for: Duration | None = None, timeout: Duration | None = None) -> Self:
        """A client on the same connections, that retries for that long and waits that long for an answer."""
        other = copy(self)
        other._configure(retry_for, timeout)
        return other

    def reserve(
        self,
        request: Mapping[str, Any] = {},
        /,
        *,
        idempotency_key: str | None = None,
        on_lost: OnLost | None = None,
        on_preempt: OnPreempt | None = None,
        stop_when_unreachable: bool = False,
        **fields: Unpack[ReservationRequest],
    ) -> Held:
        """Book, for a `with`: it waits until active, renews the lease, and releases at the end."""
        body: Document = {"ttl": defaults.TTL_SECONDS, **request, **fields}
        if body["ttl"] is None:
            del body["ttl"]  # the same body as without a lease, so that an idempotency key still matches
        booking = self._booking(self._http, body, idempotency_key, on_lost, on_preempt, stop_when_unreachable)
        if isinstance(booking, Booking):  # the other kind is booked when it is awaited
            finish(booking._book())
        return booking

    @operation
    async def drive(
        self,
        dag: DagSummary,
        start: Callable[[Task], Work],
        *,
        on_end: Callable[[Attempt], object] | None = None,
        stop_when_unreachable: bool = False,
    ) -> Dag:
        """Run a booked DAG to its end: `start` each task, report it, and stop it if its hold is lost.

        An exception, Ctrl-C included, stops the work and cancels the DAG.
        """
        return await Driver(self._http, dag, start, on_end, stop_when_unreachable).run()

    @operation
    async def request(self, method: str, path: str, body: Body = None, /, **query: Any) -> Document:
        """Any route below /v1, such as `sizing`. It is retried like the rest, so a POST has a key."""
        if method.upper() == "POST":
            return await self._http.book(path, body, None, **query)
        return await self._http.send(method.upper(), path, body, **query)

    @operation
    async def close(self) -> None:
        await self._http.close()


class Client(_Client[BlockingTransport, Booking]):
    """Threads may share one."""

    _transport, _booking = BlockingTransport, Booking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client[AsyncTransport, AsyncBooking]):
    _transport, _booking = AsyncTransport, AsyncBooking

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
