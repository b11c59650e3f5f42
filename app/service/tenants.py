"""Creating, changing and deleting tenants."""

from collections.abc import Mapping

from app.engine.transaction import ADMINS, Transaction
from app.errors import ForbiddenError, InUseError, InvalidRequestError, NotFoundError, quoted, suggestion
from app.ledger.model import DEFAULT_TENANT
from app.records.access import Tenant
from app.service import tokens


def get(tx: Transaction, name: str) -> Tenant:
    """A tenant that the caller may see."""
    if name not in tx.state.tenants or not tx.caller.sees(name):
        raise NotFoundError(
            f"There is no tenant {quoted(name)}; an admin creates it with PUT /v1/tenants/{{name}}."
        )
    return tx.state.tenants[name]


def visible(tx: Transaction) -> Mapping[str, Tenant]:
    names = tx.caller.visible()
    return tx.state.tenants if names is None else {name: tx.state.tenants[name] for name in names}


def priority_for(tx: Transaction, name: str, asked: int | None = None) -> int:
    """The priority of a tenant's work: as asked, or else 0, or the tenant's highest where that is lower."""
    highest = get(tx, name).max_priority
    if asked is not None and highest is not None and asked > highest:
        raise ForbiddenError(f"Tenant {quoted(name)} may use priorities up to {highest}.")
    return min(highest or 0, 0) if asked is None else asked


def put(tx: Transaction, tenant: Tenant) -> bool:
    """True if the tenant is new."""
    old = tx.state.tenants.get(tenant.name)
    if tenant.name == DEFAULT_TENANT and (tenant.quotas or tenant.max_priority is not None):
        loc = "quotas" if tenant.quotas else "max_priority"
        raise InvalidRequestError.at(loc, "the default tenant has no limits; create a tenant for the team")
    for pool in tenant.quotas:
        if pool not in tx.state.pools and not (old and pool in old.quotas):
            hint = suggestion(pool, tx.state.pools)
            raise InvalidRequestError.at(f"quotas.{pool}", f"there is no pool {quoted(pool)}{hint}")
    if tenant != old:
        tx.emit("tenant.updated" if old else "tenant.created", tenant.name, tenant.name)
        tx.put(tenant)
    return old is None


def delete(tx: Transaction, tenant: Tenant) -> None:
    """Its tokens go with it. Its history and usage stay."""
    if tenant.name == DEFAULT_TENANT:
        raise InUseError("The default tenant always exists; revoke its tokens instead.")
    if any(booking.tenant == tenant.name for booking in tx.state.bookings()):
        raise InUseError(f"Tenant {quoted(tenant.name)} has reservations, DAGs or banks; end them first.")
    for token_id in tokens.matching(tx, tenant.name):
        tokens.revoke(tx, token_id)
    tx.emit("tenant.deleted", tenant.name, ADMINS)
    tx.delete(tenant)
