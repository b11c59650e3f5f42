"""How many nodes would take each pattern if nodes could be split: a linear program, by column generation."""

from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Floats, Ints
from app.scheduler.gang.classes import Remainder
from app.scheduler.gang.highs import new_solver
from app.scheduler.gang.patterns import Patterns
from app.scheduler.steps import StepBudget

_AMPLE = 1.1
"""It aims at this many times the members, as the surplus makes rounding easy."""
_TOLERANCE = 1e-6
_MOST_PIVOTS = 20_000


class Relaxation(NamedTuple):
    uses: Floats | None
    """Nodes for each pattern; None if these patterns cannot hold the members."""
    is_impossible: bool = False
    """Whether integer arithmetic has shown that no patterns can."""


def relax(patterns: Patterns, left: Remainder, steps: StepBudget) -> Relaxation:
    """Place the largest multiple of the members. It knows `same` and `apart` only through `left.most`."""
    steps.charge(600 + patterns.by_group.size // 100)
    groups, classes = left.wanted.nonzero()[0], patterns.classes
    members = np.minimum(patterns.by_group[groups], left.most[groups][:, classes])
    parts = members / left.wanted[groups, None]
    present, firsts, row_of = np.unique(classes, return_index=True, return_inverse=True)
    nodes, height = left.nodes[present], len(groups)
    solver = new_solver(presolve="off", simplex_strategy=4, simplex_iteration_limit=_MOST_PIVOTS)
    lower = np.concatenate([np.zeros(height), np.full(len(nodes), -np.inf)])
    solver.addRows(len(lower), lower, np.concatenate([np.full(height, np.inf), nodes]), 0, [], [], [])
    solver.addCol(-1, 0, _AMPLE, height, np.arange(height), -np.ones(height))
    prices, rents, added = np.ones(height), np.zeros(len(nodes)), np.empty(0, np.int64)
    multiple, uses = 0.0, np.zeros(len(classes))
    while multiple < _AMPLE - _TOLERANCE:
        steps.charge(300 + parts.size // 400 + 15 * len(nodes) + len(added) // 2)
        values = prices @ parts
        best = np.maximum.reduceat(values, firsts)
        if best @ nodes < prices.sum() * (1 - _TOLERANCE):
            weights = prices / left.wanted[groups]
            most = _outweighs(weights, left.wanted[groups], members, firsts, nodes)
            return Relaxation(None, patterns.is_complete and most)
        tops = (values == best[row_of]).nonzero()[0]
        tops = tops[np.unique(row_of[tops], return_index=True)[1]]
        new = np.setdiff1d(tops[(best > rents + _TOLERANCE / 10) & (nodes > 0)], added)
        if not len(new):
            break
        rows = np.vstack([np.repeat(np.arange(height)[:, None], len(new), axis=1), height + row_of[new]])
        entries = np.vstack([parts[:, new], np.ones(len(new))])
        zeros, starts = np.zeros(len(new)), np.arange(len(new)) * (height + 1)
        solver.addCols(
            len(new), zeros, zeros, zeros + np.inf, rows.size, starts, rows.T.ravel(), entries.T.ravel()
        )
        added = np.concatenate([added, new])
        solver.run()
        solution = solver.getSolution()
        duals, (multiple, *uses[added]) = np.abs(solution.row_dual), solution.col_value
        prices, rents = duals[:height], duals[height:]
    return Relaxation(uses if multiple >= 1 - _TOLERANCE else None)


def _outweighs(weights: Floats, wanted: Ints, members: Ints, firsts: Ints, nodes: Ints) -> bool:
    """Whether the members weigh more than all nodes can hold, each with its heaviest pattern."""
    whole = np.rint(weights / weights.max() * 2**28).astype(np.int64)
    return bool(whole @ wanted > np.maximum.reduceat(whole @ members, firsts) @ nodes)
