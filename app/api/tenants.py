"""Routes for tenants."""

from typing import Annotated

from fastapi import Path

from app.api import preconditions
from app.api.call import Call, Json
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, page_by_key
from app.api.preconditions import IfMatch, IfNoneMatch, tagged
from app.api.routing import ADMINS_OF_ALL, READERS, Router
from app.api.schemas.etags import etag_of
from app.api.schemas.fields import Name
from app.api.schemas.tenants import Tenant, TenantInput, TenantPage, show_tenant
from app.engine.transaction import Transaction
from app.service import tenants

router = Router("Tenants and access")
TenantName = Annotated[Name, Path(description="The tenant's name.")]


@router.put("/tenants/{name}", ADMINS_OF_ALL, also={201: "Created."})
async def put_tenant(
    call: Call,
    name: TenantName,
    limits: TenantInput,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Json[Tenant]:
    """Create a tenant or replace its limits. What it already holds stays, and counts."""

    def decide(tx: Transaction) -> tuple[Tenant, int]:
        old = tenants.visible(tx).get(name)
        preconditions.check(call, etag_of(old) if old else None)
        tenant = limits.keeping(old, limits.to_tenant(name))
        status = 201 if tenants.put(tx, tenant) else 200
        return show_tenant(tx, tenant), status

    return tagged(*await call.run(decide))


@router.get("/tenants", READERS)
async def list_tenants(call: Call, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Json[TenantPage]:
    """List every tenant for an admin, and the caller's own for others."""

    def show(tx: Transaction) -> TenantPage:
        seen = tenants.visible(tx)
        return page_by_key(seen, cursor, limit, lambda name: show_tenant(tx, seen[name]))

    return await call.reply(show)


@router.get("/tenants/{name}", READERS)
async def get_tenant(call: Call, name: TenantName) -> Json[Tenant]:
    """Read a tenant's limits, and what it uses now."""
    return tagged(await call.run(lambda tx: show_tenant(tx, tenants.get(tx, name))))


@router.delete("/tenants/{name}", ADMINS_OF_ALL, conflicts=["in_use"])
async def delete_tenant(call: Call, name: TenantName, if_match: IfMatch = None) -> Json[Tenant]:
    """Delete a tenant that has no children and no live bookings, and revoke its tokens."""

    def decide(tx: Transaction) -> Tenant:
        tenant = tenants.get(tx, name)
        reply = show_tenant(tx, tenant)
        preconditions.check(call, reply["etag"])
        tenants.delete(tx, tenant)
        return reply

    return await call.reply(decide)
