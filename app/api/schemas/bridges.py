"""Bridges to outside schedulers."""

from typing import Literal

from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.fields import Input, InstantText, Name, Text
from app.engine.transaction import Transaction
from app.ledger.times import MINUTE, format_instant
from app.records import cluster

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


def show_bridge(tx: Transaction, pool: str, bridge: cluster.BridgeReport) -> Bridge:
    is_silent = tx.now_ms - bridge.at_ms > _SILENT_AFTER_MS
    return {
        "scheduler": bridge.scheduler,
        "pool": pool,
        "state": "silent" if is_silent else "out_of_step" if bridge.trouble else "in_step",
        "trouble": bridge.trouble if tx.caller.role == "admin" else None,
        "heard_at": format_instant(bridge.at_ms),
    }
