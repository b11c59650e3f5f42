"""A pool's nodes as a matrix: a column for each node, a row for each thing that can run out."""

import copy
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np

from app.ledger.amounts import CARD, GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE, Amounts
from app.ledger.arrays import Floats, Ints, Mask, widened, with_own_arrays
from app.ledger.model import NODE_ITSELF, Demand, NodeSpec, Placement, Taint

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
    """Rows are the member count, bandwidth, each plain resource, and then each card.

    A card is counted in bytes x 10^6, which holds both a share and a number of bytes exactly.
    """

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.specs: dict[int, NodeSpec] = {}
        self.rows: dict[str, int] = {}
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
        """The size of each node's cards; 1 where it is not known."""
        row: Ints = self._factors[_CARD_BYTES]
        return row

    @property
    def bandwidth(self) -> Ints:
        """Each node's read and write limits; 1 and 1 where it has none, so that nothing divides by zero."""
        return self._factors[_READ:]

    def copy(self) -> "Fleet":
        twin = with_own_arrays(self)
        twin.columns, twin.specs, twin.rows = self.columns.copy(), self.specs.copy(), self.rows.copy()
        twin._vacant = self._vacant.copy()
        twin._index = self.index.copy(twin)
        return twin

    def has_rows_for(self, placement: Placement) -> bool:
        for resource in placement.granted:
            if resource not in self.rows and resource not in NOT_PLAIN:
                return False
        return not placement.cards or self.first_card_row + max(placement.cards) < len(self.offered)

    def add_rows(self, resources: Iterable[str], cards: int) -> list[int]:
        """Make rows for these resources and cards. Returns where rows were inserted, in order."""
        inserted = []
        for resource in resources:
            if resource not in self.rows and resource not in NOT_PLAIN:
                self.rows[resource] = self.first_card_row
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
        self.offered[:, column] = self.capacity(column, quantum)
        self._index = None
        return column

    def drop(self, name: str) -> int:
        column = self.columns.pop(name)
        del self.specs[column]
        self.offered[:, column] = 0
        self._vacant.append(column)
        self._index = None
        return column

    def capacity(self, column: int, quantum: Amounts) -> Ints:
        amounts = self.specs[column].capacity
        vector = np.zeros(len(self.offered), np.int64)
        vector[MEMBERS_ROW] = MOST_MEMBERS
        vector[MEMBW_ROW] = amounts.get(MEMBW_READ, 0) * amounts.get(MEMBW_WRITE, 0)
        for resource, units in amounts.items():
            if resource not in NOT_PLAIN:
                vector[self.rows[resource]] = units - units % quantum.get(resource, 1)
        cards = slice(self.first_card_row, self.first_card_row + amounts.get(GPU, 0) // CARD)
        vector[cards] = self.card_bytes.item(column) * CARD
        return vector

    def taken(self, column: int, placements: Iterable[Placement], shared: Amounts) -> Ints:
        """What these members take from the node in that column, by row."""
        vector = [0] * len(self.offered)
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
                by_share = min(granted[GPU], CARD) * self._factors.item(_CARD_BYTES, column)
                vector[self.first_card_row + card] += granted.get(GPU_MEMORY, 0) * CARD or by_share
        return np.array(vector, np.int64)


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
        weights[MEMBW_ROW] /= self.bandwidth_units
        weights[first_card_row:] = 1 / (self.largest[MEMBERS_ROW] * self._card_units)
        return weights

    def summarise(self, amounts: Ints, columns: Ints) -> Floats:
        """The ledger's rows for ranking: the members' row becomes the cards' sum, and bandwidth a share."""
        fleet = self._fleet
        summary = np.maximum(amounts, 0, dtype=np.float64)
        summary[MEMBERS_ROW] = summary[fleet.first_card_row :].sum(axis=0) / self._card_units[columns]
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
            any_state,
        )
        if key not in self._eligible:
            if len(self._eligible) >= _CACHED:
                self._eligible.clear()
            allowed = self.selected(demand) & self.tolerated(demand) & (any_state | self.ready)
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
        return self._fleet.card_bytes.astype(np.float64) * CARD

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
