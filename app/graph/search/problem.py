"""One DAG on one pool, put into the search's tables, and a schedule read back out of them."""

from collections.abc import Hashable
from itertools import chain

import numpy as np

from app.graph.measures import Chains
from app.graph.search.board import lay_out
from app.graph.search.kinds import assign_memos
from app.graph.search.pool import BudgetCopy, PoolCopy
from app.graph.search.tables import Board, Job, Jobs, Records, Schedule, records
from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import Need
from app.ledger.fleet import MEMBW_ROW, SEATS, SEATS_ROW
from app.ledger.model import Demand, Placement, Window

_GROUP = "main"


class Problem:
    """Tasks are numbered as in `Chains`. A shape is a distinct demand and count."""

    def __init__(self, chains: Chains, max_parallel: int | None, pool: PoolCopy) -> None:
        self.chains, self.pool = chains, pool
        shapes: dict[tuple[Demand, int], int] = {}
        self._shape_of = [
            shapes.setdefault(
                (task.demand, task.count) if task.holds_capacity else (Demand(), 0), len(shapes)
            )
            for task in chains.tasks
        ]
        self._needs = [Need(demand, pool.policy) for demand, _ in shapes]
        self._counts = [count for _, count in shapes]
        self._eligibility = _Eligibility(pool)
        self.max_parallel = max_parallel if max_parallel and max_parallel < len(chains.tasks) else None

        resources = {resource for need in self._needs for resource in need.granted}
        if any(need.card_bytes for need in self._needs):
            resources.add(GPU)
        exclusive = any(need.demand.exclusive for need in self._needs)
        self.budgets = [budget for budget in pool.budgets if exclusive or budget.resource in resources]
        seatings = [
            self._eligibility.of(need, count, self.budgets)
            for need, count in zip(self._needs, self._counts, strict=True)
        ]
        self.columns, lists = self._eligibility.lanes()
        """The fleet's column of each node's lane."""
        rows, wants = self._wants(exclusive)
        fleet = pool.fleet
        takes_cards = any(need.takes_cards for need in self._needs)
        card_rows = list(range(fleet.first_card_row, len(fleet.offered))) if takes_cards else []

        jobs = self._records([number for number, _ in seatings], lists, len(card_rows))
        draws = self._draws([granted for _, granted in seatings], jobs)
        jobs["draws"] = draws.any(axis=1)
        entries = assign_memos(jobs, wants, draws)
        eligible = np.concatenate(lists)
        self.jobs = Jobs(jobs, wants, draws, eligible, *_edges(chains.needs))
        self.board: Board = lay_out(
            pool, self.columns, rows + card_rows, self.budgets, self.max_parallel, self.jobs, entries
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
        columns, cards = self.columns[schedule.lanes].tolist(), schedule.cards.tolist()
        fields = (jobs[field].tolist() for field in ("members", "cards", "first_member", "first_card"))
        placements = []
        for number, members, each, first_member, first_card in zip(written.tolist(), *fields, strict=True):
            need, granted = self._needs[self._shape_of[number]], []
            for member in range(members):
                taken = cards[first_card + member * each : first_card + (member + 1) * each]
                granted.append(
                    need.grant(self.pool.fleet, columns[first_member + member], tuple(taken), _GROUP)
                )
            placements.append(tuple(granted))
        return windows, placements

    def least_draws(self, budget: BudgetCopy) -> Ints:
        """What each task takes from the budget wherever it sits."""
        least = [
            min(need.granted.get(budget.resource, 0) * count, budget.limit)
            for need, count in zip(self._needs, self._counts, strict=True)
        ]
        return np.array(least, np.int64)[self._shape_of]

    def _wants(self, exclusive: bool) -> tuple[list[int], Ints]:
        """The fleet's rows that some task asks for, and what each task asks. Others cannot matter."""
        fleet, needs = self.pool.fleet, self._needs
        asked = {}
        if any(need.read or need.write for need in needs):
            asked[MEMBW_ROW] = [0] * len(needs)  # it depends on the node, so the search fills it in
        if exclusive:
            asked[SEATS_ROW] = [SEATS if need.demand.exclusive else 1 for need in needs]
        for resource in sorted({resource for need in needs for resource in need.plain} & fleet.rows.keys()):
            asked[fleet.rows[resource]] = [need.plain.get(resource, 0) for need in needs]
        wants = np.array(list(asked.values()), np.int64).reshape(len(asked), len(needs))
        return list(asked), np.ascontiguousarray(wants.T[self._shape_of])

    def _records(self, list_numbers: list[int], lists: list[Ints], card_rows: int) -> Records:
        needs, lengths = self._needs, np.array([len(lanes) for lanes in lists])
        shapes = records(Job, len(needs))
        shapes["members"] = self._counts
        shapes["read"] = [need.read for need in needs]
        shapes["write"] = [need.write for need in needs]
        shapes["cards"] = [min(need.whole_cards or need.shares_a_card, card_rows + 1) for need in needs]
        shapes["card_share"] = [CARD if need.whole_cards else need.card_share for need in needs]
        shapes["card_bytes"] = [need.card_bytes for need in needs]
        shapes["first_eligible"] = (lengths.cumsum() - lengths)[list_numbers]
        shapes["eligible"] = lengths[list_numbers]
        jobs = shapes[self._shape_of]
        jobs["duration_ms"] = self.chains.durations_ms
        cards = jobs["members"] * jobs["cards"]
        jobs["first_member"] = jobs["members"].cumsum() - jobs["members"]
        jobs["first_card"] = cards.cumsum() - cards
        return jobs

    def _draws(self, grants: list[Amounts], jobs: Records) -> Ints:
        draws = np.zeros((len(jobs), len(self.budgets) + bool(self.max_parallel)), np.int64)
        for row, budget in enumerate(self.budgets):
            by_shape = [
                min(granted.get(budget.resource, 0) * count, budget.limit + 1)
                for granted, count in zip(grants, self._counts, strict=True)
            ]
            draws[:, row] = np.array(by_shape)[self._shape_of]
        if self.max_parallel:
            draws[:, -1] = jobs["duration_ms"] > 0
        return draws


class _Eligibility:
    """The distinct sets of nodes on which tasks may sit."""

    def __init__(self, pool: PoolCopy) -> None:
        self._fleet = pool.fleet
        self._has_cards: Mask = pool.fleet.offered[pool.fleet.first_card_row :].any(axis=0)
        self._sets: list[Ints] = []
        self._by_content: dict[bytes, int] = {}
        self._by_demand: dict[Hashable, int] = {}
        self._nowhere = self._number(np.zeros(0, np.int64))

    def of(self, need: Need, count: int, budgets: list[BudgetCopy]) -> tuple[int, Amounts]:
        """The number of the need's set, and the most that a member is granted on a node in it."""
        demand = need.demand
        if not count or not need.plain.keys() <= self._fleet.rows.keys():
            return self._nowhere, need.granted
        key = (demand.selector, demand.tolerations, demand.nodes, demand.on_gpu_node, need.takes_cards)
        if key not in self._by_demand:
            columns = self._fleet.index.eligible(demand)
            self._by_demand[key] = self._number(columns[self._has_cards[columns] | (not need.takes_cards)])
        number = self._by_demand[key]
        if (demand.exclusive and budgets) or (need.card_bytes and any(b.resource == GPU for b in budgets)):
            return self._affordable(self._sets[number], need, count, budgets)
        return number, need.granted

    def lanes(self) -> tuple[Ints, list[Ints]]:
        """The columns of all sets, and each set as positions among them.

        Nodes without cards come first, then smaller ones, so that the first that fits is a frugal choice.
        """
        fleet = self._fleet
        used = np.zeros(len(self._has_cards), bool)
        for columns in self._sets:
            used[columns] = True
        columns = fleet.index.order[used[fleet.index.order]]
        size = np.zeros(len(columns))
        for _, row in sorted(fleet.rows.items()):
            offered = fleet.offered[row, columns]
            size += offered / offered.max(initial=1)
        columns = columns[np.lexsort((size, self._has_cards[columns]))]
        lane_of = np.zeros(len(used), np.int64)
        lane_of[columns] = np.arange(len(columns))
        return columns, [np.sort(lane_of[members]) for members in self._sets]

    def _affordable(
        self, columns: Ints, need: Need, count: int, budgets: list[BudgetCopy]
    ) -> tuple[int, Amounts]:
        """Where the grant depends on the node, keep the nodes that a quota can pay for, at the dearest."""
        fleet = self._fleet
        alike = columns if need.demand.exclusive else fleet.card_bytes[columns]
        _, examples, kinds = np.unique(alike, return_index=True, return_inverse=True)
        affordable, most = np.zeros(len(examples), bool), dict(need.granted)
        for kind, column in enumerate(columns[examples].tolist()):
            granted = need.grant(fleet, column, (), _GROUP).granted
            if need.card_bytes <= fleet.card_bytes[column] and all(
                granted.get(budget.resource, 0) * count <= budget.limit for budget in budgets
            ):
                affordable[kind] = True
                most |= {resource: max(units, most.get(resource, 0)) for resource, units in granted.items()}
        return self._number(columns[affordable[kinds]]), most

    def _number(self, columns: Ints) -> int:
        number = self._by_content.setdefault(columns.tobytes(), len(self._sets))
        if number == len(self._sets):
            self._sets.append(columns)
        return number


def _edges(needs: list[tuple[int, ...]]) -> tuple[Ints, Ints]:
    """Who waits for each task: its dependants going forward, and its needs going backward."""
    counts = np.fromiter(map(len, needs), np.int64, len(needs))
    needed = np.fromiter(chain.from_iterable(needs), np.int64, int(counts.sum()))
    dependants = np.repeat(np.arange(len(needs)), counts)[np.argsort(needed, kind="stable")]
    offsets = np.zeros((2, len(needs) + 1), np.int64)
    offsets[:, 1:] = np.bincount(needed, minlength=len(needs)).cumsum(), counts.cumsum()
    return offsets, np.stack((dependants, needed))
