"""Tokens, and who a caller is."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator
from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.fields import (
    Input,
    InstantText,
    Name,
    Page,
    PositiveDuration,
    Previewed,
    Text,
    User,
    fault,
    reject,
)
from app.engine.caller import Caller
from app.ledger.model import DEFAULT_TENANT
from app.ledger.times import format_instant, instant_or_none
from app.records import access
from app.records.access import Role
from app.service.tokens import Terms


class Token(Previewed):
    """A token, without its secret."""

    id: str
    """What names it in events, and revokes it."""
    name: str | None
    """A note of what it is for."""
    tenant: str
    """The tenant that it acts for."""
    role: Role
    """What it may do."""
    user: str | None
    """The person that it acts for."""
    own_only: bool
    """Whether it may change only that user's bookings."""
    pools: list[str] | None
    """The only pools in which it is an admin; null for all."""
    created_at: InstantText
    """When it was issued."""
    expires_at: InstantText | None
    """When it stops working; null for never. It is listed until it is revoked."""


class IssuedToken(Token):
    """A new token."""

    token: str
    """The secret. It is shown this once."""


class TokenPage(Page):
    """A page of tokens."""

    items: list[Token]
    """Oldest first."""


class TokenRequest(Input):
    """A token to issue."""

    model_config = example({"tenant": "default", "role": "scheduler"})

    tenant: Name = DEFAULT_TENANT
    """The tenant that it acts for."""
    role: Role
    """What it may do."""
    name: Text | None = None
    """A note of what it is for."""
    user: User | None = None
    """The person that it acts for."""
    own_only: StrictBool | None = None
    """Whether it may change only that user's bookings; by default, if it has a `user` and is no admin."""
    pools: Annotated[list[Name], Field(min_length=1, max_length=1_024, fail_fast=True)] | None = None
    """With the role `admin`: it has only these pools' nodes and bookings, and changes no tenant or token."""
    expires_in: PositiveDuration | None = None
    """How long it works; until it is revoked by default."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.own_only and self.user is None:
            reject([fault("give a `user`, whose bookings it may change", "own_only")])
        if self.pools and self.role != "admin":
            reject([fault("only the role `admin` takes this; limit a tenant by its quotas", "pools")])
        return self

    def to_terms(self) -> Terms:
        by_default = self.user is not None and self.role != "admin"
        own_only = by_default if self.own_only is None else self.own_only
        return Terms(
            self.role,
            self.name,
            self.user,
            own_only,
            self.expires_in,
            tuple(sorted(set(self.pools or ()))) or None,
        )


class Identity(TypedDict):
    """Who the caller is."""

    role: Role
    """What it may do."""
    tenant: str
    """The tenant that it acts for; of several, the first by name."""
    tenants: list[str]
    """All its tenants, by name. Only single sign-on gives several."""
    roles: dict[str, Role]
    """Its role in each of them."""
    user: str | None
    """The person that it acts for."""
    own_only: bool
    """Whether it may change only that user's bookings."""
    pools: list[str] | None
    """The only pools in which it is an admin; null for all."""
    authenticated: bool
    """False where Berth runs without tokens, on loopback."""
    now: InstantText
    """The ledger's time."""


def show_token(token: access.Token) -> Token:
    return {
        "id": token.id,
        "name": token.name,
        "tenant": token.tenant,
        "role": token.role,
        "user": token.user,
        "own_only": token.own_only,
        "pools": list(token.pools) if token.pools else None,
        "created_at": format_instant(token.created_ms),
        "expires_at": instant_or_none(token.expires_ms),
    }


def show_identity(caller: Caller, authenticated: bool, now_ms: int) -> Identity:
    return {
        "role": caller.role_in(caller.tenant),
        "tenant": caller.tenant,
        "tenants": list(caller.tenants),
        "roles": {tenant: caller.role_in(tenant) for tenant in caller.tenants},
        "user": caller.user,
        "own_only": caller.own_only,
        "pools": list(caller.pools) if caller.pools else None,
        "authenticated": authenticated,
        "now": format_instant(now_ms),
    }
