"""The nodes to which a group with `near` keeps: one domain of the narrowest level, or else the fewest.

Of domains that serve equally well the tightest are taken, which leaves the large ones whole.
"""

import numpy as np

from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.fit import Headroom, copies
from app.scheduler.gang.groups import PoolGroup


def nearest(group: PoolGroup, room: Headroom, scores: Floats) -> Mask:
    """Nodes of the room that take the whole group. A score is finite where a member may go."""
    positions = np.flatnonzero(scores < np.inf)
    nodes = _Candidates(group, room.only(positions), scores[positions])
    chosen = np.zeros(len(scores), bool)
    chosen[positions] = nodes.choose()
    return chosen


class _Candidates:
    """Each level has a number for every node's domain. A node without the label is a domain by itself."""

    def __init__(self, group: PoolGroup, room: Headroom, scores: Floats) -> None:
        self._count, self._scores = group.count, scores
        self._members = np.minimum(copies(room, group.footprint), 1 if group.group.apart else 2**31)
        self._apart = group.apart_domains(room.columns)
        self._same = group.domains(room.columns) if group.group.same else None
        self._labelled: list[Mask] = []
        self._levels: list[Ints] = []
        for label in group.group.near:
            codes = room.fleet.index.label_codes(label)[room.columns]
            self._labelled.append(codes >= 0)
            codes = np.where(codes >= 0, codes, codes.max() + 1 + np.arange(len(codes)))
            self._levels.append(codes if self._same is None else _pairs(self._same, codes))

    def choose(self) -> Mask:
        for level, domains in enumerate(self._levels):
            if (chosen := self._one(domains, self._labelled[level], level)) is not None:
                return self._narrowed(chosen, level)
        depth, everywhere = len(self._levels), np.ones(len(self._scores), bool)
        within = None if self._same is None else self._one(self._same, everywhere, depth)
        # Starting at a narrower level may need fewer racks, and no more rows.
        ways = (self._narrowed(everywhere if within is None else within, top) for top in range(depth, 0, -1))
        return min(ways, key=lambda way: [len(np.unique(domains[way])) for domains in self._levels[::-1]])

    def _one(self, domains: Ints, among: Mask, level: int) -> Mask | None:
        """A domain with room for all: the one that needs the fewest of the level below, then the tightest."""
        sizes = self._sizes(domains, among)
        enough = np.flatnonzero(sizes >= self._count)
        if not len(enough):
            return None
        best_scores = np.full(len(sizes), np.inf)
        np.minimum.at(best_scores, domains, self._scores)
        keys = [best_scores, sizes, *(self._needed(domains, below) for below in self._levels[:level])]
        chosen: Mask = domains == enough[np.lexsort([key[enough] for key in keys])[0]]
        return chosen

    def _needed(self, domains: Ints, below: Ints) -> Floats:
        """For each domain, how many of its parts hold the group, taking the largest first."""
        parts = _pairs(domains, below)
        sizes = self._sizes(parts, np.ones(len(parts), bool))
        owners = np.zeros(len(sizes), np.int64)
        owners[parts] = domains
        order = np.lexsort((-sizes, owners))
        owners, before = owners[order], sizes[order].cumsum() - sizes[order]
        return np.bincount(owners, before - before[owners.searchsorted(owners)] < self._count).astype(float)

    def _narrowed(self, among: Mask, top: int) -> Mask:
        """The fewest domains of each level below `top`, from wide to narrow."""
        for level in reversed(range(top)):
            domains = self._levels[level]
            sizes = self._sizes(domains, among)
            if self._apart is not None:  # a value of `apart` serves once, so it counts for its largest domain
                by_size = np.flatnonzero(among)[np.argsort(-sizes[domains[among]], kind="stable")]
                firsts = by_size[np.unique(self._apart[by_size], return_index=True)[1]]
                sizes = np.bincount(domains[firsts])
            among = among & np.isin(domains, _fewest(sizes, self._count, tightest=level == 0))
        return among

    def _sizes(self, domains: Ints, among: Mask) -> Ints:
        """How many members each domain takes on these nodes."""
        nodes = np.flatnonzero(among)
        if self._apart is not None:
            nodes = nodes[np.unique(_pairs(domains, self._apart)[nodes], return_index=True)[1]]
        return np.bincount(domains[nodes], self._members[nodes], domains.max() + 1).astype(np.int64)


def _pairs(first: Ints, second: Ints) -> Ints:
    """A small number for each distinct pair."""
    numbers: Ints = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    return numbers


def _fewest(sizes: Ints, count: int, *, tightest: bool) -> Ints:
    """As few domains as hold the count. The largest leave the most choice to the level below."""
    order = np.argsort(sizes, kind="stable")
    rising = sizes[order]
    needed = int(rising[::-1].cumsum().searchsorted(count)) + 1
    if not tightest:
        return order[-needed:]
    sums = np.append(0, rising.cumsum())
    first = int((sums[needed:] - sums[:-needed]).searchsorted(count))
    rest = count - (sums[first + needed] - sums[first + 1])
    return np.append(order[first + 1 : first + needed], order[rising.searchsorted(rest)])
