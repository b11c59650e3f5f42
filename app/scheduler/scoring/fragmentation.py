"""What a node's free capacity is worth to a mix of GPU work, in cards, and what one more member costs it.

The weights are one set for all workloads. Everything here is looked up in tables that depend on what nodes
offer and never on what they hold, so they last until a node or the mix changes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Floats, Ints, fingerprints
from app.ledger.fit import Footprint, Headroom, within_domains
from app.ledger.fleet import MEMBW_ROW, Fleet
from app.scheduler.scoring.profile import Mix, WorkloadProfile
from app.scheduler.scoring.remainders import CELLS, remainder_values
from app.scheduler.scoring.strategies import GPU_ROW, member_summary

_STARVED_WEIGHT = 0.75
"""How much of its worth a card loses when its node lacks the cpu or memory to feed it."""
_ODD_CARD_WEIGHT = 0.14
"""How much a whole card loses when its node has too few others for work that wants several."""
_SPLIT_WEIGHT = 0.05
"""What it costs, in cards, to give a member cards of more than one island."""
_PRESSURE_WEIGHT = 0.3
"""The surcharge on a card, for each unit of demand over supply."""
_HIGHEST_PRESSURE = 4
_MOST_CARD_SIZES = 8
_DOES_NOT_FIT = 4.0
"""More than any card can lose, yet finite: tables are rounded, and only the fit may rule a node out."""
_NEXT_TO_NOTHING = 1e-9
"""What a full node is worth, so that nothing divides by zero."""


class _Supply(NamedTuple):
    """The part of their worth that a node's cards keep, by how much of one row it has for each of them."""

    row: int
    per_card: Floats
    kept: Floats


