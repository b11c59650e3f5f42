"""Creating, changing and deleting pools."""

from collections.abc import Sequence
from typing import NamedTuple

from app.engine.transaction import Transaction
from app.errors import InUseError, InvalidRequestError, quoted
from app.ledger import readings
from app.ledger.amounts import BUILT_IN, Amounts
from app.ledger.ledger import Ledger
from app.ledger.model import DEFAULT_POOL, NodeSpec, Policy
from app.records.cluster import Pool, PoolWorkload
from app.service import relocation


class Status(NamedTuple):
    policy: Policy
    nodes: int
    capacity: Amounts
    free: Amounts
    queued: int


def policies(tx: Transaction) -> dict[str, Policy]:
    return {name: pool.policy for name, pool in tx.state.pools.items() if tx.caller.reaches(name)}


def status(tx: Transaction, name: str) -> Status:
    ledger, queued = tx.ledger(name), tx.pool(name).pending.length
    free = readings.pool_free(ledger, tx.now_ms)
    return Status(ledger.policy, len(ledger.fleet.columns), readings.pool_capacity(ledger), free, queued)


def ledgers(tx: Transaction, name: str | None = None) -> list[Ledger]:
    """That pool's, or those of all that the caller reaches."""
    return list(map(tx.ledger, filter(tx.caller.reaches, tx.state.pools) if name is None else [name]))


def put(tx: Transaction, name: str, policy: Policy) -> bool:
    """True if the pool is new."""
    old = tx.state.pools.get(name)
    if policy.max_duration_ms is not None and (policy.default_duration_ms or 0) > policy.max_duration_ms:
        raise InvalidRequestError.at("default_duration", "give one no longer than the pool's max_duration")
    if old is not None and (dropped := old.policy.shared.keys() - policy.shared.keys()):
        for hold in tx.ledger(name).holds.values():
            if held := dropped & hold.total().keys():
                raise InUseError(f"Bookings hold the shared {quoted(min(held))}; set it to 0 until they end.")
    check_resource_names(tx, name, (), policy, "shared")
    if old is None or old.policy != policy:
        tx.emit("pool.updated" if old else "pool.created", name, None)
        tx.put(Pool(name, policy, old.bridge if old else None))
        relocation.react_each(tx, relocation.short_of_shared(tx, name))
    return old is None


def delete(tx: Transaction, name: str) -> None:
    if tx.pool(name).ledger.fleet.columns:
        raise InUseError(f"Pool {quoted(name)} has nodes; delete or move them first.")
    if name == DEFAULT_POOL:
        raise InUseError("The default pool always exists; leave it empty instead.")
    if any(booking.pool == name for booking in tx.state.bookings()):
        raise InUseError(f"Pool {quoted(name)} has reservations, DAGs or banks; end them first.")
    if workload := tx.state.all(PoolWorkload).get(name):
        tx.delete(workload)
    tx.emit("pool.deleted", name, None)
    tx.delete(tx.state.pools[name])


def check_resource_names(
    tx: Transaction, pool: str, changed: Sequence[NodeSpec], policy: Policy, loc: str
) -> None:
    """Every name is a row of the pool's matrices, so their number is limited."""
    limit = tx.limits.max_pool_resources
    names = {name for spec in changed for name in spec.capacity} | policy.shared.keys()
    fleet = tx.state.indexes[pool].ledger.fleet if pool in tx.state.indexes else None
    if fleet is not None and len(names.union(fleet.rows, BUILT_IN)) > limit:
        replaced = {spec.name for spec in changed}
        names.update(
            name for spec in fleet.specs.values() if spec.name not in replaced for name in spec.capacity
        )
    if len(names) > limit:
        raise InvalidRequestError.at(
            loc, f"a pool has at most {limit} resource names; this makes {len(names)}"
        )
