"""Berth's own tokens."""

import hashlib
import secrets
from typing import NamedTuple

from app.engine.transaction import ADMINS, Transaction
from app.errors import NotFoundError
from app.records.access import Role, Tenant, Token


class Terms(NamedTuple):
    role: Role
    name: str | None = None
    user: str | None = None
    own_only: bool = False
    lifetime_ms: int | None = None


def issue(tx: Transaction, tenant: Tenant, terms: Terms) -> tuple[Token, str]:
    """The new token's record, and its secret, which is not kept."""
    role, name, user, own_only, lifetime_ms = terms
    expires_ms = lifetime_ms and tx.now_ms + lifetime_ms
    tx.check_horizon("expires_in", expires_ms or 0)
    secret = f"berth_{secrets.token_urlsafe(32)}"
    token = Token(tx.new_id(), digest(secret), tenant.name, role, tx.now_ms, name, user, own_only, expires_ms)
    tx.emit(
        "token.created", token.id, ADMINS, tenant=tenant.name, role=role, **({"user": user} if user else {})
    )
    return tx.put(token), secret


def matching(tx: Transaction, tenant: str | None, user: str | None = None) -> dict[str, Token]:
    tokens = tx.state.all(Token).values()
    return {t.id: t for t in tokens if tenant in (None, t.tenant) and user in (None, t.user)}


def revoke(tx: Transaction, token_id: str) -> Token:
    token = tx.state.all(Token).get(token_id)
    if token is None:
        raise NotFoundError("There is no token with that id; GET /v1/tokens lists the ids.")
    tx.emit("token.revoked", token.id, ADMINS)
    tx.delete(token)
    return token


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
