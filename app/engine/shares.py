"""Whose turn it is in a pool's queue. Shares are compared from the top of the tenant tree down."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from app.engine.insides import Inside
from app.ledger.amounts import Amounts, add_to
from app.ledger.readings import pool_capacity

if TYPE_CHECKING:
    from app.engine.state import State


def shares(state: "State", pool: str, waiting: Collection[str]) -> dict[str, float]:
    """A key for each waiting tenant: the lowest is served first, and equal ones go by arrival.

    A share is the largest part of any of the pool's resources that a tenant and all beneath it use, over its
    weight. Below the top only the rank among siblings counts, so that of two departments with equal shares
    neither wins by having an idle team. A parent's own requests stand beside its children, with weight 1.
    """
    if len(waiting) < 2:
        return dict.fromkeys(waiting, 0.0)
    tree, capacity = state.tenant_tree, pool_capacity(state.indexes[pool].ledger)
    level_of = partial(_level, state, pool)

    def part(level: Amounts) -> float:
        return max([units / capacity[name] for name, units in level.items() if capacity.get(name)], default=0)

    def own_part(tenant: str) -> float:
        level = level_of(tenant).copy()
        for child in tree.children(tenant):
            add_to(level, level_of(child), -1)
        return part(level)

    siblings: dict[str | None, dict[str, float]] = defaultdict(dict)
    for tenant in waiting:
        parent = None
        for name in tree.path(tenant):
            if name not in siblings[parent]:
                siblings[parent][name] = part(level_of(name)) / state.tenants[name].weight
            parent = name
    for tenant in waiting:
        if tenant in siblings:
            siblings[tenant][tenant] = own_part(tenant)
    ranks = {parent: _ranks(group) for parent, group in siblings.items()}

    def key(tenant: str) -> tuple[int, ...]:
        path = tree.path(tenant) + ((tenant,) if tenant in ranks else ())
        ranked = [ranks[parent][name] for parent, name in zip((None, *path), path, strict=False)]
        while ranked and not ranked[-1]:  # so that the depth of a branch breaks no tie
            ranked.pop()
        return tuple(ranked)

    keys = {tenant: key(tenant) for tenant in waiting}
    order = {its_key: float(rank) for rank, its_key in enumerate(sorted(set(keys.values())))}
    return {tenant: order[its_key] for tenant, its_key in keys.items()}


def _level(state: "State", scope: str, tenant: str) -> Amounts:
    """What a tenant and all beneath it use. No meter counts what is inside a parent."""
    index = state.indexes[scope]
    if not isinstance(index, Inside):
        return index.ledger.book.spending.level(tenant, state.now_ms)
    level: Amounts = {}
    for name in state.tenant_tree.subtree(tenant):
        add_to(level, index.in_use.get(name, {}))
    return level


def _ranks(shares: dict[str, float]) -> dict[str, int]:
    order = {share: rank for rank, share in enumerate(sorted(set(shares.values())))}
    return {name: order[share] for name, share in shares.items()}
