"""How full nodes are, as shares to draw."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from app.ledger.amounts import CARD, GPU, MEMBW
from app.ledger.arrays import Floats, Ints
from app.ledger.fleet import MEMBW_ROW
from app.ledger.ledger import Ledger
from app.ledger.model import Window
from app.ledger.readings import held_on_withheld_cards


class Gauges:
    """The steps of some nodes' timelines that meet a window, laid end to end in the order of `columns`."""

    def __init__(self, ledger: Ledger, columns: Ints, window: Window) -> None:
        self.window = window
        self._ledger, self.fleet = ledger, ledger.fleet
        self._columns = columns
        slots, self._firsts = ledger.timelines.slots_in(columns, window)
        self._starts_ms = ledger.timelines.starts[slots]
        self._column_of = ledger.timelines.column_of[slots]
        self._free = ledger.timelines.free.take(slots, axis=1)
        self._shared = {
            account.resource: (starts_ms, 1 - left / account.limit)
            for account in ledger.shared_accounts
            if account.limit
            for starts_ms, left in [account.steps()]
        }

    def node_shares(self) -> list[dict[str, float]]:
        """For each node, the share that it holds of each of its resources at the window's start."""
        shares: list[dict[str, float]] = [{} for _ in self._columns]
        for resource, (held, offered) in self._by_resource().items():
            held, offered = held[self._firsts], offered[self._firsts]
            having = np.flatnonzero((offered > 0) | (held > 0))
            for position, share in zip(having.tolist(), _ratio(held, offered)[having].tolist(), strict=True):
                shares[position][resource] = share
        for of_node, cards in zip(shares, self.card_shares(), strict=True):
            if cards and of_node.get(GPU, 0) <= 1:
                of_node[GPU] = round(sum(cards) / len(cards), 4)
        return shares

    def card_shares(self) -> list[list[float]]:
        """For each node, the share that is held of each of its cards at the window's start."""
        offered = self.fleet.offered[self.fleet.first_card_row :, self._columns]
        held = offered - self._free[self.fleet.first_card_row :, self._firsts]
        by_node = zip(self._columns.tolist(), _ratio(held, offered).T.tolist(), strict=True)
        return [self._with_withheld(column, shares) for column, shares in by_node]

    def _with_withheld(self, column: int, shares: list[float]) -> list[float]:
        shares = shares[: self.fleet.specs[column].capacity.get(GPU, 0) // CARD]
        units = held_on_withheld_cards(self._ledger, column, self.window.start_ms)
        return [units[card] / CARD if card in units else share for card, share in enumerate(shares)]

    def node_peaks(self, points: int) -> list[list[float]]:
        """For each node, its fullest resource's highest share in each of equal parts of the window."""
        fullest = np.zeros(len(self._starts_ms))
        for held, offered in self._by_resource().values():
            fullest = np.maximum(fullest, _ratio(held, offered))
        stops = [*self._firsts.tolist(), len(fullest)]
        return [
            self._peaks(self._starts_ms[first:stop], fullest[first:stop], points)
            for first, stop in pairwise(stops)
        ]

    def total_peaks(self, points: int) -> dict[str, list[float]]:
        """For each resource, the highest share that all the nodes hold in each part of the window."""
        return {resource: self._peaks(*steps, points) for resource, steps in self._totals()}

    def highest(self) -> dict[str, tuple[int, float]]:
        """For each resource held in the window: when the nodes first hold the most, and that share."""
        found, (start_ms, end_ms) = {}, self.window
        for resource, (starts_ms, shares) in self._totals():
            meeting = slice(starts_ms.searchsorted(start_ms, "right") - 1, starts_ms.searchsorted(end_ms))
            rounded = shares[meeting].round(9)
            if rounded[step := rounded.argmax()] > 0:
                found[resource] = max(int(starts_ms[meeting][step]), start_ms), float(rounded[step])
        return found

    def _totals(self) -> Iterator[tuple[str, tuple[Ints, Floats]]]:
        """For each resource, the steps of the share that all the nodes hold."""
        starts_ms = np.maximum(self._starts_ms, self.window.start_ms)
        instants_ms, step_of = np.unique(starts_ms, return_inverse=True)
        for resource, (held, offered) in self._by_resource().items():
            if capacity := offered[self._firsts].sum():
                changes = np.diff(held, prepend=0)
                changes[self._firsts] = held[self._firsts]
                yield resource, (instants_ms, np.bincount(step_of, changes).cumsum() / capacity)
        yield from self._shared.items()

    def total_shares(self) -> tuple[dict[str, float], dict[str, float]]:
        """At the window's start: each resource's share that is held, and that idles on nodes not ready."""
        closed = ~self.fleet.index.ready[self._columns]
        taken, offline = {}, {}
        for resource, (held, offered) in self._by_resource().items():
            held, offered = held[self._firsts], offered[self._firsts]
            if capacity := offered.sum():
                taken[resource] = float(held.sum() / capacity)
                offline[resource] = float(np.maximum(offered - held, 0)[closed].sum() / capacity)
        for resource, (starts_ms, shares) in self._shared.items():
            step = starts_ms.searchsorted(self.window.start_ms, "right") - 1
            taken[resource], offline[resource] = float(shares[step]), 0.0
        return taken, offline

    def _by_resource(self) -> dict[str, tuple[Floats, Floats]]:
        """What is held and what is offered in each step. Cards count as one each, and so does a bus."""
        fleet = self.fleet
        whole = fleet.offered.take(self._column_of, axis=1)
        held, offered = (whole - self._free).astype(np.float64), whole.astype(np.float64)
        amounts = {resource: (held[row], offered[row]) for resource, row in fleet.rows.items()}
        cards, one_card = slice(fleet.first_card_row, None), fleet.card_sizes(self._column_of) * float(CARD)
        amounts[GPU] = (held[cards] / one_card).sum(axis=0), (offered[cards] / one_card).sum(axis=0)
        one_bus = np.maximum(offered[MEMBW_ROW], 1)
        amounts[MEMBW] = held[MEMBW_ROW] / one_bus, offered[MEMBW_ROW] / one_bus
        return amounts

    def _peaks(self, starts_ms: Ints, values: Floats, points: int) -> list[float]:
        """The highest value of a step function in each of `points` equal parts of the window."""
        start_ms, end_ms = self.window
        edges_ms = start_ms + np.arange(points) * (end_ms - start_ms) // points
        peaks = values[starts_ms.searchsorted(edges_ms, "right") - 1]
        inside = (starts_ms > start_ms) & (starts_ms < end_ms)
        np.maximum.at(peaks, edges_ms.searchsorted(starts_ms[inside], "right") - 1, values[inside])
        rounded: list[float] = np.maximum(peaks, 0).round(4).tolist()
        return rounded


def overcommitted(ledger: Ledger, columns: Ints) -> list[str]:
    """Only a node with less than nothing free can be, so the exact check is made for few."""
    suspects = columns[(ledger.timelines.least_of(columns, Window(ledger.now_ms)) < 0).any(axis=0)]
    names = (ledger.fleet.specs[column].name for column in suspects.tolist())
    return [name for name in names if ledger.overcommitted(name)]


def _ratio(held: Floats | Ints, offered: Floats | Ints) -> Floats:
    """What is held of something that a node has lost counts as all of it."""
    ratio: Floats = np.where(offered > 0, held / np.where(offered > 0, offered, 1), held > 0).round(4)
    return ratio
