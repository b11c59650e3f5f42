"""Where a gang's members go in a room: the strategy's choice if that works, and else any packing.

Groups are taken in an order that depends only on what they ask, never on how they were written.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import CARD, GPU, Amounts, add_to
from app.ledger.fit import Headroom, copies
from app.ledger.model import Group, Placement
from app.scheduler.gang import packing
from app.scheduler.gang.greedy import MANY_GROUPS, place_in_order
from app.scheduler.gang.groups import Assignment, Placed, PoolGroup, Unplaceable, merged, pass_steps
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.strategies import Strategy
from app.scheduler.steps import StepBudget

_REORDERINGS = 3


class GangSearch:
    """Its methods raise `OutOfStepsError` when the budget is spent."""

    def __init__(
        self,
        ledger: ScoredLedger,
        groups: Sequence[Group],
        room: Headroom,
        steps: StepBudget,
        *,
        any_state: bool = False,
    ) -> None:
        steps.charge(40 * len(groups))
        self._ledger, self._asked, self._room, self._steps = ledger, groups, room, steps
        self._groups = merged(ledger, groups, any_state=any_state)
        if len(self._groups) > 1:
            self._groups.sort(key=self._size)
        self._best_fit = Strategy(ledger.policy)

    def place(self, *, by_strategy: bool = True) -> tuple[Placement, ...] | Unplaceable:
        """A placement for every member, in the order of the groups, or the group that is in the way.

        Without `by_strategy` any placement will do, which is quicker.
        """
        order = self._tightest_first()
        if isinstance(order, Unplaceable):
            return order
        strategy = self._ledger.strategy if by_strategy else self._best_fit
        outcome = place_in_order(self._room, order, strategy, self._steps, yielding=False)
        if isinstance(outcome, Unplaceable) and len(order) > 1:
            outcome = self._pack(order, outcome)
        return outcome if isinstance(outcome, Unplaceable) else self._as_asked(outcome)

    def is_ruled_out(self) -> bool:
        """Whether counting proves that the gang does not fit. No placement is looked for."""
        if len(self._groups) == 1:
            return self._groups[0].most_members(self._room) < self._groups[0].count
        if isinstance(self._tightest_first(), Unplaceable) or not self._sums_fit():
            return True
        with self._steps.for_solver() as steps:
            return packing.is_ruled_out(self._room, self._groups, steps)
        return False

    def _tightest_first(self) -> list[PoolGroup] | Unplaceable:
        """The groups by how little room they have to spare, or one that does not fit even alone."""
        room, groups = self._room, self._groups
        if len(groups) == 1:
            return groups
        if len(groups) > MANY_GROUPS:  # too many for a pass each: those with the fewest nodes go first
            self._steps.charge(len(groups) * (5 + len(room.columns) // 300))
            return sorted(groups, key=lambda group: np.count_nonzero(group.eligible(room.columns)))
        self._steps.charge(len(groups) * 2 * pass_steps(room))
        slack = {group: group.most_members(room) / group.count for group in groups}
        order = sorted(groups, key=slack.__getitem__)
        return order if slack[order[0]] >= 1 else Unplaceable(order[0].group, order[0].within(room))

    def _size(self, pool_group: PoolGroup) -> tuple[float, str, str]:
        """Larger members first; the rest only makes the order total."""
        fleet, group, footprint = self._ledger.fleet, pool_group.group, pool_group.footprint
        largest = fleet.index.largest
        size = sum(
            units / largest.item(fleet.rows[name])
            for name, units in footprint.plain.items()
            if name in fleet.rows
        )
        size += footprint.whole_cards + footprint.shares_a_card / 2 + group.demand.exclusive * 1_000
        return -size, repr((group.demand, group.count, group.same, group.apart)), group.name

    def _sums_fit(self) -> bool:
        """Whether the nodes together have enough of each plain resource, and of GPU."""
        wanted: Amounts = {}
        for group in self._groups:
            add_to(wanted, group.footprint.plain, group.count)
        gpu = sum(group.footprint.granted.get(GPU, 0) * group.count for group in self._groups)
        fleet, columns, free = self._room
        card_parts = np.maximum(self._room.cards, 0) // fleet.card_sizes(columns)
        return gpu <= np.minimum(card_parts, CARD).sum() and all(
            name in fleet.rows and units <= sum(np.maximum(free[fleet.rows[name]], 0).tolist())
            for name, units in wanted.items()
        )

    def _pack(self, order: list[PoolGroup], stuck: Unplaceable) -> Placed | Unplaceable:
        room, steps = self._room, self._steps
        steps.charge(2 * pass_steps(room) + 5 * len(order))
        alone = next(group for group in order if group.group is stuck.group)
        if alone.most_members(room) < alone.count:
            return Unplaceable(alone.group, alone.within(room))
        if not self._sums_fit():
            return stuck
        problem = (tuple(group.group for group in self._groups), room.columns.tobytes())
        failed_in, is_proven = steps.failures.get(problem, (None, False))
        if failed_in is not None and failed_in.shape == room.free.shape and (room.free <= failed_in).all():
            return stuck._replace(is_proven=is_proven)
        if placed := self._reordered(order, stuck):
            return placed
        # Patterns take a node's cards as equal. Where they are not, the program may have to do it all.
        for pack in (packing.pack, packing.pack_exactly):
            outcome = packing.GAVE_UP
            with steps.for_solver() as solver_steps:
                outcome = pack(room, self._groups, solver_steps)
            if not outcome.assignments:
                break
            if placed := self._granted(outcome.assignments):
                return placed
        steps.failures[problem] = room.free, outcome.is_impossible
        return stuck._replace(is_proven=outcome.is_impossible)

    def _reordered(self, order: list[PoolGroup], stuck: Unplaceable) -> Placed | None:
        """Best fit, each time with the group first that was stuck the time before."""
        few = len(order) <= MANY_GROUPS
        for _ in range(_REORDERINGS if few else 1):
            order = sorted(order, key=lambda group: group.group is not stuck.group)
            outcome = place_in_order(self._room, order, self._best_fit, self._steps, yielding=few)
            if not isinstance(outcome, Unplaceable):
                return outcome
            stuck = outcome
        return None

    def _granted(self, assignments: list[Assignment]) -> Placed | None:
        """The solver's proposal, if the integer fit agrees. Those that name their cards go first."""
        room = self._room._replace(free=self._room.free.copy())
        placed: Placed = {group: [] for group in self._groups}
        for index, position, members, cards in sorted(assignments, key=lambda one: one.cards is None):
            group, node = self._groups[index], room.only(np.array([position]))
            if cards is not None:
                node.cards[[card for card in range(len(node.cards)) if card not in cards]] = 0
            if copies(node, group.footprint).item() < members:
                return None
            placed[group] += group.assign(room, position, members, self._best_fit, cards)
        return placed if all(len(members) == group.count for group, members in placed.items()) else None

    def _as_asked(self, placed: Placed) -> tuple[Placement, ...]:
        by_name = {}
        for group, placements in placed.items():
            members = iter(placements)
            for asked in group.alike:
                by_name[asked.name] = [
                    member if member.group == asked.name else replace(member, group=asked.name)
                    for member in islice(members, asked.count)
                ]
        return tuple(member for group in self._asked for member in by_name[group.name])
