"""Creating, changing and deleting tenants."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from app.engine.shares import Party
from app.engine.transaction import ADMINS, Transaction
from app.errors import ForbiddenError, InUseError, InvalidRequestError, NotFoundError, quoted, suggestion
from app.ledger.amounts import Amounts, add_to
from app.ledger.model import DEFAULT_TENANT, Period
from app.ledger.periods import period_at
from app.ledger.tree import MOST_LEVELS
from app.records.access import Tenant
from app.service import tokens


class Status(NamedTuple):
    """Each is by pool, and counts all beneath the tenant."""

    in_use: dict[str, Amounts]
    borrowed: dict[str, Amounts]
    budget_left: dict[str, Amounts]
    """Base units times milliseconds in the present period: the least along its path."""


class Limit(NamedTuple):
    field: str
    pool: str
    resource: str
    units: int
    period: Period | None
    tenant: str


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


def in_reach(tx: Transaction, tenant: Tenant) -> Tenant:
    """Without its limits in the pools that the caller may not see."""
    limits = {
        field: {pool: amounts for pool, amounts in by_pool.items() if tx.caller.reaches(pool)}
        for field, by_pool in tenant.limits.items()
    }
    return replace(tenant, **limits)


def status(tx: Transaction, name: str) -> Status:
    found = Status({}, {}, {})
    for pool in filter(tx.caller.reaches, tx.state.pools):
        book = tx.ledger(pool).book
        if book.spending.has_used(name):
            found.in_use[pool] = {
                r: units for r, units in book.spending.level(name, tx.now_ms).items() if units
            }
            found.borrowed[pool] = {}
            for beneath in filter(book.tree.may_borrow, book.tree.subtree(name)):
                add_to(found.borrowed[pool], tx.state.usage.preemptible.get((beneath, pool), {}))
        for budget in book.budgets(name):
            left = max(budget.left(period_at(budget.period, tx.now_ms)), 0)
            least = found.budget_left.setdefault(pool, {})
            least[budget.resource] = min(left, least.get(budget.resource, left))
    return found


def share(tx: Transaction, scope: str, party: Party) -> float:
    """As the queue compares it, to six figures."""
    weight = tx.state.tenants[party.tenant].weight if party.extent == "subtree" else 1
    return float(f"{tx.pool(scope).shares.of(party) / weight:.6g}")


def user_shares(tx: Transaction, pool: str, name: str) -> dict[str, float]:
    return {user: share(tx, pool, Party(name, "user", user)) for user in tx.pool(pool).shares.users(name)}


def ancestors(tx: Transaction, tenant: Tenant) -> Iterator[Tenant]:
    """From its parent up."""
    while tenant.parent is not None:
        yield (tenant := tx.state.tenants[tenant.parent])


def least_limit(
    tx: Transaction, name: str, field: Literal["max_priority", "max_queued", "max_duration_ms"]
) -> tuple[int | None, str]:
    """The strictest of a tenant's limit and its ancestors', and whose that is."""
    least, whose, tenant = None, name, tx.state.tenants.get(name)
    for one in (tenant, *ancestors(tx, tenant)) if tenant else ():
        if (limit := getattr(one, field)) is not None and (least is None or limit < least):
            least, whose = limit, one.name
    return least, whose


def effective_limits(tx: Transaction, tenant: Tenant) -> list[Limit]:
    """The lowest of its own limits and its ancestors'. Budgets of different periods bind side by side."""
    lowest: dict[tuple[str, str, str, str], Limit] = {}
    for one in (tenant, *ancestors(tx, tenant)):
        for field, by_pool in one.limits.items():
            period = one.budget_period if field == "budgets" else None
            for pool in filter(tx.caller.reaches, by_pool.keys() & tx.state.pools.keys()):
                for resource, units in by_pool[pool].items():
                    key = field, pool, resource, period or ""
                    if key not in lowest or units < lowest[key].units:
                        lowest[key] = Limit(field, pool, resource, units, period, one.name)
    return [lowest[key] for key in sorted(lowest)]


