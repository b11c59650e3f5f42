"""A copy of a pool that the writer can go on without, and the lanes that one DAG sees in it."""

from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.fleet import MEMBERS_ROW, Fleet
from app.ledger.ledger import Ledger
from app.ledger.model import Policy
from app.ledger.times import FOREVER


class AccountCopy(NamedTuple):
    resource: str
    limit: int
    starts_ms: Ints
    left: Ints


class LaneSteps(NamedTuple):
    """Step functions from time 0, in the order of their lanes and then of time."""

    lanes: Ints
    starts_ms: Ints
    free: Ints


class PoolCopy(NamedTuple):
    start_ms: int
    policy: Policy
    fleet: Fleet
    accounts: list[AccountCopy]
    columns: Ints
    starts_ms: Ints
    free: Ints
    """With `columns` and `starts_ms`, the slots of the ledger's timelines."""

    @classmethod
    def of(cls, ledger: Ledger, tenant: str, start_ms: int) -> "PoolCopy":
        accounts = []
        for account in ledger.accounts(tenant, False):
            starts_ms, left = account.steps()
            accounts.append(AccountCopy(account.resource, account.limit, starts_ms.copy(), left))
        timelines = ledger.timelines
        tables = timelines.column_of, timelines.starts, timelines.free
        slots = [table[..., : timelines.slots].copy() for table in tables]
        return cls(start_ms, ledger.policy, ledger.fleet.copy(), accounts, *slots)

    def node_steps(self, columns: Ints, rows: list[int]) -> LaneSteps:
        """What these nodes have free in these rows; never less than nothing."""
        lane_of = np.full(self.fleet.offered.shape[1], -1)
        lane_of[columns] = np.arange(len(columns))
        lanes = lane_of[self.columns]
        ends_later = np.append(self.starts_ms[1:], FOREVER)[: len(lanes)] > self.start_ms
        slots = np.flatnonzero((lanes >= 0) & (self.starts_ms < FOREVER) & ends_later)
        slots = slots[np.argsort(lanes[slots], kind="stable")]
        free = self.free[np.ix_(np.array(rows, np.int64), slots)].clip(min=0)
        free *= self.free[MEMBERS_ROW, slots] > 0
        if (cards := np.array(rows) >= self.fleet.first_card_row).any():
            # As in the ledger's fit, a node that holds more GPU than it has offers none.
            free[cards] *= self.free[self.fleet.first_card_row :].min(axis=0)[slots] >= 0
        return LaneSteps(lanes[slots], (self.starts_ms[slots] - self.start_ms).clip(min=0), free.T)

    def account_steps(self, accounts: list[AccountCopy]) -> tuple[Ints, Ints]:
        """The budgets as one step function with a row for each."""
        starts_ms = np.unique(np.concatenate([[self.start_ms], *(account.starts_ms for account in accounts)]))
        starts_ms = starts_ms[starts_ms >= self.start_ms]
        left = np.zeros((len(starts_ms), len(accounts)), np.int64)
        for row, account in enumerate(accounts):
            left[:, row] = account.left[account.starts_ms.searchsorted(starts_ms, side="right") - 1]
        return starts_ms - self.start_ms, left
