"""The search over task orders: a few priority rules first, then a genetic search while work is left.

An order is a key for each task. Once drawn, its keys are the tasks' starts.
"""

import numpy as np

from app.graph.search import compiled
from app.graph.search.bounds import lower_bound_ms
from app.graph.search.effort import ALLOWANCES, Effort
from app.graph.search.problem import Problem
from app.graph.search.tables import EMPTIEST, FIRST, TIGHTEST, WORK, Frontier
from app.ledger.arrays import Floats, Ints
from app.ledger.times import FOREVER

_SEED = 1
_THERE_AND_BACK = 3


class Search:
    def __init__(self, problem: Problem, effort: Effort) -> None:
        self._problem = problem
        self._try_orders = compiled.load()
        self._durations_ms: Ints = problem.jobs.records["duration_ms"]
        tasks = len(self._durations_ms)
        tails_ms = np.array(problem.chains.tails_ms())
        self._by_rank: Floats = -(tails_ms + self._durations_ms).astype(np.float64)
        self._frontier = Frontier(*np.zeros((3, tasks), np.int64), np.zeros(tasks))
        self._draft = problem.blank_schedule()
        self._most_work, self._orders_left = ALLOWANCES[effort]
        self._orders_left = min(self._orders_left, 10 * tasks**2)
        self._random = np.random.default_rng(_SEED)
        self._stuck: int | None = None
        self.best = problem.blank_schedule()
        self.end_ms = FOREVER
        self.lower_bound_ms = self._enough_ms = lower_bound_ms(problem, tails_ms)

    def run(self) -> int | None:
        """Leave the best schedule in `best`, or return a task for which no order found a place."""
        spreads = self._problem.pool.policy.strategy in ("spread", "balanced")
        self._draw(self._by_rank[None], 1, EMPTIEST if spreads else TIGHTEST)
        first_end_ms = self.end_ms
        if self.end_ms > self._enough_ms:
            if not self._allow_for_holds():
                return self._stuck
            self._draw(self._by_rank[None], 1, FIRST)
        if self._goes_on():
            self._evolve()
        if spreads and self.end_ms < first_end_ms:
            self.end_ms += 1
            self._enough_ms = -1
            self._draw(self.best.starts_ms[None].astype(np.float64), 1, EMPTIEST)
        return self._stuck if self.end_ms == FOREVER else None

    def _allow_for_holds(self) -> bool:
        """Place each task as if it had the pool's free room to itself. No schedule can end earlier."""
        ends_ms = np.full(1, FOREVER)
        tables = self._problem.jobs, self._problem.board, self._frontier, self._draft, self._draft
        stuck = self._try_orders(*tables, self._by_rank[None].copy(), ends_ms, 1, FIRST, False, 0, 0, 0)
        if stuck >= 0:
            self._stuck = stuck
        self._enough_ms = max(self._enough_ms, ends_ms.item())
        return stuck < 0

    def _goes_on(self) -> bool:
        return self.end_ms > self._enough_ms and self._orders_left > 0 and self._work() < self._most_work

    def _work(self) -> int:
        return self._problem.board.steps.counters.item(WORK)

    def _draw(self, orders: Floats, passes: int, choice: int) -> tuple[Floats, Ints]:
        """The orders as they were drawn, and their ends; FOREVER for one that failed or was not reached."""
        orders, ends_ms = orders.copy(), np.full(len(orders), FOREVER)
        tables = self._problem.jobs, self._problem.board, self._frontier, self._draft, self.best
        limits = self.end_ms, self._enough_ms, self._most_work
        stuck = self._try_orders(*tables, orders, ends_ms, passes, choice, True, *limits)
        if stuck >= 0 and self._stuck is None:
            self._stuck = stuck
        self.end_ms = min(self.end_ms, int(ends_ms.min()))
        self._orders_left -= len(orders)
        return orders, ends_ms

    def _evolve(self) -> None:
        random, tasks, size = self._random, len(self._by_rank), 40
        noise = random.random((size, tasks)) * np.linspace(0, 0.6, size)[:, None] * -self._by_rank.min()
        orders, ends_ms = self._draw(self._by_rank + noise, _THERE_AND_BACK, TIGHTEST)
        while self._goes_on():
            mothers, fathers = orders[random.permutation(size)], orders[random.permutation(size)]
            cuts = np.sort(random.random((2, size, 1)), axis=0) * mothers.max(axis=1, keepdims=True)
            children = np.where((cuts[0] <= mothers) & (mothers <= cuts[1]), fathers, mothers)
            children, child_ends_ms = self._draw(children, _THERE_AND_BACK, TIGHTEST)
            orders, ends_ms = np.vstack((children, orders)), np.append(child_ends_ms, ends_ms)
            kept = np.argsort(ends_ms, kind="stable")[:size]
            orders, ends_ms = orders[kept], ends_ms[kept]
