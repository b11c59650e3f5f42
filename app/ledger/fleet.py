"""A pool's nodes as a matrix: a column for each node, a row for each thing that can run out."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from app.ledger.amounts import CARD, GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE, Amounts
from app.ledger.arrays import Floats, Ints, Mask, widened, with_own_arrays
from app.ledger.card_index import CardIndex, CardLayout
from app.ledger.model import NODE_ITSELF, Demand, NodeSpec, Placement, Taint
from app.ledger.names import natural_key

MEMBERS_ROW = 0
"""Counts a node's members. An exclusive member counts as the most that there can be."""
MOST_MEMBERS = 2**40
MEMBW_ROW = 1
"""With limits R and W a node has R*W, and a demand of r and w takes r*W + w*R."""
NOT_PLAIN = frozenset((GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE))

_CARD_BYTES, _READ, _WRITE = range(3)
_CACHED = 512
_Key = TypeVar("_Key", bound=Hashable)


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
    def index(self) -> "FleetIndex":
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
        return (
            layout.sizes[card]
            if layout and card < len(layout.sizes)
            else self._factors.item(_CARD_BYTES, column)
        )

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


class FleetIndex:
    """Look-ups over one unchanging state of a fleet."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.order: Ints = np.array([fleet.columns[name] for name in sorted(fleet.columns)], np.int64)
        """Every node's column, by name. Candidates keep this order, which is how ties are broken."""
        self._labels: dict[str, tuple[Ints, dict[str, int]]] = {}
        self._eligible: dict[Hashable, tuple[Ints, Mask]] = {}

    def copy(self, fleet: Fleet) -> "FleetIndex":
        """The index of a copy of the fleet, which starts with what this one has worked out."""
        twin = copy.copy(self)
        twin._fleet, twin._labels, twin._eligible = fleet, self._labels.copy(), self._eligible.copy()
        return twin

    @cached_property
    def rank(self) -> Ints:
        """Each column's position in `order`."""
        rank = np.zeros(self._fleet.offered.shape[1], np.int64)
        rank[self.order] = np.arange(len(self.order))
        return rank

    @cached_property
    def natural_order(self) -> list[int]:
        """As `order`, but as people sort names."""
        return [self._fleet.columns[name] for name in sorted(self._fleet.columns, key=natural_key)]

    def after(self, name: str | None) -> Iterator[NodeSpec]:
        """The nodes that follow a name, in `order`."""
        specs = self._fleet.specs
        first = bisect_right(self.order, name or "", key=lambda column: specs[column].name)
        return map(specs.__getitem__, self.order[first:].tolist())

    @cached_property
    def cards(self) -> CardIndex:
        fleet = self._fleet
        heights: dict[str | None, int] = {
            resource: len(rows) for resource, rows in fleet.instance_rows.items()
        }
        heights[None] = len(fleet.offered) - fleet.first_card_row
        return CardIndex(fleet.specs, fleet.layouts, heights, len(self.rank))

    def least_share(self, resource: str, demand: Demand) -> int:
        """The least `gpu` that a unit of a MIG resource counts as: none, on a node that only counts it."""
        if resource not in self._fleet.instance_rows:
            return 0
        unlisted = self.order[~self.cards.lists(self.order, resource)]
        is_uncounted = self._fleet.offered[self._fleet.rows[resource], unlisted].any()
        return 0 if is_uncounted else self.cards.least_share(resource, demand)

    @cached_property
    def has_unusable_card(self) -> Mask:
        """The columns that have a card that is not usable."""
        has_unusable_card = np.zeros(len(self.rank), bool)
        for column, layout in self._fleet.layouts.items():
            has_unusable_card[column] = not all(card.usable for card in layout.cards)
        return has_unusable_card

    @cached_property
    def ready(self) -> Mask:
        codes, known = self._encode(lambda spec: spec.state)
        ready: Mask = codes == known.get("ready", -2)
        return ready

    @cached_property
    def sizes(self) -> Floats:
        """What each node offers, as strategies see it."""
        return self.summarise(self._fleet.offered, np.arange(self._fleet.offered.shape[1]))

    @cached_property
    def largest(self) -> Floats:
        """For each row of `sizes`, the most that any node offers, and at least 1."""
        largest: Floats = self.sizes.max(axis=1, initial=1)
        return largest

    @cached_property
    def has_cards(self) -> Mask:
        has_cards: Mask = self.sizes[MEMBERS_ROW] > 0
        return has_cards

    @cached_property
    def weights(self) -> Floats:
        """What one unit of each row adds to a node's summary, with each row of that over `largest`."""
        first_card_row = self._fleet.first_card_row
        weights = np.zeros(self._fleet.offered.shape)
        weights[MEMBW_ROW:first_card_row] = 1 / self.largest[MEMBW_ROW:, None]
        weights[self._instance_rows] = 0
        weights[MEMBW_ROW] /= self.bandwidth_units
        weights[first_card_row:] = 1 / (self.largest[MEMBERS_ROW] * self._card_units)
        return weights

    def summarise(self, amounts: Ints, columns: Ints) -> Floats:
        """The ledger's rows for ranking: the members' row becomes the cards' sum, and bandwidth a share."""
        fleet = self._fleet
        summary = np.maximum(amounts, 0, dtype=np.float64)
        summary[MEMBERS_ROW] = self._cards_in(summary[fleet.first_card_row :], columns)
        summary[self._instance_rows] = 0
        summary[MEMBW_ROW] /= self.bandwidth_units[columns]
        return summary[: fleet.first_card_row]

    def label_codes(self, key: str) -> Ints:
        """A number for each node's value of the label; -1 where it has none."""
        return np.arange(len(self.rank)) if key == NODE_ITSELF else self._label(key)[0]

    def eligible(self, demand: Demand, *, any_state: bool = False) -> Ints:
        """The columns on which the demand may sit, whatever they have free, by name."""
        return self._eligibility(demand, any_state)[0]

    def allowed(self, demand: Demand, *, any_state: bool = False) -> Mask:
        """As `eligible`, as a mask over all columns."""
        return self._eligibility(demand, any_state)[1]

    def _eligibility(self, demand: Demand, any_state: bool) -> tuple[Ints, Mask]:
        any_state = any_state or demand.every_node
        key = (
            demand.every_node,
            demand.selector,
            demand.tolerations,
            demand.nodes,
            demand.on_gpu_node,
            demand.card_rules,
            any_state,
        )
        if key not in self._eligible:
            if len(self._eligible) >= _CACHED:
                self._eligible.clear()
            allowed = self.selected(demand) & self.tolerated(demand) & (any_state | self.ready)
            allowed &= self.equipped(demand)
            self._eligible[key] = self.order[allowed[self.order]], allowed
        return self._eligible[key]

    def selected(self, demand: Demand) -> Mask:
        fleet = self._fleet
        selected = np.full(len(self.rank), not demand.nodes)
        selected[[fleet.columns[name] for name in demand.nodes if name in fleet.columns]] = True
        for key, values in () if demand.every_node else demand.selector:
            codes, known = self._label(key)
            selected &= np.isin(codes, [known[value] for value in values if value in known])
        if demand.on_gpu_node:
            selected &= self.has_cards
        return selected

    def equipped(self, demand: Demand) -> Mask:
        """The nodes with a card of a model and a size that the demand accepts."""
        is_choosy = demand.gpu_models or demand.min_gpu_memory
        return self.cards.equipped(demand) if is_choosy else np.ones(len(self.rank), bool)

    def tolerated(self, demand: Demand) -> Mask:
        codes, kinds = self._taints
        tolerated = [
            all(any(toleration.covers(taint) for toleration in demand.tolerations) for taint in taints)
            for taints in kinds
        ]
        mask: Mask = (np.array([*tolerated, False]) | demand.every_node)[codes]
        return mask

    @cached_property
    def taint_keys(self) -> frozenset[str]:
        return frozenset(taint.key for taints in self._taints[1] for taint in taints)

    @cached_property
    def _card_units(self) -> Floats:
        return self._fleet.card_sizes(np.arange(len(self.rank))).astype(np.float64) * CARD

    def _cards_in(self, amounts: Floats, columns: Ints) -> Floats:
        units = self._card_units[..., columns]
        cards: Floats = amounts.sum(axis=0) / units if units.ndim == 1 else (amounts / units).sum(axis=0)
        return cards

    @cached_property
    def _instance_rows(self) -> Ints:
        """They say which instances are free. Ranking needs only how many."""
        return np.array([row for rows in self._fleet.instance_rows.values() for row in rows], np.int64)

    @cached_property
    def bandwidth_units(self) -> Floats:
        units: Floats = self._fleet.bandwidth.prod(axis=0, dtype=np.float64)
        return units

    @cached_property
    def _taints(self) -> tuple[Ints, list[tuple[Taint, ...]]]:
        codes, known = self._encode(lambda spec: spec.taints)
        return codes, list(known)

    def _label(self, key: str) -> tuple[Ints, dict[str, int]]:
        if key not in self._labels:
            if len(self._labels) >= _CACHED:
                self._labels.clear()
            self._labels[key] = self._encode(lambda spec: spec.labels.get(key))
        return self._labels[key]

    def _encode(self, value_of: Callable[[NodeSpec], _Key | None]) -> tuple[Ints, dict[_Key, int]]:
        known: dict[_Key, int] = {}
        specs = self._fleet.specs
        codes = np.full(self._fleet.offered.shape[1], -1, np.int64)
        values = map(value_of, specs.values())
        codes[list(specs)] = [
            -1 if value is None else known.setdefault(value, len(known)) for value in values
        ]
        return codes, known
