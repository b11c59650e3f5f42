"""One pool's ledger: its nodes, the holds on them, and what is therefore free, and when."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from app.ledger.amounts import CARD, GPU
from app.ledger.arrays import Ints
from app.ledger.budget import Budget
from app.ledger.fit import Need, Room, rows_short
from app.ledger.fleet import Fleet
from app.ledger.floor import Floor
from app.ledger.memo import Memo
from app.ledger.model import Demand, Hold, NodeSpec, Placement, Policy, Quota, StrategyName, Window
from app.ledger.pack import Pack
from app.ledger.strategies import Balanced, Spread, Strategy
from app.ledger.timelines import Timelines
from app.ledger.times import FOREVER
from app.ledger.workload import Workload

Owner = tuple[str, str]
"""The kind and the key of whatever a hold belongs to."""

_STRATEGIES: dict[StrategyName, type[Strategy]] = {
    "pack": Pack,
    "best_fit": Strategy,
    "spread": Spread,
    "balanced": Balanced,
}
_REMEMBERED_NEEDS = 4_096


class Ledger:
    """It records holds and answers questions. Finding room is the job of `placement` and `earliest`."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.strategy = _STRATEGIES[policy.strategy](policy)
        self.fleet = Fleet()
        self.timelines = Timelines(len(self.fleet.offered))
        self.holds: dict[Owner, Hold] = {}
        self.now_ms = 0
        """Nothing asks about a time before this one, so a hold that has begun is counted from time 0."""
        self.runs: Memo[Ints] = Memo()
        """What `openings` has found for each demand."""
        self._counted: dict[Owner, Window] = {}
        self._owners_on: dict[str, dict[Owner, tuple[Placement, ...]]] = {}
        self._quotas: dict[str, Quota] = {}
        self._budgets: dict[str | None, list[Budget]] = {}
        self._workload = Workload()
        self._needs: dict[Demand, Need] = {}
        self._floor = Floor(self.fleet, self.timelines)
        self._draw_up_budgets(None, policy.shared)

    # Changes

    def set_policy(self, policy: Policy) -> None:
        before, self.policy = self.policy, policy
        self.strategy = _STRATEGIES[policy.strategy](policy)
        self.strategy.learn(self._workload)
        self._needs.clear()
        self._forget()
        if before.shared != policy.shared:
            self._add_rows(before.shared.keys() - policy.shared.keys(), 0)
            self._draw_up_budgets(None, policy.shared)
        if before.quantum != policy.quantum or before.shared.keys() != policy.shared.keys():
            for spec in list(self.fleet.specs.values()):
                self.put_node(spec)

    def set_quota(self, tenant: str, quota: Quota | None) -> None:
        if quota == self._quotas.get(tenant):
            return
        if quota is None:
            del self._quotas[tenant], self._budgets[tenant]
        else:
            self._quotas[tenant] = quota
            self._draw_up_budgets(tenant, quota.limits)

    def learn(self, workload: Workload) -> None:
        self._workload = workload
        if self.strategy.learn(workload):
            self._floor.rankings.forget()

    def put_node(self, spec: NodeSpec) -> None:
        """Add or change a node. Its holds stay, and are counted anew against its new limits."""
        self._add_rows(spec.capacity, spec.capacity.get(GPU, 0) // CARD)
        column = self.fleet.put(spec, self.policy.quantum)
        self.timelines.reset(column, self.fleet.offered[:, column])
        for owner, placements in self._owners_on.setdefault(spec.name, {}).items():
            self.timelines.take(column, self._counted[owner], self.taken(column, placements))
        self._floor.touch(column)
        self._forget()

    def drop_node(self, name: str) -> None:
        """Remove a node. A hold that still names it takes nothing there."""
        column = self.fleet.drop(name)
        self.timelines.reset(column, self.fleet.offered[:, column])
        if not self._owners_on[name]:
            del self._owners_on[name]
        self._floor.touch(column)
        self._forget()

    def put(self, owner: Owner, hold: Hold | None) -> None:
        """Set or clear an owner's hold. This records; `allows` and `place` are what check."""
        before = self.holds.get(owner)
        if before == hold:
            return
        if before is not None:
            self._remove(owner, before)
        if hold is not None:
            self._add(owner, hold)

    @contextmanager
    def supposing(self, holds: Mapping[Owner, Hold | None]) -> Iterator[None]:
        """Try other holds for these owners (None for none); the real ones come back afterwards."""
        real = {owner: self.holds.get(owner) for owner in holds}
        try:
            for owner, hold in holds.items():
                self.put(owner, hold)
            yield
        finally:
            for owner, hold in real.items():
                self.put(owner, hold)

    # Questions

    @property
    def floor(self) -> Floor:
        if self._floor.shape != self.fleet.offered.shape:
            self._floor = Floor(self.fleet, self.timelines)
        return self._floor

    def need(self, demand: Demand) -> Need:
        need = self._needs.get(demand)
        if need is None:
            if len(self._needs) >= _REMEMBERED_NEEDS:
                self._needs.clear()
            need = self._needs[demand] = Need(demand, self.policy)
        return need

    def owners_on(self, node: str) -> Mapping[Owner, tuple[Placement, ...]]:
        return self._owners_on.get(node, {})

    def taken(self, column: int, placements: Iterable[Placement]) -> Ints:
        return self.fleet.taken(column, placements, self.policy.shared)

    def room(self, columns: Ints, window: Window, need: Need | None = None) -> Room:
        """What these nodes have free throughout the window.

        With `need` it is exact only as far as one such member's fit goes, which takes less reading.
        """
        if len(columns) <= 8:
            return Room(self.fleet, columns, self.timelines.least_of(columns, window))
        room = self.floor.room(columns)
        unsure = self.floor.understates(window)[columns].nonzero()[0]
        if len(unsure) and need is None:
            room.free[:, unsure] = self.timelines.least_of(columns[unsure], window)
        elif len(unsure) and need is not None and (rows := rows_short(room, need)):
            for row, least in zip(rows, self.timelines.least_of(columns[unsure], window, rows), strict=True):
                room.free[row, unsure] = least
        return room

    def idle_room(self, columns: Ints) -> Room:
        """What these nodes would have free if nothing were booked."""
        return Room(self.fleet, columns, self.fleet.offered.take(columns, axis=1))

    @property
    def shared_budgets(self) -> list[Budget]:
        return self._budgets[None]

    def budgets(self, tenant: str, preemptible: bool) -> list[Budget]:
        """The pool's shared resources, and the tenant's quota unless the work borrows."""
        quota = self._quotas.get(tenant)
        if quota is None or (preemptible and quota.may_borrow):
            return self._budgets[None]
        return self._budgets[None] + self._budgets[tenant]

    def allows(self, owner: Owner, hold: Hold, *, only_ready: bool = False) -> bool:
        """Whether the hold can stand where it is, in place of the owner's present one.

        Only what it adds must be free, so a reduction is allowed even on an overcommitted node. With
        `only_ready`, a node that is draining or down has nothing free.
        """
        return not self.overdrawn(owner, hold) and not self.crowded(owner, hold, only_ready=only_ready)

    def crowded(self, owner: Owner, hold: Hold, *, only_ready: bool = False) -> list[str]:
        """The nodes that lack what the hold adds to the owner's present one."""
        before = self.holds.get(owner)
        crowded = []
        for node, placements in by_node(hold).items():
            if (column := self.fleet.columns.get(node)) is None:
                crowded.append(node)
                continue
            taken = self.taken(column, placements)
            closed = only_ready and self.fleet.specs[column].state != "ready"
            for span, was_held in self._spans(hold, before):
                more = taken - self.taken(column, self.owners_on(node).get(owner, ())) if was_held else taken
                if ((more > 0) & (closed | (self.timelines.least(column, span) < more))).any():
                    crowded.append(node)
                    break
        return crowded

    def overdrawn(self, owner: Owner, hold: Hold) -> list[Budget]:
        """The budgets that lack what the hold adds to the owner's present one."""
        budgets = self.budgets(hold.tenant, hold.preemptible)
        if not budgets:
            return []
        before = self.holds.get(owner)
        total, total_before = hold.total(), before.total() if before else {}

        def lacks(budget: Budget, span: Window, was_held: bool) -> bool:
            more = total.get(budget.resource, 0) - was_held * total_before.get(budget.resource, 0)
            return more > 0 and budget.least(span) < more

        spans = self._spans(hold, before)
        return [budget for budget in budgets if any(lacks(budget, *span) for span in spans)]

    def short_rows(self, column: int, window: Window) -> Ints:
        """The rows in which a node holds more than it has at some time in the window.

        Judged by its whole capacity, since a changed quantum applies to new bookings only.
        """
        rounded_off = self.fleet.capacity(column, {}) - self.fleet.offered[:, column]
        return (self.timelines.least(column, window) + rounded_off < 0).nonzero()[0]

    def troubled(self, owner: Owner) -> set[str]:
        """The nodes on which the owner's hold cannot begin: they are not ready, or too small for it now."""
        hold = self.holds[owner]
        span = Window(max(hold.window.start_ms, self.now_ms), hold.window.end_ms)
        troubled = set()
        for node, placements in by_node(hold).items():
            column = self.fleet.columns[node]
            if self.fleet.specs[column].state != "ready" or (
                span.start_ms < span.end_ms
                and self.taken(column, placements)[self.short_rows(column, span)].any()
            ):
                troubled.add(node)
        return troubled

    def overcommitted(self, node: str) -> bool:
        return len(self.short_rows(self.fleet.columns[node], Window(self.now_ms))) > 0

    def _spans(self, hold: Hold, before: Hold | None) -> list[tuple[Window, bool]]:
        """What is left of the hold's window, cut into the parts that `before` covers and the others."""
        start_ms, end_ms = max(hold.window.start_ms, self.now_ms), hold.window.end_ms
        first_ms, last_ms = before.window if before else (FOREVER, FOREVER)
        spans = [
            (Window(start_ms, min(end_ms, first_ms)), False),
            (Window(max(start_ms, first_ms), min(end_ms, last_ms)), True),
            (Window(max(start_ms, last_ms), end_ms), False),
        ]
        return [(span, was_held) for span, was_held in spans if span.start_ms < span.end_ms]

    def _add(self, owner: Owner, hold: Hold) -> None:
        window = hold.window if hold.window.start_ms > self.now_ms else Window(0, hold.window.end_ms)
        self.holds[owner], self._counted[owner] = hold, window
        for node, placements in by_node(hold).items():
            self._owners_on.setdefault(node, {})[owner] = placements
            for placement in placements:
                self._add_rows_held(placement)
            if (column := self.fleet.columns.get(node)) is not None:
                self.timelines.take(column, window, self.taken(column, placements))
                self._touch(column, only_less=True)
        for budget, units in self._draws(hold):
            budget.take(window, units)

    def _remove(self, owner: Owner, hold: Hold) -> None:
        del self.holds[owner]
        window = self._counted.pop(owner)
        for node in {placement.node for placement in hold.placements}:
            placements = self._owners_on[node].pop(owner)
            if (column := self.fleet.columns.get(node)) is not None:
                self.timelines.give_back(column, window, self.taken(column, placements))
                self._touch(column)
        for budget, units in self._draws(hold):
            budget.give_back(window, units)

    def _touch(self, column: int, *, only_less: bool = False) -> None:
        self._floor.touch(column, only_less=only_less)
        self.runs.touch(column)

    def _forget(self) -> None:
        self._floor.rankings.forget()
        self.runs.forget()

    def _draws(self, hold: Hold) -> list[tuple[Budget, int]]:
        budgets = self.budgets(hold.tenant, hold.preemptible)
        total = hold.total() if budgets else {}
        return [(budget, total[budget.resource]) for budget in budgets if budget.resource in total]

    def _draw_up_budgets(self, tenant: str | None, limits: Mapping[str, int]) -> None:
        borrows = tenant is not None and self._quotas[tenant].may_borrow
        totals = [
            (self._counted[owner], hold.total())
            for owner, hold in self.holds.items()
            if tenant in (None, hold.tenant) and not (borrows and hold.preemptible)
        ]
        self._budgets[tenant] = [
            Budget(name, limit, tenant, [(window, total[name]) for window, total in totals if name in total])
            for name, limit in limits.items()
        ]

    def _add_rows_held(self, placement: Placement) -> None:
        """A hold read back from the store may name a resource or a card that its node has since lost."""
        if placement.cards or not placement.granted.keys() <= self.fleet.rows.keys():
            on_node = [resource for resource in placement.granted if resource not in self.policy.shared]
            self._add_rows(on_node, max(placement.cards, default=-1) + 1)

    def _add_rows(self, resources: Iterable[str], cards: int) -> None:
        for row in self.fleet.add_rows(resources, cards):
            self.timelines.insert_row(row)


def by_node(hold: Hold) -> dict[str, tuple[Placement, ...]]:
    if len(hold.placements) == 1:
        return {hold.placements[0].node: hold.placements}
    grouped: dict[str, list[Placement]] = {}
    for placement in hold.placements:
        grouped.setdefault(placement.node, []).append(placement)
    return {node: tuple(placements) for node, placements in grouped.items()}
