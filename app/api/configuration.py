"""Routes for the whole configuration, behind `berth export` and `berth apply`."""

from typing import Annotated

from fastapi import Query

from app.api import previews
from app.api.call import Call, Json
from app.api.previews import DryRun, Expect, Expectation
from app.api.routing import ADMINS_OF_ALL, Router
from app.api.schemas.configuration import (
    Configuration,
    ConfigurationChanges,
    ConfigurationInput,
    differences,
    show_configuration,
)
from app.api.schemas.nodes import show_changes
from app.engine.transaction import Transaction
from app.service import configuration, nodes
from app.service.tenant_warnings import warnings

router = Router("Operations")


@router.get("/configuration", ADMINS_OF_ALL)
async def get_configuration(call: Call) -> Json[Configuration]:
    """Read the pools, tenants, banks and operators' node settings, always in the same order."""
    return await call.reply(show_configuration)


@router.put("/configuration", ADMINS_OF_ALL, conflicts=["in_use", "unsatisfiable", "quota_exceeded"])
async def put_configuration(
    call: Call,
    body: ConfigurationInput,
    prune: Annotated[
        bool, Query(description="Delete the pools, tenants, banks and node settings that it does not list.")
    ] = False,
    dry_run: DryRun = False,
    expect: Expect = None,
) -> Json[ConfigurationChanges]:
    """Make all that it lists as it says, or change nothing."""
    wanted, expectation = body.to_configuration(), Expectation(expect, dry_run)
    reply = ConfigurationChanges(changes=[], moved=[], degraded=[], warnings=[])

    def decide(tx: Transaction) -> nodes.Report:
        before = show_configuration(tx)
        report = configuration.apply(tx, wanted, prune=prune)
        reply["changes"] = differences(before, show_configuration(tx))
        reply["warnings"] = [
            f"tenants.{name}.{text}"
            for name, one in sorted(wanted.tenants.items())
            for text in warnings(tx, one)
        ]
        expectation.check(previews.of_nodes(report, reply["changes"]))
        return report

    report = await nodes.change(call.writer, call.caller, decide, dry_run=dry_run)
    of_nodes = show_changes(call.caller, report, reply["warnings"])
    reply.update(
        {"moved": of_nodes["moved"], "degraded": of_nodes["degraded"], "warnings": of_nodes["warnings"]}
    )
    return Json(expectation.settle(reply, previews.of_nodes(report, reply["changes"])))
