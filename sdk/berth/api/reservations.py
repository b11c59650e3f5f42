"""Reservations."""

import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from berth import defaults, times
from berth.api.base import LONG_POLL_SECONDS, Amounts, BookingFilter, Mode, Noun, listing, operation
from berth.errors import HoldLost, Unavailable
from berth.models import BatchResult, Reservation
from berth.outages import persist
from berth.times import Duration, Instant
from berth.transport import OUTAGE_SECONDS, Transport, route

PENDING = ("queued", "scheduled")
LIVE = (*PENDING, "active")
_POLL_TIMEOUT_SECONDS = 60


class GroupInput(TypedDict, total=False):
    name: str | None
    resources: Amounts | None
    count: int | None
    min_count: int | None
    selector: Mapping[str, str | Sequence[str]] | None
    tolerations: Sequence[Mapping[str, str | None]] | None
    nodes: Sequence[str] | None
    every_node: bool
    near: Sequence[str] | None
    exclusive: bool
    same: str | None
    apart: str | None
    gpus_same: Literal["island", "numa"] | None
    gpu_model: str | Sequence[str] | None
    min_gpu_memory: str | int | None


class AlternativeInput(GroupInput, total=False):
    groups: Sequence[GroupInput] | None
    duration: Duration | None


class ReservationRequest(GroupInput, total=False):
    groups: Sequence[GroupInput] | None
    alternatives: Sequence[AlternativeInput] | None
    pool: str
    within: str | None
    open_to: Sequence[str] | None
    tenant: str | None
    user: str | None
    labels: Mapping[str, str] | None
    start: Instant | None
    duration: Duration | None
    min_duration: Duration | None
    end: Instant | None
    when_full: Literal["reject", "later", "queue", "preempt"]
    deadline: Instant | None
    queue_timeout: Duration | None
    ttl: Duration | None
    priority: int
    preemptible: bool
    grace: Duration | None
    on_node_loss: Literal["keep", "move"]


class ReservationPatch(TypedDict, total=False):
    start: Instant | None
    end: Instant | None
    duration: Duration | None
    ttl: Duration | None
    resources: Amounts | None
    count: int | None
    drop: Sequence[int] | None


class ReservationFilter(BookingFilter, total=False):
    open_to: str | None
    series: str | None


class Batch(list[BatchResult]):
    preview: str | None = None


class Reservations(Noun[Mode]):
    @operation
    async def create(
        self,
        request: Mapping[str, Any] = {},
        /,
        *,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        expect: str | None = None,
        **fields: Unpack[ReservationRequest],
    ) -> Reservation:
        """Book, and return at once. The fields come as a mapping, as keywords, or both."""
        body = {**request, **fields}
        return Reservation(
            await self._http.book("reservations", body, idempotency_key, dry_run=dry_run, expect=expect)
        )

    @operation
    async def create_many(
        self,
        requests: Sequence[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> Batch:
        """Each is decided as if sent alone, so a refusal is a result and is not raised."""
        body = {"requests": requests}
        reply = await self._http.book(
            "reservations/batch", body, idempotency_key, dry_run=dry_run, expect=expect
        )
        batch = Batch(map(BatchResult, reply["results"]))
        batch.preview = reply.get("preview")
        return batch

    @operation
    async def get(self, reservation_id: str) -> Reservation:
        return Reservation(await self._http.get(route("reservations", reservation_id)))

    @operation
    async def wait(
        self,
        reservation_id: str,
        *,
        timeout: Duration | None = None,
        on_pending: Callable[[Reservation], object] | None = None,
    ) -> Reservation:
        """Return once it is active. Raises HoldLost if it ends first, and TimeoutError after `timeout`."""
        return await until_active(self._http, reservation_id, timeout, on_pending)

    @operation
    async def update(
        self,
        reservation_id: str,
        *,
        dry_run: bool = False,
        expect: str | None = None,
        **changes: Unpack[ReservationPatch],
    ) -> Reservation:
        path = route("reservations", reservation_id)
        return Reservation(await self._http.send("PATCH", path, changes, dry_run=dry_run, expect=expect))

    @operation
    async def renew(self, reservation_id: str) -> Reservation:
        return Reservation(await self._http.send("POST", route("reservations", reservation_id, "renew")))

    @operation
    async def release(
        self,
        reservation_id: str,
        *,
        exit_code: int | None = None,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> Reservation:
        path = route("reservations", reservation_id)
        sent = self._http.send("DELETE", path, exit_code=exit_code, dry_run=dry_run, expect=expect)
        return Reservation(await sent)

    @operation
    async def release_many(self, ids: Sequence[str]) -> list[BatchResult]:
        reply = await self._http.send("POST", "reservations/release", {"ids": ids})
        return [BatchResult(result) for result in reply["results"]]

    @operation
    async def observe(
        self,
        holds: Sequence[Mapping[str, Any]] = (),
        *,
        pool: str = defaults.POOL,
        ended: Sequence[str] = (),
        reason: str | None = None,
    ) -> list[BatchResult]:
        """For an admin's bridge: record what an outside scheduler has given, and release what has ended.

        It is never retried, since a hold with no `id` would be recorded twice.
        """
        body = {"pool": pool, "holds": holds, "ended": ended, "reason": reason}
        reply = await self._http.limited(retry_seconds=0).send("POST", "reservations/observed", body)
        return [BatchResult(result) for result in reply["results"]]

    @listing
    def list(
        self, *, limit: int | None = None, **filters: Unpack[ReservationFilter]
    ) -> AsyncIterator[Reservation]:
        return self._pages(Reservation, "reservations", limit, **filters)


async def until_active(
    http: Transport,
    reservation_id: str,
    timeout: Duration | None = None,
    on_pending: Callable[[Reservation], object] | None = None,
    outage_seconds: float = OUTAGE_SECONDS,
) -> Reservation:
    give_up_at = math.inf if timeout is None else time.monotonic() + times.seconds(timeout)
    path, http = route("reservations", reservation_id), http.limited(0, _POLL_TIMEOUT_SECONDS)
    while True:
        left = max(give_up_at - time.monotonic(), 0)
        read = partial(http.about, reservation_id, "GET", path, wait=round(min(left, LONG_POLL_SECONDS), 3))
        try:
            reservation = Reservation(await persist(http, read, min(left, outage_seconds)))
        except Unavailable as error:
            if left < outage_seconds:
                raise TimeoutError(
                    f"Reservation {reservation_id} is not known to be active. {error}"
                ) from error
            raise
        if reservation.state == "active":
            return reservation
        if reservation.state not in PENDING:
            message = f"The reservation is {reservation.state}. {reservation.reason or ''}"
            raise HoldLost(message.rstrip(), reservation.state)
        if time.monotonic() >= give_up_at:
            raise TimeoutError(f"Reservation {reservation_id} is still {reservation.state}.")
        if on_pending:
            on_pending(reservation)
