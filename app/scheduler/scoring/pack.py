"""The default strategy: take the node and card that cost the pool's GPU work the least usable capacity.

docs/benchmarks/packing.md explains the rule.
"""

import numpy as np

from app.ledger.arrays import Floats, fingerprints
from app.ledger.fit import Footprint, Headroom
from app.ledger.model import Policy
from app.scheduler.scoring.fragmentation import Fragmentation
from app.scheduler.scoring.profile import Mix
from app.scheduler.scoring.strategies import Strategy
from app.scheduler.scoring.workload import Workload

_BEST_FIT_WEIGHT = 0.01
_SCORED_ONE_BY_ONE = 256
"""Past this many nodes it pays to find those in the same state, and score one of each."""


class Pack(Strategy):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._workload = Workload()
        self._mix: Mix = []
        self._fragmentation: Fragmentation | None = None

    @property
    def keeps_filling(self) -> bool:
        return not self._mix

    def learn(self, workload: Workload) -> bool:
        before, self._workload = self._workload, workload
        if workload.mix is before.mix or workload.published() == before.published():
            return False
        self._mix = [(Footprint(shape, self.policy), count) for shape, count in workload.published()]
        self._fragmentation = None
        return True

    def scores(self, room: Headroom, footprint: Footprint) -> Floats:
        """Best fit with the GPU nodes last. Once GPU work has been seen, that only breaks near ties."""
        index = room.fleet.index
        scores = super().scores(room, footprint)
        if footprint.takes_cards:
            return _BEST_FIT_WEIGHT * scores + self._losses(room, footprint) if self._mix else scores
        has_cards = index.has_cards[room.columns]
        scores += has_cards * float(len(index.sizes))  # more than any node can have left over
        if self._mix:
            scores *= _BEST_FIT_WEIGHT
            if has_cards.any():
                scores += has_cards * self._losses(room, footprint)
        return scores

    def card(self, room: Headroom, footprint: Footprint, usable: dict[int, int]) -> int:
        if not self._mix:
            return super().card(room, footprint, usable)
        return self._fragmentation_of(room).cheapest_card(room.columns.item(), footprint, usable)

    def _losses(self, room: Headroom, footprint: Footprint) -> Floats:
        fragmentation = self._fragmentation_of(room)
        if len(room.columns) <= _SCORED_ONE_BY_ONE:
            return fragmentation.losses(room, footprint)
        states = fingerprints([fragmentation.identities.take(room.columns), *room.free])
        _, firsts, state_of = np.unique(states, return_index=True, return_inverse=True)
        return fragmentation.losses(room.only(firsts), footprint).take(state_of)

    def _fragmentation_of(self, room: Headroom) -> Fragmentation:
        if self._fragmentation is None or self._fragmentation.index is not room.fleet.index:
            self._fragmentation = Fragmentation(room.fleet, self._mix)
        return self._fragmentation
