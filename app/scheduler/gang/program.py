"""Members on nodes as an integer program for HiGHS, with a variable for each group on each node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Ints
from app.ledger.fit import GPUS_SAME, Headroom, card_want, constraints, offered_cards
from app.ledger.fleet import MEMBERS_ROW, MOST_MEMBERS
from app.scheduler.gang.groups import Assignment, PoolGroup
from app.scheduler.gang.highs import new_solver
from app.scheduler.steps import StepBudget

Terms = list[tuple[int, int]]
"""Variables and their coefficients."""
MOST_VARIABLES = 1_500
_LARGEST_COEFFICIENT = 2**17
_MOST_BRANCHES = 400


class Solution(NamedTuple):
    values: list[int] | None
    is_impossible: bool


class IntegerProgram:
    """Whole variables from 0 up, and rows of whole numbers."""

    def __init__(self) -> None:
        self.bounds: list[int] = []
        self._costs: list[float] = []
        self._rows: list[tuple[float, Terms, int]] = []

    def variable(self, most: int, cost: float = 0) -> int:
        self.bounds.append(most)
        self._costs.append(cost)
        return len(self.bounds) - 1

    def exactly(self, terms: Terms, total: int) -> None:
        self._rows.append((total, terms, total))

    def at_most(self, terms: Terms, limit: int) -> None:
        """Large numbers are scaled and rounded down, which loses no solution and keeps floats exact."""
        if sum(max(units, 0) * self.bounds[variable] for variable, units in terms) > limit:
            sizes = [abs(units) for _, units in terms]
            unit = gcd(*sizes) or 1
            unit *= -(-max(sizes, default=1) // (unit * _LARGEST_COEFFICIENT))
            self._rows.append(
                (-np.inf, [(variable, units // unit) for variable, units in terms], limit // unit)
            )

    def solve(self, steps: StepBudget) -> Solution:
        """The cheapest values that a bounded branch and bound finds."""
        size = len(self.bounds)
        steps.charge(20_000 + 400 * size + 100 * len(self._rows))
        per_branch = 500 + 6 * size
        branches = min(steps.left // (2 * per_branch), _MOST_BRANCHES) + 1
        solver = new_solver(mip_max_nodes=branches, mip_allow_restart=False, mip_pscost_minreliable=0)
        solver.addCols(size, self._costs, np.zeros(size), self.bounds, 0, [], [], [])
        solver.changeColsIntegrality(size, np.arange(size), np.ones(size, np.uint8))
        for least, terms, most in self._rows:
            solver.addRow(least, most, len(terms), [term[0] for term in terms], [term[1] for term in terms])
        solver.run()
        steps.spend(min(per_branch * max(solver.getInfo().mip_node_count, 0), steps.left))
        solution = solver.getSolution()
        values = [round(value) for value in solution.col_value] if solution.value_valid else None
        return Solution(values, solver.getModelStatus().name == "kInfeasible")


def variable_count(room: Headroom, groups: Sequence[PoolGroup], most: Ints) -> Ints:
    """About how many variables each node adds to a `MemberProgram`."""
    shares = np.array([group.footprint.shares_a_card or group.tells_cards_apart for group in groups])
    whole = np.array([group.footprint.whole_cards > 0 for group in groups])
    per_card = (most[shares] > 0).sum(axis=0) + most[whole].any(axis=0)
    counts: Ints = (most > 0).sum(axis=0) + per_card * (room.cards > 0).sum(axis=0)
    return counts


class MemberProgram(IntegerProgram):
    """`wanted` members of each group, and at most `most[group, position]` on a node.

    The caller states each node's capacity with `limit`, and the room only says which cards are worth a try.
    """

    def __init__(self, room: Headroom, groups: Sequence[PoolGroup], wanted: Ints, most: Ints) -> None:
        super().__init__()
        self._room = room
        self._taken: list[dict[int, Terms]] = [defaultdict(list) for _ in room.columns]
        self._meanings: dict[int, Assignment] = {}
        self._whole_cards: dict[int, Terms] = defaultdict(list)
        self._named_cards: dict[int, dict[int, int]] = {}
        """For the members of a group that tells whole cards apart: a variable for each card."""
        for index in wanted.nonzero()[0].tolist():
            members = self._add_members(index, groups[index], most[index])
            self.exactly([(variable, 1) for variable in members.values()], wanted.item(index))
            self._add_labels(groups[index], members, wanted.item(index))
        for position, terms in self._whole_cards.items():
            full = np.broadcast_to(room.fleet.card_sizes(room.columns) * CARD, room.cards.shape)
            on_cards = self._on_cards(position, room.cards, full)
            self.exactly([*terms, *((card, -1) for card in on_cards.values())], 0)

    def limit(self, position: int, free: Ints, gains: Iterable[tuple[int, Ints]] = ()) -> None:
        """A node's members take no more than it has free, with what each of some variables would add."""
        for row, taken in self._taken[position].items():
            terms = [*taken, *((variable, -gain.item(row)) for variable, gain in gains if gain[row])]
            have = max(free.item(row), 0)
            self.at_most(*(self._member_row(terms, have) if row == MEMBERS_ROW else (terms, have)))

    def assignments(self, values: list[int]) -> list[Assignment]:
        found = {at: one._replace(members=values[at]) for at, one in self._meanings.items() if values[at]}
        for at in found.keys() & self._named_cards.keys():
            cards = tuple(card for card, taken in self._named_cards[at].items() if values[taken])
            found[at] = found[at]._replace(cards=cards)
        return list(found.values())

    def _add_members(self, index: int, group: PoolGroup, most: Ints) -> dict[int, int]:
        """A variable for each node that may take members of the group, by position."""
        room, footprint = self._room, group.footprint
        members = {position: self.variable(most.item(position)) for position in most.nonzero()[0].tolist()}
        for cause, _, want, rows in constraints(room, footprint):
            if cause != GPUS_SAME and rows and rows[0] < room.fleet.first_card_row:
                wants = np.broadcast_to(want, len(most))
                for position, variable in members.items():
                    self._taken[position][rows[0]].append((variable, wants.item(position)))
        cards = offered_cards(room, footprint)
        wants = np.broadcast_to(card_want(room, footprint), cards.shape)
        for position, variable in members.items():
            if footprint.shares_a_card and not footprint.demand.exclusive:
                on_cards = self._on_cards(position, cards, wants)
                self.exactly([(variable, -1), *((one, 1) for one in on_cards.values())], 0)
                self._meanings |= {
                    one: Assignment(index, position, 0, (card,)) for card, one in on_cards.items()
                }
            else:
                self._meanings[variable] = Assignment(index, position, 0)
                if footprint.whole_cards and group.tells_cards_apart:
                    self._name_cards(group, variable, position, self._on_cards(position, cards, wants))
                elif footprint.whole_cards:
                    self._whole_cards[position].append((variable, footprint.whole_cards))
        return members

    def _name_cards(self, group: PoolGroup, members: int, position: int, on_cards: dict[int, int]) -> None:
        each, same = group.footprint.whole_cards, group.footprint.same
        self._named_cards[members] = on_cards
        self.exactly([(members, -each), *((one, 1) for one in on_cards.values())], 0)
        if same:
            domains = self._room.fleet.index.cards.domains(self._room.columns[position, None], same)
            for terms in _by_domain(on_cards, domains[:, 0]):
                self.exactly([*terms, (self.variable(len(terms) // each), -each)], 0)

    def _on_cards(self, position: int, cards: Ints, wants: Ints) -> dict[int, int]:
        """For each card of a node, a variable for how many times its want is taken from it."""
        variables = {}
        for card, (free, units) in enumerate(
            np.column_stack([cards[:, position], wants[:, position]]).tolist()
        ):
            if free >= units:
                variables[card] = self.variable(free // units)
                self._taken[position][self._room.fleet.first_card_row + card].append((variables[card], units))
        return variables

    def _add_labels(self, group: PoolGroup, members: dict[int, int], wanted: int) -> None:
        columns = self._room.columns
        if group.group.same:
            for terms in _by_domain(members, group.domains(columns)):
                self.exactly([*terms, (self.variable(1), -wanted)], 0)
        if (apart := group.apart_domains(columns)) is not None:
            for terms in _by_domain(members, apart):
                self.at_most(terms, 1)

    def _member_row(self, terms: Terms, have: int) -> tuple[Terms, int]:
        """An exclusive member counts as too many for floats. Just more than all the others does as well."""

        def split(units: int) -> tuple[int, int]:
            exclusive = round(units / MOST_MEMBERS)
            return exclusive, units - exclusive * MOST_MEMBERS

        whole_node = (
            1 + abs(split(have)[1]) + sum(abs(split(n)[1]) * self.bounds[variable] for variable, n in terms)
        )

        def shrunk(units: int) -> int:
            exclusive, others = split(units)
            return exclusive * whole_node + others

        return [(variable, shrunk(units)) for variable, units in terms], shrunk(have)


def _by_domain(members: dict[int, int], domains: Ints) -> Iterable[Terms]:
    terms: dict[int, Terms] = defaultdict(list)
    for position, variable in members.items():
        terms[domains.item(position)].append((variable, 1))
    return terms.values()
