"""Nodes, and changes to them."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, NotRequired, Self

from pydantic import Field, model_validator
from typing_extensions import TypedDict

from app.api.schemas.bounds import ITEM_BY_ITEM
from app.api.schemas.cards import Card, Cards, show_card
from app.api.schemas.descriptions import example
from app.api.schemas.etags import Tagged, etag_of
from app.api.schemas.fields import (
    CapacityAmounts,
    CapacityChanges,
    Figure,
    Input,
    InstantText,
    LabelKey,
    Labels,
    Name,
    Numbers,
    Page,
    PositiveDuration,
    Previewed,
    Replacement,
    Text,
    fault,
    reject,
)
from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.ledger import model
from app.ledger.amounts import CARD, GPU, Amounts, to_numbers
from app.ledger.model import DEFAULT_POOL, NodeSpec, NodeState
from app.ledger.readings import read_node
from app.ledger.times import format_instant, seconds_or_none
from app.records import cluster
from app.service import cards, nodes


class Taint(TypedDict):
    """A mark that keeps off all work that does not tolerate it."""

    key: str
    """What a toleration names."""
    value: str | None
    """What a toleration may also name."""


class Node(Tagged, Previewed):
    """A machine, and what it has free."""

    id: str | None
    """Stable for the node's life. Null for a new node in a dry run."""
    name: str
    """Its identity, across all pools."""
    pool: str
    """The pool that it is in."""
    state: NodeState
    """Only a ready node takes new work."""
    address: str | None
    """Where schedulers reach it."""
    machine_id: str | None
    """What tells it from another machine of the same name."""
    has_agent: bool
    """Whether it belongs to an agent, so that no other agent and no import can change it."""
    heartbeat_timeout: Figure | None
    """How many seconds of silence make it `down`."""
    last_heartbeat: InstantText | None
    """When it was last heard from, if it has a timeout, moved on by any downtime of Berth since."""
    capacity: Numbers
    """What it has. `gpu_memory` is the size of each card, or of the largest."""
    gpus: list[Card] | None
    """Its cards, by index; null where it lists none, and is one island of equal cards."""
    labels: dict[str, str]
    """What selectors match."""
    taints: list[Taint]
    """What work must tolerate."""
    free: Numbers
    """Whole slices less what is held; below zero if overcommitted. `gpu_memory` is the most on one card."""
    share: dict[str, float]
    """What is held over what it has, with bandwidth as one `membw`."""
    gpu_free: list[Figure]
    """Each card's free share; 0 for one that is not usable or that has MIG instances."""
    silent: bool
    """Whether it has missed its heartbeats. Running work there is then lost, even while it drains."""
    overcommitted: bool
    """Whether it has shrunk below what it holds."""


class PatchedNode(Node):
    """A node after a change, and what became of its bookings."""

    moved: list[str]
    """The ids of the bookings that were placed anew."""
    changed_cards: list[str]
    """Those of `moved` that stay on their nodes, and only take other cards."""
    degraded: list[str]
    """The ids of the bookings that now lack room."""


class Heartbeat(TypedDict):
    """The answer to a heartbeat."""

    name: str
    """The node's name."""
    state: NodeState
    """Its state now."""
    gpus: NotRequired[list[Card]]
    """With `cards`: its cards as they were declared, without what an operator has set."""
    gpus_booked: NotRequired[list[int]]
    """With `cards`: the indexes of those that a booking has now, whole or in part."""


class NodePage(Page):
    """A page of nodes."""

    items: list[Node]
    """By name."""


class NodeChanges(Previewed):
    """What a change to many nodes did, or in a dry run would do."""

    created: list[str]
    """The nodes that are new."""
    updated: list[str]
    """The nodes that changed."""
    unchanged: list[str]
    """The nodes that were already so."""
    missing: list[str]
    """The nodes of the pool that an imported inventory lacks."""
    drained: list[str]
    """Those of `missing` that the import drains."""
    moved: list[str]
    """The ids of the bookings that were placed anew."""
    degraded: list[str]
    """The ids of the bookings that now lack room."""
    warnings: list[str]
    """What an imported file asked for that will not have the effect that its author expects."""


class TaintInput(Input):
    """A mark that keeps off all work that does not tolerate it."""

    key: LabelKey
    """What a toleration names."""
    value: Text | None = None
    """What a toleration may also name."""


Taints = Annotated[list[TaintInput], Field(max_length=256)]


