"""Pools."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any

from berth import defaults
from berth.api.base import Mode, Noun, listing, operation
from berth.replies import Figures, Reply
from berth.times import Instant
from berth.transport import route


class Pool(Reply):
    name: str
    quantum: Figures
    strategy: str
    shared: Figures
    nodes: int
    capacity: Figures
    free: Figures
    queued: int


class AvailabilityStep(Reply):
    start: datetime
    end: datetime | None
    free: Figures


class Pools(Noun[Mode]):
    @operation
    async def put(self, name: str, policy: Mapping[str, Any] = {}) -> Pool:
        return Pool(await self._http.send("PUT", route("pools", name), policy))

    @operation
    async def get(self, name: str = defaults.POOL) -> Pool:
        return Pool(await self._http.get(route("pools", name)))

    @operation
    async def delete(self, name: str) -> Pool:
        return Pool(await self._http.send("DELETE", route("pools", name)))

    @listing
    def availability(
        self, name: str = defaults.POOL, *, start: Instant | None = None, end: Instant | None = None
    ) -> AsyncIterator[AvailabilityStep]:
        """What it has free over time, summed over its ready nodes."""
        return self._pages(AvailabilityStep, route("pools", name, "availability"), start=start, end=end)

    @listing
    def list(self) -> AsyncIterator[Pool]:
        return self._pages(Pool, "pools")
