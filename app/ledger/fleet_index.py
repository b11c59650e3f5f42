"""What is derived from a fleet's nodes: their order, their sizes for ranking, and where a demand may sit."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.card_index import CardIndex, CardLayout
from app.ledger.model import NODE_ITSELF, Demand, NodeSpec, Taint
from app.ledger.names import natural_key
from app.ledger.rows import MEMBERS_ROW, MEMBW_ROW

_CACHED = 512
_Key = TypeVar("_Key", bound=Hashable)


class Matrix(Protocol):
    """What an index reads of its `Fleet`."""

    columns: dict[str, int]
    specs: dict[int, NodeSpec]
    rows: dict[str, int]
    layouts: dict[int, CardLayout]
    instance_rows: dict[str, list[int]]
    first_card_row: int
    offered: Ints

    @property
    def bandwidth(self) -> Ints: ...
    def card_sizes(self, columns: Ints) -> Ints: ...


class FleetIndex:
    """Look-ups over one unchanging state of a fleet."""

    def __init__(self, fleet: Matrix) -> None:
        self._fleet = fleet
        self.order: Ints = np.array([fleet.columns[name] for name in sorted(fleet.columns)], np.int64)
        """Every node's column, by name. Candidates keep this order, which is how ties are broken."""
        self._labels: dict[str, tuple[Ints, dict[str, int]]] = {}
        self._eligible: dict[Hashable, tuple[Ints, Mask]] = {}

    def copy(self, fleet: Matrix) -> "FleetIndex":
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
        heights: dict[str | None, int] = {name: len(rows) for name, rows in fleet.instance_rows.items()}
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
        where = demand.every_node, demand.selector, demand.tolerations, demand.nodes
        key = where, demand.on_gpu_node, demand.card_rules, any_state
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
        restricts_cards = demand.gpu_models or demand.min_gpu_memory
        return self.cards.equipped(demand) if restricts_cards else np.ones(len(self.rank), bool)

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
        codes[list(specs)] = [-1 if one is None else known.setdefault(one, len(known)) for one in values]
        return codes, known
