"""The default strategy: keep scarce capacity usable."""

from app.ledger.arrays import Floats
from app.ledger.fit import Need, Room
from app.ledger.strategies import GPU_ROW, Strategy


class Pack(Strategy):
    """Best fit that keeps work without GPUs off the nodes that have them."""

    def scores(self, room: Room, need: Need) -> Floats:
        sizes = room.fleet.index.sizes
        scores: Floats = super().scores(room, need) + len(sizes) * (sizes[GPU_ROW, room.columns] > 0)
        return scores
