"""Handing out slices and taking them back. The bank grows or shrinks in the same commit."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InsufficientCapacityError, NoRoomError, UnsatisfiableError, quoted
from app.ledger.times import format_instant
from app.records.banks import Bank, Slice
from app.service.banks import blocks


def take(tx: Transaction, bank: Bank, holder: str, ttl_ms: int | None) -> Slice:
    """A slice for a holder that has none, in the fullest block with room, so that other blocks empty."""
    if spent := blocks.spent_budget(tx, bank):
        raise spent
    index = blocks.index_of(tx, bank)
    if not index.free or bank.emptying_until_ms is not None:
        bank = blocks.refill(tx, bank)
    if not index.free:
        raise _no_free_slice(tx, bank)
    block = index.fullest
    taken = renew(tx, Slice(bank.name, holder, block.id, block.first_free_index, tx.now_ms), ttl_ms)
    _announce(tx, bank, taken, "taken")
    blocks.balance(tx, bank)
    return taken


def renew(tx: Transaction, held: Slice, ttl_ms: int | None) -> Slice:
    """Start its lease anew."""
    renewed = replace(held, ttl_ms=ttl_ms, lease_ms=ttl_ms and tx.uptime_ms + ttl_ms)
    return held if renewed == tx.state.all(Slice).get(held.key) else tx.put(renewed)


def release(tx: Transaction, held: Slice, how: str = "released") -> None:
    bank = tx.state.all(Bank)[held.bank]
    block = blocks.index_of(tx, bank).blocks[held.block]
    end(tx, bank, held, how)
    blocks.give_back_if_drained(tx, block)
    blocks.balance(tx, bank)


def expire(tx: Transaction, held: Slice) -> None:
    release(tx, held, "expired")


def end(tx: Transaction, bank: Bank, held: Slice, how: str) -> None:
    _announce(tx, bank, held, how)
    tx.delete(held)


def _announce(tx: Transaction, bank: Bank, held: Slice, what: str) -> None:
    node = blocks.placement_of(tx, held.block).node
    data = {"pool": bank.pool, "bank": bank.name, "holder": held.holder, "block": held.block, "node": node}
    tx.emit(f"slice.{what}", held.key, bank.tenant, **data)


def _no_free_slice(tx: Transaction, bank: Bank) -> NoRoomError:
    index = blocks.index_of(tx, bank)
    if not bank.stalled:
        windows = (b.reservation.window for b in index.blocks.values() if b.is_scheduled and b.reservation)
        start = format_instant(min(window.start_ms for window in windows if window))
        detail = (
            f"Bank {quoted(bank.name)} has no free slice until {start}, when evicted work has had its grace."
        )
        return InsufficientCapacityError(detail, reasons=[], closest=None, earliest_start=start, conflicts=[])
    cause = blocks.why_stalled(tx, bank)
    # No new block may ever fit, yet waiting helps if a slice can come back.
    may_return = isinstance(cause, UnsatisfiableError) and index.slices
    detail = f"Bank {quoted(bank.name)} has no free slice, and its next block is refused: {cause.detail}"
    return (InsufficientCapacityError if may_return else type(cause))(detail, **cause.facts)
