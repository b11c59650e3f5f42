"""A room as classes of nodes that are equivalent for a gang, and what is left as nodes are filled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import CARD
from app.ledger.arrays import Ints, fingerprints
from app.ledger.fit import Headroom, as_equal_cards, constraints
from app.ledger.model import NODE_ITSELF
from app.scheduler.gang.groups import Assignment, PoolGroup

_MOST_CLASSES = 1_000


class Remainder(NamedTuple):
    """A step of the packing: the nodes that are filled, and what is left to do."""

    nodes: Ints
    """For each class, how many nodes are still empty."""
    wanted: Ints
    """For each group, how many members are still to be placed."""
    most: Ints
    """By group and class: the most members that one node may take."""
    filled: tuple[tuple[Assignment, ...], ...] = ()


class NodeClasses:
    """The last axis of each array is the class. A slot is a group, or for shares a group and a card."""

    def __init__(self, room: Headroom, groups: Sequence[PoolGroup]) -> None:
        self.room, self.groups = room, groups
        most = np.array([group.usable(room) for group in groups])
        self._unsorted_cards = as_equal_cards(room) * (room.cards.min(axis=0, initial=0) >= 0)
        cards = np.sort(self._unsorted_cards, axis=0)
        have, want = _resources(room, groups, cards)
        largest = room.fleet.card_bytes[room.columns]
        shares = np.array([_share(group, largest) * _takes_a_share(group) for group in groups])
        domains = np.array([group.domains(room.columns) for group in groups])
        apart = np.array([_apart_domains(group, room.columns) for group in groups])
        labels = [*(domains * (most > 0)), *(apart * (most > 0))]
        kinds = fingerprints([*most, *have, *want.reshape(-1, len(room.columns)), *labels])
        if shares.any():
            kinds = fingerprints([kinds, *cards, *shares])
        if room.fleet.layouts:
            devices = [row for rows in room.fleet.instance_rows.values() for row in rows]
            layouts = room.fleet.index.cards.kinds[room.columns]
            # Only a group that tells cards apart cares which of them are free.
            if room.fleet.index.cards.has_mixed_sizes or any(group.tells_cards_apart for group in groups):
                kinds = fingerprints([kinds, layouts, *room.cards, *room.free[devices]])
        self.positions, self.is_whole_room = _partition(kinds, most)
        """The nodes of each class; and whether all are there that could take a member."""
        firsts = [positions[0] for positions in self.positions]
        self.have, self.want = have[:, firsts], want[:, :, firsts]
        """By resource, and by group and resource. The first resource is whole cards."""
        self.cards, self.shares = cards[:, firsts], shares[:, firsts]
        """What each card has free, in rising order; and by group, what a member takes from its card."""
        self.full_card = largest[firsts] * CARD
        self.domains, self.apart = domains[:, firsts], apart[:, firsts]
        self.slots: list[tuple[int, int | None]] = [
            (index, card)
            for index, group in enumerate(groups)
            for card in (range(len(cards)) if _takes_a_share(group) else [None])
        ]
        sizes = np.array([len(positions) for positions in self.positions])
        self.start = Remainder(sizes, np.array([group.count for group in groups]), most[:, firsts])

    def fill(self, left: Remainder, node_class: int, by_slot: Ints) -> Remainder:
        """Give one node of a class a pattern, less the members that are no longer wanted or allowed."""
        position = self.positions[node_class].item(-left.nodes[node_class])
        card_order = np.argsort(self._unsorted_cards[:, position], kind="stable").tolist()
        nodes, wanted, most = left.nodes.copy(), left.wanted.copy(), left.most.copy()
        allowed, assignments = most[:, node_class].tolist(), []
        for (group, card), count in zip(self.slots, by_slot.tolist(), strict=True):
            if members := min(count, allowed[group]):
                allowed[group] -= members
                wanted[group] -= members
                assignments.append(
                    Assignment(group, position, members, None if card is None else (card_order[card],))
                )
                most[group] *= self.domains[group] == self.domains[group, node_class]
                if self.apart[group, node_class] >= 0:
                    most[group] *= self.apart[group] != self.apart[group, node_class]
        if not assignments:
            return left
        nodes[node_class] -= 1
        return Remainder(nodes, wanted, np.minimum(most, wanted[:, None]), (*left.filled, tuple(assignments)))

    def empty_nodes(self, left: Remainder) -> tuple[Ints, Ints]:
        """The positions of as many empty nodes of each class as could be used, and the class of each."""
        counts = np.minimum(left.nodes, left.wanted @ (left.most > 0))
        positions = [
            positions[len(positions) - empty :][:count]
            for positions, empty, count in zip(self.positions, left.nodes, counts, strict=True)
        ]
        return np.concatenate(positions), np.repeat(np.arange(len(counts)), counts)


def _takes_a_share(group: PoolGroup) -> bool:
    return group.footprint.shares_a_card and not group.group.demand.exclusive


def _share(group: PoolGroup, card_bytes: Ints) -> Ints:
    return group.footprint.card_bytes * CARD + group.footprint.card_share * card_bytes


def _apart_domains(group: PoolGroup, columns: Ints) -> Ints:
    """-1 where `apart` does not tie nodes together: for the node itself, one member a node says it all."""
    domains = group.apart_domains(columns)
    return np.full(len(columns), -1) if domains is None or group.group.apart == NODE_ITSELF else domains


def _resources(room: Headroom, groups: Sequence[PoolGroup], cards: Ints) -> tuple[Ints, Ints]:
    """What each node has of all that adds up, and what a member of each group takes of it there."""
    asked = [
        {one.rows[0]: one.want for one in of_group if one.rows and one.rows[0] < room.fleet.first_card_row}
        for of_group in (constraints(room, group.footprint) for group in groups)
    ]
    rows = sorted({row for wants in asked for row in wants})
    want = np.zeros((len(groups), 1 + len(rows), len(room.columns)), np.int64)
    for index, (group, wants) in enumerate(zip(groups, asked, strict=True)):
        want[index, 0] = group.footprint.whole_cards
        for row, units in wants.items():
            want[index, 1 + rows.index(row)] = units
    whole_cards = (cards >= room.fleet.card_bytes[room.columns] * CARD).sum(axis=0)
    return np.vstack([whole_cards * want[:, 0].any(), np.maximum(room.free[rows], 0)]), want


def _partition(kinds: Ints, most: Ints) -> tuple[list[Ints], bool]:
    """The positions of each kind that some group can use. Of too many kinds, those that offer the most."""
    useful = np.flatnonzero(most.any(axis=0))
    order = useful[np.argsort(kinds[useful], kind="stable")]
    firsts = np.unique(kinds[order], return_index=True)[1]
    stops = np.append(firsts[1:], len(order))
    worth = (most / np.maximum(most.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    kept = np.argsort(-np.add.reduceat(worth[order], firsts), kind="stable")[:_MOST_CLASSES]
    kept = kept[np.argsort(order[firsts[kept]])]
    return [order[firsts[kind] : stops[kind]] for kind in kept], len(kept) == len(firsts)
