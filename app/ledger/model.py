"""What the ledger is told: nodes, what is asked of them, and what was granted. All immutable."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from app.ledger.amounts import GPU, Amounts, add_to
from app.ledger.times import DAY, FOREVER

NodeState = Literal["ready", "draining", "down"]
StrategyName = Literal["pack", "best_fit", "spread", "balanced"]
QueueOrder = Literal["arrival", "smallest"]
Period = Literal["week", "month", "quarter", "year"]
CardDomain = Literal["island", "numa"]
DEFAULT_POOL = DEFAULT_TENANT = "default"
NODE_ITSELF = "node"
"""As the label of `same` or `apart`: the node, not a label on it."""
_COUNT, _EVERY_NODE = attrgetter("count"), attrgetter("demand.every_node")


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """A value that is stored as JSON. Values form no cycles, so the garbage collector skips them."""


class Taint(Value, frozen=True):
    key: str
    value: str | None = None


class Toleration(Value, frozen=True):
    key: str
    value: str | None = None

    def covers(self, taint: Taint) -> bool:
        return self.key == taint.key and (self.value is None or self.value == (taint.value or ""))


class Instance(Value, frozen=True):
    """A MIG instance: a part of a card that is a device of its own."""

    profile: str
    uuid: str | None = None
    withheld: bool = False
    """Inside a parent reservation: it is not the parent's."""


class Card(Value, frozen=True):
    memory: int | None = None
    model: str | None = None
    uuid: str | None = None
    island: str | None = None
    numa: int | None = None
    usable: bool = True
    reason: str | None = None
    instances: tuple[Instance, ...] = ()
    slices: int = 7
    withheld: bool = False
    """Inside a parent reservation: it is not the parent's, so unlike a card that is ill it never serves."""


class NodeSpec(Value, frozen=True):
    """A node as its owner, an inventory or an agent describes it."""

    name: str
    capacity: Amounts
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    state: NodeState = "ready"
    pool: str = DEFAULT_POOL
    address: str | None = None
    machine_id: str | None = None
    heartbeat_timeout_ms: int | None = None
    cards: tuple[Card, ...] | None = None
    """By index. In a declaration, None says nothing of them and an empty list clears them."""


class Policy(Value, frozen=True):
    """A pool's rules."""

    quantum: Amounts = {}
    strategy: StrategyName = "pack"
    shared: Amounts = {}
    default_duration_ms: int | None = None
    max_duration_ms: int | None = None
    auto_preempt: bool = False
    max_grace_ms: int = 0
    queue_order: QueueOrder = "arrival"
    patience_ms: int | None = None
    """Under `smallest`, a request that has waited longer than this is served by arrival."""
    half_life_ms: int = 7 * DAY
    """Past use counts half as much in a share after this long. With 0, only what is held now counts."""
    share_weights: dict[str, float] = {}
    """What each resource costs in a share. With none, the dominant resource counts."""


