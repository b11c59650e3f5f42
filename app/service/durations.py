"""`default_duration` and `max_duration`. Admins are exempt, and so are pods and banks."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InvalidRequestError, quoted
from app.ledger.model import Window
from app.ledger.times import to_seconds
from app.records.requests import Request
from app.service import tenants


def with_default(tx: Transaction, request: Request) -> Request:
    """A request with no end gets the pool's default duration, or else its longest."""
    has_end = request.duration_ms is not None or request.end_ms is not None
    if has_end or request.gang.may_overdraw or is_exempt(tx):
        return request
    lengths_ms = (
        tx.ledger(request.pool).policy.default_duration_ms,
        max_duration_ms(tx, request.pool, request.gang.tenant),
    )
    duration_ms = min(filter(None, lengths_ms), default=None)
    return request if duration_ms is None else replace(request, duration_ms=duration_ms)


def max_duration_ms(tx: Transaction, pool: str, tenant: str) -> int | None:
    """The pool's or the tenant's, whichever is shorter."""
    limits_ms = tx.ledger(pool).policy.max_duration_ms, tenants.least_limit(tx, tenant, "max_duration_ms")[0]
    return min(filter(None, limits_ms), default=None)


def longest_ms(tx: Transaction, pool: str, tenant: str) -> int | None:
    """The longest hold that the caller may have."""
    return None if is_exempt(tx) else max_duration_ms(tx, pool, tenant)


def whose(tx: Transaction, pool: str, tenant: str) -> str:
    """Who set that limit, as a message says it."""
    limit_ms, name = tenants.least_limit(tx, tenant, "max_duration_ms")
    return (
        f"tenant {quoted(name)}" if limit_ms == max_duration_ms(tx, pool, tenant) else f"pool {quoted(pool)}"
    )


def check(
    tx: Transaction, pool: str, tenant: str, window: Window, loc: str, before: Window | None = None
) -> None:
    """A window that was longer already, as the limit came later, may stay as long."""
    limit_ms, length_ms = longest_ms(tx, pool, tenant), window.duration_ms
    if limit_ms is None or (length_ms is not None and length_ms <= limit_ms):
        return
    if before is None or (
        before.duration_ms is not None and (length_ms is None or length_ms > before.duration_ms)
    ):
        limit = f"{to_seconds(limit_ms):,} seconds"
        raise InvalidRequestError.at(
            loc, f"{whose(tx, pool, tenant)} has a max_duration of {limit}; ask for less"
        )


def is_exempt(tx: Transaction) -> bool:
    return tx.caller.role == "admin"
