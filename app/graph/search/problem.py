"""One DAG on one pool, put into the search's tables, and a schedule read back out of them."""

from itertools import chain

import numpy as np

from app.graph.measures import Chains
from app.graph.search import memos
from app.graph.search.eligibility import GROUP, Eligibility
from app.graph.search.layout import lay_out
from app.graph.search.pool import PoolSteps
from app.graph.search.tables import Job, Jobs, Records, Schedule, Workspace, records
from app.ledger.accounts import Account
from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.arrays import Ints
from app.ledger.fit import Footprint
from app.ledger.fleet import MEMBERS_ROW, MEMBW_ROW, MOST_MEMBERS
from app.ledger.model import Demand, Placement, Window


class Problem:
    """Tasks are numbered as in `Chains`. A shape is a distinct demand and count."""

    def __init__(self, chains: Chains, max_parallel: int | None, pool: PoolSteps) -> None:
        self.chains, self.pool = chains, pool
        shapes: dict[tuple[Demand, int], int] = {}
        self._shape_of = [
            shapes.setdefault(
                (task.demand, task.count) if task.holds_capacity else (Demand(), 0), len(shapes)
            )
            for task in chains.tasks
        ]
        self._footprints = [Footprint(demand, pool.policy) for demand, _ in shapes]
        self._counts = [count for _, count in shapes]
        self._eligibility = Eligibility(pool)
        tasks = len(chains.tasks) + len(pool.prior.starts_ms)
        self.max_parallel = max_parallel if max_parallel and max_parallel < tasks else None

        resources = {resource for footprint in self._footprints for resource in footprint.granted}
        if any(footprint.card_bytes for footprint in self._footprints):
            resources.add(GPU)
        exclusive = any(footprint.demand.exclusive for footprint in self._footprints)
        self.accounts = [account for account in pool.accounts if exclusive or account.resource in resources]
        eligibilities = [
            self._eligibility.of(footprint, count, self.accounts)
            for footprint, count in zip(self._footprints, self._counts, strict=True)
        ]
        self.columns, lists = self._eligibility.timelines()
        """The fleet's column of each node's timeline."""
        rows, wants = self._wants(exclusive)
        fleet = pool.fleet
        takes_cards = any(footprint.takes_cards for footprint in self._footprints)
        card_rows = list(range(fleet.first_card_row, len(fleet.offered))) if takes_cards else []

        jobs = self._records([number for number, _ in eligibilities], lists, len(card_rows))
        draws = self._draws([granted for _, granted in eligibilities], jobs)
        jobs["draws"] = draws.any(axis=1)
        entries = memos.assign_memos(jobs, wants, draws)
        eligible = np.concatenate(lists)
        self.jobs = Jobs(jobs, wants, draws, eligible, *_edges(chains.needs))
        self.workspace: Workspace = lay_out(
            pool, self.columns, rows + card_rows, self.accounts, self.max_parallel, self.jobs, entries
        )

    def blank_schedule(self) -> Schedule:
        jobs = self.jobs.records
        sizes = len(jobs), jobs["members"].sum(), (jobs["members"] * jobs["cards"]).sum()
        return Schedule(*(np.zeros(size, np.int64) for size in sizes))

    def bookings(self, schedule: Schedule) -> tuple[list[Window], list[tuple[Placement, ...]]]:
        """Each task's window and placements, in the order in which the tasks were written."""
        written = np.argsort(self.chains.positions)
        jobs = self.jobs.records[written]
        starts_ms = schedule.starts_ms[written] + self.pool.start_ms
        windows = list(map(Window, starts_ms.tolist(), (starts_ms + jobs["duration_ms"]).tolist()))
        columns, cards = self.columns[schedule.timelines].tolist(), schedule.cards.tolist()
        fields = (jobs[field].tolist() for field in ("members", "cards", "first_member", "first_card"))
        placements = []
        for number, members, each, first_member, first_card in zip(written.tolist(), *fields, strict=True):
            footprint, granted = self._footprints[self._shape_of[number]], []
            for member in range(members):
                taken = cards[first_card + member * each : first_card + (member + 1) * each]
                granted.append(
                    footprint.grant(self.pool.fleet, columns[first_member + member], tuple(taken), GROUP)
                )
            placements.append(tuple(granted))
        return windows, placements

    def least_draws(self, account: Account) -> Ints:
        """What each task takes from the account wherever it sits."""
        least = [
            min(footprint.granted.get(account.resource, 0) * count, account.limit)
            for footprint, count in zip(self._footprints, self._counts, strict=True)
        ]
        return np.array(least, np.int64)[self._shape_of]

    def _wants(self, exclusive: bool) -> tuple[list[int], Ints]:
        """The fleet's rows that some task asks for, and what each task asks. Others cannot matter."""
        fleet, footprints = self.pool.fleet, self._footprints
        asked = {}
        if any(footprint.read or footprint.write for footprint in footprints):
            asked[MEMBW_ROW] = [0] * len(footprints)  # it depends on the node, so the search fills it in
        if exclusive:
            asked[MEMBERS_ROW] = [
                MOST_MEMBERS if footprint.demand.exclusive else 1 for footprint in footprints
            ]
        for resource in sorted(
            {resource for footprint in footprints for resource in footprint.plain} & fleet.rows.keys()
        ):
            asked[fleet.rows[resource]] = [footprint.plain.get(resource, 0) for footprint in footprints]
        wants = np.array(list(asked.values()), np.int64).reshape(len(asked), len(footprints))
        return list(asked), np.ascontiguousarray(wants.T[self._shape_of])

    def _records(self, list_numbers: list[int], lists: list[Ints], card_rows: int) -> Records:
        footprints, lengths = self._footprints, np.array([len(timelines) for timelines in lists])
        shapes = records(Job, len(footprints))
        shapes["members"] = self._counts
        shapes["read"] = [footprint.read for footprint in footprints]
        shapes["write"] = [footprint.write for footprint in footprints]
        shapes["cards"] = [
            min(footprint.whole_cards or footprint.shares_a_card, card_rows + 1) for footprint in footprints
        ]
        shapes["card_share"] = [
            CARD if footprint.whole_cards else footprint.card_share for footprint in footprints
        ]
        shapes["card_bytes"] = [footprint.card_bytes for footprint in footprints]
        shapes["first_eligible"] = (lengths.cumsum() - lengths)[list_numbers]
        shapes["eligible"] = lengths[list_numbers]
        if len(self._shape_of) > memos.EXACT_TASKS:
            has_cards = self._eligibility.has_cards[self.columns]
            rings = [
                np.count_nonzero(has_cards[timelines] == has_cards[timelines[:1]]) for timelines in lists
            ]
            shapes["ring"] = np.array(rings)[list_numbers]
        jobs = shapes[self._shape_of]
        jobs["duration_ms"] = self.chains.durations_ms
        if release_ms := self.pool.prior.release_ms:
            jobs["release_ms"] = [
                release_ms.get(task.id, 0) - self.pool.start_ms for task in self.chains.tasks
            ]
        cards = jobs["members"] * jobs["cards"]
        jobs["first_member"] = jobs["members"].cumsum() - jobs["members"]
        jobs["first_card"] = cards.cumsum() - cards
        return jobs

    def _draws(self, grants: list[Amounts], jobs: Records) -> Ints:
        draws = np.zeros((len(jobs), len(self.accounts) + bool(self.max_parallel)), np.int64)
        for row, account in enumerate(self.accounts):
            by_shape = [
                min(granted.get(account.resource, 0) * count, account.limit + 1)
                for granted, count in zip(grants, self._counts, strict=True)
            ]
            draws[:, row] = np.array(by_shape)[self._shape_of]
        if self.max_parallel:
            draws[:, -1] = jobs["duration_ms"] > 0
        return draws


def _edges(needs: list[tuple[int, ...]]) -> tuple[Ints, Ints]:
    """Who waits for each task: its dependants going forward, and its needs going backward."""
    counts = np.fromiter(map(len, needs), np.int64, len(needs))
    needed = np.fromiter(chain.from_iterable(needs), np.int64, int(counts.sum()))
    dependants = np.repeat(np.arange(len(needs)), counts)[np.argsort(needed, kind="stable")]
    offsets = np.zeros((2, len(needs) + 1), np.int64)
    offsets[:, 1:] = np.bincount(needed, minlength=len(needs)).cumsum(), counts.cumsum()
    return offsets, np.stack((dependants, needed))