class Demand(Value, frozen=True, cache_hash=True):
    """What one member asks of its node. Build it with `of`, so that equal demands compare equal."""

    resources: tuple[tuple[str, int], ...] = ()
    selector: tuple[tuple[str, tuple[str, ...]], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    nodes: tuple[str, ...] = ()
    exclusive: bool = False
    on_gpu_node: bool = False
    """It needs a node that has cards, even if it takes none."""
    gpus_same: CardDomain | None = None
    gpu_models: tuple[str, ...] = ()
    min_gpu_memory: int = 0
    every_node: bool = False
    """Its `nodes` were picked at admission, and serve whatever their labels, taints or state."""

    @classmethod
    def of(
        cls,
        resources: Mapping[str, int],
        selector: Mapping[str, Iterable[str]] | None = None,
        tolerations: Iterable[Toleration] = (),
        nodes: Iterable[str] = (),
        *,
        exclusive: bool = False,
        on_gpu_node: bool = False,
    ) -> "Demand":
        labels = [(key, tuple(sorted(set(values)))) for key, values in selector.items()] if selector else ()
        return cls(
            tuple(sorted([item for item in resources.items() if item[1]])),
            tuple(sorted(labels)),
            tuple(sorted(set(tolerations), key=repr)) if tolerations else (),
            tuple(sorted(set(nodes))) if nodes else (),
            exclusive,
            on_gpu_node,
        )

    @property
    def card_rules(self) -> tuple[CardDomain | None, tuple[str, ...], int]:
        return self.gpus_same, self.gpu_models, self.min_gpu_memory


class Group(Value, frozen=True):
    """Members of a gang that ask for the same thing."""

    demand: Demand
    count: int = 1
    name: str = "main"
    same: str | None = None
    apart: str | None = None
    near: tuple[str, ...] = ()
    """Labels from narrow to wide. Its members span as few of their values as can be found."""


class HeldInstance(Value, frozen=True):
    """A MIG instance, as a member is granted it."""

    card: int
    resource: str
    number: int
    """Among its card's instances of that profile."""
    share: int
    """What it counts as of a `gpu`."""
    uuid: str | None = None


class Placement(Value, frozen=True):
    """What one member was granted, and where."""

    node: str
    granted: Amounts
    """After rounding to the quantum, with shared resources. For `gpu_memory`, `gpu` is its share."""
    group: str = "main"
    cards: tuple[int, ...] = ()
    quanta: Amounts = {}
    exclusive: bool = False
    lost: bool = False
    instances: tuple[HeldInstance, ...] = ()
    uuids: tuple[str, ...] = ()
    """Of its cards and then its instances, where all are known."""
    unnamed: bool = False
    """Its cards are only counted, since the kubelet picks the real ones. No reply names them."""

    @property
    def charged(self) -> Amounts:
        """What it counts as in quotas, budgets and usage: its grant, and the GPU in its instances."""
        if not self.instances:
            return self.granted
        return self.granted | {GPU: self.granted.get(GPU, 0) + sum(held.share for held in self.instances)}


class Window(NamedTuple):
    """The half-open span [start_ms, end_ms)."""

    start_ms: int
    end_ms: int = FOREVER

    @classmethod
    def lasting(cls, start_ms: int, duration_ms: int | None) -> "Window":
        return cls(start_ms, FOREVER if duration_ms is None else start_ms + duration_ms)

    @property
    def duration_ms(self) -> int | None:
        return None if self.end_ms == FOREVER else self.end_ms - self.start_ms

    def since(self, instant_ms: int) -> "Window":
        """What is left of it. It starts at or after its end if nothing is."""
        return Window(max(self.start_ms, instant_ms), self.end_ms)

    def overlaps(self, other: "Window") -> bool:
        return self.start_ms < other.end_ms and other.start_ms < self.end_ms

    def overlap_ms(self, other: "Window") -> int:
        return max(min(self.end_ms, other.end_ms) - max(self.start_ms, other.start_ms), 0)


class Gang(Value, frozen=True):
    """Groups that are booked whole or not at all, and whose quota pays for them."""

    groups: tuple[Group, ...]
    tenant: str = DEFAULT_TENANT
    preemptible: bool = False
    user: str | None = None
    may_overdraw: bool = False
    """A pod or a bank's block. It has no end, so budgets are charged for it as it runs."""

    @property
    def members(self) -> int:
        members: int = sum(map(_COUNT, self.groups))
        return members

    @property
    def ignores_state(self) -> bool:
        return any(map(_EVERY_NODE, self.groups))

    @property
    def is_promised_outside(self) -> bool:
        """An observed hold with a later start. A request for `every_node` has its members `apart`."""
        return any(group.demand.every_node and not group.apart for group in self.groups)

    def resized(self, count: int) -> "Gang":
        """A gang of one group, with so many members."""
        (group,) = self.groups
        return replace(self, groups=(replace(group, count=count),))

    def holding(self, window: Window, placements: tuple[Placement, ...]) -> "Hold":
        return Hold(window, placements, self.tenant, self.preemptible, self.user)


class Hold(Value, frozen=True):
    """Capacity taken for a window. It keeps raw amounts, since a node's limits can change under it."""

    window: Window
    placements: tuple[Placement, ...]
    tenant: str = DEFAULT_TENANT
    preemptible: bool = False
    user: str | None = None

    def total(self) -> Amounts:
        if len(self.placements) == 1:
            return self.placements[0].charged
        total: Amounts = {}
        for placement in self.placements:
            add_to(total, placement.charged)
        return total


class Quota(Value, frozen=True):
    """The limits in one pool of a tenant and all beneath it."""

    limits: Amounts
    """The most that they may be granted at any instant."""
    may_borrow: bool = True
    parent: str | None = None
    per_user: Amounts = {}
    budgets: Amounts = {}
    """Units times hours, for each period."""
    period: Period = "month"
    borrow_limits: Amounts = {}
    """The most by which preemptible work may take them past `limits`."""
