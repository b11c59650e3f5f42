"""Tenants."""

from typing import Annotated, ClassVar

from pydantic import Field, StrictBool
from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.etags import Tagged, etag_of
from app.api.schemas.fields import (
    Figure,
    LabelKey,
    LimitAmounts,
    Name,
    Numbers,
    Page,
    PositiveDuration,
    Priority,
    Replacement,
)
from app.engine.shares import Party
from app.engine.transaction import Transaction
from app.ledger.amounts import Amounts, Number, to_number, to_numbers
from app.ledger.model import DEFAULT_TENANT, Period
from app.ledger.times import HOUR, seconds_or_none
from app.records import access
from app.records.access import GroupRole
from app.service import tenants
from app.service.tenant_warnings import warnings


class EffectiveLimit(TypedDict):
    """A limit that binds a tenant: its own, or a lower one from above."""

    field: str
    """The field that sets it, such as `quotas` or `budgets`."""
    pool: str
    """The pool that it is in."""
    resource: str
    """What it limits."""
    limit: Figure
    """In the unit of that field."""
    period: Period | None
    """That of a budget."""
    tenant: str
    """The tenant that has it."""


class Tenant(Tagged):
    """A team or a department that shares the cluster. Its limits bind it and all beneath it."""

    name: str
    """Its name."""
    parent: str | None
    """The tenant above it."""
    weight: float
    """Its weight in the queue's fair share."""
    max_priority: int | None
    """The highest priority that it may ask for; null for any."""
    may_borrow: bool
    """Whether its preemptible work is free of its quotas."""
    quotas: dict[str, Numbers]
    """For each pool, the most that it may be granted at any instant."""
    user_quotas: dict[str, Numbers]
    """For each pool, the most that each user may be granted at any instant."""
    budgets: dict[str, Numbers]
    """For each pool, the resource-hours that it may use in each period."""
    budget_period: Period
    """The calendar period of its budgets, in UTC."""
    borrow_limits: dict[str, Numbers]
    """For each pool, the most by which preemptible work may take it past its quota."""
    max_queued: int | None
    """The most requests that each of its users may have waiting; null for any number."""
    max_duration: Figure | None
    """The most seconds that a reservation or a task may hold; null for the pool's limit alone."""
    oidc_groups: dict[str, GroupRole]
    """The groups of the sign-on issuer whose members are its schedulers or viewers."""
    effective_limits: list[EffectiveLimit]
    """For each kind of limit, pool and resource: the lowest of its own and its ancestors'."""
    in_use: dict[str, Numbers]
    """For each pool, what it and all beneath it are granted now, borrowed capacity included."""
    borrowed: dict[str, Numbers]
    """The part of `in_use` that is preemptible, and so counts against no quota, even where one has room."""
    budget_left: dict[str, Numbers]
    """Resource-hours neither used nor booked in this period: the least of its own and its ancestors'."""
    share: dict[str, float]
    """For each pool, the part that it and all beneath it have used lately and hold now, over its weight."""
    user_shares: dict[str, dict[str, float]]
    """For each pool, the same for each of its own users. In a queue the lowest share goes first."""
    warnings: list[str]
    """What its limits say that will not have the effect that one might expect."""


class TenantPage(Page):
    """A page of tenants."""

    items: list[Tenant]
    """By name."""


class TenantInput(Replacement):
    """A tenant's limits. All but `weight`, `max_priority`, `may_borrow` and `quotas` stay if left out."""

    REPLY = Tenant
    KEPT: ClassVar[dict[str, tuple[str, ...]]] = {
        field: (field,)
        for field in (
            "parent",
            "user_quotas",
            "budgets",
            "budget_period",
            "oidc_groups",
            "borrow_limits",
            "max_queued",
        )
    } | {"max_duration": ("max_duration_ms",)}
    model_config = example({"weight": 2, "quotas": {"default": {"gpu": 16}}})

    weight: Annotated[float, Field(ge=0.001, le=1_000_000, strict=True)] = 1.0
    """Its weight in the queue's fair share."""
    max_priority: Priority | None = 0
    """The highest priority that it may ask for; null for any."""
    may_borrow: StrictBool = True
    """Whether its preemptible work is free of its quotas."""
    quotas: dict[Name, LimitAmounts] | None = None
    """For each pool, the most that it may be granted. Zero forbids; what is not listed is unlimited."""
    parent: Name | None = None
    """The tenant above it, whose limits bind it too. The tree is at most 8 deep."""
    user_quotas: dict[Name, LimitAmounts] | None = None
    """For each pool, the most that each user may be granted. Bookings with no user are outside it."""
    budgets: dict[Name, LimitAmounts] | None = None
    """For each pool, the resource-hours that may be used and booked in each period."""
    budget_period: Period | None = None
    """The calendar period of the budgets, in UTC; `month` by default. A week begins on Monday."""
    borrow_limits: dict[Name, LimitAmounts] | None = None
    """For each pool, how far new preemptible work may take it past its quota; unlimited by default."""
    max_queued: Annotated[int, Field(ge=0, le=10**9, strict=True)] | None = None
    """The most requests that each user may have waiting, here and in each tenant beneath it."""
    max_duration: PositiveDuration | None = None
    """As the pool's. The shorter binds."""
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
            parent=self.parent,
            user_quotas=self.user_quotas or {},
            budgets=self.budgets or {},
            budget_period=self.budget_period or "month",
            borrow_limits=self.borrow_limits or {},
            max_queued=self.max_queued,
            max_duration_ms=self.max_duration,
        )


def show_tenant(tx: Transaction, tenant: access.Tenant) -> Tenant:
    etag, tenant = etag_of(tenant), tenants.in_reach(tx, tenant)
    in_use, borrowed, budget_left = tenants.status(tx, tenant.name)
    pools = list(filter(tx.caller.reaches, tx.state.pools))
    return {
        "name": tenant.name,
        "parent": tenant.parent,
        "weight": tenant.weight,
        "max_priority": tenant.max_priority,
        "may_borrow": tenant.may_borrow,
        "quotas": _by_pool(tenant.quotas),
        "user_quotas": _by_pool(tenant.user_quotas),
        "budgets": _by_pool(tenant.budgets),
        "budget_period": tenant.budget_period,
        "borrow_limits": _by_pool(tenant.borrow_limits),
        "max_queued": tenant.max_queued,
        "max_duration": seconds_or_none(tenant.max_duration_ms),
        "oidc_groups": tenant.oidc_groups,
        "effective_limits": [
            {
                "field": field,
                "pool": pool,
                "resource": resource,
                "limit": to_number(resource, units),
                "period": period,
                "tenant": whose,
            }
            for field, pool, resource, units, period, whose in tenants.effective_limits(tx, tenant)
        ],
        "in_use": _by_pool(in_use),
        "borrowed": _by_pool(borrowed),
        "budget_left": {
            pool: {resource: to_hours(resource, amount) for resource, amount in left.items()}
            for pool, left in budget_left.items()
        },
        "share": {pool: tenants.share(tx, pool, Party(tenant.name)) for pool in pools},
        "user_shares": {pool: tenants.user_shares(tx, pool, tenant.name) for pool in pools},
        "warnings": warnings(tx, tenant),
        "etag": etag,
    }


def to_hours(resource: str, amount: int) -> Number:
    """Base units times milliseconds as resource-hours."""
    return to_number(resource, amount) / HOUR if amount % HOUR else to_number(resource, amount // HOUR)


def _by_pool(amounts: dict[str, Amounts]) -> dict[str, Numbers]:
    return {pool: to_numbers(some.items()) for pool, some in amounts.items()}
