"""Seating many members at once in one window's room.

One group is decided exactly. Several are a bin-packing problem: greedy passes come first, then a bounded
search. Groups are taken in an order that depends only on what they ask, never on how they were written.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from app.ledger.amounts import Amounts, add_to
from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.fit import Headroom, copies, fits
from app.ledger.model import NODE_ITSELF, Group, Placement
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.scoring.strategies import Strategy

_REORDERINGS = 3
_SEARCHED_MEMBERS = 32
_SEARCH_STEPS = 2_000
_SEARCH_CELLS = 1_000_000
_CONTESTED_PENALTY = 1e15


class Unplaceable(NamedTuple):
    """The group that found no seats, and what its eligible nodes had left for it."""

    group: Group
    room: Headroom


class _Party:
    """A group, the positions in the room where it may sit, and their values of its labels."""

    def __init__(self, ledger: ScoredLedger, group: Group, room: Headroom, any_state: bool) -> None:
        index = ledger.fleet.index
        self.group = group
        self.footprint = ledger.footprint(group.demand)
        allowed = index.allowed(group.demand, any_state=any_state)[room.columns]
        for label in filter(None, (group.same, group.apart)):
            allowed &= index.label_codes(label)[room.columns] >= 0
        self.positions: Ints = allowed.nonzero()[0]
        columns = room.columns[self.positions]
        self.same = index.label_codes(group.same)[columns] if group.same else np.zeros_like(columns)
        self.apart = index.label_codes(group.apart)[columns] if group.apart else None

    def seats(self, room: Headroom) -> Ints:
        """For each position, how many members fit among the nodes that agree with it on `same`."""
        counts = np.minimum(copies(room.only(self.positions), self.footprint), self.group.count)
        if self.apart is None or not len(counts):
            by_domain = np.bincount(self.same, counts).astype(np.int64)
        else:
            width = self.apart.max() + 1
            pairs = np.unique((self.same * width + self.apart)[counts > 0])
            by_domain = np.bincount(pairs // width, minlength=self.same.max() + 1)
        return by_domain[self.same]

    def ruled_out_by(self, choice: int) -> Mask:
        """The positions that the other members cannot take once one sits at `choice`."""
        ruled_out: Mask = self.same != self.same[choice]
        return ruled_out if self.apart is None else ruled_out | (self.apart == self.apart[choice])


def _twins(groups: Sequence[Group]) -> list[list[Group]]:
    """Sets of groups to seat as one. Each costs a pass over the nodes, so among many the alike merge."""
    if len(groups) <= _SEARCHED_MEMBERS:
        return [[group] for group in groups]
    alike: dict[object, list[Group]] = {}
    for group in sorted(groups, key=lambda group: group.name):
        alike.setdefault(group.name if group.same or group.apart else group.demand, []).append(group)
    return list(alike.values())


class Seating:
    def __init__(
        self, ledger: ScoredLedger, groups: Sequence[Group], room: Headroom, *, any_state: bool = False
    ):
        self._ledger = ledger
        self._room = room
        self._groups = groups
        self._twins = _twins(groups)
        self._parties = [
            _Party(ledger, replace(twins[0], count=sum(twin.count for twin in twins)), room, any_state)
            for twins in self._twins
        ]
        self._steps_left = min(_SEARCH_STEPS, _SEARCH_CELLS // max(len(room.columns), 1))

    def solve(self) -> tuple[Placement, ...] | Unplaceable:
        """A placement for every member, in the order of the groups, or the group that is in the way."""
        slack = {party: party.seats(self._room).max(initial=0) / party.group.count for party in self._parties}
        order = sorted(self._parties, key=lambda party: (slack[party], *self._bulk(party)))
        if slack[order[0]] < 1:
            return Unplaceable(order[0].group, self._room.only(order[0].positions))
        outcome = self._greedy(order, self._ledger.strategy, yielding=False)
        if isinstance(outcome, Unplaceable) and self._sums_fit():
            outcome = self._try_harder(order, outcome) or outcome
        if isinstance(outcome, Unplaceable):
            return outcome
        seated = {}
        for party, twins in zip(self._parties, self._twins, strict=True):
            members = iter(outcome[party])
            for twin in twins:
                seated[twin.name] = [replace(seat, group=twin.name) for seat in islice(members, twin.count)]
        return tuple(placement for group in self._groups for placement in seated[group.name])

    def _bulk(self, party: _Party) -> tuple[float, str, str]:
        """Larger members first; the rest only makes the order total."""
        fleet, group, footprint = self._ledger.fleet, party.group, party.footprint
        largest = fleet.index.largest
        shares = [
            units / largest[fleet.rows[name]] for name, units in footprint.plain.items() if name in fleet.rows
        ]
        size = (
            sum(shares) + footprint.whole_cards + footprint.shares_a_card / 2 + group.demand.exclusive * 1_000
        )
        return -size, repr((group.demand, group.count, group.same, group.apart)), group.name

    def _sums_fit(self) -> bool:
        """A quick proof that no search can help: the nodes together lack a plain resource."""
        wanted: Amounts = {}
        for party in self._parties:
            add_to(wanted, party.footprint.plain, party.group.count)
        rows, free = self._ledger.fleet.rows, self._room.free
        return all(sum(np.maximum(free[rows[name]], 0).tolist()) >= units for name, units in wanted.items())

    def _try_harder(self, order: list[_Party], stuck: Unplaceable) -> dict[_Party, list[Placement]] | None:
        tightest = Strategy(self._ledger.policy)
        attempt = order
        for _ in range(_REORDERINGS):
            attempt = sorted(attempt, key=lambda party: party.group is not stuck.group)
            outcome = self._greedy(attempt, tightest, yielding=True)
            if not isinstance(outcome, Unplaceable):
                return outcome
            stuck = outcome
        members = [party for party in order for _ in range(party.group.count)]
        if len(members) > _SEARCHED_MEMBERS:
            return None
        return self._search(self._room, members, None, tightest)

    def _greedy(
        self, order: list[_Party], strategy: Strategy, *, yielding: bool
    ) -> dict[_Party, list[Placement]] | Unplaceable:
        """Seat the groups in turn. A yielding group first takes the nodes that later groups cannot use."""
        room = self._room._replace(free=self._room.free.copy())
        usable = (
            {p: p.positions[fits(room.only(p.positions), p.footprint)] for p in order} if yielding else {}
        )
        contested = np.zeros(len(room.columns))
        for positions in usable.values():
            contested[positions] += _CONTESTED_PENALTY
        seated = {}
        for party in order:
            viable = party.seats(room) >= party.group.count
            if not viable.any():
                return Unplaceable(party.group, room.only(party.positions))
            if yielding:
                contested[usable[party]] -= _CONTESTED_PENALTY
            penalties = np.where(viable, contested[party.positions], np.inf)
            seated[party] = list(self._seat_all(room, party, strategy, penalties))
        return seated

    def _seat_all(
        self, room: Headroom, party: _Party, strategy: Strategy, penalties: Floats
    ) -> Iterator[Placement]:
        scores = strategy.rank(room.only(party.positions), party.footprint) + penalties
        for _ in range(party.group.count):
            choice = int(scores.argmin())
            yield self._seat(room, party, choice, strategy)
            node = room.only(party.positions[choice : choice + 1])
            scores[choice] = strategy.rank(node, party.footprint)[0] + penalties[choice]
            if party.group.same or party.group.apart:
                scores[party.ruled_out_by(choice)] = np.inf

    def _seat(self, room: Headroom, party: _Party, choice: int, strategy: Strategy) -> Placement:
        position = party.positions[choice]
        column = room.columns.item(position)
        cards = strategy.cards(room.only(party.positions[choice : choice + 1]), party.footprint)
        placement = party.footprint.grant(room.fleet, column, cards, party.group.name)
        room.free[:, position] -= self._ledger.taken(column, (placement,))
        return placement

    def _search(
        self, room: Headroom, members: list[_Party], closed: Mask | None, strategy: Strategy
    ) -> dict[_Party, list[Placement]] | None:
        """Depth first over the members. `closed` is where the first one's own group forbids it to sit."""
        if not members:
            return {party: [] for party in self._parties}
        party, rest = members[0], members[1:]
        if closed is None:
            closed = party.seats(room) < party.group.count
        scores = np.where(closed, np.inf, strategy.rank(room.only(party.positions), party.footprint))
        tried = set()
        for choice in np.argsort(scores, kind="stable")[: np.isfinite(scores).sum()].tolist():
            kind = self._kind(room, party.positions[choice])
            if kind not in tried:
                tried.add(kind)
                self._steps_left -= 1
                if self._steps_left < 0:
                    return None
                after = room._replace(free=room.free.copy())
                placement = self._seat(after, party, choice, strategy)
                closed_next = closed | party.ruled_out_by(choice) if rest and rest[0] is party else None
                if (seated := self._search(after, rest, closed_next, strategy)) is not None:
                    seated[party].insert(0, placement)
                    return seated
            # What failed with this member here would fail with its twin here.
            closed = closed | (np.arange(len(closed)) == choice)
        return None

    def _kind(self, room: Headroom, position: int) -> tuple[object, ...]:
        """Nodes of one kind are interchangeable to every group, so the search tries one of them."""
        spec = room.fleet.specs[room.columns.item(position)]
        labels = {label for party in self._parties for label in (party.group.same, party.group.apart)}
        return (
            room.free[:, position].tobytes(),
            *spec.capacity.items(),
            *(position in party.positions for party in self._parties),
            *(spec.labels.get(label) for label in labels if label and label != NODE_ITSELF),
        )
