"""A series, as it is asked for and as replies show it."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Annotated, NotRequired, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator
from typing_extensions import TypedDict

from app.api.schemas.affected import AffectedBooking
from app.api.schemas.descriptions import example
from app.api.schemas.fields import Input, InstantText, Page, Previewed, fault, reject
from app.api.schemas.leases import Leased
from app.api.schemas.problems import Problem, problem
from app.api.schemas.reservation_requests import ReservationRequest
from app.engine.caller import Caller
from app.ledger.times import format_instant, instant_or_none
from app.records import series as records
from app.records.reservations import Obstacle, Reservation, ReservationState
from app.records.series import OnConflict, SeriesState
from app.service.conflicts import Conflict
from app.service.series.recurrence import MOST_OCCURRENCES, on_the_clock, zone_named
from app.settings import Limits

_LocalTime = Annotated[str, Field(max_length=64)]
_EXAMPLE = {
    "first": "2027-03-02T09:00",
    "timezone": "Europe/Berlin",
    "rrule": "FREQ=WEEKLY;BYDAY=TU;COUNT=14",
    "except": ["2027-04-06"],
    "reservation": {"name": "class", "resources": {"cpu": 8}, "duration": "2h"},
}


class SeriesRequest(Input):
    """One reservation for each date of a recurrence rule."""

    model_config = example(_EXAMPLE)

    first: _LocalTime
    """When the rule begins, on the zone's clock. It gives every occurrence its time of day."""
    timezone: Annotated[str, Field(max_length=64), AfterValidator(zone_named)] = "UTC"
    """An IANA zone. Times keep to its clock across daylight saving."""
    rrule: Annotated[str, Field(max_length=512)]
    """An RFC 5545 rule, at most hourly, with `COUNT` or `UNTIL`, and up to 1,000 occurrences."""
    excepted: Annotated[list[_LocalTime], Field(max_length=MOST_OCCURRENCES, fail_fast=True)] | None = Field(
        None, alias="except"
    )
    """Dates, or single starts, to leave out. `COUNT` counts them too."""
    on_conflict: OnConflict = "reject"
    """`reject` books all or none. `skip` books those that fit."""
    reservation: ReservationRequest
    """What each occurrence asks for. It has a `duration`, and no `start`, `end` or `when_full`."""
    _recurrence: records.Recurrence = PrivateAttr()

    @classmethod
    def check_counts(cls, body: object, limits: Limits) -> None:
        ReservationRequest.check_counts(body.get("reservation") if isinstance(body, dict) else None, limits)

    @model_validator(mode="after")
    def _check(self) -> Self:
        asked = self.reservation
        given = {name: getattr(asked, name) is not None for name in ("start", "end", "queue_timeout")}
        given["when_full"] = "when_full" in asked.model_fields_set
        faults = [
            fault("a series takes none; leave it out", "reservation", name) for name in given if given[name]
        ]
        if not all(way.duration or asked.duration for way in asked.alternatives or (asked,)):
            faults.append(fault("say how long each occurrence lasts", "reservation", "duration"))
        texts: dict[tuple[str | int, ...], str] = {("first",): self.first}
        texts |= {("except", position): text for position, text in enumerate(self.excepted or ())}
        moments = []
        for loc, text in texts.items():
            try:
                moments.append(moment := on_the_clock(text, self.timezone))
                if loc == ("first",) and not isinstance(moment, datetime):
                    faults.append(fault("give a time of day too, as in '2027-03-02T09:00'", *loc))
            except ValueError as error:
                faults.append(fault(str(error), *loc))
        reject(faults)
        first, *excepted = (moment.isoformat() for moment in moments)
        self._recurrence = records.Recurrence(first, self.timezone, self.rrule, tuple(excepted))
        return self

    def to_series(self, caller: Caller) -> records.Series:
        request = self.reservation.to_request(caller)
        return records.Series(
            request.pool, request.gang.tenant, "", request, self._recurrence, self.on_conflict, 0
        )


class Occurrence(Leased):
    """One reservation of a series, as it now stands."""

    id: str | None
    """The reservation's id; null in a dry run."""
    start: InstantText
    """When it begins."""
    end: InstantText | None
    """When it ends; null only if it has since been made open-ended."""
    state: ReservationState | None
    """Null in a dry run, and once the reservation is past its retention."""


class Skipped(TypedDict):
    """A date of a series that did not fit."""

    start: InstantText
    """When it would have begun."""
    problem: Problem
    """What it would have been answered alone, with up to three `conflicts`."""


_Excepted = TypedDict("_Excepted", {"except": Annotated[list[str], Field(description="What is left out.")]})


class Series(_Excepted, Previewed):
    """Reservations that were booked together, one for each date of a recurrence rule."""

    id: str | None
    """Null in a dry run."""
    name: str | None
    """The name of its reservations."""
    state: SeriesState
    """`released` once it was deleted, and else `ended` once its last occurrence has."""
    pool: str
    """The pool that it is in."""
    tenant: str
    """Whom it is for."""
    user: str | None
    """The person that it is for."""
    labels: dict[str, str]
    """The labels of its reservations."""
    open_to: list[str] | None
    """The tenants that may book inside its occurrences."""
    first: str
    """When its rule begins, on the zone's clock."""
    timezone: str
    """The zone whose clock it keeps to."""
    rrule: str
    """Its rule, as it was given."""
    on_conflict: OnConflict
    """What it asked for if a date had no room."""
    start: InstantText | None
    """When its first occurrence was booked to begin; null if it has none."""
    end: InstantText | None
    """When its last was booked to end."""
    created_at: InstantText
    """When it was asked for."""
    occurrences: list[Occurrence]
    """In order of their dates, those that have ended too."""
    skipped: list[Skipped]
    """With `skip`: the dates that were refused."""
    inside: NotRequired[list[AffectedBooking]]
    """In the dry run of a release: the bookings inside its occurrences that would end with them."""


class SeriesPage(Page):
    """A page of series."""

    items: list[Series]
    """In order of arrival."""


def show_series(
    series: records.Series,
    reservations: Mapping[str, Reservation],
    show_conflicts: Callable[[Iterable[Obstacle]], list[Conflict]],
) -> Series:
    request, recurrence = series.request, series.recurrence
    windows = [one.window for one in series.occurrences]
    return {
        "id": series.id or None,
        "name": request.name,
        "state": series.state,
        "pool": series.pool,
        "tenant": series.tenant,
        "user": series.user,
        "labels": request.labels,
        "open_to": list(request.open_to) or None,
        "first": recurrence.first,
        "timezone": recurrence.timezone,
        "rrule": recurrence.rrule,
        "except": list(recurrence.excepted),
        "on_conflict": series.on_conflict,
        "start": format_instant(windows[0].start_ms) if windows else None,
        "end": format_instant(windows[-1].end_ms) if windows else None,
        "created_at": format_instant(series.created_ms),
        "occurrences": [_show_occurrence(one, reservations.get(one.id)) for one in series.occurrences],
        "skipped": [
            {
                "start": format_instant(one.start_ms),
                "problem": problem(
                    one.code, one.detail, **one.facts, conflicts=show_conflicts(one.in_the_way)
                ),
            }
            for one in series.skipped
        ],
    }


def _show_occurrence(booked: records.Occurrence, now: Reservation | None) -> Occurrence:
    start_ms, end_ms = (now and now.window) or booked.window
    return {
        "id": booked.id or None,
        "start": format_instant(start_ms),
        "end": instant_or_none(end_ms),
        "state": now.state if now else None,
    }
