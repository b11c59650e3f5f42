"""Placing groups one after another, each on the nodes that a strategy ranks best. Exact for one group."""

from collections.abc import Sequence

import numpy as np

from app.ledger.arrays import Floats, Ints
from app.ledger.fit import Headroom
from app.ledger.model import Placement
from app.scheduler.gang import domains
from app.scheduler.gang.groups import Placed, PoolGroup, Unplaceable, pass_steps
from app.scheduler.scoring.strategies import Strategy
from app.scheduler.steps import StepBudget

MANY_GROUPS = 64
"""Past this many, a group first tries the best nodes of the last full ranking, and only then all."""
_SHORTLIST = 64
_CONTESTED_PENALTY = 1e15


def place_in_order(
    room: Headroom,
    order: Sequence[PoolGroup],
    strategy: Strategy,
    steps: StepBudget,
    *,
    yielding: bool,
    near: bool = False,
) -> Placed | Unplaceable:
    """A yielding group first takes the nodes that later groups cannot use. `near` is heeded only if asked."""
    steps.charge(sum(_member_steps(group, strategy) for group in order))
    untouched, room = room, room._replace(free=room.free.copy())
    penalties = np.zeros(len(room.columns))
    if yielding:
        steps.charge(2 * len(order) * pass_steps(room))
        for group in order:
            penalties += _CONTESTED_PENALTY * (group.usable(untouched) > 0)
    everywhere = np.arange(len(room.columns))
    shortlist, uses_left = everywhere, 0
    placed: Placed = {}
    for group in order:
        if yielding:
            penalties -= _CONTESTED_PENALTY * (group.usable(untouched) > 0)
        levels = len(group.group.near) if near else 0
        uses_left = -1 if levels else uses_left - group.count
        ranking = _Ranking(room, group, shortlist, strategy, penalties, steps) if uses_left >= 0 else None
        if ranking is None or not ranking.has_room:
            ranking = _Ranking(room, group, everywhere, strategy, penalties, steps)
            if not ranking.has_room:
                return Unplaceable(group.group, group.within(room), beside_others=bool(placed))
            if len(order) > MANY_GROUPS:
                shortlist, uses_left = ranking.best(_SHORTLIST), _SHORTLIST
        steps.charge(levels**2 * (150 + len(room.columns) // 20))
        placed[group] = ranking.place(near=levels > 0)
    return placed


def _member_steps(group: PoolGroup, strategy: Strategy) -> int:
    ranked_again = 0 if strategy.keeps_filling else group.count - 1
    return group.count * (45 if group.footprint.takes_cards else 15) + ranked_again * 120


class _Ranking:
    """Some positions of a room, scored for one group."""

    def __init__(
        self,
        room: Headroom,
        group: PoolGroup,
        positions: Ints,
        strategy: Strategy,
        penalties: Floats,
        steps: StepBudget,
    ) -> None:
        self._room, self._group, self._strategy, self._penalties = room, group, strategy, penalties
        self._positions = positions[group.eligible(room.columns[positions])]
        steps.charge(180 + len(positions) // 100 + len(self._positions) * len(room.free) // 60)
        nodes = room.only(self._positions)
        self._counts = group.per_node(nodes)
        viable = group.per_domain(nodes.columns, self._counts) >= group.count
        self.has_room = bool(viable.any())
        if self.has_room:
            scores = strategy.rank(nodes, group.footprint) + penalties[self._positions]
            self._scores = np.where(viable, scores, np.inf)

    def best(self, how_many: int) -> Ints:
        return np.sort(self._positions[np.argsort(self._scores, kind="stable")[:how_many]])

    def place(self, *, near: bool) -> list[Placement]:
        """Take the group out of the room. A strategy that fills nodes gives each its members at once."""
        room, group, strategy, counts = self._room, self._group, self._strategy, self._counts
        columns = room.columns[self._positions]
        if near:
            chosen = domains.nearest(group, room.only(self._positions), self._scores)
        else:
            chosen = group.choose_domain(columns, self._scores)
        scores = np.where(chosen, self._scores, np.inf)
        apart = group.apart_domains(columns)
        placements: list[Placement] = []
        while left := group.count - len(placements):
            choice = int(scores.argmin())
            position = self._positions.item(choice)
            count = min(counts.item(choice), left) if strategy.keeps_filling else 1
            placements += group.assign(room, position, count, strategy)
            counts[choice] -= count
            if apart is not None:
                scores[apart == apart[choice]] = np.inf
            elif not counts[choice]:
                scores[choice] = np.inf
            elif count < left:
                node = room.only(self._positions[choice : choice + 1])
                scores[choice] = strategy.rank(node, group.footprint)[0] + self._penalties[position]
        return placements
