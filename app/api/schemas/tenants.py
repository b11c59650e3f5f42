"""Tenants and tokens."""

from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field, StrictBool
from typing_extensions import TypedDict

from app.api.schemas.descriptions import documented
from app.api.schemas.fields import (
    Input,
    InstantText,
    LimitAmounts,
    Name,
    Numbers,
    Priority,
    Replacement,
    Text,
)
from app.engine.transaction import Transaction
from app.ledger.amounts import to_numbers
from app.ledger.model import DEFAULT_TENANT
from app.ledger.times import format_instant
from app.records import access
from app.records.access import Role
from app.records.usage import Meter


@documented
class Tenant(TypedDict):
    """A team that shares the cluster."""

    name: str
    """Its name."""
    weight: float
    """Its weight in the queue's fair share."""
    max_priority: int | None
    """The highest priority that it may ask for; null for any."""
    may_borrow: bool
    """Whether its preemptible work is free of its quotas."""
    quotas: dict[str, Numbers]
    """For each pool, the most that it may be granted at any instant."""
    in_use: dict[str, Numbers]
    """For each pool, what it is granted now, borrowed capacity included."""


@documented
class TenantPage(TypedDict):
    """A page of tenants."""

    items: list[Tenant]
    """By name."""
    next: str | None
    """The cursor of the next page; null on the last."""


class TenantInput(Replacement):
    """A tenant's limits."""

    READ_ONLY: ClassVar[frozenset[str]] = frozenset(("name", "in_use"))
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"weight": 2, "quotas": {"default": {"gpu": 16}}}]}
    )

    weight: Annotated[float, Field(ge=0.001, le=1_000_000, strict=True)] = 1
    """Its weight in the queue's fair share."""
    max_priority: Priority | None = 0
    """The highest priority that it may ask for; null for any."""
    may_borrow: StrictBool = True
    """Whether its preemptible work is free of its quotas."""
    quotas: dict[Name, LimitAmounts] | None = None
    """For each pool, the most that it may be granted. Zero forbids; what is not listed is unlimited."""

    def to_tenant(self, name: str) -> access.Tenant:
        unlimited = name == DEFAULT_TENANT and "max_priority" not in self.model_fields_set
        return access.Tenant(
            name, self.weight, None if unlimited else self.max_priority, self.may_borrow, self.quotas or {}
        )


@documented
class Token(TypedDict):
    """A token, without its secret."""

    id: str
    """What names it in events, and revokes it."""
    name: str | None
    """A note of what it is for."""
    tenant: str
    """The tenant that it acts for."""
    role: Role
    """What it may do."""
    created_at: InstantText
    """When it was issued."""


@documented
class IssuedToken(Token):
    """A new token."""

    token: str
    """The secret. It is shown this once."""


@documented
class TokenPage(TypedDict):
    """A page of tokens."""

    items: list[Token]
    """Oldest first."""
    next: str | None
    """The cursor of the next page; null on the last."""


class TokenRequest(Input):
    """A token to issue."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"tenant": "default", "role": "scheduler"}]})

    tenant: Name = DEFAULT_TENANT
    """The tenant that it acts for."""
    role: Role
    """What it may do."""
    name: Text | None = None
    """A note of what it is for."""


@documented
class Identity(TypedDict):
    """Who the caller is."""

    role: Role
    """What it may do."""
    tenant: str
    """The tenant that it acts for."""
    authenticated: bool
    """False where Berth runs without tokens, on loopback."""
    now: InstantText
    """The ledger's time."""


def show_tenant(tx: Transaction, tenant: access.Tenant) -> Tenant:
    meters = filter(None, (tx.state.meters.get(Meter.key_of(tenant.name, pool)) for pool in tx.state.pools))
    return {
        "name": tenant.name,
        "weight": tenant.weight,
        "max_priority": tenant.max_priority,
        "may_borrow": tenant.may_borrow,
        "quotas": {pool: to_numbers(limits.items()) for pool, limits in tenant.quotas.items()},
        "in_use": {
            meter.pool: to_numbers(item for item in meter.level.items() if item[1]) for meter in meters
        },
    }


def show_token(token: access.Token) -> Token:
    created_at = format_instant(token.created_ms)
    return {
        "id": token.id,
        "name": token.name,
        "tenant": token.tenant,
        "role": token.role,
        "created_at": created_at,
    }
