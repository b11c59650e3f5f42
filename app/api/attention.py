"""What is under way and what is wrong, over all pools."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, get_args

from app.api.call import Call
from app.api.schemas.dags import show_summary
from app.api.schemas.summaries import Attention, Concern, ConcernKind
from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.ledger.gauges import overcommitted
from app.ledger.ledger import Ledger
from app.records.dags import Dag, Task
from app.records.reservations import Reservation


class _Live(NamedTuple):
    now_ms: int
    about_nodes: list[Concern]
    reservations: list[Reservation]
    dags: list[Dag]
    tasks: list[Task]


async def read_attention(call: Call, limit: int) -> Attention:
    return await asyncio.to_thread(_shape, await call.run(_copy), call.caller, limit)


def _copy(tx: Transaction) -> _Live:
    return _Live(
        tx.now_ms,
        [concern for pool in tx.state.pools for concern in _about_nodes(pool, tx.ledger(pool))],
        list(tx.state.reservations.values()),
        list(tx.state.all(Dag).values()),
        list(tx.state.all(Task).values()),
    )


def _shape(live: _Live, caller: Caller, limit: int) -> Attention:
    reservations = [booking for booking in live.reservations if caller.sees(booking.tenant)]
    dags = [dag for dag in live.dags if caller.sees(dag.tenant) and dag.admitting_until_ms is None]
    overdue = {task.dag for task in live.tasks if task.overdue}
    concerns = live.about_nodes + [
        Concern(
            kind="degraded", of="reservation", id=booking.id, name=booking.request.name, pool=booking.pool
        )
        for booking in reservations
        if booking.degraded or (booking.state == "queued" and booking.reason)
    ]
    for dag in dags:
        shown = show_summary(dag, live.now_ms)
        flags: dict[ConcernKind, bool] = {
            "degraded": shown["degraded"],
            "overdue": dag.id in overdue,
            "late": shown["late"],
        }
        concerns += [
            Concern(kind=kind, of="dag", id=dag.id, name=dag.options.name, pool=dag.pool)
            for kind in flags
            if flags[kind]
        ]
    by_kind = {kind: [one for one in concerns if one["kind"] == kind] for kind in get_args(ConcernKind)}
    return {
        "reservations": Counter(booking.state for booking in reservations),
        "dags": Counter(dag.state for dag in dags),
        "counts": {kind: len(some) for kind, some in by_kind.items()},
        "concerns": [
            one for some in by_kind.values() for one in heapq.nsmallest(limit, some, itemgetter("id"))
        ],
    }


def _about_nodes(pool: str, ledger: Ledger) -> Iterator[Concern]:
    for spec in ledger.fleet.specs.values():
        if spec.state != "ready":
            yield Concern(kind=spec.state, of="node", id=spec.name, name=None, pool=pool)
    for name in overcommitted(ledger, ledger.fleet.index.order):
        yield Concern(kind="overcommitted", of="node", id=name, name=None, pool=pool)
