"""What a node's free capacity is worth to a mix of GPU work, in cards, and what one more member costs it.

The weights are one set for all workloads. Everything here is looked up in tables that depend on what nodes
offer and never on what they hold, so an outlook lasts until a node or the mix changes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Floats, Ints, fingerprints
from app.ledger.fit import Need, Room
from app.ledger.fleet import MEMBW_ROW, Fleet
from app.ledger.gaps import CELLS, gap_worths
from app.ledger.strategies import GPU_ROW, taken
from app.ledger.survey import Mix, Survey

_STARVED_WEIGHT = 0.75
"""How much of its worth a card loses when its node lacks the cpu or memory to feed it."""
_ODD_CARD_WEIGHT = 0.14
"""How much a whole card loses when its node has too few others for work that wants several."""
_PRESSURE_WEIGHT = 0.3
"""The surcharge on a card, for each unit of demand over supply."""
_HIGHEST_PRESSURE = 4
_MOST_CARD_SIZES = 8
_DOES_NOT_FIT = 4.0
"""More than any card can lose, yet finite: tables are rounded, and only the fit may rule a node out."""
_NEXT_TO_NOTHING = 1e-9
"""What a full node is worth, so that nothing divides by zero."""


class _Feed(NamedTuple):
    """The part of their worth that a node's cards keep, by how much of one row it has for each of them."""

    row: int
    per_card: Floats
    kept: Floats


class Outlook:
    def __init__(self, fleet: Fleet, mix: Mix) -> None:
        self.index = index = fleet.index
        survey = Survey(fleet, mix)
        self._surcharges = _PRESSURE_WEIGHT * np.minimum(survey.pressure, _HIGHEST_PRESSURE)
        rows = range(MEMBW_ROW, len(index.sizes))
        self._feeds = [_feed(survey, row) for row in rows if survey.takes[:, row].any()]
        self._whole_worths = _whole_worths(survey, len(fleet.offered) - fleet.first_card_row)
        self._last_card_worths = np.diff(self._whole_worths, prepend=0)

        # A share that is asked for in bytes depends on the card, so each size of card gets its own table.
        by_bytes = any(need.card_bytes for need in survey.needs)
        sizes = np.unique(fleet.card_bytes[index.has_cards]) if by_bytes else np.ones(1, np.int64)
        sizes = sizes[:: -(-len(sizes) // _MOST_CARD_SIZES)]
        self._gap_worths = np.concatenate([_gap_table(_shares_on(mix, size)) for size in sizes.tolist()])
        tables = np.maximum(sizes.searchsorted(fleet.card_bytes, "right") - 1, 0)
        self._no_gap_at: Ints = tables * (2 * CELLS + 1) + CELLS
        self._cell_units: Ints = fleet.card_bytes * (CARD // CELLS)
        self.identities = fingerprints([self._surcharges.view(np.int64), fleet.card_bytes, *fleet.bandwidth])
        """Nodes that share this number, and have the same free, lose the same."""

    def losses(self, room: Room, need: Need) -> Floats:
        """The worth that each node loses with one more member, plus the surcharge on the cards it takes."""
        columns, takes = room.columns, taken(room, need)
        cells = np.maximum(room.cards, 0) // self._cell_units[columns]
        at, is_whole = cells + self._no_gap_at[columns], cells == CELLS
        gap_worths, whole = self._gap_worths[at], np.add.reduce(is_whole)
        whole_worth = self._whole_worths[whole]
        before = after = np.add.reduce(gap_worths) + whole_worth
        if need.shares_a_card:
            np.copyto(gap_worths, self._last_card_worths[whole], where=is_whole)
            left = self._gap_worths[at - self._cells_asked(need, columns)]
            after = before - np.minimum.reduce(gap_worths - left)
        elif need.whole_cards:
            after = before - whole_worth + self._whole_worths[whole - need.whole_cards]
        worth = np.array((before, after))
        worth *= self._fed(room, takes, worth)
        losses: Floats = worth[0] - worth[1]
        if need.takes_cards:
            losses += self._surcharges[columns] * takes[GPU_ROW]
        return losses

    def cheapest_card(self, column: int, need: Need, usable: dict[int, int]) -> int:
        """Of the cards with room for a share, and what each has free, the one that `losses` counts on."""
        cell_units, no_gap_at = self._cell_units.item(column), self._no_gap_at.item(column)
        cells = [free // cell_units for free in usable.values()]
        asked, worth_at = int(self._cells_asked(need, column)), self._gap_worths.item
        whole_worth = self._last_card_worths.item(cells.count(CELLS))
        losses = [
            (whole_worth if gap == CELLS else worth_at(no_gap_at + gap)) - worth_at(no_gap_at + gap - asked)
            for gap in cells
        ]
        return min(zip(losses, usable.values(), usable, strict=True))[2]

    def _cells_asked(self, need: Need, columns: Ints | int) -> Ints | int:
        if need.card_bytes:
            cells: Ints = np.maximum(need.card_bytes * CARD // self._cell_units[columns], 1)
            return cells
        return need.card_share * CELLS // CARD or 1

    def _fed(self, room: Room, takes: dict[int, Floats | float], worth: Floats) -> Floats | float:
        """The part of their worth that each node's cards keep, before and after, by its scarcest row."""
        least: Floats | None = None
        for row, per_card, kept in self._feeds:
            free = room.free[row] / (self.index.bandwidth_units[room.columns] if row == MEMBW_ROW else 1.0)
            fed = np.interp(np.array((free, free - takes.get(row, 0.0))) / worth, per_card, kept)
            least = fed if least is None else np.minimum(least, fed)
        return 1.0 if least is None else least


def _feed(survey: Survey, row: int) -> _Feed:
    """A shape is fed in proportion up to its appetite, so the mean over shapes is piecewise linear."""
    appetites = survey.takes[:, row] / survey.takes[:, GPU_ROW]
    per_card = np.unique(np.append(appetites, 0))
    hungry = appetites > 0
    starved = np.maximum(1 - per_card[:, None] / appetites[hungry], 0) @ survey.demand[hungry]
    return _Feed(row, per_card, 1 - _STARVED_WEIGHT * starved)


def _whole_worths(survey: Survey, most_cards: int) -> Floats:
    """The worth of each number of whole cards on one node."""
    whole = np.arange(most_cards + 1)
    together = np.array([need.whole_cards or 1 for need in survey.needs], np.int64)
    worths: Floats = _NEXT_TO_NOTHING + whole - _ODD_CARD_WEIGHT * (whole[:, None] % together @ survey.demand)
    return worths


def _shares_on(mix: Mix, card_bytes: int) -> tuple[int, ...]:
    """How often each number of cells is asked of a card of this size."""
    asked = [0] * (CELLS + 1)
    for need, count in mix:
        share = need.card_bytes * CARD // card_bytes if need.card_bytes else need.card_share or CARD
        if share <= CARD:
            asked[max(share * CELLS // CARD, 1)] += count
    return tuple(asked)


@lru_cache(maxsize=256)
def _gap_table(asked: tuple[int, ...]) -> Floats:
    """The worth of gaps of -CELLS to CELLS. A whole card counts for nothing here: it is valued by number."""
    # On a binary grid sums are exact in any order, so equal nodes tie however many are scored at once.
    worths = np.ldexp(np.rint(np.ldexp(gap_worths(np.array(asked, np.float64)), 30)), -30)
    return np.concatenate([np.full(CELLS, -_DOES_NOT_FIT), worths[:CELLS], [0]])
