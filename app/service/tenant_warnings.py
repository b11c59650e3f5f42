"""What a tenant's limits say that will not have the effect that their author expects."""

import re
from collections.abc import Iterator

from app.engine.transaction import Transaction
from app.errors import quoted, suggestion
from app.ledger.amounts import GPU, GPU_MEMORY, Amounts
from app.ledger.ledger import Ledger
from app.ledger.model import Demand
from app.ledger.readings import offered_resources
from app.records.access import Tenant
from app.service.tenants import ancestors

_MOST = 20
_GPU_LIKE = re.compile(r"gpu(?![-_.]?mem)|/mig-", re.IGNORECASE)


def warnings(tx: Transaction, tenant: Tenant) -> list[str]:
    found = [
        warning
        for field, by_pool in tenant.limits.items()
        for pool, limits in by_pool.items()
        if pool in tx.state.pools
        for warning in _about_names(tx.ledger(pool), f"{field}.{pool}", limits)
    ]
    found += [
        f"borrow_limits.{pool}: it has no quota of {quoted(resource)} there, so nothing counts as borrowed."
        for pool, limits in tenant.borrow_limits.items()
        for resource in sorted(limits.keys() - tenant.quotas.get(pool, {}).keys())
    ]
    for ancestor in ancestors(tx, tenant):
        found += _about_ancestor(tenant, ancestor)
    return (
        found if len(found) <= _MOST else [*found[:_MOST], f"There are {len(found) - _MOST} more like these."]
    )


def _about_names(ledger: Ledger, loc: str, limits: Amounts) -> Iterator[str]:
    offered = [*offered_resources(ledger), *ledger.policy.shared]
    for resource in sorted(limits.keys() - offered):
        if resource != GPU_MEMORY:
            hint = suggestion(GPU if GPU in resource.lower() else resource, offered) or "."
            yield f"{loc}: no node of the pool has {quoted(resource)}, so this limits nothing yet{hint}"
    if GPU_MEMORY in limits:
        yield f"{loc}: gpu_memory counts only requests that name it; limit gpu to count every card."
    for resource in offered if GPU in limits else ():
        if resource not in limits and _GPU_LIKE.search(resource) and not _is_counted(ledger, resource):
            yield f"{loc}: the pool has GPUs as {quoted(resource)}, which gpu does not count; limit that too."


def _is_counted(ledger: Ledger, resource: str) -> bool:
    """MIG instances count as `gpu` where every node that has them lists them."""
    return ledger.fleet.index.least_share(resource, Demand()) > 0


def _about_ancestor(tenant: Tenant, ancestor: Tenant) -> Iterator[str]:
    above, highest = f"tenant {quoted(ancestor.name)}, which is above it,", ancestor.max_priority
    if highest is not None and (tenant.max_priority is None or tenant.max_priority > highest):
        yield f"max_priority: {above} allows no priority over {highest}."
    for pool, limits in tenant.quotas.items():
        for resource, units in limits.items():
            if units > ancestor.quotas.get(pool, {}).get(resource, units):
                yield f"quotas.{pool}: {above} has a lower quota of {quoted(resource)}, and that binds."
