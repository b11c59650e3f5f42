"""Routes for tenants and their tokens."""

from typing import Annotated

from fastapi import Path, Query, Response

from app.api.call import Call, Json
from app.api.guard import READERS, guarded_router
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, page_of_keys
from app.api.problems import conflicts
from app.api.schemas.fields import Name
from app.api.schemas.tenants import (
    Identity,
    IssuedToken,
    Tenant,
    TenantInput,
    TenantPage,
    Token,
    TokenPage,
    TokenRequest,
    show_tenant,
    show_token,
)
from app.engine.transaction import Transaction
from app.ledger.times import format_instant
from app.records import access
from app.service import tenants

router = guarded_router("Tenants and access")
TenantName = Annotated[Name, Path(description="The tenant's name.")]


@router.put(
    "/tenants/{name}", response_model=Tenant, responses={201: {"model": Tenant, "description": "Created."}}
)
async def put_tenant(call: Call, name: TenantName, limits: TenantInput) -> Response:
    """Create a tenant or replace its limits. What it already holds stays, and counts."""
    tenant = limits.to_tenant(name)
    is_new, reply = await call.run(lambda tx: (tenants.put(tx, tenant), show_tenant(tx, tenant)))
    return Json(reply, 201 if is_new else 200)


@router.get("/tenants", response_model=TenantPage, openapi_extra=READERS)
async def list_tenants(call: Call, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Response:
    """List every tenant for an admin, and the caller's own for others."""

    def show(tx: Transaction) -> TenantPage:
        names, following = page_of_keys(filter(tx.caller.sees, tx.state.tenants), cursor, limit)
        return {"items": [show_tenant(tx, tx.state.tenants[name]) for name in names], "next": following}

    return await call.reply(show)


@router.get("/tenants/{name}", response_model=Tenant, openapi_extra=READERS)
async def get_tenant(call: Call, name: TenantName) -> Response:
    """Read a tenant's limits, and what it uses now."""
    return await call.reply(lambda tx: show_tenant(tx, tenants.get(tx, name)))


@router.delete("/tenants/{name}", response_model=Tenant, responses=conflicts("in_use"))
async def delete_tenant(call: Call, name: TenantName) -> Response:
    """Delete a tenant that has no live bookings, and revoke its tokens."""

    def decide(tx: Transaction) -> Tenant:
        tenant = tenants.get(tx, name)
        tenants.delete(tx, tenant)
        return show_tenant(tx, tenant)

    return await call.reply(decide)


@router.post("/tokens", status_code=201, response_model=IssuedToken)
async def create_token(call: Call, request: TokenRequest) -> Response:
    """Issue a token. Only its hash is stored, so the secret is shown once."""
    token, secret = await call.run(
        lambda tx: tenants.issue_token(tx, request.tenant, request.role, request.name)
    )
    return Json(IssuedToken(**show_token(token), token=secret), 201, {"Cache-Control": "no-store"})


@router.get("/tokens", response_model=TokenPage)
async def list_tokens(
    call: Call,
    tenant: Annotated[str | None, Query(description="Only this tenant's.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Response:
    """List the tokens, without their secrets."""

    def show(tx: Transaction) -> TokenPage:
        tokens = tx.state.all(access.Token)
        ids, following = page_of_keys(
            (t.id for t in tokens.values() if tenant in (None, t.tenant)), cursor, limit
        )
        return {"items": [show_token(tokens[token_id]) for token_id in ids], "next": following}

    return await call.reply(show)


@router.delete("/tokens/{id}", response_model=Token)
async def revoke_token(call: Call, id: Annotated[str, Path(description="The token's id.")]) -> Response:
    """Revoke a token, at once and on every replica."""
    return await call.reply(lambda tx: show_token(tenants.revoke_token(tx, id)))


@router.get("/whoami", response_model=Identity, openapi_extra=READERS)
async def get_identity(call: Call) -> Response:
    """Say which role and tenant the caller has."""
    role, tenant, authenticated = call.caller.role, call.caller.tenant, call.settings.admin_token is not None
    return await call.reply(
        lambda tx: Identity(
            role=role, tenant=tenant, authenticated=authenticated, now=format_instant(tx.now_ms)
        )
    )
