"""Growing and shrinking a bank, so that it has its spare slices and little more."""

from msgspec.structs import replace

from app.engine.bank_index import BankIndex, Block
from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import NoRoomError
from app.ledger import verifier
from app.ledger.model import Gang, Group, Placement, Window
from app.records.banks import Bank
from app.records.reservations import Request
from app.scheduler.over_limit import over_limit
from app.scheduler.placement import place
from app.service import tenants
from app.service.reservations import admission, states


def index_of(tx: Transaction, bank: Bank) -> BankIndex:
    return tx.state.bank_indexes.by_bank[bank.name]


def placement_of(tx: Transaction, block_id: str) -> Placement:
    return tx.state.reservations[block_id].placements[0]


def balance(tx: Transaction, bank: Bank) -> Bank:
    """Grow while free slices are short, and shrink while a block is to spare. Else it writes nothing."""
    index = index_of(tx, bank)
    while index.free < bank.spare and _grow(tx, bank):
        pass
    while index.free and not index.emptiest.holders and index.free - index.emptiest.size > bank.spare:
        give_back(tx, index.emptiest, "Its bank had enough free slices without it.")
    is_spent = spent_budget(tx, bank) is not None
    while is_spent and index.free and not index.emptiest.holders:
        give_back(tx, index.emptiest, "It was idle, and its tenant's budget was spent.")
    stalled = index.free < bank.spare
    if stalled == bank.stalled:
        return bank
    with tx.acting_as(BERTH):
        tx.emit("bank.stalled" if stalled else "bank.recovered", bank.name, bank.tenant)
    return tx.put(replace(bank, stalled=stalled))


def spent_budget(tx: Transaction, bank: Bank) -> NoRoomError | None:
    """The refusal of every new slice, once a budget that the bank's blocks draw on has run out."""
    ledger, block = tx.ledger(bank.pool), next(iter(index_of(tx, bank).blocks.values()), None)
    hold = block.reservation.hold if block and block.reservation else None
    budget = verifier.spent_budget(ledger, hold) if hold else None
    return over_limit(ledger, budget, 1, None, None) if budget else None


def why_stalled(tx: Transaction, bank: Bank) -> NoRoomError:
    """The refusal that one more block meets. It is worked out when asked for, so it is never stale."""
    request = block_request(tx, bank)
    return admission.refuse(
        tx, tx.ledger(bank.pool, tx.claims_on(request, Window(tx.now_ms))), request.gang, Window(tx.now_ms)
    )


def give_back(tx: Transaction, block: Block, reason: str) -> None:
    if block.reservation is not None:
        with tx.acting_as(BERTH):
            states.finish(tx, block.reservation, "released", reason)


def give_back_if_drained(tx: Transaction, block: Block) -> None:
    if block.state == "draining" and not block.holders:
        give_back(tx, block, "It was empty, and its node was draining or its bank's `block` had changed.")


def block_request(tx: Transaction, bank: Bank) -> Request:
    priority = tenants.priority_for(tx, bank.tenant)
    gang = Gang((Group(bank.block),), bank.tenant, may_overdraw=True)
    return Request(gang, bank.pool, bank.name, priority=priority)


def _grow(tx: Transaction, bank: Bank) -> bool:
    request = block_request(tx, bank)
    # A stalled bank comes here whenever capacity changes, and a refusal costs more to word than to find.
    if (
        place(tx.ledger(bank.pool, tx.claims_on(request, Window(tx.now_ms))), request.gang, Window(tx.now_ms))
        is None
    ):
        return False
    with tx.acting_as(BERTH):
        admission.admit(tx, request, bank.name)
    return True
