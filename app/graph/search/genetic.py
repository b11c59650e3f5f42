"""Breeds task orders. An order is a key for each task; once drawn, its keys are the tasks' starts.

Every operation works on keys alone, since a pass takes a task only when its needs are placed.
"""

from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Floats, Ints

_CROSSED_SPAN = (0.15, 0.6)
_OVERHANG = 0.1
_MUTATED_SHARE = 0.02
_MUTATION_SPAN = 0.3
"""Spans are parts of the schedule's length."""


class Population(NamedTuple):
    orders: Floats
    ends_ms: Ints

    def children(self, random: np.random.Generator) -> Floats:
        """Each mother's order, with a father's starts for the tasks in one span of time, and a few moved."""
        mothers = self.orders
        fathers = mothers[random.integers(len(mothers), size=len(mothers))]
        low, length = mothers.min(axis=1, keepdims=True), np.ptp(mothers, axis=1, keepdims=True)
        width = random.uniform(*_CROSSED_SPAN, length.shape)
        first = low + random.uniform(-_OVERHANG, 1 + _OVERHANG - width) * length
        children = np.where((first <= mothers) & (mothers <= first + width * length), fathers, mothers)
        moves = random.binomial(children.size, _MUTATED_SHARE)
        rows, tasks = (random.integers(size, size=moves) for size in children.shape)
        children[rows, tasks] += random.normal(0, _MUTATION_SPAN, moves) * length[rows, 0]
        return children

    def survivors(self, children: "Population") -> "Population":
        """The best distinct orders. A child wins a tie, so that the search drifts across plateaus."""
        orders = np.vstack((children.orders, self.orders))
        ends_ms = np.append(children.ends_ms, self.ends_ms)
        repeated = np.ones(len(orders), bool)
        repeated[list({order.tobytes(): row for row, order in enumerate(orders)}.values())] = False
        kept = np.lexsort((ends_ms, repeated))[: len(self.orders)]
        return Population(orders[kept], ends_ms[kept])


def founders(order: Floats, size: int, random: np.random.Generator) -> Floats:
    """The order itself, and copies under ever more noise."""
    noise = np.linspace(0, np.abs(order).max(), size)[:, None]
    noisy: Floats = order + noise * random.random((size, len(order)))
    return noisy
