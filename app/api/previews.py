"""A dry run's `preview`, and `?expect=`: the same request is done only if it comes out as it was seen.

A preview is the outcome itself, encoded, so nothing is stored and any replica can judge it. It gives no
rights: a forged one can only make its own request pass or fail.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, TypeVar, cast

import msgspec
from fastapi import Query

from app.api.schemas.etags import digest
from app.api.schemas.reservations import Reservation as ShownReservation
from app.errors import PreconditionFailedError
from app.ledger.model import Window
from app.ledger.times import FOREVER, MINUTE, SECOND, parse_instant
from app.records.dags import Dag
from app.records.reservations import Obstacle, Reservation
from app.records.series import Series
from app.service import nodes

DryRun = Annotated[bool, Query(description="Answer 200 with what would be done, and change nothing.")]
Expect = Annotated[
    str | None, Query(description="A dry run's `preview`: do it only if it comes out the same, else 412.")
]
Reply = TypeVar("Reply", bound=Mapping[str, object])
_TOLERANCE_MS = MINUTE
_MOST_BYTES = 2**22


class Outcome(NamedTuple):
    """What a person agrees to."""

    terms: str
    """A digest of all that must be exactly the same."""
    start_ms: int = 0
    end_ms: int = 0
    length_ms: int = 0
    at_once: bool = False
    queued: bool = False

    def departure_from(self, seen: "Outcome") -> str | None:
        start_slip_ms, end_slip_ms = self.start_ms - seen.start_ms, self.end_ms - seen.end_ms
        if self.queued > seen.queued:
            return "it would have to queue"
        if self.terms != seen.terms:
            return "it would be of another size or alternative, or affect other bookings or settings"
        if self.at_once < seen.at_once:
            return "it would no longer begin at once"
        if max(start_slip_ms, end_slip_ms) > _TOLERANCE_MS:
            return f"it would {'begin' if start_slip_ms > _TOLERANCE_MS else 'end'} over a minute later"
        # An end that the client counts from now loses the request's way here, and a fixed end loses the
        # moments since the dry run.
        if abs(self.length_ms - seen.length_ms) >= SECOND and not end_slip_ms == 0 < start_slip_ms:
            return "it would be of another length"
        return None


class Expectation:
    """One request's `?expect=`. Its methods raise, so call them inside the command that makes the change."""

    def __init__(self, text: str | None, dry_run: bool) -> None:
        self._text, self._dry_run = text, dry_run
        self.applies = dry_run or text is not None

    def check(self, outcome: Outcome, position: int = 0) -> None:
        """Of a request of many items, the one at a position."""
        if self._text is not None and (departure := outcome.departure_from(self._seen[position])):
            raise PreconditionFailedError(f"This is not as it was previewed: {departure}. Preview it again.")

    def settle(self, reply: Reply, *outcomes: Outcome) -> Reply:
        """Check the outcomes, and give a dry run's reply its `preview`."""
        if self._text is not None and len(outcomes) != len(self._seen):
            raise _not_a_preview()
        for position, outcome in enumerate(outcomes):
            self.check(outcome, position)
        if not self._dry_run:
            return reply
        packed = base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(outcomes)))
        return cast(Reply, {**reply, "preview": packed.decode().rstrip("=")})

    @cached_property
    def _seen(self) -> list[Outcome]:
        try:
            packed = base64.urlsafe_b64decode(f"{self._text}==")
            text = zlib.decompressobj().decompress(packed, _MOST_BYTES)
            if seen := msgspec.json.decode(text, type=list[Outcome]):
                return seen
        except (ValueError, zlib.error, msgspec.DecodeError):
            pass
        raise _not_a_preview()


def exactly(*terms: object) -> Outcome:
    """The outcome of a change that has no window."""
    return Outcome(digest(*terms))


def of_reservation(reservation: Reservation, shown: ShownReservation, now_ms: int, *more: object) -> Outcome:
    """One that queues is judged by its estimated start."""
    request, victims = reservation.request, _ids(reservation.evicts)
    terms = digest(reservation.pool, shown["within"], request.gang, shown["alternative"], victims, *more)
    if reservation.window is not None:
        return _timed(terms, reservation.window, now_ms)
    start_ms = parse_instant(shown["estimated_start"]) if shown["estimated_start"] else FOREVER
    end_ms = min(start_ms + (request.duration_ms or FOREVER), FOREVER)
    return Outcome(terms, start_ms, end_ms, request.duration_ms or FOREVER, queued=True)


def of_series(series: Series, now_ms: int) -> Outcome:
    """Its dates are fixed, but for a first one that has just passed and so begins now."""
    sizes = [(one.members, one.alternative, one.victims) for one in series.occurrences]
    windows = [one.window for one in series.occurrences]
    terms = digest(series.pool, series.request.gang, sizes, windows[1:])
    return _timed(terms, windows[0], now_ms) if windows else Outcome(terms)


def of_dag(dag: Dag, evicts: Sequence[Obstacle], now_ms: int, *, is_new: bool) -> Outcome:
    """Its length is its tasks', which the fingerprint covers. A tighter plan of them is no departure."""
    size = dag.fingerprint if is_new else sum(dag.counts.values())
    terms = digest(dag.pool, dag.tenant, size, _ids(evicts))
    return _timed(terms, dag.window, now_ms)._replace(length_ms=0, queued=bool(dag.queued))


def of_nodes(report: nodes.Report, *more: object) -> Outcome:
    """Of bookings that are too many to be placed anew in one command, only the set is compared."""
    fates = [sorted(one.key for one in some) for some in (report.moved, report.degraded)]
    fates = [] if report.affected else [*fates, sorted(report.left_a_node)]
    return exactly(report.created, report.updated, report.drained, sorted(report.affected), fates, *more)


def _timed(terms: str, window: Window, now_ms: int) -> Outcome:
    start_ms, end_ms = window
    return Outcome(terms, start_ms, end_ms, window.duration_ms or FOREVER, at_once=start_ms <= now_ms)


def _ids(victims: Iterable[Obstacle]) -> list[str]:
    return sorted({victim.id for victim in victims})


def _not_a_preview() -> PreconditionFailedError:
    return PreconditionFailedError("`expect` is not a preview of this request; give its dry run's `preview`.")
