"""What holds some nodes: reservations, DAG tasks, banks' blocks and pods alike."""

import asyncio
import heapq

from pydantic import BaseModel, Field

from app.api.call import Call
from app.api.paging import DEFAULT_LIMIT, MOST_NAMED, Limit
from app.api.schemas.fields import Instant, Name, PositiveDuration, read_pairs
from app.api.schemas.summaries import Holds, NodeHold, show_span
from app.engine.caller import Caller
from app.ledger.ledger import Ledger
from app.ledger.model import Window
from app.service import summaries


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
    ledgers, live = await call.run(lambda tx: (summaries.snapshots(tx, query.pool), summaries.bookings(tx)))
    return await asyncio.to_thread(_shape, ledgers, live, query, labels, call.caller)


def _shape(
    ledgers: list[Ledger], live: summaries.Bookings, query: HoldsQuery, labels: dict[str, str], caller: Caller
) -> Holds:
    window, names = Window.lasting(query.start or live.now_ms, query.duration), set(query.name)
    found = [
        (hold, spec, owner)
        for ledger in ledgers
        for spec in ledger.fleet.specs.values()
        if (not names or spec.name in names) and labels.items() <= spec.labels.items()
        for owner in ledger.owners_on(spec.name)
        if (hold := ledger.holds[owner]).window.overlaps(window)
        and caller.sees(hold.tenant)
        and (not query.begun or live.owning(owner)[0].state in ("active", "running"))
    ]
    earliest = heapq.nsmallest(query.limit, found, key=lambda one: (one[0].window, one[1].name, one[2]))
    items = [
        NodeHold(node=spec.name, **show_span(*live.owning(owner), hold, spec))
        for hold, spec, owner in earliest
    ]
    return {"total": len(found), "items": items}