class Fragmentation:
    def __init__(self, fleet: Fleet, mix: Mix) -> None:
        self.index = index = fleet.index
        profile = WorkloadProfile(fleet, mix)
        self._surcharges = _PRESSURE_WEIGHT * np.minimum(profile.pressure, _HIGHEST_PRESSURE)
        rows = range(MEMBW_ROW, len(index.sizes))
        self._supplies = [_supply(profile, row) for row in rows if profile.takes[:, row].any()]
        self._whole_values = _whole_values(profile, len(fleet.offered) - fleet.first_card_row)
        self._last_card_values = np.diff(self._whole_values, prepend=0)

        # A share that is asked for in bytes depends on the card, so each size of card gets its own table.
        by_bytes = any(footprint.card_bytes for footprint in profile.footprints)
        card_sizes = fleet.card_sizes(np.arange(len(index.rank)))
        sizes = np.unique(card_sizes[..., index.has_cards]) if by_bytes else np.ones(1, np.int64)
        sizes = sizes[:: -(-len(sizes) // _MOST_CARD_SIZES)]
        self._remainder_values = np.concatenate(
            [_remainder_table(_shares_on(mix, size)) for size in sizes.tolist()]
        )
        tables = np.maximum(sizes.searchsorted(card_sizes, "right") - 1, 0)
        self._full_card_at: Ints = tables * (2 * CELLS + 1) + CELLS
        self._cell_units: Ints = card_sizes * (CARD // CELLS)
        self._has_islands = bool(fleet.layouts) and index.cards.has_islands
        cards = index.cards.kinds if fleet.layouts else fleet.card_bytes
        self.identities = fingerprints([self._surcharges.view(np.int64), cards, *fleet.bandwidth])
        """Nodes that share this number, and have the same free, lose the same."""

    def losses(self, room: Headroom, footprint: Footprint) -> Floats:
        """The worth that each node loses with one more member, plus the surcharge on the cards it takes."""
        columns, takes = room.columns, member_summary(room, footprint)
        cells = np.maximum(room.cards, 0) // self._cell_units.take(columns, axis=-1)
        at, is_whole = cells + self._full_card_at.take(columns, axis=-1), cells == CELLS
        remainder_values, whole = self._remainder_values[at], np.add.reduce(is_whole)
        whole_value = self._whole_values[whole]
        before = after = np.add.reduce(remainder_values) + whole_value
        if footprint.shares_a_card:
            np.copyto(remainder_values, self._last_card_values[whole], where=is_whole)
            left = self._remainder_values[at - self._cells_asked(footprint, columns)]
            if footprint.restricts_cards:
                left[self.index.cards.suiting(columns, footprint.demand) == 0] = -_DOES_NOT_FIT
            after = before - np.minimum.reduce(remainder_values - left)
        elif footprint.whole_cards:
            after = before - whole_value + self._whole_values[whole - footprint.whole_cards]
        value = np.array((before, after))
        value *= self._usable_share(room, takes, value)
        losses: Floats = value[0] - value[1]
        if footprint.takes_cards:
            losses += self._surcharges[columns] * takes[GPU_ROW]
        if footprint.whole_cards > 1 and self._has_islands:
            together = within_domains(
                is_whole, self.index.cards.domains(columns, "island"), footprint.whole_cards
            )
            losses += _SPLIT_WEIGHT * (together < footprint.whole_cards)
        return losses

    def cheapest_card(self, column: int, footprint: Footprint, usable: dict[int, int]) -> int:
        """Of the cards with room for a share, and what each has free, the one that `losses` counts on."""
        units, tables, asked = (
            figures.tolist() if figures.ndim else [figures.item()] * (max(usable) + 1)
            for figures in (
                self._cell_units[..., column],
                self._full_card_at[..., column],
                np.asarray(self._cells_asked(footprint, column)),
            )
        )
        cells = {card: free // units[card] for card, free in usable.items()}
        whole_value = self._last_card_values.item(list(cells.values()).count(CELLS))
        value_at = self._remainder_values.item

        def loss(card: int) -> tuple[float, int]:
            at = tables[card] + cells[card]
            before = whole_value if cells[card] == CELLS else value_at(at)
            return before - value_at(at - asked[card]), usable[card]

        return min(usable, key=loss)

    def _cells_asked(self, footprint: Footprint, columns: Ints | int) -> Ints | int:
        if footprint.card_bytes:
            # A share that is larger than one of a node's cards must still land in that card's table.
            cells: Ints = (footprint.card_bytes * CARD // self._cell_units[..., columns]).clip(1, CELLS)
            return cells
        return footprint.card_share * CELLS // CARD or 1

    def _usable_share(
        self, room: Headroom, takes: dict[int, Floats | float], value: Floats
    ) -> Floats | float:
        """The part of their worth that each node's cards keep, before and after, by its scarcest row."""
        least: Floats | None = None
        for row, per_card, kept in self._supplies:
            free = room.free[row] / (self.index.bandwidth_units[room.columns] if row == MEMBW_ROW else 1.0)
            usable = np.interp(np.array((free, free - takes.get(row, 0.0))) / value, per_card, kept)
            least = usable if least is None else np.minimum(least, usable)
        return 1.0 if least is None else least


def _supply(profile: WorkloadProfile, row: int) -> _Supply:
    """A shape is fed in proportion up to its appetite, so the mean over shapes is piecewise linear."""
    ratios = profile.takes[:, row] / profile.takes[:, GPU_ROW]
    per_card = np.unique(np.append(ratios, 0))
    asking = ratios > 0
    starved = np.maximum(1 - per_card[:, None] / ratios[asking], 0) @ profile.demand[asking]
    return _Supply(row, per_card, 1 - _STARVED_WEIGHT * starved)


def _whole_values(profile: WorkloadProfile, most_cards: int) -> Floats:
    """The worth of each number of whole cards on one node."""
    whole = np.arange(most_cards + 1)
    together = np.array([footprint.whole_cards or 1 for footprint in profile.footprints], np.int64)
    values: Floats = (
        _NEXT_TO_NOTHING + whole - _ODD_CARD_WEIGHT * (whole[:, None] % together @ profile.demand)
    )
    return values


def _shares_on(mix: Mix, card_bytes: int) -> tuple[int, ...]:
    """How often each number of cells is asked of a card of this size."""
    asked = [0] * (CELLS + 1)
    for footprint, count in mix:
        asked_bytes = footprint.card_bytes
        share = asked_bytes * CARD // card_bytes if asked_bytes else footprint.card_share or CARD
        if share <= CARD:
            asked[max(share * CELLS // CARD, 1)] += count
    return tuple(asked)


@lru_cache(maxsize=256)
def _remainder_table(asked: tuple[int, ...]) -> Floats:
    """The worth of gaps of -CELLS to CELLS. A whole card counts for nothing here: it is valued by number."""
    # On a binary grid sums are exact in any order, so equal nodes tie however many are scored at once.
    values = np.ldexp(np.rint(np.ldexp(remainder_values(np.array(asked, np.float64)), 30)), -30)
    return np.concatenate([np.full(CELLS, -_DOES_NOT_FIT), values[:CELLS], [0]])
