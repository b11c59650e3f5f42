"""Whether the bridges to outside schedulers are alive and in step."""

from typing import Literal

from msgspec.structs import replace
from typing_extensions import TypedDict

from app.api.call import Call, Json
from app.api.pools import PoolName
from app.api.routing import READERS, Router
from app.api.schemas.descriptions import example
from app.api.schemas.fields import Input, InstantText, Name, Text
from app.engine.transaction import Transaction
from app.errors import NotFoundError, quoted
from app.kubernetes.extender import Extender
from app.ledger.times import MINUTE, format_instant
from app.records import cluster

router = Router("Pools")
_SILENT_AFTER_MS = MINUTE


class Bridge(TypedDict):
    """What keeps Berth and an outside scheduler in step."""

    scheduler: str
    """Such as `slurm` or `kubernetes`."""
    pool: str | None
    """Its pool; null for a Kubernetes cluster whose nodes are not watched."""
    state: Literal["in_step", "out_of_step", "silent"]
    """`silent` after a minute with no report."""
    trouble: str | None
    """Why it is out of step. Only admins are told."""
    heard_at: InstantText | None
    """Its last report; null for Kubernetes, which the replica that answers follows itself."""


class Bridges(TypedDict):
    """All the bridges."""

    items: list[Bridge]
    """By pool, and then Kubernetes."""


class BridgeReport(Input):
    """A bridge's sign of life."""

    model_config = example({"scheduler": "slurm"})

    scheduler: Name
    """What it is a bridge to."""
    trouble: Text | None = None
    """Why its last round failed, if it did."""


@router.put("/pools/{name}/bridge")
async def report_bridge(call: Call, name: PoolName, report: BridgeReport) -> Json[Bridge]:
    """Say that the pool's bridge is alive, and whether it is in step. Repeat it within a minute."""

    def decide(tx: Transaction) -> Bridge:
        tx.pool(name)
        bridge = cluster.BridgeReport(report.scheduler, tx.now_ms, report.trouble)
        tx.put(replace(tx.state.pools[name], bridge=bridge))
        return _show(tx, name, bridge)

    return await call.reply(decide)


@router.delete("/pools/{name}/bridge")
async def forget_bridge(call: Call, name: PoolName) -> Json[Bridge]:
    """Stop listing a bridge that was stopped for good."""

    def decide(tx: Transaction) -> Bridge:
        tx.pool(name)
        if (bridge := tx.state.pools[name].bridge) is None:
            raise NotFoundError(f"No bridge has reported for pool {quoted(name)}.")
        tx.put(replace(tx.state.pools[name], bridge=None))
        return _show(tx, name, bridge)

    return await call.reply(decide)


@router.get("/summaries/bridges", READERS)
async def list_bridges(call: Call) -> Json[Bridges]:
    """List the bridges to Slurm and Kubernetes, and whether each is alive and in step."""

    def show(tx: Transaction) -> list[Bridge]:
        names = sorted(filter(tx.caller.reaches, tx.state.pools))
        return [_show(tx, name, bridge) for name in names if (bridge := tx.state.pools[name].bridge)]

    found = await call.run(show)
    if call.settings.follows_a_cluster and call.caller.reaches(call.settings.kubernetes_node_pool or ""):
        extender: Extender = call.scope["state"]["extender"]
        found.append(
            Bridge(
                scheduler="kubernetes",
                pool=call.settings.kubernetes_node_pool,
                state="out_of_step" if extender.trouble else "in_step",
                trouble=extender.trouble if call.caller.role == "admin" else None,
                heard_at=None,
            )
        )
    return Json(Bridges(items=found))


def _show(tx: Transaction, pool: str, bridge: cluster.BridgeReport) -> Bridge:
    is_silent = tx.now_ms - bridge.at_ms > _SILENT_AFTER_MS
    return {
        "scheduler": bridge.scheduler,
        "pool": pool,
        "state": "silent" if is_silent else "out_of_step" if bridge.trouble else "in_step",
        "trouble": bridge.trouble if tx.caller.role == "admin" else None,
        "heard_at": format_instant(bridge.at_ms),
    }
