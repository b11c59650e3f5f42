"""Patterns: the ways to fill one node with members of several groups. Integers only."""

from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Ints, joined_ranges
from app.scheduler.gang.classes import NodeClasses, Remainder
from app.scheduler.steps import StepBudget

_MOST_LISTED_CELLS = 3_000_000
_MOST_LISTING_STEPS = 300_000
_SAMPLES = 4_000
_TRIES_AT_AN_AIM = 3


class Patterns(NamedTuple):
    """A column for each pattern, in the order of their classes."""

    classes: Ints
    by_group: Ints
    by_slot: Ints
    is_complete: bool
    """Whether every way to fill a node is part of some pattern here."""


def find_patterns(classes: NodeClasses, left: Remainder, steps: StepBudget) -> Patterns:
    """All the patterns of the empty nodes, or a sample where there are too many."""
    if listed := list_patterns(classes, left, steps):
        return listed
    present = left.nodes.nonzero()[0]
    each = max(_SAMPLES // len(present), 16)
    of_classes = np.repeat(present, each)
    most = left.most[:, of_classes]
    # Chance seldom fills a node to the brim, so some samples aim at counts that would.
    if classes.shares.any() and (pooled := list_patterns(classes, left, steps, pool_cards=True)):
        fullest = np.repeat(_fullest(classes, left, pooled, each // _TRIES_AT_AN_AIM), _TRIES_AT_AN_AIM)
        of_classes = np.concatenate([of_classes, pooled.classes[fullest]])
        most = np.hstack([most, pooled.by_group[:, fullest]])
    return _sample(classes, _Filling(classes, of_classes, most), left.wanted, steps)


def list_patterns(
    classes: NodeClasses, left: Remainder, steps: StepBudget, *, pool_cards: bool = False
) -> Patterns | None:
    """Try every count in one slot after another, for all classes at once. None if that grows too large.

    With `pool_cards` a node's cards count as one, which is quicker but lets in patterns that do not fit.
    """
    order = [slot for slot in _slot_order(classes, left) if not (pool_cards and classes.slots[slot][1])]
    present = left.nodes.nonzero()[0]
    nodes = _Filling(classes, present, left.most[:, present])
    open_card, card_free, floor = None, nodes.classes, steps.left - _MOST_LISTING_STEPS
    history = []
    for slot in order:
        group, card = classes.slots[slot]
        origins = np.arange(len(nodes.classes))
        if card != open_card:  # how the earlier cards were filled no longer matters
            origins = np.unique(nodes.keys(), return_index=True)[1] if open_card is not None else origins
            nodes.keep(origins)
            open_card = card
            if card is not None:
                card_free = nodes.cards_free() if pool_cards else nodes.card_free(card)
        most = nodes.copies(group)
        if card is not None:
            most = np.minimum(most, card_free // classes.shares[group, nodes.classes])
        least = most if slot == order[-1] else np.zeros_like(most)
        cells = int((most - least + 1).sum()) * nodes.height
        if cells > _MOST_LISTED_CELLS or steps.left - cells // 50 < floor:
            return None
        steps.charge(80 + cells // 50)
        parents = np.repeat(np.arange(len(most)), most - least + 1)
        members = joined_ranges(least, most - least + 1)[0]
        nodes.keep(parents)
        nodes.add(group, members)
        if card is not None:
            card_free = card_free[parents] - members * classes.shares[group, nodes.classes]
        history.append((slot, origins[parents], members))
    chosen = cursor = nodes.undominated()
    by_slot = np.zeros((len(classes.slots), len(chosen)), np.int64)
    for slot, parents_then, members_then in reversed(history):
        by_slot[slot], cursor = members_then[cursor], parents_then[cursor]
    return Patterns(nodes.classes[chosen], nodes.by_group[:, chosen], by_slot, is_complete=True)


def _fullest(classes: NodeClasses, left: Remainder, patterns: Patterns, each: int) -> Ints:
    """Some patterns of each class: those that waste the least of what the nodes together have to spare."""
    have, waste = classes.have.astype(float), np.zeros(len(patterns.classes))
    for row, want in enumerate(classes.want.swapaxes(0, 1).astype(float)):
        spare = max(have[row] @ left.nodes - want.min(axis=1) @ left.wanted, 0) + have[row].max() / 1_000
        taken = (want[:, patterns.classes] * patterns.by_group).sum(axis=0)
        waste += (have[row, patterns.classes] - taken) / (spare or 1)
    order = np.lexsort((waste, patterns.classes))
    return order[np.arange(len(order)) - patterns.classes.searchsorted(patterns.classes) < each]


def _sample(classes: NodeClasses, nodes: "_Filling", wanted: Ints, steps: StepBudget) -> Patterns:
    """Fill the nodes at random, each with its own liking for the groups. Shares take the tightest card."""
    random = np.random.default_rng(wanted)
    groups, size = wanted.nonzero()[0], len(nodes.classes)
    liking = wanted[groups, None] * random.exponential(size=(len(groups), size)) ** 2
    cards, everyone = classes.cards[:, nodes.classes], np.arange(size)
    by_slot = np.zeros((len(classes.slots), size), np.int64)
    first_slots = np.searchsorted([group for group, _ in classes.slots], groups)
    while True:
        steps.charge(len(groups) * (80 + size * (nodes.height + len(cards)) // 250))
        room_for = np.array([nodes.copies(group, cards) for group in groups.tolist()])
        if not room_for.any():
            break
        odds = (liking * (room_for > 0)).cumsum(axis=0)
        picks = (odds > random.random(size) * odds[-1]).argmax(axis=0)
        for row, group in enumerate(groups.tolist()):
            members = (picks == row) * -(-room_for[row] // 8)
            card = 0
            if classes.slots[first_slots[row]][1] is not None:
                share = classes.shares[group, nodes.classes]
                card = np.where(cards >= share, cards, np.iinfo(np.int64).max).argmin(axis=0)
                members = np.minimum(members, cards[card, everyone] // share)
                cards[card, everyone] -= members * share
            nodes.add(group, members)
            by_slot[first_slots[row] + card, everyone] += members
        cards *= np.arange(len(cards))[:, None] < len(cards) - nodes.whole_cards()
    chosen = nodes.undominated()
    return Patterns(nodes.classes[chosen], nodes.by_group[:, chosen], by_slot[:, chosen], is_complete=False)


def _slot_order(classes: NodeClasses, left: Remainder) -> list[int]:
    """Whole cards, then shares card by card, then the rest. The smallest members come last and fill up."""

    def key(slot: int) -> tuple[int, int, int]:
        group, card = classes.slots[slot]
        stage = 0 if classes.want[group, 0].any() else 2 if card is None else 1
        return stage, card or 0, int(left.most[group].sum())

    return sorted((slot for slot, (group, _) in enumerate(classes.slots) if left.wanted[group]), key=key)


class _Filling:
    """Many partly filled nodes, a column each. Members that take whole cards take the last ones."""

    def __init__(self, classes: NodeClasses, of_classes: Ints, most: Ints) -> None:
        self._of, self._most = classes, most
        self.classes = of_classes
        self._origins = np.arange(len(of_classes))
        self.by_group = np.zeros_like(most)
        self._free = classes.have[:, of_classes]
        self.height = len(self.by_group) + len(self._free)
        self._mixers = np.random.default_rng(0).integers(2**62, size=len(most) + 1)

    def keep(self, columns: Ints) -> None:
        self.classes, self._origins = self.classes[columns], self._origins[columns]
        self.by_group, self._free = self.by_group.take(columns, axis=1), self._free.take(columns, axis=1)

    def copies(self, group: int, cards: Ints | None = None) -> Ints:
        """How many more members each can take. Shares count only if what the `cards` have free is given."""
        most: Ints = self._most[group, self._origins] - self.by_group[group]
        for row in self._of.want[group].any(axis=1).nonzero()[0]:
            most = np.minimum(most, self._free[row] // self._of.want[group, row, self.classes])
        if cards is not None and self._of.shares[group].any():
            most = np.minimum(most, (cards // self._of.shares[group, self.classes]).sum(axis=0))
        elif cards is not None and (whole := self._of.want[group, 0, 0]):
            most = np.minimum(most, (cards >= self._of.full_card[self.classes]).sum(axis=0) // whole)
        return most

    def add(self, group: int, members: Ints) -> None:
        self.by_group[group] += members
        for row in self._of.want[group].any(axis=1).nonzero()[0]:
            self._free[row] -= members * self._of.want[group, row, self.classes]

    def whole_cards(self) -> Ints:
        taken: Ints = self._of.have[0, self.classes] - self._free[0]
        return taken

    def card_free(self, card: int) -> Ints:
        free: Ints = self._of.cards[card, self.classes] * (card < len(self._of.cards) - self.whole_cards())
        return free

    def cards_free(self) -> Ints:
        whole = self.whole_cards() * self._of.full_card[self.classes]
        free: Ints = self._of.cards.sum(axis=0)[self.classes]
        return free - whole

    def keys(self) -> Ints:
        """A hash of class and counts. It is linear, so one more member adds that group's mixer."""
        keys: Ints = self._mixers[:-1] @ self.by_group + self._mixers[-1] * self.classes
        return keys

    def undominated(self) -> Ints:
        """The columns, without repeats and without those that another exceeds by one member."""
        keys, firsts = np.unique(self.keys(), return_index=True)
        for mixer in self._mixers[:-1]:
            larger = keys + mixer
            firsts[keys.take(keys.searchsorted(larger), mode="clip") == larger] = -1
        kept = firsts[firsts >= 0]
        return kept[np.lexsort((kept, self.classes[kept]))]
