"""A slice bank and the slices that it has handed out. Its blocks are reservations."""

from typing import ClassVar

from app.ledger.amounts import Amounts
from app.ledger.model import Demand
from app.records.base import Booking, Due, Record, Uptime


class Bank(Booking, frozen=True):
    KIND: ClassVar[str] = "bank"

    name: str
    block: Demand
    slice: Amounts
    spare: int
    stalled: bool = False
    """It has fewer free slices than `spare`, and no further block fits."""

    @property
    def key(self) -> str:
        return self.name

    @property
    def wants_room(self) -> bool:
        return self.stalled


class Slice(Record, frozen=True):
    KIND: ClassVar[str] = "slice"

    bank: str
    holder: str
    block: str
    """The id of the reservation that it is cut from."""
    index: int
    created_ms: int
    ttl_ms: int | None = None
    lease_ms: int | None = None
    """The uptime at which its ttl runs out."""

    @property
    def key(self) -> str:
        return f"{self.bank}/{self.holder}"  # a name holds no slash

    def due(self, uptime: Uptime) -> Due | None:
        return None if self.lease_ms is None else Due(uptime.instant(self.lease_ms))
