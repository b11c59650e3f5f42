"""A pool's nodes as a matrix: a column for each node, a row for each thing that can run out."""

from collections.abc import Iterable

import numpy as np

from app.ledger.amounts import CARD, GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE, Amounts
from app.ledger.arrays import Ints, widened, with_own_arrays
from app.ledger.card_index import CardLayout
from app.ledger.fleet_index import FleetIndex
from app.ledger.model import NodeSpec, Placement
from app.ledger.rows import MEMBERS_ROW, MEMBW_ROW, MOST_MEMBERS, NOT_PLAIN

__all__ = ["MEMBERS_ROW", "MEMBW_ROW", "MOST_MEMBERS", "NOT_PLAIN", "Fleet"]

_CARD_BYTES, _READ, _WRITE = range(3)


class Fleet:
    """Rows are the member count, bandwidth, each plain resource and each MIG instance, and then each card.

    A card is counted in bytes x 10^6, which holds both a share and a number of bytes exactly. A card that
    is not usable has nothing and is charged nothing, so work that still runs on it closes no other card.
    """

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.specs: dict[int, NodeSpec] = {}
        self.rows: dict[str, int] = {}
        self.layouts: dict[int, CardLayout] = {}
        """By column, for the nodes that list their cards."""
        self.instance_rows: dict[str, list[int]] = {}
        """By resource: a row for each of a node's instances, beside the row that counts them."""
        self.first_card_row = MEMBW_ROW + 1
        self.offered: Ints = np.zeros((self.first_card_row, 0), np.int64)
        """Capacity in whole slices of the pool's quantum."""
        self._factors: Ints = np.ones((3, 0), np.int64)
        self._vacant: list[int] = []
        self._index: FleetIndex | None = None

    @property
    def index(self) -> FleetIndex:
        """What is derived from the nodes. It is built on demand, and dropped when one changes."""
        if self._index is None:
            self._index = FleetIndex(self)
        return self._index

    @property
    def card_bytes(self) -> Ints:
        """The size of each node's largest card; 1 where it is not known."""
        row: Ints = self._factors[_CARD_BYTES]
        return row

    def card_size(self, column: int, card: int) -> int:
        layout = self.layouts.get(column)
        if layout and card < len(layout.sizes):
            return layout.sizes[card]
        return self._factors.item(_CARD_BYTES, column)

    def card_sizes(self, columns: Ints) -> Ints:
        """To divide the card rows by: a size for each node or, if any mixes sizes, for each card."""
        if self.layouts and self.index.cards.has_mixed_sizes:
            return self.index.cards.sizes(columns)
        return self.card_bytes.take(columns)

    @property
    def bandwidth(self) -> Ints:
        """Each node's read and write limits; 1 and 1 where it has none, so that nothing divides by zero."""
        return self._factors[_READ:]

    def copy(self) -> "Fleet":
        twin = with_own_arrays(self)
        twin.columns, twin.specs, twin.rows = self.columns.copy(), self.specs.copy(), self.rows.copy()
        twin._vacant, twin.layouts = self._vacant.copy(), self.layouts.copy()
        twin.instance_rows = {resource: rows.copy() for resource, rows in self.instance_rows.items()}
        twin._index = self.index.copy(twin)
        return twin

    def has_rows_for(self, placement: Placement) -> bool:
        for resource in placement.granted:
            if resource not in self.rows and resource not in NOT_PLAIN:
                return False
        return not placement.cards or self.first_card_row + max(placement.cards) < len(self.offered)

    def add_rows(self, resources: Iterable[str], cards: int, instances: Amounts | None = None) -> list[int]:
        """Make rows for these resources, cards and instances. Returns where rows were inserted, in order."""
        inserted = []
        for resource in resources:
            if resource not in self.rows and resource not in NOT_PLAIN:
                self.rows[resource] = self.first_card_row
                inserted.append(self.first_card_row)
                self.first_card_row += 1
        for resource, count in (instances or {}).items():
            while len(rows := self.instance_rows.setdefault(resource, [])) < count:
                rows.append(self.first_card_row)
                inserted.append(self.first_card_row)
                self.first_card_row += 1
        inserted.extend(range(len(self.offered) + len(inserted), self.first_card_row + cards))
        for row in inserted:
            self.offered = np.insert(self.offered, row, 0, axis=0)
            self._index = None
        return inserted

    def put(self, spec: NodeSpec, quantum: Amounts) -> int:
        if spec.name not in self.columns:
            self.columns[spec.name] = self._vacant.pop() if self._vacant else len(self.columns)
        column = self.columns[spec.name]
        if column >= self.offered.shape[1]:
            self.offered, self._factors = widened(self.offered, 8), widened(self._factors, 8, fill=1)
        self.specs[column] = spec
        factors = (GPU_MEMORY, MEMBW_READ, MEMBW_WRITE)
        self._factors[:, column] = [spec.capacity.get(resource) or 1 for resource in factors]
        self.layouts.pop(column, None)
        if spec.cards:
            self.layouts[column] = CardLayout(spec)
            self._factors[_CARD_BYTES, column] = max(self.layouts[column].sizes)
        self.offered[:, column] = self.capacity(column, quantum)
        self._index = None
        return column

    def drop(self, name: str) -> int:
        column = self.columns.pop(name)
        del self.specs[column]
        self.layouts.pop(column, None)
        self.offered[:, column] = 0
        self._vacant.append(column)
        self._index = None
        return column

    def capacity(self, column: int, quantum: Amounts, *, any_health: bool = False) -> Ints:
        amounts = self.specs[column].capacity
        vector = np.zeros(len(self.offered), np.int64)
        vector[MEMBERS_ROW] = MOST_MEMBERS
        vector[MEMBW_ROW] = amounts.get(MEMBW_READ, 0) * amounts.get(MEMBW_WRITE, 0)
        for resource, units in amounts.items():
            if resource not in NOT_PLAIN:
                vector[self.rows[resource]] = units - units % quantum.get(resource, 1)
        cards = slice(self.first_card_row, self.first_card_row + amounts.get(GPU, 0) // CARD)
        vector[cards] = self.card_bytes.item(column) * CARD
        if layout := self.layouts.get(column):
            usable = [card.usable or (any_health and not card.withheld) for card in layout.cards]
            is_whole = [not card.instances for card in layout.cards]
            vector[cards] = np.array(layout.sizes) * CARD * usable * is_whole
            for resource, instances in layout.instances.items():
                offered = [usable[instance.card] for instance in instances]
                vector[self.instance_rows[resource][: len(offered)]] = offered
                vector[self.rows[resource]] = sum(offered) - sum(offered) % quantum.get(resource, 1)
        return vector

    def taken(self, column: int, placements: Iterable[Placement], shared: Amounts) -> list[int]:
        """What these members take from the node in that column, by row."""
        vector, layout = [0] * len(self.offered), self.layouts.get(column)
        for placement in placements:
            granted = placement.granted
            vector[MEMBERS_ROW] += MOST_MEMBERS if placement.exclusive else 1
            for resource, units in granted.items():
                if resource == MEMBW_READ:
                    vector[MEMBW_ROW] += units * self._factors.item(_WRITE, column)
                elif resource == MEMBW_WRITE:
                    vector[MEMBW_ROW] += units * self._factors.item(_READ, column)
                elif resource not in NOT_PLAIN and resource not in shared:
                    vector[self.rows[resource]] += units
            for card in placement.cards:
                if layout is None or card in layout.offered or card >= len(layout.cards):
                    by_share = min(granted[GPU], CARD) * self.card_size(column, card)
                    vector[self.first_card_row + card] += granted.get(GPU_MEMORY, 0) * CARD or by_share
            if layout is not None and (placement.instances or layout.instances):
                self._take_instances(vector, layout, placement, shared)
        return vector

    def _take_instances(
        self, vector: list[int], layout: CardLayout, member: Placement, shared: Amounts
    ) -> None:
        """A card may have been partitioned, or made whole, under a hold. That still keeps others off it."""
        for held in member.instances:
            card = layout.cards[held.card] if held.card < len(layout.cards) else None
            if card is not None and card.usable and card.instances:
                if (position := layout.position_of(held)) is not None:
                    vector[self.instance_rows[held.resource][position]] += 1
            elif card is not None:
                if held.resource in member.granted and held.resource not in shared:
                    vector[self.rows[held.resource]] -= 1
                vector[self.first_card_row + held.card] += held.share * layout.sizes[held.card] * card.usable
        for resource, instances in layout.instances.items() if member.cards else ():
            for row, instance in zip(self.instance_rows[resource], instances, strict=False):
                if instance.card in member.cards and layout.cards[instance.card].usable:
                    vector[row] += 1
                    vector[self.rows[resource]] += 1
