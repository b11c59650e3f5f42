"""The second half of admitting a series: stage its dates, a turn's worth in each command."""

from typing import NamedTuple, cast

from msgspec.structs import replace

from app.engine.transaction import TURN, Transaction
from app.errors import NoRoomError, RejectedHoldError, StoreUnavailableError
from app.ledger.model import Window
from app.ledger.times import format_instant
from app.records.reservations import Reservation
from app.records.series import Occurrence, Series, Skip
from app.scheduler.proposal import Proposal
from app.service import conflicts
from app.service.reservations import admission
from app.service.series.planning import Date
from app.service.staging import ABANDONED_MS

MEMBERS_A_TURN = TURN // 750
_CONFLICTS_KEPT = 3
"""For each skipped date, since the series stores them all."""


class Progress(NamedTuple):
    series: Series
    """With the dates that have been decided so far. Its stored record has none until all are."""
    decided: int = 0
    is_complete: bool = False

    @property
    def id(self) -> str:
        return self.series.id


def book(tx: Transaction, progress: Progress, dates: list[Date]) -> Progress:
    """Decide the next dates. Call it again, in a new command, until all are decided; else `withdraw`."""
    series, decided, _ = progress
    stored = tx.state.all(Series).get(series.id) if series.id else replace(series, id=tx.new_id())
    if stored is None or stored.state != "active":
        raise StoreUnavailableError("Booking this series was held up for too long; send it again.")
    tx.pool(series.pool)  # it may have been deleted since the dates were tried
    request = replace(series.request, series=stored.id)
    tx.put(replace(stored, admitting_until_ms=tx.uptime_ms + ABANDONED_MS))
    occurrences, skipped, members = list(series.occurrences), list(series.skipped), 0
    while decided < len(dates) and members < MEMBERS_A_TURN:
        outcome = _decide(tx, replace(series, request=request), dates[decided])
        if isinstance(outcome, Reservation):
            window, victims = cast(Window, outcome.window), tuple(sorted({one.id for one in outcome.evicts}))
            occurrences.append(
                Occurrence(outcome.id, window, len(outcome.placements), outcome.alternative or 0, victims)
            )
        else:
            skipped.append(outcome)
        members += len(outcome.placements) if isinstance(outcome, Reservation) else 1
        decided += 1
    series = replace(series, id=stored.id, occurrences=tuple(occurrences), skipped=tuple(skipped))
    is_complete = decided == len(dates)
    return Progress(_complete(tx, series) if is_complete else series, decided, is_complete)


def preview(tx: Transaction, series: Series, dates: list[Date]) -> Series:
    """What a dry run shows. Its occurrences have no ids."""
    skipped = tuple(skip(tx, series, date) for date in dates if date.window is None)
    occurrences = []
    for _, found, window in dates:
        if window and found.hold:
            victims = tuple(sorted(key for _, key in found.victims))
            occurrences.append(Occurrence("", window, len(found.hold.placements), found.alternative, victims))
    return replace(series, occurrences=tuple(occurrences), skipped=skipped)


def skip(tx: Transaction, series: Series, date: Date) -> Skip:
    """A date that was refused. A series that takes all or none is refused with it."""
    error = cast(NoRoomError, date.found.refusal)
    if series.on_conflict == "reject":
        raise _at(date, conflicts.refusal(tx, date.found) if date.found.in_the_way else error)
    facts = {name: fact for name, fact in error.facts.items() if name != "conflicts"}
    obstacles = conflicts.obstacles(tx, date.found.in_the_way[:_CONFLICTS_KEPT])
    return Skip(date.start_ms, error.code, error.detail, facts, tuple(obstacles))


def _decide(tx: Transaction, series: Series, date: Date) -> Reservation | Skip:
    if date.found.refusal:
        return skip(tx, series, date)
    request, savepoint = replace(series.request, start_ms=max(date.start_ms, tx.now_ms)), tx.savepoint()
    try:
        try:
            booked = admission.admit(tx, request, proposed=date.found)
        except RejectedHoldError:  # the pool has changed since it was copied
            tx.undo(savepoint)
            booked = admission.admit(tx, request)
    except NoRoomError as error:
        if isinstance(error, RejectedHoldError) and tx.may_search_again:
            raise
        tx.undo(savepoint)
        return skip(tx, series, Date(date.start_ms, Proposal(refusal=error)))
    tx.undo((len(tx.changes), len(tx.events) - 1))  # its event waits until the series is complete
    return booked


def _at(date: Date, error: NoRoomError) -> NoRoomError:
    start = format_instant(date.start_ms)
    return error.about(f"The occurrence at {start}", start=start)


def _complete(tx: Transaction, series: Series) -> Series:
    counts = {"occurrences": len(series.occurrences), "skipped": len(series.skipped)}
    tx.emit("series.created", series.id, series.tenant, **counts)
    live = tx.state.occurrences.get(series.id, {})
    for key, occurrence in sorted(live.items()):
        change = "activated" if occurrence.state == "active" else "scheduled"
        tx.emit(f"reservation.{change}", key, series.tenant, series=series.id)
    if not live:
        tx.emit("series.ended", series.id, series.tenant)
        series = replace(series, state="ended", finished_ms=tx.now_ms)
    return tx.put(replace(series, admitting_for=None))
