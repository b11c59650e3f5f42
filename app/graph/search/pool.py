"""A snapshot's timelines as one DAG sees them, from its start on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from app.ledger.accounts import Account
from app.ledger.arrays import Ints
from app.ledger.fit import Headroom, as_equal_cards
from app.ledger.fleet import MEMBERS_ROW
from app.ledger.ledger import Ledger
from app.ledger.model import Gang
from app.ledger.times import FOREVER


class TimelineSteps(NamedTuple):
    """Step functions from time 0, in the order of their timelines and then of time."""

    timelines: Ints
    starts_ms: Ints
    free: Ints


class PriorTasks(NamedTuple):
    """What the tasks that a DAG already has mean for those that are added to it."""

    release_ms: Mapping[str, int]
    """By task id, the instant before which it may not start."""
    starts_ms: Ints
    ends_ms: Ints
    """Of the windows that count against `max_parallel`."""


NO_PRIOR_TASKS = PriorTasks({}, np.zeros(0, np.int64), np.zeros(0, np.int64))


class PoolSteps:
    def __init__(self, snapshot: Ledger, payer: Gang, start_ms: int, prior: PriorTasks) -> None:
        self.prior = prior
        self.start_ms, self.policy, self.fleet = start_ms, snapshot.policy, snapshot.fleet
        self.accounts = [account for account in snapshot.accounts(payer) if not account.is_budget]
        timelines = snapshot.timelines
        tables = timelines.column_of, timelines.starts, timelines.free
        self.columns, self.starts_ms, self.free = (table[..., : timelines.slots] for table in tables)
        self.offered = self.fleet.offered
        if self.fleet.layouts:
            self.free = self._with_equal_cards(self.columns, self.free)
            self.offered = self._with_equal_cards(np.arange(self.offered.shape[1]), self.offered)

    def _with_equal_cards(self, columns: Ints, free: Ints) -> Ints:
        """The search takes a node's cards as equal. Which ones a task gets is settled afterwards."""
        return np.vstack(
            [free[: self.fleet.first_card_row], as_equal_cards(Headroom(self.fleet, columns, free))]
        )

    def node_steps(self, columns: Ints, rows: list[int]) -> TimelineSteps:
        """What these nodes have free in these rows; never less than nothing."""
        timeline_of = np.full(self.fleet.offered.shape[1], -1)
        timeline_of[columns] = np.arange(len(columns))
        timelines = timeline_of[self.columns]
        ends_later = np.append(self.starts_ms[1:], FOREVER)[: len(timelines)] > self.start_ms
        slots = np.flatnonzero((timelines >= 0) & (self.starts_ms < FOREVER) & ends_later)
        slots = slots[np.argsort(timelines[slots], kind="stable")]
        free = self.free[np.ix_(np.array(rows, np.int64), slots)].clip(min=0)
        free *= self.free[MEMBERS_ROW, slots] > 0
        if (cards := np.array(rows) >= self.fleet.first_card_row).any():
            # As in the ledger's fit, a node that holds more GPU than it has offers none.
            free[cards] *= self.free[self.fleet.first_card_row :].min(axis=0)[slots] >= 0
        return TimelineSteps(timelines[slots], (self.starts_ms[slots] - self.start_ms).clip(min=0), free.T)

    def account_steps(self, accounts: list[Account], max_parallel: int | None) -> tuple[Ints, Ints]:
        """The accounts as one step function with a row for each, and a last one for `max_parallel`."""
        steps = [account.steps() for account in accounts]
        if max_parallel:
            starts, ends = np.sort(self.prior.starts_ms), np.sort(self.prior.ends_ms)
            times = np.unique(np.concatenate([[0], starts, ends]))
            taken = starts.searchsorted(times, "right") - ends.searchsorted(times, "right")
            steps.append((times, (max_parallel - taken).clip(min=0)))
        starts_ms = np.unique(np.concatenate([[self.start_ms], *(starts for starts, _ in steps)]))
        starts_ms = starts_ms[starts_ms >= self.start_ms]
        left = np.zeros((len(starts_ms), len(steps)), np.int64)
        for row, (starts, units) in enumerate(steps):
            left[:, row] = units[starts.searchsorted(starts_ms, side="right") - 1]
        return starts_ms - self.start_ms, left
