"""Series: one reservation for each date of a recurrence rule."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, TypedDict, Unpack

from berth.api.base import Filter, Mode, Noun, listing, operation
from berth.api.reservations import ReservationRequest
from berth.models import Series
from berth.replies import Document
from berth.transport import route


class SeriesFields(TypedDict, total=False):
    first: str | datetime
    """On the clock of `timezone`. A datetime that has a named zone gives that too."""
    timezone: str
    rrule: str
    except_: Sequence[str | date]
    """The field `except`, which Python does not allow as a keyword."""
    on_conflict: Literal["reject", "skip"]
    reservation: ReservationRequest | Mapping[str, Any]


class SeriesFilter(Filter, total=False):
    open_to: str | None


class AllSeries(Noun[Mode]):
    @operation
    async def create(
        self,
        request: Mapping[str, Any] = {},
        /,
        *,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        expect: str | None = None,
        **fields: Unpack[SeriesFields],
    ) -> Series:
        """Book every date, or those that fit. The fields come as a mapping, as keywords, or both."""
        body = _with_local_times({**request, **fields})
        return Series(await self._http.book("series", body, idempotency_key, dry_run=dry_run, expect=expect))

    @operation
    async def get(self, series_id: str) -> Series:
        return Series(await self._http.get(route("series", series_id)))

    @operation
    async def release(self, series_id: str, *, dry_run: bool = False, expect: str | None = None) -> Series:
        """Release the occurrences that have not begun."""
        path = route("series", series_id)
        return Series(await self._http.send("DELETE", path, dry_run=dry_run, expect=expect))

    @listing
    def list(self, *, limit: int | None = None, **filters: Unpack[SeriesFilter]) -> AsyncIterator[Series]:
        return self._pages(Series, "series", limit, **filters)


def _with_local_times(body: Document) -> Document:
    """Unlike an instant, these times may have no offset."""
    if isinstance(first := body.get("first"), date):
        body["first"] = first.isoformat()
        if zone := getattr(getattr(first, "tzinfo", None), "key", None):
            body.setdefault("timezone", zone)
    if "except_" in body:
        body["except"] = body.pop("except_")
    if isinstance(excepted := body.get("except"), list | tuple):
        body["except"] = [each.isoformat() if isinstance(each, date) else each for each in excepted]
    return body