class NodeInput(Replacement):
    """A node as its owner declares it."""

    REPLY = PatchedNode
    model_config = example({"capacity": {"cpu": 64, "memory": "512Gi", "gpu": 8}})

    capacity: CapacityAmounts
    """What it has. `gpu_memory` is the size of each card that states none."""
    gpus: Cards | None = None
    """Its cards, by index. If left out, the list stays while `capacity.gpu` agrees; null clears it."""
    pool: Name = DEFAULT_POOL
    """The pool that it joins."""
    address: Text | None = None
    """Where schedulers reach it. Berth never connects to it."""
    machine_id: Text | None = None
    """Guards the name: another machine cannot take it while it has bookings."""
    heartbeat_timeout: PositiveDuration | None = None
    """It is `down` after this long without a heartbeat; never by default."""
    labels: Labels | None = None
    """What selectors match."""
    taints: Taints | None = None
    """What work must tolerate."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_card_count(self.capacity, self.gpus)
        return self

    def to_spec(self, name: str) -> NodeSpec:
        says_nothing = "gpus" not in self.model_fields_set
        return NodeSpec(
            name,
            {resource: units for resource, units in self.capacity.items() if units},
            self.labels or {},
            to_taints(self.taints),
            pool=self.pool,
            address=self.address,
            machine_id=self.machine_id,
            heartbeat_timeout_ms=self.heartbeat_timeout,
            cards=None if says_nothing else tuple(card.to_card() for card in self.gpus or ()),
        )


class NamedNodeInput(NodeInput):
    """A node and its name."""

    model_config = example({"name": "cpu-01", "capacity": {"cpu": 64}})

    name: Name
    """Its identity, across all pools."""


class NodeRegistration(Input):
    """Nodes to register, all or none."""

    COUNTED: ClassVar[dict[str, str]] = {"nodes": "max_registration_nodes"}

    nodes: Annotated[list[NamedNodeInput], ITEM_BY_ITEM]
    """Each name once."""


class HandOver(Input):
    """Why a node should have another agent. An admin need give no reason."""

    model_config = example({})

    service_account_token: Annotated[str, Field(max_length=16_384, examples=["eyJhbGci…"])] | None = None
    """From an agent: the token, for the audience `berth`, of its Kubernetes pod on that node."""


class NodePatch(Input):
    """What an operator sets. It outlasts imports and agents. Absent keeps, and null clears."""

    model_config = example({"state": "draining"})

    state: NodeState | None = None
    """Null goes back to what heartbeats and imports say."""
    labels: Annotated[dict[LabelKey, Text | None], Field(max_length=1_024)] | None = None
    """Merged into the labels; a null value removes one."""
    taints: Taints | None = None
    """Replaces the taints."""
    capacity: CapacityChanges | None = None
    """Merged into the capacity; a null amount removes one. Null goes back to what was declared."""
    gpus: Cards | None = None
    """An entry for each card, whose fields are merged into that card. Null goes back to what was declared."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_card_count(self.capacity or {}, self.gpus)
        return self

    def to_patch(self) -> nodes.Patch:
        given, patch = self.model_fields_set, nodes.Patch()
        if "state" in given:
            patch["state"] = self.state
        if "labels" in given:
            patch["labels"] = self.labels
        if "taints" in given:
            patch["taints"] = to_taints(self.taints)
        if "capacity" in given:
            patch["capacity"] = self.capacity
        if "gpus" in given:
            patch["cards"] = None if self.gpus is None else [card.to_override() for card in self.gpus]
        return patch


def _check_card_count(capacity: Amounts, gpus: Cards | None) -> None:
    if gpus is not None and capacity.get(GPU, len(gpus) * CARD) != len(gpus) * CARD:
        reject(
            [fault(f"`gpus` lists {len(gpus)} cards; give that number, or leave this out", "capacity", GPU)]
        )


def to_taints(taints: list[TaintInput] | None) -> tuple[model.Taint, ...]:
    return tuple(model.Taint(taint.key, taint.value) for taint in taints or ())


def show_node(tx: Transaction, node: cluster.Node, at_ms: int | None = None) -> Node:
    spec, ledger = node.spec, tx.ledger(node.pool)
    reading = read_node(ledger, spec.name, max(at_ms or 0, tx.now_ms))
    heard = format_instant(min(tx.state.uptime.instant(node.heard_ms), tx.now_ms))
    return {
        "id": node.id,
        "name": spec.name,
        "pool": spec.pool,
        "state": spec.state,
        "address": spec.address,
        "machine_id": spec.machine_id,
        "has_agent": node.agent is not None,
        "heartbeat_timeout": seconds_or_none(spec.heartbeat_timeout_ms),
        "last_heartbeat": heard if spec.heartbeat_timeout_ms else None,
        "capacity": to_numbers(spec.capacity.items()),
        "gpus": [show_card(card) for card in spec.cards] if spec.cards else None,
        "labels": spec.labels,
        "taints": [{"key": taint.key, "value": taint.value} for taint in spec.taints],
        "free": reading.free,
        "share": reading.share,
        "gpu_free": reading.gpu_free,
        "silent": node.silent,
        "overcommitted": ledger.overcommitted(spec.name),
        "etag": node_etag(node),
    }


def node_etag(node: cluster.Node) -> str:
    return etag_of(node.declared, node.overrides)


def show_heartbeat(tx: Transaction, node: cluster.Node, *, with_cards: bool) -> Heartbeat:
    reply = Heartbeat(name=node.key, state=node.spec.state)
    if with_cards:
        reply["gpus"] = [show_card(card) for card in cards.spelled_out(node.declared)]
        reply["gpus_booked"] = cards.booked(tx, node)
    return reply


def show_changes(caller: Caller, report: nodes.Report, warnings: Sequence[str] = ()) -> NodeChanges:
    moved, degraded = (
        sorted({booking.topic for booking in bookings if caller.sees(booking.tenant)})
        for bookings in (report.moved, report.degraded)
    )
    return {
        "created": report.created,
        "updated": report.updated,
        "unchanged": report.unchanged,
        "missing": report.missing,
        "drained": report.drained,
        "moved": moved,
        "degraded": degraded,
        "warnings": [*warnings, *report.skipped.values()],
    }
