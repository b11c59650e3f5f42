"""Growing and shrinking a bank, so that it has its spare slices and little more."""

from msgspec.structs import replace

from app.engine.bank_index import BankIndex, Block
from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import NoRoomError
from app.ledger import verifier
from app.ledger.model import Placement, Window
from app.records.banks import Bank
from app.records.reservations import Reservation
from app.scheduler.choices import BindingClaims
from app.scheduler.over_limit import over_limit
from app.service import queue, tenants
from app.service.reservations import admission, states, waiting

_STEPS_A_BLOCK = 400
"""For its search, besides the change itself."""
_NOT_NEEDED = "Its bank had enough free slices without it."


def index_of(tx: Transaction, bank: Bank) -> BankIndex:
    return tx.state.bank_indexes.by_bank[bank.name]


def placement_of(tx: Transaction, block_id: str) -> Placement:
    return tx.state.reservations[block_id].placements[0]


def balance(tx: Transaction, bank: Bank) -> Bank:
    """Grow while free slices are short, and shrink while a block is to spare. Else it writes nothing.

    A bank that finds no room joins the queue, and grows from then on in its turn.
    """
    if bank.emptying_until_ms is not None:
        return bank
    index, is_spent = index_of(tx, bank), spent_budget(tx, bank) is not None
    drained = sorted(key for key, one in index.blocks.items() if one.is_drained) if bank.unbalanced else []
    while drained and not tx.is_turn_over:
        give_back_if_drained(tx, index.blocks[drained.pop(0)])
    for _, block in sorted(index.blocks.items()) if index.scheduled and index.free > bank.spare else ():
        if block.is_scheduled:  # so that its victims are reprieved
            give_back(tx, block, _NOT_NEEDED)
    while index.free and not index.emptiest.holders and not tx.is_turn_over:
        if is_spent:
            give_back(tx, index.emptiest, "It was idle, and its tenant's budget was spent.")
        elif index.free - index.emptiest.size > bank.spare:
            give_back(tx, index.emptiest, _NOT_NEEDED)
        else:
            break
    stalled = bank.stalled and _is_short(index, bank)
    if _is_short(index, bank):
        bank = replace(bank, block_priority=tenants.priority_for(tx, bank.tenant))
    while not stalled and _is_short(index, bank) and not (tx.is_turn_over and index.free + index.scheduled):
        claims = tx.claims_on(bank.block_request, Window(tx.now_ms))
        offer = queue.Offer(bank, Window(tx.now_ms), BindingClaims(claims, claims))
        stalled = _add_block(tx, offer, bank) != "started"
    if stalled != bank.stalled:
        with tx.acting_as(BERTH):
            tx.emit("bank.stalled" if stalled else "bank.recovered", bank.name, bank.tenant, pool=bank.pool)
        bank = replace(bank.claiming(None), stalled=stalled)
        bank = replace(bank, arrival=int(tx.new_id(), 16), stalled_ms=tx.now_ms) if stalled else bank
    has_idle_block = drained or (index.free and not index.emptiest.holders)
    bank = replace(bank, unbalanced=tx.is_turn_over and bool(has_idle_block or _is_short(index, bank)))
    if bank.unbalanced:
        tx.state.agenda.woken.add(bank.pool)
    return bank if bank == tx.state.all(Bank)[bank.name] else tx.put(bank)


def refill(tx: Transaction, bank: Bank) -> Bank:
    """Balance a bank, even one that was being emptied."""
    return balance(tx, replace(bank, emptying_until_ms=None))


def start(tx: Transaction, bank: Bank, offer: queue.Offer) -> queue.Outcome:
    """One more block, in the bank's turn in the queue."""
    if (outcome := _add_block(tx, offer, bank)) == "started":
        balance(tx, tx.put(bank.claiming(None)))
    return outcome


def spent_budget(tx: Transaction, bank: Bank) -> NoRoomError | None:
    """The refusal of every new slice, once a budget that the bank's ready blocks draw on has run out."""
    ready = (block.reservation for block in index_of(tx, bank).blocks.values() if block.state == "ready")
    ledger, reservation = tx.ledger(bank.pool), next(ready, None)
    hold = reservation.hold if reservation else None
    budget = verifier.spent_budget(ledger, hold) if hold else None
    return over_limit(ledger, budget, 1, None, None) if budget else None


def why_stalled(tx: Transaction, bank: Bank) -> NoRoomError:
    """The refusal that one more block meets. It is worked out when asked for, so it is never stale."""
    plan = tx.queue_plan(bank.pool)
    position = plan.position(bank.owner)
    claims = plan.binding_claims(plan.rank(position), position)
    return admission.refuse(tx, bank.pool, claims, bank.block_request.gang, Window(tx.now_ms))


def give_back(tx: Transaction, block: Block, reason: str) -> None:
    if block.reservation is not None:
        with tx.acting_as(BERTH):
            states.finish(tx, block.reservation, "released", reason)


def give_back_if_drained(tx: Transaction, block: Block) -> None:
    if block.is_drained:
        give_back(tx, block, "It was empty, and its node was draining or its bank's `block` had changed.")


def _is_short(index: BankIndex, bank: Bank) -> bool:
    return index.free + index.scheduled < bank.spare


def _add_block(tx: Transaction, offer: queue.Offer, bank: Bank) -> queue.Outcome:
    request = bank.block_request
    block = Reservation(bank.pool, bank.tenant, tx.new_id(), request, "queued", tx.now_ms, bank=bank.name)
    with tx.acting_as(BERTH):
        outcome = waiting.start(tx, block, offer)
    tx.steps_left -= _STEPS_A_BLOCK
    if outcome == "started":
        admission.learn(tx, bank.pool, request.gang.groups)
    return outcome
