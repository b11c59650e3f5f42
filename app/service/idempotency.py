"""Booking at most once for each idempotency key. Keys are looked up under the ledger's lock."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from app.errors import IdempotencyMismatchError
from app.service.transaction import Transaction
from app.store.records.receipts import Outcome, Receipt


class Key(NamedTuple):
    text: str
    request_digest: str
    """Of the request's path, query and body."""

    def receipt_id(self, tenant: str) -> str:
        return hashlib.sha256(f"{tenant}/{self.text}".encode()).hexdigest()


def recall(tx: Transaction, key: Key | None, tenant: str) -> tuple[Outcome, ...] | None:
    """What the same request booked before, if it did."""
    receipt = tx.find(Receipt, key.receipt_id(tenant)) if key else None
    if key is None or receipt is None:
        return None
    if receipt.request_digest != key.request_digest:
        raise IdempotencyMismatchError.at(
            "Idempotency-Key", "this key booked a different request; use a new key"
        )
    return receipt.outcomes


def remember(tx: Transaction, key: Key | None, tenant: str, outcomes: Iterable[Outcome]) -> None:
    if key is not None:
        tx.put(Receipt(key.receipt_id(tenant), key.request_digest, tuple(outcomes), tx.now_ms))
