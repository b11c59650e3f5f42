"""Growing and shrinking a bank, so that it has its spare slices and little more."""

from msgspec.structs import replace

from app.errors import NoRoomError
from app.ledger.model import Gang, Group, Window
from app.ledger.placement import place
from app.service.banks.stock import Block, Stock
from app.service.caller import BERTH
from app.service.reservations import admission, states
from app.service.transaction import Transaction
from app.store.records.banks import Bank
from app.store.records.reservations import Ask


def stock_of(tx: Transaction, bank: Bank) -> Stock:
    return tx.state.stocks.by_bank[bank.name]


def balance(tx: Transaction, bank: Bank) -> Bank:
    """Grow while free slices are short, and shrink while a block is to spare. Else it writes nothing."""
    stock = stock_of(tx, bank)
    while stock.free < bank.spare and _grow(tx, bank):
        pass
    while stock.free and not stock.emptiest.holders and stock.free - stock.emptiest.size > bank.spare:
        give_back(tx, stock.emptiest, "Its bank had enough free slices without it.")
    stalled = stock.free < bank.spare
    if stalled == bank.stalled:
        return bank
    with tx.acting_as(BERTH):
        tx.emit("bank.stalled" if stalled else "bank.recovered", bank.name, bank.tenant)
    return tx.put(replace(bank, stalled=stalled))


def why_stalled(tx: Transaction, bank: Bank) -> NoRoomError:
    """The refusal that one more block meets. It is worked out when asked for, so it is never stale."""
    ask = block_ask(tx, bank)
    return admission.refuse(tx, tx.ledger(ask.pool, ask.priority), ask.gang, Window(tx.now_ms))


def give_back(tx: Transaction, block: Block, reason: str) -> None:
    if block.reservation is not None:
        with tx.acting_as(BERTH):
            states.finish(tx, block.reservation, "released", reason)


def give_back_if_drained(tx: Transaction, block: Block) -> None:
    if block.state == "draining" and not block.holders:
        give_back(tx, block, "It was empty, and its node was draining or its bank's `block` had changed.")


def block_ask(tx: Transaction, bank: Bank) -> Ask:
    priority = min(tx.state.tenants[bank.tenant].max_priority or 0, 0)
    return Ask(Gang((Group(bank.block),), bank.tenant), bank.pool, bank.name, priority=priority)


def _grow(tx: Transaction, bank: Bank) -> bool:
    ask = block_ask(tx, bank)
    # A stalled bank comes here whenever capacity changes, and a refusal costs more to word than to find.
    if place(tx.ledger(ask.pool, ask.priority), ask.gang, Window(tx.now_ms)) is None:
        return False
    with tx.acting_as(BERTH):
        admission.admit(tx, ask, bank.name)
    return True
