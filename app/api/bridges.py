"""Whether the bridges to outside schedulers are alive and in step."""

from msgspec.structs import replace

from app.api.call import Call, Json
from app.api.pools import PoolName
from app.api.routing import READERS, Router
from app.api.schemas.bridges import Bridge, BridgeReport, Bridges, show_bridge
from app.engine.transaction import Transaction
from app.errors import NotFoundError, quoted
from app.kubernetes.extender import Extender
from app.records import cluster

router = Router("Pools")


@router.put("/pools/{name}/bridge")
async def report_bridge(call: Call, name: PoolName, report: BridgeReport) -> Json[Bridge]:
    """Say that the pool's bridge is alive, and whether it is in step. Repeat it within a minute."""

    def decide(tx: Transaction) -> Bridge:
        tx.pool(name)
        bridge = cluster.BridgeReport(report.scheduler, tx.now_ms, report.trouble)
        tx.put(replace(tx.state.pools[name], bridge=bridge))
        return show_bridge(tx, name, bridge)

    return await call.reply(decide)


@router.delete("/pools/{name}/bridge")
async def forget_bridge(call: Call, name: PoolName) -> Json[Bridge]:
    """Stop listing a bridge that was stopped for good."""

    def decide(tx: Transaction) -> Bridge:
        tx.pool(name)
        if (bridge := tx.state.pools[name].bridge) is None:
            raise NotFoundError(f"No bridge has reported for pool {quoted(name)}.")
        tx.put(replace(tx.state.pools[name], bridge=None))
        return show_bridge(tx, name, bridge)

    return await call.reply(decide)


@router.get("/summaries/bridges", READERS)
async def list_bridges(call: Call) -> Json[Bridges]:
    """List the bridges to Slurm and Kubernetes, and whether each is alive and in step."""

    def show(tx: Transaction) -> list[Bridge]:
        names = sorted(filter(tx.caller.reaches, tx.state.pools))
        return [show_bridge(tx, name, bridge) for name in names if (bridge := tx.state.pools[name].bridge)]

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
