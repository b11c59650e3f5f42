"""Packing a tight gang by patterns over classes of equivalent nodes.

The relaxation says how many nodes take each pattern. Its whole parts are fixed and the rest is solved again,
until all members are placed. Where that ends short, the integer program redoes ever more of the last nodes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Floats
from app.ledger.fit import Headroom
from app.scheduler.gang.classes import NodeClasses, Remainder
from app.scheduler.gang.groups import Assignment, PoolGroup, pass_steps
from app.scheduler.gang.patterns import Patterns, find_patterns, list_patterns
from app.scheduler.gang.program import MOST_VARIABLES, MemberProgram, variable_count
from app.scheduler.gang.relaxation import relax
from app.scheduler.steps import StepBudget

_MOST_GROUPS = 64
_MOST_CELLS = 8_000_000
_DEAD_ENDS = 12
_ALTERNATIVES = 3
_TOLERANCE = 1e-6


class Packing(NamedTuple):
    assignments: list[Assignment] | None
    is_impossible: bool = False


GAVE_UP = Packing(None)


def pack(room: Headroom, groups: Sequence[PoolGroup], steps: StepBudget) -> Packing:
    """Nodes for all members, or none. Every group must fit the room alone."""
    classes = _classes(room, groups, steps)
    if classes is None:
        return GAVE_UP
    patterns = find_patterns(classes, classes.start, steps)
    relaxation = relax(patterns, classes.start, steps)
    if relaxation.is_impossible:
        return Packing(None, classes.is_whole_room)
    rounding = _Rounding(classes, steps)
    if relaxation.uses is not None and (done := rounding.descend(classes.start, patterns, relaxation.uses)):
        return Packing([assignment for node in done.filled for assignment in node])
    for left in rounding.backtracks():
        outcome = _solve_exactly(classes, left, steps)
        if outcome.assignments or left is classes.start:
            return outcome
    return GAVE_UP


def pack_exactly(room: Headroom, groups: Sequence[PoolGroup], steps: StepBudget) -> Packing:
    """As `pack`, by the integer program alone, which knows each card."""
    classes = _classes(room, groups, steps)
    return GAVE_UP if classes is None else _solve_exactly(classes, classes.start, steps)


def is_ruled_out(room: Headroom, groups: Sequence[PoolGroup], steps: StepBudget) -> bool:
    """Whether the patterns prove that the groups do not fit together."""
    classes = _classes(room, groups, steps)
    if classes is None or not classes.is_whole_room:
        return False
    patterns = list_patterns(classes, classes.start, steps)
    return patterns is not None and relax(patterns, classes.start, steps).is_impossible


def _classes(room: Headroom, groups: Sequence[PoolGroup], steps: StepBudget) -> NodeClasses | None:
    if len(groups) > _MOST_GROUPS or len(groups) * room.free.size > _MOST_CELLS:
        return None
    steps.charge(500 + 5 * len(groups) * pass_steps(room))
    return NodeClasses(room, groups)


class _Rounding:
    """A depth-first search that follows the relaxation, and stops after a few dead ends."""

    def __init__(self, classes: NodeClasses, steps: StepBudget) -> None:
        self._classes, self._steps = classes, steps
        self._dead_ends = 0
        self._trail = [classes.start]
        """The way to the first dead end, a node at a time."""

    def descend(self, left: Remainder, patterns: Patterns, uses: Floats) -> Remainder | None:
        """A remainder with no members wanted, or None."""
        for after in self._choices(left, patterns, uses):
            if not after.wanted.any():
                return after
            next_patterns, next_uses = patterns, relax(patterns, after, self._steps).uses
            if next_uses is None and not patterns.is_complete and after.filled and after.nodes.any():
                next_patterns = find_patterns(self._classes, after, self._steps)
                next_uses = relax(next_patterns, after, self._steps).uses
            if next_uses is None:
                self._dead_ends += bool(after.filled)
            elif done := self.descend(after, next_patterns, next_uses):
                return done
            if self._dead_ends >= _DEAD_ENDS:
                break
        return None

    def backtracks(self) -> Iterator[Remainder]:
        """Remainders ever further back from the first dead end, ending with the start."""
        back = 3
        while back < len(self._trail):
            yield self._trail[-back]
            back *= 2
        yield self._classes.start

    def _choices(self, left: Remainder, patterns: Patterns, uses: Floats) -> Iterator[Remainder]:
        """A domain for a group that has none yet; else all whole uses; else one node for a pattern."""
        classes = self._classes
        used = (uses > _TOLERANCE).nonzero()[0]
        used = used[np.argsort(-uses[used], kind="stable")]
        members = np.minimum(patterns.by_group[:, used], left.most[:, patterns.classes[used]])
        for group, domains in enumerate(classes.domains):
            if len(allowed := np.unique(domains[left.most[group] > 0])) > 1:
                drawn = np.bincount(
                    domains[patterns.classes[used]].clip(0), members[group] * uses[used], allowed.max() + 1
                )
                for domain in allowed[np.argsort(-drawn[allowed], kind="stable")]:
                    most = left.most.copy()
                    most[group] *= domains == domain
                    yield left._replace(most=most)
                return
        # The relaxation does not know `apart`, so the members that it binds are fixed first, one at a time.
        bound = members[(classes.apart >= 0).any(axis=1)].any(axis=0)
        wholes = np.repeat(used, (uses[used] + _TOLERANCE).astype(np.int64))
        if len(wholes) > 1 and not bound.any():
            yield self._fill(left, patterns, wholes.tolist())
        for pattern in (used[bound] if bound.any() else used)[:_ALTERNATIVES].tolist():
            if (after := self._fill(left, patterns, [pattern])) is not left:
                yield after

    def _fill(self, left: Remainder, patterns: Patterns, chosen: list[int]) -> Remainder:
        self._steps.charge(len(chosen) * (60 + left.most.size // 100))
        for pattern in chosen:
            left = self._classes.fill(left, patterns.classes.item(pattern), patterns.by_slot[:, pattern])
            if not self._dead_ends:
                self._trail.append(left)
        return left


def _solve_exactly(classes: NodeClasses, left: Remainder, steps: StepBudget) -> Packing:
    positions, of_class = classes.empty_nodes(left)
    room, most = classes.room.only(positions), left.most[:, of_class]
    if not len(positions) or variable_count(room, classes.groups, most).sum() > MOST_VARIABLES:
        return GAVE_UP
    program = MemberProgram(room, classes.groups, left.wanted, most)
    for position in range(len(positions)):
        program.limit(position, room.free[:, position])
    values, is_impossible = program.solve(steps)
    if values is None:
        return Packing(None, is_impossible and classes.is_whole_room)
    found = [one._replace(position=positions.item(one.position)) for one in program.assignments(values)]
    return Packing([*(assignment for node in left.filled for assignment in node), *found])
