"""From an Authorization header to a caller."""

import base64
import hmac
from contextlib import suppress

from app.engine.caller import ADMIN, Caller
from app.engine.writer import Writer
from app.errors import UnauthenticatedError
from app.ledger.times import FOREVER
from app.service import tokens


async def authenticate(writer: Writer, header: str | None) -> Caller:
    """A token found in memory is checked again under the lock, so a revocation holds at once everywhere."""
    admin_token = writer.engine.settings.admin_token
    if admin_token is None:
        return ADMIN
    secret = _secret(header or "")
    if not secret:
        raise UnauthenticatedError("Send a token in the header `Authorization: Bearer TOKEN`.")
    if hmac.compare_digest(secret.encode(), admin_token.get_secret_value().encode()):
        return ADMIN
    digest, state = tokens.digest(secret), writer.engine.state
    token = state and state.tokens_by_digest.get(digest)
    token = token or await writer.run(
        lambda tx: tx.state.tokens_by_digest.get(digest)
    )  # new on another replica?
    if token is None:
        raise UnauthenticatedError("This token is unknown or revoked; ask an admin for a new one.")
    expires_ms = token.expires_ms or FOREVER
    if expires_ms <= writer.engine.clock():
        raise UnauthenticatedError("This token has expired; ask an admin for a new one.")
    return Caller(
        f"token:{token.id}", token.role, token.tenant, token.id, token.user, token.own_only, expires_ms
    )


def _secret(header: str) -> str:
    """kube-scheduler can carry a token only in its URL, from where it arrives as Basic authentication."""
    scheme, _, credentials = header.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credentials).decode().partition(":")
            return password or user
    return credentials.strip() if scheme.lower() == "bearer" else ""
