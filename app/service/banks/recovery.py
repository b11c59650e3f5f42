"""A block whose node drains, goes down, returns or is removed. It never moves: its bank grows elsewhere."""

from app.engine.bank_index import Block
from app.engine.transaction import Transaction
from app.errors import quoted
from app.records.banks import Bank
from app.records.base import Fate
from app.records.reservations import Reservation
from app.service.banks import blocks, slices
from app.service.reservations import recovery


def node_changed(tx: Transaction, reservation: Reservation, may_move: bool) -> Fate | None:
    bank, block = _find(tx, reservation)
    (placement,) = reservation.placements
    fate = None
    if block.is_scheduled:
        blocks.give_back(tx, block, "Its node changed before it had begun.")
    elif tx.state.nodes[placement.node].is_lost:
        _lose_slices(tx, bank, block)
        fate = recovery.node_changed(tx, reservation, may_move)  # its work may still run, so it holds on
    elif placement.lost:
        blocks.give_back(tx, block, "Its node came back, and its slices had been lost.")
    else:
        blocks.give_back_if_drained(tx, block)
    blocks.balance(tx, bank)
    return fate


def node_removed(tx: Transaction, reservation: Reservation, node: str) -> None:
    bank, block = _find(tx, reservation)
    _lose_slices(tx, bank, block)
    blocks.give_back(tx, block, f"Its node {quoted(node)} was removed by force.")
    blocks.balance(tx, bank)


def _find(tx: Transaction, reservation: Reservation) -> tuple[Bank, Block]:
    bank = tx.state.all(Bank)[str(reservation.bank)]
    return bank, blocks.index_of(tx, bank).blocks[reservation.id]


def _lose_slices(tx: Transaction, bank: Bank, block: Block) -> None:
    for holder in sorted(block.holders):
        slices.end(tx, bank, blocks.index_of(tx, bank).slices[holder], "lost")
