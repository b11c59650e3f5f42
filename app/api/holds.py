"""What holds some nodes: reservations, DAG tasks, banks' blocks and pods alike."""

import asyncio
import heapq
from collections.abc import Callable

from pydantic import BaseModel, Field

from app.api.call import Call
from app.api.paging import DEFAULT_LIMIT, MOST_NAMED, Limit
from app.api.schemas.fields import Instant, Name, PositiveDuration, read_pairs
from app.api.schemas.summaries import Holds, NodeHold, show_span
from app.engine.transaction import Transaction
from app.ledger.model import Window
from app.service import pools, summaries


class HoldsQuery(BaseModel):
    pool: Name | None = Field(None, description="Only on this pool's nodes.")
    selector: list[str] = Field([], max_length=64, description="Only on nodes with this `key=value`.")
    name: list[Name] = Field(
        [], max_length=MOST_NAMED, description="Only on these nodes; repeat it for several."
    )
    start: Instant | None = Field(
        None, description="Only what is held at some time from then; now by default."
    )
    duration: PositiveDuration | None = Field(None, description="And within this time; any by default.")
    begun: bool = Field(False, description="Only what is active or running.")
    limit: Limit = DEFAULT_LIMIT


async def read_holds(call: Call, query: HoldsQuery) -> Holds:
    labels = read_pairs("selector", query.selector)

    def look(tx: Transaction) -> Callable[[], Holds]:
        window, name_of = Window.lasting(query.start or tx.now_ms, query.duration), summaries.namer(tx)
        nodes = [
            (spec, summaries.holds_on(tx, ledger, spec.name))
            for ledger in pools.ledgers(tx, query.pool)
            for name in (ledger.fleet.columns.keys() & query.name if query.name else ledger.fleet.columns)
            if labels.items() <= (spec := tx.state.nodes[name].spec).labels.items()
        ]

        def shape() -> Holds:
            found = [
                (hold, spec, holder)
                for spec, holds in nodes
                for hold, holder in holds
                if hold.window.overlaps(window)
                and call.caller.sees(hold.tenant)
                and (not query.begun or holder.state in ("active", "running"))
            ]
            earliest = heapq.nsmallest(
                query.limit, found, lambda one: (one[0].window, one[1].name, one[2].owner)
            )
            items = [
                NodeHold(node=spec.name, **show_span(holder, name_of(holder), hold, spec))
                for hold, spec, holder in earliest
            ]
            return {"total": len(found), "items": items}

        return shape

    return await asyncio.to_thread(await call.run(look))
