"""Running jobs through the engine: each books its request, and is released after its real run time."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection, create_engine

from app.engine import batch
from app.engine.caller import ADMIN, Caller
from app.engine.searches import search_at_once
from app.engine.state import State
from app.engine.transaction import Transaction
from app.errors import BerthError
from app.ledger.model import DEFAULT_POOL, DEFAULT_TENANT
from app.ledger.readings import pool_capacity
from app.ledger.times import DAY, FOREVER
from app.records.access import Tenant
from app.records.base import Head
from app.records.cluster import Pool
from app.records.reservations import Reservation
from app.replay.model import Job, Outcome, Run, Scenario
from app.service import lifecycle, nodes, pools, tenants
from app.service.reservations import admission, states
from app.settings import Limits

LIMITS = Limits(max_registration_nodes=100_000, max_reservation_members=100_000)
_LONGEST_BUDGET_PERIOD_MS = 366 * DAY
_ENDED_BY_BERTH = ("expired", "preempted")


def simulate(jobs: Sequence[Job], scenario: Scenario, on_progress: Callable[[int], object]) -> Outcome:
    """`on_progress` gets the number of jobs submitted so far. Raises BerthError for a bad scenario."""
    database = create_engine("sqlite://")
    with database.connect() as connection:
        outcome = _Simulation(jobs, scenario, connection).run(on_progress)
    database.dispose()
    return outcome


class _Simulation:
    """The server's state, use cases and verifier. Nothing is committed, so the connection stays idle."""

    def __init__(self, jobs: Sequence[Job], scenario: Scenario, connection: Connection) -> None:
        self._runs = [Run(job) for job in jobs]
        self._scenario, self._connection = scenario, connection
        self._arrivals = sorted((job.submit_ms, at) for at, job in enumerate(jobs) if not job.needs)
        self._ends: list[tuple[int, str]] = []
        self._live: dict[str, int] = {}
        """The job of each reservation that has not ended."""
        self._unmet = [len(job.needs) for job in jobs]
        self._dependants = defaultdict(list)
        for at, job in enumerate(jobs):
            for need in job.needs:
                self._dependants[need].append(at)
        self._has_budgets = any(tenant.budgets for tenant in scenario.tenants)
        self._last_job_ms = first_ms = min(job.submit_ms for job in jobs)
        self._state = State(Head(0, first_ms, 0, 0, 0, 0), [Pool(DEFAULT_POOL), Tenant(DEFAULT_TENANT)])
        self._tx = Transaction(self._state, connection, LIMITS)

    def run(self, on_progress: Callable[[int], object]) -> Outcome:
        scenario, submitted = self._scenario, 0
        self._set_up()
        while (now_ms := self._next_ms()) < FOREVER:
            self._advance(now_ms)
            while self._arrivals and self._arrivals[0][0] <= now_ms:
                self._submit(heapq.heappop(self._arrivals)[1])
                on_progress(submitted := submitted + 1)
        for at in self._live.values():
            self._runs[at].cause, self._runs[at].detail = "still_queued", "It was still queued at the end."
        for run in self._runs:
            if run.due_ms is None:
                run.cause, run.detail = "needs", "A task that it needs never ran."
        return Outcome(self._runs, pool_capacity(self._tx.ledger(scenario.pool)), len(scenario.nodes))

    def _set_up(self) -> None:
        tx, scenario = self._tx, self._scenario
        tx.begin(ADMIN)
        pools.put(tx, scenario.pool, scenario.policy)
        nodes.register(tx, scenario.nodes)
        for tenant in scenario.tenants:
            tenants.put(tx, tenant)

    def _next_ms(self) -> int:
        now_ms = self._state.now_ms
        instants_ms = [due[0][0] for due in (self._arrivals, self._ends) if due]
        if self._has_budgets and self._live and now_ms < self._last_job_ms + _LONGEST_BUDGET_PERIOD_MS:
            instants_ms.append(now_ms - now_ms % DAY + DAY)  # a new period may let a queued job start
        return max(min([self._state.timers.next_ms() or FOREVER, *instants_ms]), now_ms)

    def _advance(self, now_ms: int) -> None:
        """All that ends at one instant is released before the queue is served."""
        self._begin_batch(now_ms)
        while self._ends and self._ends[0][0] <= now_ms:
            if (reservation_id := heapq.heappop(self._ends)[1]) in self._live:
                states.release(self._tx, self._state.reservations[reservation_id])
                self._end(self._live.pop(reservation_id))
        self._run_batches([])

    def _submit(self, at: int) -> None:
        run, now_ms = self._runs[at], self._state.now_ms
        request = run.job.request
        self._last_job_ms, run.due_ms = now_ms, max(now_ms, request.start_ms or 0)
        if request.start_ms is not None:
            request = replace(request, start_ms=run.due_ms)

        def admit(tx: Transaction) -> None:
            self._live[admission.admit(tx, request).id] = at

        # An admin would be exempt from limits.
        command = batch.Command(admit, Caller("replay", "scheduler", request.gang.tenant))
        while isinstance(error := self._run_batches([command])[0].error, batch.Deferred):
            command = error.resume()
        if isinstance(error, BerthError):
            run.cause, run.detail = error.code, error.detail

    def _begin_batch(self, now_ms: int) -> None:
        state = self._state
        state.head = state.head._replace(time_ms=state.now_ms, last_id=self._tx.last_id)
        state.advance(now_ms)
        self._tx = Transaction(state, self._connection, LIMITS)

    def _run_batches(self, commands: list[batch.Command]) -> list[batch.Outcome]:
        """One batch with the commands, and as many more as the writer would run before it rests."""
        outcomes = self._run_batch(commands)
        while batch.has_work(self._state):
            self._run_batch([])
        return outcomes

    def _run_batch(self, commands: list[batch.Command]) -> list[batch.Outcome]:
        outcomes = batch.decide(self._tx, lifecycle, commands)
        batch.launch_searches(self._state, search_at_once)
        self._follow_changes()
        self._begin_batch(self._state.now_ms)
        return outcomes

    def _follow_changes(self) -> None:
        tx = self._tx
        for (_, key), _, new in tx.changes:
            if not isinstance(new, Reservation) or key not in self._live:
                continue
            run = self._runs[self._live[key]]
            if new.state == "active" and run.start_ms is None:
                run.start_ms, run.granted = tx.now_ms, new.in_use
                heapq.heappush(self._ends, (tx.now_ms + run.job.run_ms, key))
            elif new.state in _ENDED_BY_BERTH:
                run.cause, run.detail = new.state, new.reason or ""
                self._end(self._live.pop(key))

    def _end(self, at: int) -> None:
        self._runs[at].end_ms = now_ms = self._state.now_ms
        for dependant in self._dependants.get(at, ()) if self._runs[at].start_ms is not None else ():
            self._unmet[dependant] -= 1
            if not self._unmet[dependant]:
                heapq.heappush(self._arrivals, (max(now_ms, self._runs[dependant].job.submit_ms), dependant))
