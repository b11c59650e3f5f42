"""A gang's groups as one pool reads them: where their members may go, how many, and on which cards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.fit import Headroom, copies
from app.ledger.ledger import Ledger
from app.ledger.model import Group, Placement
from app.scheduler.allocator import allocate
from app.scheduler.scoring.strategies import Strategy


class PoolGroup:
    """It keeps nothing for each node, so a gang's memory does not grow with groups times nodes."""

    def __init__(self, ledger: Ledger, alike: Sequence[Group], *, any_state: bool = False) -> None:
        self.alike = alike
        """The groups of the request that are placed as this one."""
        self.group = replace(alike[0], count=sum(group.count for group in alike))
        self.count = self.group.count
        self.footprint = ledger.footprint(self.group.demand)
        self._ledger = ledger
        self._any_state = any_state

    @property
    def tells_cards_apart(self) -> bool:
        return self.footprint.restricts_cards or self.footprint.same is not None

    def eligible(self, columns: Ints) -> Mask:
        """Which of these nodes may take a member, whatever they have free."""
        index = self._ledger.fleet.index
        allowed = index.allowed(self.group.demand, any_state=self._any_state)[columns]
        for label in filter(None, (self.group.same, self.group.apart)):
            allowed &= index.label_codes(label)[columns] >= 0
        return allowed

    def within(self, room: Headroom) -> Headroom:
        """The eligible part of a room."""
        return room.only(self.eligible(room.columns).nonzero()[0])

    def domains(self, columns: Ints) -> Ints:
        """Each node's value of `same`, as a number. Without `same`, all are in one domain."""
        same = self.group.same
        return self._ledger.fleet.index.label_codes(same)[columns] if same else np.zeros_like(columns)

    def apart_domains(self, columns: Ints) -> Ints | None:
        """Each node's value of `apart`, as a number."""
        apart = self.group.apart
        return self._ledger.fleet.index.label_codes(apart)[columns] if apart else None

    def per_node(self, room: Headroom) -> Ints:
        """How many of its members each node could take."""
        return np.minimum(copies(room, self.footprint), 1 if self.group.apart else self.count)

    def per_domain(self, columns: Ints, per_node: Ints) -> Ints:
        """For each of these eligible nodes, how many members its whole domain could take."""
        domains, apart = self.domains(columns), self.apart_domains(columns)
        if apart is None or not len(columns):
            return np.bincount(domains, per_node).astype(np.int64)[domains]
        width = apart.max() + 1
        pairs = np.unique((domains * width + apart)[per_node > 0])
        return np.bincount(pairs // width, minlength=domains.max() + 1)[domains]

    def most_members(self, room: Headroom) -> int:
        """How many members fit in the room, if the group has it to itself."""
        room = self.within(room)
        return int(self.per_domain(room.columns, self.per_node(room)).max(initial=0))

    def usable(self, room: Headroom) -> Ints:
        """As `per_node`, but 0 where the node is not eligible or its domain is too small for the group."""
        positions = self.eligible(room.columns).nonzero()[0]
        counts, usable = self.per_node(room.only(positions)), np.zeros(len(room.columns), np.int64)
        usable[positions] = counts * (self.per_domain(room.columns[positions], counts) >= self.count)
        return usable

    def choose_domain(self, columns: Ints, scores: Floats) -> Mask:
        """The nodes to which the group keeps. A score is finite where the node's domain has room for all."""
        domains = self.domains(columns)
        chosen: Mask = domains == domains[scores.argmin()]
        return chosen

    def assign(
        self,
        room: Headroom,
        position: int,
        count: int,
        strategy: Strategy,
        cards: tuple[int, ...] | None = None,
    ) -> list[Placement]:
        """Grant members a node, and take them out of the room. `cards` are those that they must go on."""
        column, footprint, name = room.columns.item(position), self.footprint, self.group.name
        node = Headroom(room.fleet, room.columns[position : position + 1], room.free[:, position, None])
        on_one_card = footprint.shares_a_card and cards is not None
        at_once = 1 if footprint.instances or (footprint.takes_cards and not on_one_card) else count
        placements = []
        for _ in range(count // at_once):
            placement = allocate(node, footprint, strategy, name, cards)
            room.free[:, position] -= self._ledger.taken(column, (placement,)) * at_once
            placements += [placement] * at_once
        return placements


Placed = dict[PoolGroup, list[Placement]]


class Assignment(NamedTuple):
    """Some members of one group on one node, as the solver proposes them."""

    group: int
    position: int
    members: int
    cards: tuple[int, ...] | None = None
    """The card of shares, or all the whole cards. With none, they are chosen from those that are left."""


class Unplaceable(NamedTuple):
    """A group that found no room, and what its eligible nodes had left for it."""

    group: Group
    room: Headroom
    beside_others: bool = False
    """Whether other groups of the gang have been taken out of the room."""
    is_proven: bool = True
    """False where the search gave up, so that the gang may yet fit."""


def merged(ledger: Ledger, groups: Sequence[Group], *, any_state: bool = False) -> list[PoolGroup]:
    """The groups, with those that differ only in name and count taken as one."""
    alike: dict[object, list[Group]] = {}
    for group in sorted(groups, key=lambda group: group.name):
        alike.setdefault(group.name if group.same or group.apart else group.demand, []).append(group)
    return [PoolGroup(ledger, some, any_state=any_state) for some in alike.values()]


def pass_steps(room: Headroom) -> int:
    """The cost of fitting one group to every node of a room."""
    return 50 + room.free.size // 200
