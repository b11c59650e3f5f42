"""Creating, changing and deleting banks. None of it takes a slice that is in use."""

from msgspec.structs import replace

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.errors import ForbiddenError, InUseError, InvalidRequestError, NotFoundError, quoted
from app.records.banks import Bank
from app.scheduler import refusal
from app.service import tenants
from app.service.banks import blocks
from app.service.staging import ABANDONED_MS

_GONE = "Its bank was changed or deleted."


def get(tx: Transaction, name: str) -> Bank:
    """A bank that the caller may see."""
    bank = tx.state.all(Bank).get(name)
    if bank is None or not tx.caller.sees_booking(bank):
        raise NotFoundError(f"There is no slice bank {quoted(name)} for this caller; check the name.")
    return bank


def visible(tx: Transaction, pool: str | None = None, tenant: str | None = None) -> dict[str, Bank]:
    return {
        bank.name: bank
        for bank in tx.state.all(Bank).values()
        if tx.caller.sees_booking(bank) and pool in (None, bank.pool) and tenant in (None, bank.tenant)
    }


def check_may_change(caller: Caller) -> None:
    """A bank and its slices are the whole tenant's, and outside every user's quota."""
    if caller.own_only:
        raise ForbiddenError("This token changes only its user's bookings, and a slice bank is nobody's.")


def owner_for(tx: Transaction, name: str, tenant: str | None) -> str:
    """The tenant that a request names; or else the bank's own, or for a new bank the caller's."""
    owner = tx.caller.acting_for(tenant)
    if name not in tx.state.all(Bank):
        return owner
    bank = get(tx, name)
    return tenant or bank.tenant


def put(tx: Transaction, bank: Bank, *, in_turns: bool = False, awaits_nodes: bool = False) -> Bank:
    """Make a bank or change its terms. One whose block does not fit just now is stalled, not refused.

    `in_turns`, it keeps its terms for as long as it is being emptied, and this must be repeated.
    If it `awaits_nodes`, a block need not fit the pool as that is now.
    """
    if bank.spare > tx.limits.max_bank_spare:
        raise InvalidRequestError.at("spare", f"a bank keeps at most {tx.limits.max_bank_spare} spare slices")
    tenants.get(tx, bank.tenant)
    old = tx.state.all(Bank).get(bank.name)
    if old is not None:
        terms = {name: getattr(bank, name) for name in ("pool", "tenant", "block", "slice", "spare")}
        bank = replace(old, **terms)
        if bank == old:
            return old if old.emptying_until_ms is None else blocks.refill(tx, old)
    is_cut_anew = old and (old.pool, old.tenant, old.slice) != (bank.pool, bank.tenant, bank.slice)
    if old and is_cut_anew:
        _check_unused(tx, old, "changing its `slice`, `pool` or `tenant`")
    asks_anew = old is None or (old.pool, old.tenant, old.block) != (bank.pool, bank.tenant, bank.block)
    ledger, gang = tx.ledger(bank.pool), bank.block_request.gang
    if asks_anew and not awaits_nodes and (hopeless := refusal.unsatisfiable(ledger, gang)):
        raise hopeless
    if old and is_cut_anew and not _empty(tx, old, in_turns):
        return get(tx, bank.name)
    tx.emit("bank.updated" if old else "bank.created", bank.name, bank.tenant, pool=bank.pool)
    return blocks.refill(tx, replace(tx.put(bank.claiming(None)), unbalanced=True))


def delete(tx: Transaction, bank: Bank, *, in_turns: bool = False) -> bool:
    """`in_turns`, it is False for as long as the bank is being emptied, and this must be repeated."""
    _check_unused(tx, bank, "deleting it")
    if is_empty := _empty(tx, bank, in_turns):
        tx.emit("bank.deleted", bank.name, bank.tenant, pool=bank.pool)
        tx.delete(bank)
    return is_empty


def give_back_outdated(tx: Transaction, old: Bank, new: Bank) -> None:
    """The idle blocks that new terms will end, so that they bar no change that is made before those."""
    if (old.pool, old.block) != (new.pool, new.block):
        for _, block in sorted(blocks.index_of(tx, old).blocks.items()):
            if not block.holders:
                blocks.give_back(tx, block, _GONE)


def _empty(tx: Transaction, bank: Bank, in_turns: bool) -> bool:
    """Give back its blocks. Meanwhile it takes no room, and its timer refills it if this breaks off."""
    for _, block in sorted(blocks.index_of(tx, bank).blocks.items()):
        if in_turns and tx.is_turn_over:
            idle = replace(bank.claiming(None), stalled=False, unbalanced=False)
            tx.put(replace(idle, emptying_until_ms=tx.uptime_ms + ABANDONED_MS))
            return False
        blocks.give_back(tx, block, _GONE)
    return True


def _check_unused(tx: Transaction, bank: Bank, purpose: str) -> None:
    if used := len(blocks.index_of(tx, bank).slices):
        raise InUseError(
            f"Bank {quoted(bank.name)} has {used} slice{'s' * (used != 1)} in use; "
            f"release them all before {purpose}."
        )
