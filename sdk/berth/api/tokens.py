"""Tokens, and whom the caller's own stands for."""

from collections.abc import AsyncIterator, Sequence
from typing import Required, TypedDict, Unpack

from berth.api.base import Mode, Noun, listing, operation
from berth.models import Identity, IssuedToken, Token
from berth.times import Duration
from berth.transport import route


class TokenRequest(TypedDict, total=False):
    role: Required[str]
    tenant: str
    name: str | None
    user: str | None
    own_only: bool | None
    pools: Sequence[str] | None
    expires_in: Duration | None


class Tokens(Noun[Mode]):
    @operation
    async def create(
        self, *, idempotency_key: str | None = None, **fields: Unpack[TokenRequest]
    ) -> IssuedToken:
        return IssuedToken(await self._http.book("tokens", fields, idempotency_key))

    @operation
    async def revoke(self, token_id: str, *, dry_run: bool = False, expect: str | None = None) -> Token:
        path = route("tokens", token_id)
        return Token(await self._http.send("DELETE", path, dry_run=dry_run, expect=expect))

    @operation
    async def whoami(self) -> Identity:
        return Identity(await self._http.get("whoami"))

    @listing
    def list(self, *, tenant: str | None = None, user: str | None = None) -> AsyncIterator[Token]:
        return self._pages(Token, "tokens", tenant=tenant, user=user)
