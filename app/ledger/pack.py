"""The default strategy: take the node and card that cost the pool's GPU work the least usable capacity.

docs/benchmarks/packing.md explains the rule.
"""

import numpy as np

from app.ledger.arrays import Floats, fingerprints
from app.ledger.fit import Need, Room
from app.ledger.model import Policy
from app.ledger.outlook import Outlook
from app.ledger.strategies import Strategy
from app.ledger.survey import Mix
from app.ledger.workload import Workload

_BEST_FIT_WEIGHT = 0.01
_SCORED_ONE_BY_ONE = 256
"""Past this many nodes it pays to find those in the same state, and score one of each."""


class Pack(Strategy):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._workload = Workload()
        self._mix: Mix = []
        self._outlook: Outlook | None = None

    @property
    def keeps_filling(self) -> bool:
        return not self._mix

    def learn(self, workload: Workload) -> bool:
        before, self._workload = self._workload, workload
        if workload.mix is before.mix or workload.published() == before.published():
            return False
        self._mix = [(Need(shape, self.policy), count) for shape, count in workload.published()]
        self._outlook = None
        return True

    def scores(self, room: Room, need: Need) -> Floats:
        """Best fit with the GPU nodes last. Once GPU work has been seen, that only breaks near ties."""
        index = room.fleet.index
        scores = super().scores(room, need)
        if need.takes_cards:
            return _BEST_FIT_WEIGHT * scores + self._losses(room, need) if self._mix else scores
        has_cards = index.has_cards[room.columns]
        scores += has_cards * float(len(index.sizes))  # more than any node can have left over
        if self._mix:
            scores *= _BEST_FIT_WEIGHT
            if has_cards.any():
                scores += has_cards * self._losses(room, need)
        return scores

    def card(self, room: Room, need: Need, usable: dict[int, int]) -> int:
        if not self._mix:
            return super().card(room, need, usable)
        return self._outlook_for(room).cheapest_card(room.columns.item(), need, usable)

    def _losses(self, room: Room, need: Need) -> Floats:
        outlook = self._outlook_for(room)
        if len(room.columns) <= _SCORED_ONE_BY_ONE:
            return outlook.losses(room, need)
        states = fingerprints([outlook.identities.take(room.columns), *room.free])
        _, firsts, state_of = np.unique(states, return_index=True, return_inverse=True)
        return outlook.losses(room.only(firsts), need).take(state_of)

    def _outlook_for(self, room: Room) -> Outlook:
        if self._outlook is None or self._outlook.index is not room.fleet.index:
            self._outlook = Outlook(room.fleet, self._mix)
        return self._outlook
