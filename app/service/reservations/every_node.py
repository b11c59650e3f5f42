"""Groups with `every_node`. Their nodes are picked once, at admission, and then named like any others."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import ForbiddenError, UnsatisfiableError, quoted
from app.ledger.ledger import Ledger
from app.ledger.model import NODE_ITSELF, Group
from app.records.requests import Request
from app.scheduler.refusal import Reason


def with_nodes_picked(tx: Transaction, request: Request) -> Request:
    if not request.all_groups.ignores_state:
        return request
    if tx.caller.role != "admin":
        raise ForbiddenError("Only an admin may book `every_node`; give a `count`, or ask an admin.")
    ledger = tx.ledger(request.scope)

    def picked(groups: tuple[Group, ...]) -> tuple[Group, ...]:
        return tuple(_on_each_node(ledger, one, request) if one.demand.every_node else one for one in groups)

    return replace(
        request,
        gang=replace(request.gang, groups=picked(request.gang.groups)),
        alternatives=tuple(replace(one, groups=picked(one.groups)) for one in request.alternatives),
    )


def _on_each_node(ledger: Ledger, group: Group, request: Request) -> Group:
    fleet, order = ledger.fleet, ledger.fleet.index.order
    columns = order[fleet.index.selected(replace(group.demand, every_node=False))[order]]
    nodes = tuple(fleet.specs[column].name for column in columns.tolist())
    stranger = next((node for node in group.demand.nodes if node not in fleet.columns), None)
    if stranger or not nodes:
        cause = (
            f"{ledger.noun.capitalize()} has no node {quoted(stranger)}"
            if stranger
            else f"No node of {ledger.noun} is picked"
        )
        raise UnsatisfiableError(
            f"{cause}; check `selector` and `nodes`.",
            reasons=[Reason(reason="selector", nodes=len(order) - len(nodes))],
            closest=None,
            earliest_start=None,
            conflicts=[],
            group=group.name,
        )
    # A parent that lacks room shows its nodes as down, so nothing inside one may ignore their state.
    demand = replace(group.demand, nodes=nodes, every_node=request.within is None)
    return replace(group, demand=demand, count=len(nodes), apart=NODE_ITSELF)
