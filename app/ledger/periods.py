"""The calendar periods, in UTC, for which budgets are given. A week begins on Monday."""

from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from typing import get_args

from app.ledger.model import Period, Window
from app.ledger.times import DAY

PERIODS: tuple[Period, ...] = get_args(Period)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_EPOCH = date(1970, 1, 1).toordinal()


def period_at(period: Period, instant_ms: int) -> Window:
    return _period_of_day(period, instant_ms // DAY)


def periods_in(period: Period, window: Window) -> Iterator[Window]:
    """The periods that a window meets, in order."""
    instant_ms = window.start_ms
    while instant_ms < window.end_ms:
        yield (following := _period_of_day(period, instant_ms // DAY))
        instant_ms = following.end_ms


@lru_cache(maxsize=4096)
def _period_of_day(period: Period, day: int) -> Window:
    today = date.fromordinal(_EPOCH + day)
    if period == "week":
        return Window.lasting((day - today.weekday()) * DAY, 7 * DAY)
    months = _MONTHS[period]
    first = (today.year * 12 + today.month - 1) // months * months
    return Window(_start_of_month(first), _start_of_month(first + months))


def _start_of_month(month: int) -> int:
    return (date(month // 12, month % 12 + 1, 1).toordinal() - _EPOCH) * DAY
