"""Lays a pool's timelines out for the search, forward and mirrored, with room for a schedule to be drawn."""

import numpy as np

from app.graph.search.pool import PoolSteps, TimelineSteps
from app.graph.search.tables import BACKWARD, FORWARD, LEAST_SLACK, Jobs, Steps, Timeline, Workspace, records
from app.ledger.accounts import Account
from app.ledger.arrays import Ints
from app.ledger.times import FOREVER


def lay_out(
    pool: PoolSteps,
    columns: Ints,
    rows: list[int],
    accounts: list[Account],
    max_parallel: int | None,
    jobs: Jobs,
    memo_entries: int,
) -> Workspace:
    """A timeline for each of the fleet's `columns`, holding its `rows`, and then the pool's timeline."""
    fleet, nodes = pool.fleet, len(columns)
    limits = [account.limit for account in accounts] + ([max_parallel] if max_parallel else [])
    most = np.zeros((nodes + 1, max(len(rows), len(limits))), np.int64)
    most[:nodes, : len(rows)] = pool.offered[np.ix_(np.array(rows, np.int64), columns)].T
    most[nodes, : len(limits)] = limits

    on_nodes = pool.node_steps(columns, rows)
    starts_ms, left = pool.account_steps(accounts, max_parallel)
    timeline_of = np.append(on_nodes.timelines, np.full(len(starts_ms), nodes))
    free = most[timeline_of]
    free[: len(on_nodes.timelines), : len(rows)] = on_nodes.free
    free[len(on_nodes.timelines) :, : len(limits)] = left
    booked = _merged(TimelineSteps(timeline_of, np.append(on_nodes.starts_ms, starts_ms), free))
    steps, original = _both_ways(booked, most, int(jobs.records["members"].sum()) + len(jobs.records))

    timelines = records(Timeline, nodes + 1)
    timelines["card_bytes"][:nodes] = fleet.card_bytes[columns]
    timelines["read_limit"][:nodes], timelines["write_limit"][:nodes] = fleet.bandwidth[:, columns]
    timelines["has_cards"][:nodes] = fleet.offered[fleet.first_card_row :, columns].any(axis=0)
    weights = 1 / most[:nodes, : len(rows)].max(axis=0, initial=1)
    weights[jobs.wants.shape[1] :] /= max(len(rows) - jobs.wants.shape[1], 1)  # all cards weigh as one row
    blocked, fitting = np.empty((memo_entries, 2), np.int64), np.empty((nodes, 2), np.int64)
    return Workspace(steps, timelines, original, most, weights, blocked, fitting)


def _merged(steps: TimelineSteps) -> TimelineSteps:
    """Without the steps that change nothing in the rows that were kept."""
    timelines, starts_ms, free = steps
    differs = np.append(True, (timelines[1:] != timelines[:-1]) | (free[1:] != free[:-1]).any(axis=1))
    return TimelineSteps(timelines[differs], starts_ms[differs], free[differs])


def _both_ways(booked: TimelineSteps, most: Ints, bookings: int) -> tuple[Steps, Ints]:
    """The mirror image goes on past the plan's start as an idle pool, so a backward pass always ends."""
    timelines, starts_ms, free = booked
    lengths = np.bincount(timelines)
    original = np.zeros((2, len(most) + 1), np.int64)
    original[FORWARD, 1:] = (lengths + 1).cumsum()
    original[BACKWARD] = original[FORWARD] + original[FORWARD, -1] + np.arange(len(most) + 1)
    used = original.item(BACKWARD, -1)
    # Between moves a timeline grows by half, and each move takes twice its length: a geometric series.
    slots = used + 6 * (used - original.item(FORWARD, -1) + 2 * bookings + 2 * LEAST_SLACK * len(most))
    steps = Steps(
        np.empty(slots, np.int64), np.empty((slots, most.shape[1]), np.int64), np.zeros(2, np.int64)
    )
    steps.starts[:used] = FOREVER

    forward = np.arange(len(timelines)) + timelines
    steps.starts[forward], steps.free[forward] = starts_ms, free
    backward = original[BACKWARD, timelines + 1] - 3 - (forward - original[FORWARD, timelines])
    steps.starts[backward], steps.free[backward] = -steps.starts[forward + 1], free
    idle = original[BACKWARD, 1:] - 2
    steps.starts[idle], steps.free[idle] = 0, most
    return steps, original
