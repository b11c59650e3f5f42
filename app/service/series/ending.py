"""Releasing a series, and withdrawing one that was never completed, a bounded amount in each command."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.ledger.times import SECOND
from app.records.series import Series
from app.service.reservations import states
from app.service.series.booking import MEMBERS_A_TURN


def release(tx: Transaction, series_id: str) -> bool:
    """Release some of the occurrences that have not begun. True once none is left."""
    series = tx.booking(Series, series_id)
    tx.caller.check_owns(series)
    if series.finished_ms is not None:
        return True
    if series.state == "active":
        tx.emit("series.released", series.id, series.tenant)
    return resume(tx, series)


def withdraw(tx: Transaction, series_id: str) -> bool:
    """Forget some occurrences of a series that is staged. True once the series itself is gone."""
    series = tx.state.all(Series).get(series_id)
    return series is None or not series.is_staged or resume(tx, series)


def resume(tx: Transaction, series: Series) -> bool:
    """Take the next step of either. The series' timer takes the rest, if nobody else does."""
    is_staged, live = series.is_staged, tx.state.occurrences.get(series.id, {})
    left = [one for _, one in sorted(live.items()) if is_staged or one.state == "scheduled"]
    some = left[: max(MEMBERS_A_TURN // left[0].gang.members, 1)] if left else []
    is_last = len(some) == len(left)
    tx.put(replace(series, state="released", resume_ms=None if is_last else tx.now_ms + SECOND // 10))
    for occurrence in some:
        if is_staged:
            tx.delete(occurrence)
        else:
            states.finish(tx, occurrence, "released", "Its series was released.")
    if is_staged and is_last:
        tx.delete(series)
    return is_last
