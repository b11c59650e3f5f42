"""A slice bank and the slices that it has handed out. Its blocks are reservations."""

from typing import ClassVar

from app.ledger.amounts import Amounts
from app.ledger.model import Demand, Gang, Group
from app.records.base import Due, Record, Uptime
from app.records.requests import Request
from app.records.waiters import Queueable, Waiter


class Bank(Queueable, frozen=True):
    KIND: ClassVar[str] = "bank"

    name: str
    block: Demand
    slice: Amounts
    spare: int
    stalled: bool = False
    """It has fewer free slices than `spare`, and no further block fits, so it waits in the queue."""
    arrival: int = 0
    stalled_ms: int = 0
    block_priority: int = 0
    unbalanced: bool = False
    """It has more blocks to add or to give back than one turn had time for."""
    emptying_until_ms: int | None = None
    """While it is emptied, to be deleted or cut anew: the uptime at which that counts as abandoned."""

    @property
    def key(self) -> str:
        return self.name

    @property
    def priority(self) -> int:
        return self.block_priority

    @property
    def block_request(self) -> Request:
        gang = Gang((Group(self.block),), self.tenant, may_overdraw=True)
        return Request(gang, self.pool, self.name, priority=self.block_priority)

    @property
    def waiter(self) -> Waiter | None:
        return Waiter(self.block_request, (self.arrival, 0), self.stalled_ms) if self.stalled else None

    @property
    def wants_room(self) -> bool:
        return self.unbalanced

    def due(self, uptime: Uptime) -> Due | None:
        return None if self.emptying_until_ms is None else Due(uptime.instant(self.emptying_until_ms))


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
