"""The configuration as one document. Each entry is the body of its own PUT, so it gains what that gains."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from typing_extensions import TypedDict

from app.api.schemas.banks import SliceBankInput, show_bank
from app.api.schemas.cards import Cards, show_card
from app.api.schemas.fields import CapacityChanges, Input, LabelKey, Name, Previewed, Text
from app.api.schemas.nodes import Taints, to_taints
from app.api.schemas.pools import PoolInput, show_pool
from app.api.schemas.tenants import TenantInput, show_tenant
from app.engine.transaction import Transaction
from app.ledger.amounts import to_numbers
from app.ledger.model import DEFAULT_TENANT, NodeState
from app.records.access import Tenant
from app.records.cluster import Node, Overrides
from app.service import configuration
from app.service.banks import terms

T = TypeVar("T")
Entry = dict[str, Any]
Section = Literal["pools", "tenants", "banks", "nodes"]
_MayBeBlank = Annotated[T, BeforeValidator(lambda given: {} if given is None else given)]
"""In YAML, a key with nothing under it is null."""


class Configuration(TypedDict):
    """All that admins set, by name. It can be sent back as it is."""

    pools: dict[str, Entry]
    """Each pool's policy."""
    tenants: dict[str, Entry]
    """Each tenant's limits."""
    banks: dict[str, Entry]
    """Each bank's terms."""
    nodes: dict[str, Entry]
    """What operators have set on nodes. What agents and imports declare is not here."""


class ConfigurationChange(TypedDict):
    """One entry that differs."""

    section: Section
    """What kind of thing it is."""
    name: str
    """Its name."""
    before: Entry | None
    """Null if it is new."""
    after: Entry | None
    """Null if it is deleted."""


class ConfigurationChanges(Previewed):
    """What a configuration changed, or in a dry run would change."""

    changes: list[ConfigurationChange]
    """By section and name."""
    moved: list[str]
    """The ids of the bookings that the nodes' settings placed anew."""
    degraded: list[str]
    """The ids of those that they left without room."""
    warnings: list[str]
    """What will not have the effect that its author expects."""


class NodeSettings(Input):
    """All that operators set on a node, over what is declared about it."""

    pool: Name | None = None
    """Needed for a node that has not registered. It is then listed as down until it does."""
    state: NodeState | None = None
    """If left out, heartbeats and imports decide; but without `prune`, a node set to `down` stays so."""
    labels: Annotated[dict[LabelKey, Text | None], Field(max_length=1_024)] | None = None
    """Laid over the declared labels; a null value hides one."""
    taints: Taints | None = None
    """In place of the declared taints."""
    capacity: CapacityChanges | None = None
    """Laid over the declared capacity; zero hides a resource."""
    gpus: Cards | None = None
    """Fields that are laid over each card's, by index."""

    def to_settings(self) -> configuration.NodeSettings:
        taints = None if self.taints is None else to_taints(self.taints)
        cards = tuple(card.to_override() for card in self.gpus or ())
        overrides = Overrides(self.state, self.labels or {}, self.capacity or {}, taints, cards)
        return configuration.NodeSettings(self.pool, overrides)


class ConfigurationInput(BaseModel):
    """All that admins set, by name. A field that an entry leaves out takes its default."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        json_schema_extra={
            "examples": [
                {"pools": {"gpu": {}}, "tenants": {"vision": {"weight": 2}}, "banks": {}, "nodes": {}}
            ]
        },
    )

    pools: _MayBeBlank[dict[Name, _MayBeBlank[PoolInput]]] = {}
    """Each pool's policy."""
    tenants: _MayBeBlank[dict[Name, _MayBeBlank[TenantInput]]] = {}
    """Each tenant's limits, in any order."""
    banks: _MayBeBlank[dict[Name, SliceBankInput]] = {}
    """Each bank's terms."""
    nodes: _MayBeBlank[dict[Name, _MayBeBlank[NodeSettings]]] = {}
    """Operators' settings of nodes."""

    def to_configuration(self) -> configuration.Configuration:
        return configuration.Configuration(
            {name: pool.to_policy() for name, pool in self.pools.items()},
            {name: tenant.to_tenant(name) for name, tenant in self.tenants.items()},
            {name: bank.to_bank(name, bank.tenant or DEFAULT_TENANT) for name, bank in self.banks.items()},
            {name: node.to_settings() for name, node in self.nodes.items()},
        )


def show_configuration(tx: Transaction) -> Configuration:
    state = tx.state
    return {
        "pools": {name: _settable(PoolInput, show_pool(tx, name)) for name in sorted(state.pools)},
        "tenants": {name: _tenant_entry(tx, tenant) for name, tenant in sorted(state.tenants.items())},
        "banks": {
            name: _settable(SliceBankInput, show_bank(tx, bank))
            for name, bank in sorted(terms.visible(tx).items())
        },
        "nodes": {name: entry for name, node in sorted(state.nodes.items()) if (entry := _node_entry(node))},
    }


def differences(before: Configuration, after: Configuration) -> list[ConfigurationChange]:
    sections: tuple[Section, ...] = "pools", "tenants", "banks", "nodes"
    return [
        {
            "section": section,
            "name": name,
            "before": before[section].get(name),
            "after": after[section].get(name),
        }
        for section in sections
        for name in sorted(before[section].keys() | after[section].keys())
        if before[section].get(name) != after[section].get(name)
    ]


def _settable(body_type: type[BaseModel], reply: Mapping[str, Any]) -> Entry:
    """The fields of a reply that its PUT takes, less the empty ones that are so by default."""
    return {
        name: _in_order(reply[name])
        for name, field in body_type.model_fields.items()
        if field.default is not None or reply[name] not in (None, {}, [])
    }


def _tenant_entry(tx: Transaction, tenant: Tenant) -> Entry:
    """A limit in a pool that has been deleted binds nothing, and could not be set again."""
    reply: Entry = dict(show_tenant(tx, tenant))
    for field in tenant.limits:
        reply[field] = {pool: limits for pool, limits in reply[field].items() if pool in tx.state.pools}
    return _settable(TenantInput, reply)


def _node_entry(node: Node) -> Entry:
    """Empty if nothing is set."""
    overrides = node.overrides
    cards = [
        {name: value for name, value in show_card(one.values).items() if name in one.fields}
        for one in overrides.cards
    ]
    entry: Entry = {
        "state": overrides.stated,
        "labels": overrides.labels or None,
        "taints": overrides.taints and [{"key": one.key, "value": one.value} for one in overrides.taints],
        "capacity": to_numbers(overrides.capacity.items()) or None,
        "gpus": cards if any(cards) else None,
    }
    stated = {name: _in_order(value) for name, value in entry.items() if value is not None}
    return {"pool": node.pool, **stated} if stated or node.is_placeholder else {}


def _in_order(value: Any) -> Any:
    """Keys are sorted, so that the text does not depend on the order of past changes."""
    if isinstance(value, dict):
        return {key: _in_order(item) for key, item in sorted(value.items())}
    return list(map(_in_order, value)) if isinstance(value, list | tuple) else value
