"""A total that holds draw on wherever they sit: a pool's shared resource, a quota or a budget.

An account is a limit and a name for a balance. The balances are in the ledger's `AccountBook`.
"""

from itertools import count
from typing import ClassVar, Protocol

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.balances import Booked, Draw, Drawn
from app.ledger.model import Hold, Period, Window
from app.ledger.periods import period_at, periods_in
from app.ledger.spending import Spending
from app.ledger.times import DAY, FOREVER, HOUR

_CENTURY_MS = 36_600 * DAY

AccountKey = tuple[str | None, str | None, str, str]
"""The tenant, the user, the resource, and the kind of account."""


class Balances(Protocol):
    """What an account reads of its book."""

    now_ms: int
    spending: Spending

    def drawn_on_by(self, hold: Hold) -> list["Account"]: ...
    def total(self, account: "Account") -> int: ...
    def drawn(self, account: "Account") -> Drawn: ...
    def booked(self, budget: "Budget") -> Booked: ...


class Account:
    """The most that may be held at any instant."""

    is_budget: ClassVar[bool] = False

    def __init__(
        self, book: Balances, resource: str, limit: int, tenant: str | None, user: str | None = None
    ) -> None:
        self._book = book
        self.resource = resource
        self.limit = limit
        self.tenant = tenant
        """Whose limit this is; None for a shared resource."""
        self.user = user
        """Set for one user's part of the tenant."""
        self.key: AccountKey = (tenant, user, resource, type(self).__name__)

    def is_drawn_on_by(self, hold: Hold) -> bool:
        return any(account.key == self.key for account in self._book.drawn_on_by(hold))

    def least(self, window: Window) -> int:
        """The most that could be held throughout the window, on top of what is."""
        return self.limit - self._book.drawn(self).most(window)

    def covers(self, window: Window, units: int) -> bool:
        return self._book.total(self) + units <= self.limit or units <= self.least(window)

    def covers_change(self, before: Draw, after: Draw) -> bool:
        """Whether it has what one draw adds to another that it replaces. Neither starts in the past."""
        ((first_ms, last_ms), held), ((start_ms, end_ms), units) = before, after
        spans = [
            (start_ms, min(end_ms, first_ms), units),
            (max(start_ms, first_ms), min(end_ms, last_ms), units - held),
            (max(start_ms, last_ms), end_ms, units),
        ]
        return all(self.covers(Window(a, b), more) for a, b, more in spans if a < b and more > 0)

    def steps(self, duration_ms: int | None = None) -> tuple[Ints, Ints]:
        """When each step starts, and what a hold of this duration may take in it (at least nothing)."""
        starts_ms, levels = self._book.drawn(self).steps()
        return starts_ms, np.maximum(self.limit - levels, 0).astype(np.int64)


class BorrowLimit(Account):
    """A quota and what may be borrowed beyond it. All holds draw on it, but it binds only borrowers."""

    tenant: str

    def __init__(self, book: Balances, resource: str, quota: int, beyond: int | None, tenant: str) -> None:
        super().__init__(book, resource, FOREVER - 1 if beyond is None else quota + beyond, tenant)
        self.quota = quota
        self.binds = beyond is not None

    def is_past_quota(self, window: Window, more: int = 0) -> bool:
        """Whether, with so many more units, the tenant would be borrowing at some time in the window."""
        left = self.quota - more
        return self._book.total(self) > left and self._book.drawn(self).most(window) > left


class Budget(Account):
    """The most that may be used and booked in each period, in units times milliseconds."""

    is_budget: ClassVar[bool] = True
    tenant: str

    def __init__(
        self,
        book: Balances,
        resource: str,
        hours: int,
        tenant: str,
        period: Period,
        *,
        may_overdraw: bool,
    ) -> None:
        super().__init__(book, resource, FOREVER - 1, tenant)
        self.allowance = hours * HOUR
        self.period = period
        self.may_overdraw = may_overdraw
        """Whether a hold with no end is given, while anything is left."""

    def left(self, period: Window) -> int:
        """Of the present period or a later one. It is below zero where it is overdrawn."""
        book = self._book
        left = self.allowance - book.booked(self).ahead(period, book.now_ms)
        if period.start_ms <= book.now_ms:
            left -= book.spending.used(self.tenant, self.resource, period.start_ms, book.now_ms)
        return left

    def shortfall(
        self, window: Window, units: int, replaced: Draw | None = None
    ) -> tuple[Window, int] | None:
        """The first period that cannot pay for a draw with an end, and what the draw adds to it."""
        window = window.since(self._book.now_ms)
        for period in periods_in(self.period, window):
            more = units * window.overlap_ms(period)
            if replaced is not None:
                more -= replaced[1] * replaced[0].overlap_ms(period)
            if more > 0 and more > self.left(period):
                return period, more
        return None

    def least(self, window: Window) -> int:
        if window.end_ms == FOREVER:
            return self.limit if self.covers(window, 1) else 0
        window = window.since(self._book.now_ms)
        rates = (self.left(one) // window.overlap_ms(one) for one in periods_in(self.period, window))
        return min(rates, default=self.limit)

    def covers(self, window: Window, units: int) -> bool:
        (start_ms, end_ms), now_ms = window, self._book.now_ms
        present = period_at(self.period, now_ms)
        if end_ms <= present.end_ms:  # the usual case, and much the quickest
            more = units * (end_ms - (start_ms if start_ms > now_ms else now_ms))
            return more <= 0 or more <= self.left(present)
        if end_ms < FOREVER:
            return self.shortfall(window, units) is None
        return not units or (self.may_overdraw and self.left(present) > 0)

    def covers_change(self, before: Draw, after: Draw) -> bool:
        (was, held), (window, units) = before, after
        if window.end_ms < FOREVER:
            return self.shortfall(window, units, before) is None
        return (was.end_ms == FOREVER and units <= held) or self.covers(window, units)

    def lasts_until(self, window: Window, units: int) -> int:
        """How far into a window it can pay for so many units, up to a century."""
        window = Window(window.start_ms, min(window.end_ms, window.start_ms + _CENTURY_MS))
        short = self.shortfall(window, units)
        if short is None:
            return window.end_ms
        start_ms = max(window.start_ms, short[0].start_ms, self._book.now_ms)
        return start_ms + max(self.left(short[0]), 0) // units

    def steps(self, duration_ms: int | None = None) -> tuple[Ints, Ints]:
        """A step for each period, which is taken to pay for as much of the hold as could lie in it."""
        now_ms = self._book.now_ms
        if duration_ms is None:
            return np.zeros(1, np.int64), np.array([self.least(Window(now_ms))])
        last_ms = max(self._book.booked(self).last_ms, now_ms)
        steps, period = {}, period_at(self.period, now_ms)
        for number in count():
            longest_ms = min(max(duration_ms, 1), period.end_ms - max(period.start_ms, now_ms))
            steps[period.start_ms if number else 0] = min(max(self.left(period), 0) // longest_ms, self.limit)
            if period.start_ms > last_ms:
                break
            period = period_at(self.period, period.end_ms)
        return np.array(list(steps), np.int64), np.array(list(steps.values()), np.int64)
