"""Usage as meters: the use in any span is the difference of two readings."""

import hashlib
from functools import lru_cache
from typing import ClassVar, NamedTuple

import msgspec
from msgspec.structs import replace

from app.ledger.amounts import Amounts, add_to
from app.ledger.periods import PERIODS, period_at
from app.ledger.times import DAY
from app.records.base import Record


class Metered(NamedTuple):
    """What one meter counts."""

    tenant: str
    pool: str
    user: str | None = None
    project: str | None = None
    model: str | None = None


@lru_cache(maxsize=16_384)
def meter_key(metered: Metered) -> str:
    """A label may be longer than a database's key, so it is hashed."""
    key, details = f"{metered.tenant}/{metered.pool}", metered[2:]
    if details == (None, None, None):
        return key
    return f"{key}/{hashlib.sha256(msgspec.json.encode(details)).hexdigest()[:32]}"


def period_starts(instant_ms: int) -> set[int]:
    """When the week, month, quarter and year of an instant began."""
    return {period_at(period, instant_ms).start_ms for period in PERIODS}


class Meter(Record, frozen=True):
    KIND: ClassVar[str] = "meter"

    tenant: str
    pool: str
    at_ms: int
    level: Amounts
    """What has been in use since `at_ms`."""
    totals: Amounts
    """Base units times milliseconds, up to `at_ms`."""
    user: str | None = None
    project: str | None = None
    model: str | None = None
    marks: dict[int, Amounts] = {}
    """The totals at the `period_starts` of `at_ms`, where there were any."""
    heir: str | None = None
    """Once its tenant is deleted: the ancestor whose budgets go on counting it."""
    recent: dict[str, float] = {}
    """Its mean level up to `at_ms`, in which each half-life further back counts half as much."""

    @property
    def metered(self) -> Metered:
        return Metered(self.tenant, self.pool, self.user, self.project, self.model)

    @property
    def payer(self) -> str:
        return self.heir or self.tenant

    @property
    def key(self) -> str:
        return meter_key(self.metered)

    def totals_at(self, instant_ms: int) -> Amounts:
        totals = dict(self.totals)
        add_to(totals, self.level, instant_ms - self.at_ms)
        return totals

    def read_at(self, instant_ms: int, half_life_ms: int) -> "Meter":
        """The same meter, with its totals brought up to a later instant."""
        marks = self.marks
        if instant_ms // DAY > self.at_ms // DAY:
            marks = {
                start_ms: totals
                for start_ms in sorted(period_starts(instant_ms))
                if (totals := self.totals_at(start_ms) if start_ms > self.at_ms else marks.get(start_ms))
            }
        kept = 0.5 ** ((instant_ms - self.at_ms) / half_life_ms) if half_life_ms else 0.0
        recent = {
            resource: self.recent.get(resource, 0) * kept + self.level.get(resource, 0) * (1 - kept)
            for resource in self.recent | self.level
        }
        return replace(self, at_ms=instant_ms, totals=self.totals_at(instant_ms), marks=marks, recent=recent)

    def excess_since(self, start_ms: int) -> Amounts:
        """How much more it has used since a period began than if its level had stood all along."""
        if self.at_ms <= start_ms:
            return {}
        excess = self.totals_at(start_ms)
        if start_ms in self.marks:
            add_to(excess, self.marks[start_ms], -1)
        return excess


class TotalMeter(Meter, frozen=True):
    """The sum of a tenant's meters in a pool. It is derived from them, and only its readings are stored."""

    @property
    def key(self) -> str:
        return f"{self.tenant}/{self.pool}/*"


class MeterReading(Record, frozen=True):
    """A meter's totals at an instant when its level changed. Between two readings they grow evenly."""

    KIND: ClassVar[str] = "reading"

    meter: str
    at_ms: int
    totals: Amounts

    @property
    def key(self) -> str:
        return f"{self.at_ms}/{self.meter}"

    @property
    def retired_ms(self) -> int:
        return self.at_ms
