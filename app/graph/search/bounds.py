"""A makespan that no plan can beat, even on an idle pool."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from app.graph.search.problem import Problem
from app.ledger.amounts import CARD
from app.ledger.arrays import Floats, Ints, Mask
from app.ledger.times import FOREVER

_MOST_NODE_SETS = 8
_MOST_SIZES = 4
_MOST_WEIGHTINGS = 100
_ROUNDING = 1e-10
"""More than the relative error of a sum of floats, which must never push a bound up."""


def lower_bound_ms(problem: Problem, tails_ms: Ints) -> int:
    """The critical path, or the time that some tasks need of a resource plus what precedes and follows."""
    durations_ms = problem.jobs.records["duration_ms"]
    heads_ms = np.array(problem.chains.ends_ms) - durations_ms
    bound_ms = int((heads_ms + durations_ms).max())
    by_head, by_tail, by_duration = (
        np.argsort(-ms, kind="stable") for ms in (heads_ms, tails_ms, durations_ms)
    )
    for shares in islice(_shares(problem), _MOST_WEIGHTINGS):
        uses = (shares > 0) & (durations_ms > 0)
        if not uses.any():
            continue
        for order, busy in ((by_head, _work_ms), (by_tail, _work_ms), (by_duration, _rounds_ms)):
            # The first k of these tasks all run between the least head and the least tail among them.
            users = order[uses[order]]
            around_ms = np.minimum.accumulate(heads_ms[users]) + np.minimum.accumulate(tails_ms[users])
            bound_ms = max(bound_ms, int((around_ms + busy(shares[users], durations_ms[users])).max()))
    # The best plan on an idle pool starts every task at another's end, so it is a sum of durations.
    unit_ms = int(np.gcd.reduce(durations_ms)) or 1
    return -(-bound_ms // unit_ms) * unit_ms


def _work_ms(shares: Floats, durations_ms: Ints) -> Ints:
    """For each k, how long the first k tasks take if they waste nothing."""
    work_ms = np.ceil((shares * durations_ms).cumsum() * (1 - _ROUNDING))
    bounded_ms: Ints = work_ms.clip(max=FOREVER // 2).astype(np.int64)
    return bounded_ms


def _rounds_ms(shares: Floats, durations_ms: Ints) -> Ints:
    """Longest first: if m can run at once, then of the first k some k/m run one after another."""
    at_once = ((1 + _ROUNDING) / np.minimum.accumulate(shares)).clip(1, len(shares)).astype(np.int64)
    counts, totals_ms = np.arange(1, len(shares) + 1), np.append(0, durations_ms.cumsum())
    rounds_ms: Ints = totals_ms[counts] - totals_ms[counts - -(-counts // at_once)]
    return rounds_ms


def _shares(problem: Problem) -> Iterator[Floats]:
    """Weights for the tasks, such that those that run at one time never weigh more than 1."""
    jobs, workspace = problem.jobs, problem.workspace
    job, rows = jobs.records, jobs.wants.shape[1]
    if problem.max_parallel:
        yield np.full(len(job), 1 / problem.max_parallel)
    for account in problem.accounts:
        yield from _shares_of(
            problem.least_draws(account), np.ones(len(job), np.int64), np.array([account.limit])
        )
    uses_bandwidth = bool(job["read"].any() or job["write"].any())
    for confined, timelines in _node_sets(problem):
        members, most, nodes = (
            job["members"] * confined,
            workspace.most[timelines],
            workspace.timelines[timelines],
        )
        for row in range(uses_bandwidth, rows):
            yield from _shares_of(jobs.wants[:, row], members, most[:, row])
        if uses_bandwidth and (buses := np.count_nonzero(most[:, 0])):
            share = job["read"] / nodes["read_limit"].max() + job["write"] / nodes["write_limit"].max()
            yield share * members / buses
        if job["cards"].any():
            share = job["cards"] * job["card_share"] + job["card_bytes"] * CARD // nodes["card_bytes"].max()
            yield from _shares_of(share, members, np.count_nonzero(most[:, rows:], axis=1) * CARD)


def _shares_of(wants: Ints, members: Ints, capacities: Ints) -> Iterator[Floats]:
    """Of the total; then of how many members of some size or more fit, as leftovers take none."""
    if not capacities.any():
        return
    yield wants / capacities.sum(dtype=np.float64) * members
    sizes = np.unique(wants[(wants > 0) & (members > 0)])
    per_node = capacities.max() // sizes
    smallest_of_each_count = sizes[np.unique(per_node, return_index=True)[1]]
    for size in smallest_of_each_count[:_MOST_SIZES]:
        if fitting := (capacities // size).sum(dtype=np.float64):
            yield wants // size / fitting * members


def _node_sets(problem: Problem) -> Iterator[tuple[Mask, Ints]]:
    """All nodes, and the sets to which the most work is confined, each with the tasks confined to it."""
    job, nodes = problem.jobs.records, len(problem.columns)
    if nodes:
        yield job["members"] > 0, np.arange(nodes)
    confined = (job["eligible"] > 0) & (job["eligible"] < nodes)
    firsts, examples, sets = np.unique(
        job["first_eligible"][confined], return_index=True, return_inverse=True
    )
    load = np.bincount(sets, (job["duration_ms"] / job["eligible"].clip(min=1))[confined])
    for number in np.argsort(-load, kind="stable")[:_MOST_NODE_SETS]:
        first, count = firsts[number], job["eligible"][confined][examples[number]]
        yield confined & (job["first_eligible"] == first), problem.jobs.eligible[first : first + count]
