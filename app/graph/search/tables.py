"""The arrays that the compiled search works on. Times are relative to the plan's start.

There is a timeline for each node, and a last one for the pool's accounts and `max_parallel`.
A backward pass is a forward pass over the mirror image, in which time t is -t and every edge is reversed.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.ledger.arrays import Floats, Ints

Records = NDArray[Any]
FORWARD, BACKWARD = 0, 1
FIRST, TIGHTEST, EMPTIEST = 0, 1, 2
"""Which node a task takes, among those on which it starts equally early."""
NO_MEMO = -1
POOL_ENTRY, GANG_ENTRY, BOOKMARK_ENTRY, TIMELINE_ENTRIES = range(4)
"""A memo's entries: spans for the pool and for a whole gang, the last node taken, a span for each node."""
LEAST_SLACK = 16


@dataclass
class Job:
    """The layout of a task's record."""

    duration_ms: int
    release_ms: int
    """It may not start before this. A backward pass only suggests an order, and ignores it."""
    members: int
    """0 for a task that holds nothing."""
    draws: int
    """Whether it takes anything from the pool's timeline."""
    read: int
    write: int
    cards: int
    card_share: int
    card_bytes: int
    first_eligible: int
    eligible: int
    """How many timelines it may sit on."""
    memo: int
    """Where its entries in `Workspace.blocked` begin."""
    ring: int
    """In a large graph, how many of its timelines are alike enough for a scan to begin at any of them."""
    first_member: int
    first_card: int


@dataclass
class Timeline:
    """The layout of a timeline's record. Its steps are followed by a slot that starts at FOREVER."""

    first: int
    length: int
    low: int
    high: int
    """The slots that it owns; none while it reads the original steps, which are never written to."""
    card_bytes: int
    read_limit: int
    write_limit: int
    has_cards: int


def records(layout: type[Job | Timeline], count: int) -> Records:
    """`np.record` lets plain Python read a field as an attribute, as compiled code does."""
    columns = np.dtype([(field.name, np.int64) for field in fields(layout)], align=True)
    return np.zeros(count, np.dtype((np.record, columns)))


class Jobs(NamedTuple):
    records: Records
    wants: Ints
    """[task, row]: what a member takes from a node, cards aside. Bandwidth, if any is asked, is row 0."""
    draws: Ints
    """[task, row]: what the whole task takes from the pool's timeline."""
    eligible: Ints
    """Lists of timelines, laid end to end, each with the most preferred first."""
    edge_offsets: Ints
    edges: Ints
    """[direction, edge]: the tasks that wait for each task, in the ranges that `edge_offsets` gives."""


class Steps(NamedTuple):
    """Slot i has `free[i]` from `starts[i]` until `starts[i + 1]`. A node's cards are its last rows."""

    starts: Ints
    free: Ints
    counters: Ints


USED, WORK = 0, 1
"""In `Steps.counters`: the slots handed out, and the work done so far."""


class Workspace(NamedTuple):
    """The pool, as one schedule is drawn on it."""

    steps: Steps
    timelines: Records
    original: Ints
    """[direction, timeline]: where its steps begin before anything is drawn; last, where they all end."""
    most: Ints
    """[timeline, row]: what it offers when idle."""
    weights: Floats
    """What makes rows comparable when nodes are ranked."""
    blocked: Ints
    """[entry]: a span [from, until) in which tasks of one class were found not to start."""
    fitting: Ints
    """Scratch for gangs: how many members each timeline takes, and when it first takes more."""


class Schedule(NamedTuple):
    starts_ms: Ints
    timelines: Ints
    """For each member of each task."""
    cards: Ints


class Frontier(NamedTuple):
    """Scratch for one pass over the tasks."""

    unmet: Ints
    ready_ms: Ints
    heap: Ints
    keys: Floats
