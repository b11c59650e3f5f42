"""What a node's free capacity is worth to a mix of GPU work, in cards, and what one more member costs it.

The weights are one set for all workloads. Everything here is looked up in tables that depend on what nodes
offer and never on what they hold, so an outlook lasts until a node or the mix changes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Floats, Ints, Mask, fingerprints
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
_BEFORE_AND_AFTER = np.array([[0.0], [1.0]])


class _Feed(NamedTuple):
    """The part of their worth that a node's cards keep, by how much of one row it has for each of them."""

    row: int
    per_card: Floats
    kept: Floats


class _Cards(NamedTuple):
    """Some nodes' cards: where each is in the table of gaps, what its gap is worth, and which are whole."""

    at: Ints
    gap_worths: Floats
    is_whole: Mask
    whole: Ints


class Outlook:
    def __init__(self, fleet: Fleet, mix: Mix) -> None:
        self.index = index = fleet.index
        survey = Survey(fleet, mix)
        self._surcharges = _PRESSURE_WEIGHT * np.minimum(survey.pressure, _HIGHEST_PRESSURE)
        rows = range(MEMBW_ROW, len(index.sizes))
        self._feeds = [_feed(survey, row) for row in rows if survey.takes[:, row].any()]
        self._whole_worths = _whole_worths(survey, len(fleet.offered) - fleet.first_card_row)
        self._opening_losses = np.diff(self._whole_worths, prepend=0)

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
        cards, takes = self._cards(room), taken(room, need)
        whole_worth = self._whole_worths.take(cards.whole)
        lost: Floats | float = 0.0
        if need.shares_a_card:
            lost = np.minimum.reduce(self._card_losses(room, need, cards))
        elif need.whole_cards:
            lost = whole_worth - self._whole_worths.take(cards.whole - need.whole_cards)
        usable = np.add.reduce(cards.gap_worths) + whole_worth - _BEFORE_AND_AFTER * lost
        np.maximum(usable, _NEXT_TO_NOTHING, out=usable)
        worth = usable
        for row, per_card, kept in self._feeds:
            free = (
                room.free[row] / self.index.bandwidth_units[room.columns]
                if row == MEMBW_ROW
                else room.free[row]
            )
            left = free - _BEFORE_AND_AFTER * takes.get(row, 0)
            worth = np.minimum(worth, usable * np.interp(left / usable, per_card, kept))
        losses: Floats = worth[0] - worth[1]
        if need.takes_cards:
            losses += self._surcharges.take(room.columns) * takes[GPU_ROW]
        return losses

    def card_losses(self, room: Room, need: Need) -> Floats:
        """The worth that is lost if a share goes on each card of each node."""
        return self._card_losses(room, need, self._cards(room))

    def _card_losses(self, room: Room, need: Need, cards: _Cards) -> Floats:
        cells: Ints | int = max(need.card_share * CELLS // CARD, 1)
        if need.card_bytes:
            cells = np.maximum(need.card_bytes * CARD // self._cell_units.take(room.columns), 1)
        losses: Floats = cards.gap_worths - self._gap_worths.take(cards.at - cells)
        losses += cards.is_whole * self._opening_losses.take(cards.whole)
        return losses

    def _cards(self, room: Room) -> _Cards:
        cells = np.maximum(room.cards, 0) // self._cell_units.take(room.columns)
        at, is_whole = cells + self._no_gap_at.take(room.columns), cells == CELLS
        return _Cards(at, self._gap_worths.take(at), is_whole, np.add.reduce(is_whole))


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
    worths: Floats = whole - _ODD_CARD_WEIGHT * (whole[:, None] % together @ survey.demand)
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
