"""Which of the nodes that fit is best. Floats rank here; they never decide a fit."""

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Floats
from app.ledger.fit import Footprint, Headroom, fits
from app.ledger.fleet import MEMBERS_ROW, MEMBW_ROW
from app.ledger.model import Policy
from app.scheduler.scoring.workload import Workload

GPU_ROW = MEMBERS_ROW
"""In a summary, the cards' sum stands in the members' row."""


def member_summary(room: Headroom, footprint: Footprint) -> dict[int, Floats | float]:
    """What one member takes from each node that it fits on, by row of `FleetIndex.sizes`."""
    fleet, columns, _ = room
    takes: dict[int, Floats | float] = {
        fleet.rows[name]: units for name, units in footprint.plain.items() if name in fleet.rows
    }
    if footprint.read or footprint.write:
        read_limit, write_limit = fleet.bandwidth.take(columns, axis=1)
        takes[MEMBW_ROW] = footprint.read / read_limit + footprint.write / write_limit
    if footprint.card_bytes:
        takes[GPU_ROW] = footprint.card_bytes / fleet.card_bytes[columns]
    elif footprint.takes_cards:
        takes[GPU_ROW] = footprint.whole_cards + footprint.card_share / CARD
    return takes


class Strategy:
    """Best fit, and the frame for the others: the least left over, and the tightest card."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    @property
    def keeps_filling(self) -> bool:
        """Whether a node never ranks worse for holding more."""
        return True

    def learn(self, workload: Workload) -> bool:
        """Take in what the pool has seen. True if scores given before no longer hold."""
        return False

    def rank(self, room: Headroom, footprint: Footprint) -> Floats:
        """Each node's score: the lowest is best, and it is infinite where the footprint does not fit."""
        fitting = fits(room, footprint).nonzero()[0]
        if len(fitting) == len(room.columns) > 0:
            return self._rank_fitting(room, footprint)
        ranks = np.full(len(room.columns), np.inf)
        if len(fitting):
            ranks[fitting] = self._rank_fitting(room.only(fitting), footprint)
        return ranks

    def _rank_fitting(self, room: Headroom, footprint: Footprint) -> Floats:
        if footprint.demand.exclusive:
            index = room.fleet.index
            scores = (1 / index.largest) @ index.sizes[:, room.columns]
        else:
            scores = self.scores(room, footprint)
        # The order of a sum depends on the array's shape, and its last bit must not break a tie.
        rounded: Floats = np.rint(scores * 1e12)
        return rounded

    def scores(self, room: Headroom, footprint: Footprint) -> Floats:
        """Scores of nodes that all fit. A node's score depends on no other node's holds."""
        index = room.fleet.index
        scores: Floats = np.add.reduce(index.weights.take(room.columns, axis=1) * np.maximum(room.free, 0))
        if footprint.read or footprint.write or footprint.card_bytes:  # all else is the same on every node
            for row, amount in member_summary(room, footprint).items():
                scores -= amount / index.largest[row]
        return scores

    def card(self, room: Headroom, footprint: Footprint, usable: dict[int, int]) -> int:
        """The card for a share, from those that have room and what each has free. The first wins a tie."""
        return min(usable, key=usable.__getitem__)


class Spread(Strategy):
    """The highest mean free share, and the emptiest card."""

    @property
    def keeps_filling(self) -> bool:
        return False

    def scores(self, room: Headroom, footprint: Footprint) -> Floats:
        return -self._free_shares(room, footprint)[0]

    def card(self, room: Headroom, footprint: Footprint, usable: dict[int, int]) -> int:
        return max(usable, key=usable.__getitem__)

    def _free_shares(self, room: Headroom, footprint: Footprint) -> tuple[Floats, Floats]:
        """The mean and the variance of the free share, over the resources that each node has."""
        sizes = room.fleet.index.sizes[:, room.columns]
        has = sizes > 0
        left = room.fleet.index.summarise(room.free, room.columns)
        for row, amount in member_summary(room, footprint).items():
            left[row] -= amount
        shares = np.divide(left, sizes, out=np.zeros_like(sizes), where=has)
        kinds = np.maximum(has.sum(axis=0), 1)
        mean = shares.sum(axis=0) / kinds
        return mean, ((shares - mean) ** 2 * has).sum(axis=0) / kinds


class Balanced(Spread):
    """As spread, less the variance between a node's resources."""

    def scores(self, room: Headroom, footprint: Footprint) -> Floats:
        mean, variance = self._free_shares(room, footprint)
        return variance - mean