def priority_for(tx: Transaction, name: str, asked: int | None = None) -> int:
    """The priority of a tenant's work: as asked, or else 0, or the highest allowed where that is lower."""
    highest, whose = least_limit(tx, get(tx, name).name, "max_priority")
    if asked is not None and highest is not None and asked > highest:
        raise ForbiddenError(f"Tenant {quoted(whose)} may use priorities up to {highest}.", tenant=whose)
    return min(highest or 0, 0) if asked is None else asked


def put(tx: Transaction, tenant: Tenant) -> bool:
    """True if the tenant is new."""
    old = tx.state.tenants.get(tenant.name)
    _check_limits(tx, tenant, old)
    if tenant.parent != (old.parent if old else None):
        _check_parent(tx, tenant)
    if tenant != old:
        tx.emit("tenant.updated" if old else "tenant.created", tenant.name, tenant.name)
        tx.put(tenant)
    if old is None:  # it takes back what was used under its name
        for meter in [one for one in tx.state.meters.values() if one.tenant == tenant.name and one.heir]:
            tx.put(replace(meter, heir=None))
    return old is None


def delete(tx: Transaction, tenant: Tenant) -> None:
    """Its tokens go with it. Its history and usage stay, and still count in its ancestors' budgets."""
    if tenant.name == DEFAULT_TENANT:
        raise InUseError("The default tenant always exists; revoke its tokens instead.")
    if children := tx.state.tenant_tree.children(tenant.name):
        raise InUseError(
            f"Tenant {quoted(tenant.name)} is the parent of {quoted(min(children))}; "
            "delete or move its children first."
        )
    if any(booking.tenant == tenant.name for booking in tx.state.bookings()):
        raise InUseError(f"Tenant {quoted(tenant.name)} has reservations, DAGs or banks; end them first.")
    for token_id in tokens.matching(tx, tenant.name):
        tokens.revoke(tx, token_id)
    tx.emit("tenant.deleted", tenant.name, ADMINS)
    tx.delete(tenant)
    for meter in [meter for meter in tx.state.meters.values() if meter.payer == tenant.name]:
        tx.put(replace(meter, heir=tenant.parent))


def _check_limits(tx: Transaction, tenant: Tenant, old: Tenant | None) -> None:
    stated = {
        **tenant.limits,
        "max_priority": tenant.max_priority is not None,
        "parent": tenant.parent,
        "max_queued": tenant.max_queued is not None,
        "max_duration": tenant.max_duration_ms,
    }
    if tenant.name == DEFAULT_TENANT and (loc := next(filter(stated.get, stated), None)):
        raise InvalidRequestError.at(loc, "the default tenant has no limits; create a tenant for the team")
    for field, by_pool in tenant.limits.items():
        for pool in by_pool:
            if pool not in tx.state.pools and not (old and pool in old.limits[field]):
                hint = suggestion(pool, tx.state.pools)
                raise InvalidRequestError.at(f"{field}.{pool}", f"there is no pool {quoted(pool)}{hint}")


def _check_parent(tx: Transaction, tenant: Tenant) -> None:
    if tenant.parent is None:
        return
    tree = tx.state.tenant_tree
    above = tree.path(tenant.parent)
    if tenant.name in above:
        raise InvalidRequestError.at("parent", f"this would make a cycle: {quoted(tenant.name)} under itself")
    if tenant.parent not in tx.state.tenants:
        hint = suggestion(tenant.parent, tx.state.tenants) or "; create it first"
        raise InvalidRequestError.at("parent", f"there is no tenant {quoted(tenant.parent)}{hint}")
    below = max(len(tree.path(name)) for name in tree.subtree(tenant.name)) - len(tree.path(tenant.name))
    if (levels := len(above) + 1 + below) > MOST_LEVELS:
        raise InvalidRequestError.at("parent", f"tenants are at most {MOST_LEVELS} deep; this makes {levels}")
