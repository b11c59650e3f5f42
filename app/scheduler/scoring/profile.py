"""A mix of GPU work set against a fleet's idle nodes: who can serve each shape, and what it takes there."""

from collections.abc import Sequence

import numpy as np

from app.ledger.arrays import Floats, Ints, fingerprints
from app.ledger.fit import Footprint, Headroom, fits
from app.ledger.fleet import Fleet
from app.scheduler.scoring.strategies import GPU_ROW, member_summary

Mix = Sequence[tuple[Footprint, int]]
"""Shapes, and how often each is asked for."""


class WorkloadProfile:
    """Shapes that no node could serve are left out."""

    def __init__(self, fleet: Fleet, mix: Mix) -> None:
        index = fleet.index
        hosts = index.order[index.has_cards[index.order]]
        _, firsts, kinds = np.unique(_likeness(fleet, hosts, mix), return_index=True, return_inverse=True)
        samples = Headroom(fleet, hosts[firsts], fleet.offered.take(hosts[firsts], axis=1))
        cards = np.bincount(kinds, index.sizes[GPU_ROW, hosts])
        serves = np.array([fits(samples, n) & index.allowed(n.demand)[samples.columns] for n, _ in mix])
        served = np.flatnonzero(serves.any(axis=1)).tolist()
        supply = serves[served] * cards

        self.footprints = [mix[shape][0] for shape in served]
        self.takes: Floats = np.zeros((len(served), len(index.sizes)))
        """For each shape, what it takes from a typical node that serves it, in the rows of a summary."""
        for takes, footprint, cards_open in zip(self.takes, self.footprints, supply, strict=True):
            for row, amount in member_summary(samples, footprint).items():
                takes[row] = amount if np.isscalar(amount) else np.average(amount, weights=cards_open)

        asked = np.array([mix[shape][1] for shape in served]) * self.takes[:, GPU_ROW]
        self.demand: Floats = asked / asked.sum()
        """Each shape's part of all the GPU that is asked for."""

        self.pressure: Floats = np.zeros(len(index.rank))
        """Demand over supply for each node's cards, if the pool were full and each shape spread evenly."""
        self.pressure[hosts] = ((self.demand * cards.sum() / supply.sum(axis=1)) @ serves[served])[kinds]


def _likeness(fleet: Fleet, hosts: Ints, mix: Mix) -> Ints:
    """A number that nodes share if they are within a few percent in size and open to the same shapes."""
    fractions, exponents = np.frexp(np.vstack([fleet.offered[:, hosts], fleet.bandwidth[:, hosts]]))
    rough_sizes = exponents * 64 + (fractions * 64).astype(np.int64)
    shapes = (footprint.demand for footprint, _ in mix)
    demands = {(shape.selector, shape.tolerations, shape.card_rules): shape for shape in shapes}
    return fingerprints([*rough_sizes, *(fleet.index.allowed(demand)[hosts] for demand in demands.values())])
