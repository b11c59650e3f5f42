"""What an idempotency key was used for."""

from typing import Any, ClassVar

from app.records.base import Record

Outcome = str | dict[str, Any]
"""The id of what was booked or, for an item of a batch, the problem that it met."""


class IdempotencyRecord(Record, frozen=True):
    KIND: ClassVar[str] = "receipt"

    id: str
    request_digest: str
    outcomes: tuple[Outcome, ...]
    created_ms: int

    @property
    def key(self) -> str:
        return self.id

    @property
    def retired_ms(self) -> int:
        return self.created_ms
