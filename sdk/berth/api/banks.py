"""Slice banks."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Unpack

from berth.api.base import Conditions, Mode, Noun, headers, listing, operation
from berth.models import Slice, SliceBank, SliceRelease
from berth.times import Duration
from berth.transport import route


class Banks(Noun[Mode]):
    @operation
    async def put(
        self,
        name: str,
        bank: Mapping[str, Any],
        *,
        dry_run: bool = False,
        expect: str | None = None,
        **conditions: Unpack[Conditions],
    ) -> SliceBank:
        path, query = route("slice-banks", name), {"dry_run": dry_run, "expect": expect}
        return SliceBank(await self._http.send("PUT", path, bank, headers(**conditions), **query))

    @operation
    async def get(self, name: str) -> SliceBank:
        return SliceBank(await self._http.get(route("slice-banks", name)))

    @operation
    async def delete(self, name: str, *, if_match: str | None = None) -> SliceBank:
        return SliceBank(await self._http.send("DELETE", route("slice-banks", name), None, headers(if_match)))

    @operation
    async def take_slice(
        self,
        name: str,
        holder: str,
        *,
        ttl: Duration | None = None,
        dry_run: bool = False,
        expect: str | None = None,
    ) -> Slice:
        """The holder's slice. Asking again gives the same one, and renews it."""
        path = _slice(name, holder)
        return Slice(await self._http.send("PUT", path, ttl=ttl, dry_run=dry_run, expect=expect))

    @operation
    async def get_slice(self, name: str, holder: str) -> Slice:
        return Slice(await self._http.get(_slice(name, holder)))

    @operation
    async def release_slice(
        self, name: str, holder: str, *, dry_run: bool = False, expect: str | None = None
    ) -> SliceRelease:
        path = _slice(name, holder)
        return SliceRelease(await self._http.send("DELETE", path, dry_run=dry_run, expect=expect))

    @listing
    def slices(self, name: str) -> AsyncIterator[Slice]:
        return self._pages(Slice, route("slice-banks", name, "slices"))

    @listing
    def list(self, *, pool: str | None = None, tenant: str | None = None) -> AsyncIterator[SliceBank]:
        return self._pages(SliceBank, "slice-banks", pool=pool, tenant=tenant)


def _slice(name: str, holder: str) -> str:
    return route("slice-banks", name, "slices", holder)
