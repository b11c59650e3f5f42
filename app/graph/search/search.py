"""The search over task orders: HEFT's order first, then passes that close gaps, then a genetic search."""

import math

import numpy as np

from app.graph.search import compiled, memos
from app.graph.search.bounds import lower_bound_ms
from app.graph.search.effort import Effort, allowances
from app.graph.search.genetic import Population, founders
from app.graph.search.problem import Problem
from app.graph.search.tables import EMPTIEST, FIRST, TIGHTEST, WORK, Frontier
from app.ledger.arrays import Floats, Ints
from app.ledger.times import FOREVER

_SEED = 1
_ORDERS_PER_PAIR = 10
"""A graph of a few tasks has only so many orders worth trying."""
_MOST_UNBLOCKINGS = 16
_FEWEST_GENERATIONS = 15
_STALE_GENERATIONS = 10


class Search:
    """It ends when `best` cannot be beaten or is no longer than `enough_ms`, or its allowance is spent."""

    def __init__(self, problem: Problem, effort: Effort, enough_ms: int = 0) -> None:
        self._problem = problem
        self._try_orders = compiled.load()
        tails_ms = np.array(problem.chains.tails_ms())
        self._tasks = tasks = len(tails_ms)
        self._longest_chain_first: Floats = -(tails_ms + problem.jobs.records["duration_ms"]).astype(float)
        unmet, ready_ms, heap = np.zeros((3, tasks), np.int64)
        self._frontier = Frontier(unmet, ready_ms, heap, np.zeros(tasks))
        self._draft = problem.blank_schedule()
        self._allowances = allowances(effort, tasks)
        self._most_work = self._orders_left = 0
        self._spreads = problem.pool.policy.strategy in ("spread", "balanced")
        self._random = np.random.default_rng(_SEED)
        self._stuck = -1
        self._end_ms = FOREVER
        self.best = problem.blank_schedule()
        self.lower_bound_ms = lower_bound_ms(problem, tails_ms)
        self._enough_ms = max(self.lower_bound_ms, enough_ms)

    def run(self) -> int | None:
        """Leave the best schedule in `best`, or return a task for which no order found a place."""
        self._draw(self._longest_chain_first[None], 1, EMPTIEST if self._spreads else TIGHTEST)
        work_per_pass = self._work()
        if self._end_ms > self._enough_ms:
            self._allow_for_holds()
        for allowance in self._allowances:
            before_ms, self._most_work = self._end_ms, allowance.work
            self._orders_left = min(allowance.orders, _ORDERS_PER_PAIR * self._tasks**2)
            if allowance is self._allowances[0]:
                self._follow_heft()
            self._unblock()
            self._close_gaps()
            while self._should_continue():
                self._evolve(self._population_size(work_per_pass))
            if self._spreads and self._end_ms < before_ms:
                self._spread()
        return self._stuck if self._end_ms == FOREVER else None

    def _follow_heft(self) -> None:
        """Its order and its choice of nodes, so that no plan is longer. A large graph does it if it can."""
        if self._should_continue() or (self._end_ms > self._enough_ms and self._tasks <= memos.EXACT_TASKS):
            self._draw(self._longest_chain_first[None], 1, FIRST)

    def _spread(self) -> None:
        """Draw the best order again on the emptiest nodes, and keep that if it ends no later."""
        end_ms = self._end_ms
        self._end_ms += 1
        self._draw(self.best.starts_ms[None], 1, EMPTIEST)
        self._end_ms = min(self._end_ms, end_ms)

    def _allow_for_holds(self) -> None:
        """Place each task as if it had the pool's free room to itself. No schedule can end earlier."""
        orders, ends_ms = self._longest_chain_first[None].copy(), np.full(1, FOREVER)
        tables = self._problem.jobs, self._problem.workspace, self._frontier, self._draft, self._draft
        stuck = self._try_orders(*tables, orders, ends_ms, 1, FIRST, False, 0, 0, 0)
        self._stuck = stuck if stuck >= 0 else self._stuck
        self._enough_ms = max(self._enough_ms, ends_ms.item())

    def _unblock(self) -> None:
        """Before a hold that never ends, a task may fit only in a gap that others took. Let it go first."""
        keys = self._longest_chain_first.copy()
        for _ in range(_MOST_UNBLOCKINGS):
            if self._end_ms < FOREVER or not self._should_continue():
                return
            keys[self._problem.chains.with_ancestors(self._stuck)] -= np.ptp(keys) + 1
            self._draw(keys[None], 1, TIGHTEST)

    def _close_gaps(self) -> None:
        before_ms = FOREVER
        while self._should_continue() and self._end_ms < before_ms:
            before_ms = self._end_ms
            self._draw(self.best.starts_ms[None], 2, TIGHTEST)

    def _population_size(self, work_per_pass: int) -> int:
        """A small graph settles quickly, so it needs more variety. A small allowance needs generations."""
        affordable = min(self._orders_left, (self._most_work - self._work()) // (2 * work_per_pass))
        return max(4, min(round(550 / math.sqrt(max(self._tasks, 30))), affordable // _FEWEST_GENERATIONS))

    def _evolve(self, size: int) -> None:
        """Breed one population until it stops improving."""
        population = self._draw(founders(self._longest_chain_first, size, self._random), 3, TIGHTEST)
        stale = 0
        while self._should_continue() and stale < _STALE_GENERATIONS:
            passes = 2 if self._end_ms < FOREVER else 1  # a backward pass needs an end to start from
            survivors = population.survivors(self._draw(population.children(self._random), passes, TIGHTEST))
            stale = 0 if (survivors.ends_ms < population.ends_ms).any() else stale + 1
            population = survivors

    def _should_continue(self) -> bool:
        return self._end_ms > self._enough_ms and self._orders_left > 0 and self._work() < self._most_work

    def _work(self) -> int:
        return self._problem.workspace.steps.counters.item(WORK)

    def _draw(self, keys: Floats | Ints, passes: int, choice: int) -> Population:
        """The orders as they were drawn. The end is FOREVER for one that failed or was not reached."""
        drawn = Population(keys.astype(float), np.full(len(keys), FOREVER))
        tables = self._problem.jobs, self._problem.workspace, self._frontier, self._draft, self.best
        limits = self._end_ms, self._enough_ms, self._most_work
        stuck = self._try_orders(*tables, *drawn, passes, choice, True, *limits)
        self._stuck = stuck if stuck >= 0 else self._stuck
        self._end_ms = min(self._end_ms, int(drawn.ends_ms.min()))
        self._orders_left -= len(keys)
        return drawn
