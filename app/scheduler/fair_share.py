"""Merging the requests of tenants and users into one queue, so that the lowest share goes first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Floats, Ints

_GRAIN = 2.0**-40
"""Charges are added up in whole multiples of this, so that equal sums stay equal."""


class Tier(NamedTuple):
    """Siblings at one depth of the tree: tenants, or the users of one."""

    members: Ints
    """For each request, which of them it belongs to. Each has a request. Narrow integers sort fastest."""
    used: Floats
    weights: Floats


def interleave(order: Ints, classes: Ints, charges: Floats | None, tiers: Sequence[Tier]) -> Ints:
    """The requests by class, then by share, and then in the given order. `tiers` has the deepest first.

    A request stands at the share that its owner will have once the owner's earlier requests have started and
    been charged. Without `charges`, every request stands at its owner's present share.
    """
    arrival = np.empty(len(classes), np.int64)
    arrival[order] = np.arange(len(order))
    for members, used, weights in tiers:
        owners = members.take(order)
        by_owner = owners.argsort(kind="stable")
        order = order.take(by_owner)
        firsts = owners.take(by_owner).searchsorted(np.arange(len(used), dtype=owners.dtype))
        counts = np.diff(firsts, append=len(order))
        shares = used.repeat(counts)
        if charges is None:  # a tie goes by arrival, as far as that keeps each owner's own order
            offsets = (np.arange(len(used)) * len(order)).repeat(counts)
            ties = np.maximum.accumulate(arrival.take(order) + offsets) - offsets
        else:  # of two that were charged alike, the one that began first will have been forgiven more
            grains = np.ceil(charges.take(order) / _GRAIN).astype(np.int64) + 1
            before = grains.cumsum() - grains
            shares += (before - before[firsts].repeat(counts)) * _GRAIN
            ties = arrival[order[firsts]].repeat(counts)
        order = order.take(np.lexsort((ties, shares / weights.repeat(counts), classes.take(order))))
    return order
