"""The index of every bank's blocks and slices, so that taking a slice never looks through them.

`State.swap` keeps it. A replica catches up kind by kind, so it takes records in any order: a slice may
outlast its block for a moment, and two slices may share an index.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from app.ledger.card_rules import is_usable
from app.records.banks import Bank, Slice
from app.records.cluster import Node
from app.records.reservations import Reservation
from app.scheduler.slices import slices_in

BlockState = Literal["ready", "draining", "lost"]


@dataclass(slots=True)
class Block:
    id: str
    reservation: Reservation | None = None
    state: BlockState = "lost"
    size: int = 0
    """How many slices it is cut into."""
    holders: set[str] = field(default_factory=set)
    taken: int = 0
    """Bit i is set while the slice with index i is in use."""
    is_scheduled: bool = False
    """It begins once the work that it evicts has had its grace."""

    @property
    def free(self) -> int:
        return self.size - len(self.holders) if self.state == "ready" and not self.is_scheduled else 0

    @property
    def is_drained(self) -> bool:
        return self.state == "draining" and not self.holders

    @property
    def first_free_index(self) -> int:
        return (self.taken ^ (self.taken + 1)).bit_length() - 1

    @property
    def rank(self) -> tuple[int, int, str]:
        """The fullest is first; the smallest and newest of the empty ones is last."""
        return -len(self.holders), -self.size, self.id


@dataclass(slots=True)
class BankIndex:
    """What one bank has."""

    bank: Bank | None = None
    blocks: dict[str, Block] = field(default_factory=dict)
    slices: dict[str, Slice] = field(default_factory=dict)
    """By holder."""
    free: int = 0
    scheduled: int = 0
    """The slices of the blocks that have yet to begin."""
    with_room: list[tuple[int, int, str]] = field(default_factory=list)
    """The ranks of the blocks that have a free slice, in order."""

    @property
    def fullest(self) -> Block:
        return self.blocks[self.with_room[0][2]]

    @property
    def emptiest(self) -> Block:
        return self.blocks[self.with_room[-1][2]]


class BankIndexes:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.by_bank: dict[str, BankIndex] = {}
        self._nodes = nodes
        self._blocks_on: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """For each node, its blocks and their banks."""

    def swap_bank(self, name: str, new: Bank | None) -> None:
        with self._index(name) as index:
            old, index.bank = index.bank, new
            if (old and (old.block, old.slice)) != (new and (new.block, new.slice)):
                for block_id in list(index.blocks):
                    with self._block(name, block_id) as block:
                        self._review(block, new)

    def swap_block(self, bank: str, block_id: str, new: Reservation | None) -> None:
        with self._index(bank) as index, self._block(bank, block_id) as block:
            if block.reservation is not None:
                node = block.reservation.placements[0].node
                del self._blocks_on[node][block_id]
                if not self._blocks_on[node]:
                    del self._blocks_on[node]
            if new is not None:
                self._blocks_on[new.placements[0].node][block_id] = bank
            block.reservation, block.is_scheduled = new, new is not None and new.state == "scheduled"
            self._review(block, index.bank)

    def swap_slice(self, old: Slice | None, new: Slice | None) -> None:
        if old is not None:
            with self._index(old.bank) as index, self._block(old.bank, old.block) as block:
                del index.slices[old.holder]
                block.holders.remove(old.holder)
                block.taken ^= 1 << old.index
        if new is not None:
            with self._index(new.bank) as index, self._block(new.bank, new.block) as block:
                index.slices[new.holder] = new
                block.holders.add(new.holder)
                block.taken ^= 1 << new.index

    def node_changed(self, node: str) -> None:
        for block_id, bank in self._blocks_on.get(node, {}).items():
            with self._block(bank, block_id) as block:
                self._review(block, self.by_bank[bank].bank)

    def _review(self, block: Block, bank: Bank | None) -> None:
        """Work out a block's size and state from its reservation, its bank and its node."""
        block.size, block.state = 0, "lost"
        if bank is None or block.reservation is None:
            return
        (placement,) = block.reservation.placements
        node = self._nodes.get(placement.node)
        block.size = slices_in(placement.granted, bank.slice)
        if node is not None and not node.is_lost and not placement.lost:
            is_current = block.reservation.gang.groups[0].demand == bank.block
            is_open = node.spec.state == "ready" and is_usable(node.spec, placement)
            block.state = "ready" if is_current and is_open else "draining"

    @contextmanager
    def _index(self, name: str) -> Iterator[BankIndex]:
        index = self.by_bank.get(name) or self.by_bank.setdefault(name, BankIndex())
        yield index
        if index.bank is None and not index.blocks:
            self.by_bank.pop(name, None)

    @contextmanager
    def _block(self, name: str, block_id: str) -> Iterator[Block]:
        """A block to change. It is out of its bank's totals meanwhile."""
        with self._index(name) as index:
            block = index.blocks.get(block_id) or index.blocks.setdefault(block_id, Block(block_id))
            if block.free > 0:
                index.free -= block.free
                del index.with_room[bisect_left(index.with_room, block.rank)]
            index.scheduled -= block.size * block.is_scheduled
            yield block
            index.scheduled += block.size * block.is_scheduled
            if block.free > 0:
                index.free += block.free
                insort(index.with_room, block.rank)
            if block.reservation is None and not block.holders:
                del index.blocks[block_id]
