"""Admission as the server runs it: its steps go to and fro between the writer and other threads."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import NamedTuple

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError, OverloadedError
from app.graph import planner
from app.graph.model import Graph
from app.records.dags import DagOptions
from app.service import idempotency
from app.service.dags import admission, drafting
from app.service.dags.admission import Progress
from app.service.dags.drafting import Draft, PlanInput


class Replay(NamedTuple):
    """The request's key has already booked this DAG."""

    dag_id: str


@cache
def warm_up() -> None:
    """Load the planner in the background, once in a process. The thread does not hold up an exit."""
    threading.Thread(target=planner.warm_up, name="planner-warm-up", daemon=True).start()


class Intake:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._planning = asyncio.Semaphore(writer.engine.settings.max_parallel_plans)
        self._present = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Reading and planning take a core and much memory, so only a few DAGs are at it at once."""
        if self._present >= self._writer.engine.settings.max_pending_dags:
            raise OverloadedError("Too many DAGs are waiting to be planned; retry shortly.")
        self._present += 1
        try:
            async with self._planning:
                yield
        finally:
            self._present -= 1

    async def plan(
        self, options: DagOptions, graph: Graph, key: idempotency.Key | None, caller: Caller
    ) -> Draft | Replay:
        """What would be booked, as the pool stands."""

        def look(tx: Transaction) -> PlanInput | Replay:
            return _recall(tx, key, options.tenant) or drafting.plan_input(tx, options, graph)

        plan_input = await self._writer.run(look, caller)
        if isinstance(plan_input, Replay):
            return plan_input
        try:
            return await asyncio.to_thread(drafting.draft, plan_input)
        except planner.NoPlaceError as error:
            stuck = next(task for task in graph.tasks if task.id == error.task_id)
        raise await self._writer.run(lambda tx: drafting.refuse(tx, options, stuck), caller)

    async def book(self, draft: Draft, key: idempotency.Key | None, caller: Caller) -> Draft | Replay:
        """The DAG and its tasks as they were booked."""

        def step(progress: Progress | None, tx: Transaction) -> Progress | Draft | Replay:
            if replay := _recall(tx, key, draft.dag.tenant):
                return replay
            progress = admission.book(tx, draft, progress)
            if not progress.is_complete:
                return progress
            idempotency.remember(tx, key, draft.dag.tenant, [progress.dag.id])
            return Draft(progress.dag, list(tx.state.task_indexes[progress.dag.id].tasks.values()))

        progress: Progress | None = None
        try:
            while isinstance(outcome := await self._writer.run(partial(step, progress), caller), Progress):
                progress = outcome
            if isinstance(outcome, Draft):
                progress = None
            return outcome
        finally:
            if progress is not None:
                with suppress(BerthError):  # its timer withdraws it if this cannot
                    while not await self._writer.run(partial(admission.withdraw, dag_id=progress.dag.id)):
                        pass


def _recall(tx: Transaction, key: idempotency.Key | None, tenant: str) -> Replay | None:
    outcomes = idempotency.recall(tx, key, tenant)
    return Replay(str(outcomes[0])) if outcomes else None
