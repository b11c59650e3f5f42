"""Routes for tokens."""

from typing import Annotated

from fastapi import Path

from app.api.call import REPLAYED, Call, IdempotencyKey, Json
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, OfTenant, OfUser, page_by_key
from app.api.previews import DryRun, Expect, Expectation, exactly
from app.api.routing import ADMINS_OF_ALL, READERS, Router
from app.api.schemas.tokens import (
    Identity,
    IssuedToken,
    Token,
    TokenPage,
    TokenRequest,
    show_identity,
    show_token,
)
from app.engine.transaction import Transaction
from app.records import access
from app.service import tenants, tokens

router = Router("Tenants and access")


@router.post("/tokens", ADMINS_OF_ALL, status_code=201, conflicts=["invalid_state"])
async def create_token(
    call: Call, request: TokenRequest, idempotency_key: IdempotencyKey = None
) -> Json[IssuedToken]:
    """Issue a token. Only its hash is stored, so the secret is shown once, and to a retry with its key."""
    key = call.idempotency_key(idempotency_key)

    def decide(tx: Transaction) -> tuple[access.Token, str, bool]:
        tenant, terms = tenants.get(tx, request.tenant), request.to_terms()
        if key is None:
            return *tokens.issue(tx, tenant, terms), False
        return tokens.issue_once(tx, tenant, terms, key, call.headers.get("authorization", ""))

    token, secret, replayed = await call.run(decide)
    headers = {"Cache-Control": "no-store"} | (REPLAYED if replayed else {})
    return Json(IssuedToken(**show_token(token), token=secret), 201, headers)


@router.get("/tokens", ADMINS_OF_ALL)
async def list_tokens(
    call: Call,
    tenant: OfTenant = None,
    user: OfUser = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Json[TokenPage]:
    """List the tokens, without their secrets."""
    found = await call.run(lambda tx: tokens.matching(tx, tenant, user))
    return Json(page_by_key(found, cursor, limit, lambda key: show_token(found[key])))


@router.delete("/tokens/{id}", ADMINS_OF_ALL)
async def revoke_token(
    call: Call,
    id: Annotated[str, Path(description="The token's id.")],
    dry_run: DryRun = False,
    expect: Expect = None,
) -> Json[Token]:
    """Revoke a token, at once and on every replica."""

    def decide(tx: Transaction) -> Token:
        with tx.trial(dry_run):
            return Expectation(expect, dry_run).settle(show_token(tokens.revoke(tx, id)), exactly(id))

    return await call.reply(decide)


@router.get("/whoami", READERS)
async def get_identity(call: Call) -> Json[Identity]:
    """Say which user, role and tenants the caller has."""
    return await call.reply(lambda tx: show_identity(call.caller, call.settings.authenticates, tx.now_ms))
