"""Pools and nodes."""

from typing import ClassVar

from msgspec import field
from msgspec.structs import replace

from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.cards import with_cards
from app.ledger.model import Card, NodeSpec, NodeState, Policy, Taint, Value
from app.ledger.times import FOREVER
from app.records.base import Due, Record, Uptime
from app.scheduler.scoring.workload import Workload

DEFAULT_POLICY = Policy(max_grace_ms=30_000)
"""A new pool's. A field's own default is left out of what is stored, so it cannot change."""


class BridgeReport(Value, frozen=True):
    """The last word of what keeps a pool in step with an outside scheduler."""

    scheduler: str
    at_ms: int
    trouble: str | None = None


class Pool(Record, frozen=True):
    KIND: ClassVar[str] = "pool"

    name: str
    policy: Policy = Policy()
    bridge: BridgeReport | None = None

    @property
    def key(self) -> str:
        return self.name


class PoolWorkload(Record, frozen=True):
    KIND: ClassVar[str] = "workload"

    pool: str
    workload: Workload

    @property
    def key(self) -> str:
        return self.pool


class CardOverride(Value, frozen=True):
    """The fields of one card that an operator has set, and a card that has their values."""

    fields: tuple[str, ...]
    values: Card

    def applied_to(self, card: Card) -> Card:
        card = replace(card, **{name: getattr(self.values, name) for name in self.fields})
        return replace(card, reason=None) if card.usable and "usable" in self.fields else card


class Overrides(Value, frozen=True):
    """What an operator has set on a node. It outlasts whatever an import or an agent declares."""

    state: NodeState | None = None
    labels: dict[str, str | None] = {}
    capacity: Amounts = {}
    taints: tuple[Taint, ...] | None = None
    cards: tuple[CardOverride, ...] = ()
    drain_pending: bool = False
    """It is down during a drain: if it comes back it is draining, and the drain's end does not revive it."""

    @property
    def stated(self) -> NodeState | None:
        return "draining" if self.drain_pending and self.state != "down" else self.state

    @property
    def in_drain(self) -> bool:
        return self.drain_pending or self.state == "draining"


class Node(Record, frozen=True):
    KIND: ClassVar[str] = "node"

    id: str
    declared: NodeSpec
    heard_ms: int
    """The uptime at its last heartbeat."""
    overrides: Overrides = Overrides()
    silent: bool = False
    watched_ms: int = 0
    """The uptime at which an operator last had its heartbeat timeout begin again."""
    relocates_at_ms: int | None = field(default=None, name="unanswered_until_ms")
    """While some of its bookings have yet to answer a change: when its timer goes on with them."""
    is_placeholder: bool = False
    """It has not registered. A configuration has settings for it, which wait here."""
    agent: str | None = None
    """The digest of the key of the agent that it belongs to."""
    former_agent: str | None = None
    """That of the agent from which it was taken, and which cannot take it back."""

    @property
    def key(self) -> str:
        return self.declared.name

    @property
    def pool(self) -> str:
        return self.declared.pool

    @property
    def spec(self) -> NodeSpec:
        """The node as the ledger sees it."""
        declared, overrides = self.declared, self.overrides
        if self.is_placeholder:
            return replace(declared, state="down")
        if overrides == _NO_OVERRIDES and not self.silent:
            return declared
        state = overrides.state or declared.state
        if overrides.drain_pending and state == "ready":
            state = "draining"
        if self.silent and overrides.state != "draining":
            state = "down"
        spec = replace(
            declared,
            state=state,
            labels={
                k: value for k, value in (declared.labels | overrides.labels).items() if value is not None
            },
            capacity={k: units for k, units in (declared.capacity | overrides.capacity).items() if units},
            taints=declared.taints if overrides.taints is None else overrides.taints,
        )
        if not (declared.cards or overrides.cards):
            return spec
        # The number of cards may be overridden too, which cuts the list short or adds plain cards.
        count, former = spec.capacity.get(GPU, 0) // CARD, declared.cards or ()
        cards = [*former, *[Card()] * (count - len(former))][:count]
        for index, override in enumerate(overrides.cards[:count]):
            cards[index] = override.applied_to(cards[index])
        return with_cards(spec, cards, former)

    @property
    def is_lost(self) -> bool:
        """Whether nothing is known of the work that runs there: it is down, or silent while it drains."""
        return self.silent or self.spec.state == "down"

    def describes_the_same(self, other: "Node") -> bool:
        """As after a heartbeat. This is quicker than to compare the specs."""
        mine = self.declared, self.overrides, self.silent, self.is_placeholder
        return mine == (other.declared, other.overrides, other.silent, other.is_placeholder)

    def due(self, uptime: Uptime) -> Due | None:
        at_ms = min(self.falls_silent_ms(uptime), self.relocates_at_ms or FOREVER)
        return Due(at_ms) if at_ms < FOREVER else None

    def falls_silent_ms(self, uptime: Uptime) -> int:
        timeout_ms = self.declared.heartbeat_timeout_ms
        if timeout_ms is None or self.silent:
            return FOREVER
        return uptime.instant(max(self.heard_ms, self.watched_ms) + timeout_ms)


_NO_OVERRIDES = Overrides()
