"""Tenants."""

from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field, StrictBool
from typing_extensions import TypedDict

from app.api.schemas.descriptions import documented
from app.api.schemas.fields import (
    LabelKey,
    LimitAmounts,
    Name,
    Numbers,
    Priority,
    Replacement,
)
from app.engine.transaction import Transaction
from app.ledger.amounts import to_numbers
from app.ledger.model import DEFAULT_TENANT
from app.records import access
from app.records.access import GroupRole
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
    oidc_groups: dict[str, GroupRole]
    """The groups of the sign-on issuer whose members are its schedulers or viewers."""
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
    KEPT: ClassVar[dict[str, tuple[str, ...]]] = {"oidc_groups": ("oidc_groups",)}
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
    oidc_groups: Annotated[dict[LabelKey, GroupRole], Field(max_length=1_024)] | None = None
    """Groups of the sign-on issuer, and their role here. Their schedulers change only their own bookings."""

    def to_tenant(self, name: str) -> access.Tenant:
        unlimited = name == DEFAULT_TENANT and "max_priority" not in self.model_fields_set
        return access.Tenant(
            name,
            self.weight,
            None if unlimited else self.max_priority,
            self.may_borrow,
            self.quotas or {},
            oidc_groups=self.oidc_groups or {},
        )


def show_tenant(tx: Transaction, tenant: access.Tenant) -> Tenant:
    meters = filter(None, (tx.state.meters.get(Meter.key_of(tenant.name, pool)) for pool in tx.state.pools))
    return {
        "name": tenant.name,
        "weight": tenant.weight,
        "max_priority": tenant.max_priority,
        "may_borrow": tenant.may_borrow,
        "quotas": {pool: to_numbers(limits.items()) for pool, limits in tenant.quotas.items()},
        "oidc_groups": tenant.oidc_groups,
        "in_use": {
            meter.pool: to_numbers(item for item in meter.level.items() if item[1]) for meter in meters
        },
    }
