"""Usage as a meter for each tenant and pool: the use in any span is the difference of two readings."""

from typing import ClassVar

from app.ledger.amounts import Amounts, add_to
from app.records.base import Record


class Meter(Record, frozen=True):
    KIND: ClassVar[str] = "meter"

    tenant: str
    pool: str
    at_ms: int
    level: Amounts
    """What has been in use since `at_ms`."""
    totals: Amounts
    """Base units times milliseconds, up to `at_ms`."""

    @staticmethod
    def key_of(tenant: str, pool: str) -> str:
        return f"{tenant}/{pool}"

    @property
    def key(self) -> str:
        return self.key_of(self.tenant, self.pool)

    def totals_at(self, instant_ms: int) -> Amounts:
        totals = dict(self.totals)
        add_to(totals, self.level, instant_ms - self.at_ms)
        return totals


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
