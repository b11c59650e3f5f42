"""What is in use now, by meter. It is derived from the bookings, and `metering` keeps the meters in step."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from app.ledger.amounts import CARD, GPU, Amounts
from app.ledger.cards import MODEL, model_of
from app.ledger.ledger import Owner
from app.ledger.model import Hold, NodeSpec, Placement
from app.records.base import Booking
from app.records.cluster import Node
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.records.usage import Meter, Metered, TotalMeter

PROJECT = "project"
"""A booking's label by which usage is told apart."""
_NO_NODE = NodeSpec("", {})
_metered = lru_cache(maxsize=4_096)(Metered)  # most bookings share one


_Charges = tuple[bool, dict[Metered, Amounts]]
"""Whether a booking is preemptible, and what it uses on each meter."""


class _Total(NamedTuple):
    """At any time since its last change, what has been used is `base` plus `level` times that time."""

    level: Amounts
    base: Amounts
    heir: str | None


class UsageIndex:
    def __init__(self, nodes: Mapping[str, Node], dags: Mapping[str, Dag]) -> None:
        self._nodes, self._dags = nodes, dags
        self.levels: dict[Metered, Amounts] = {}
        self.preemptible: dict[tuple[str, str], Amounts] = {}
        """By tenant and pool."""
        self.unchecked: dict[Metered, None] = {}
        """The meters whose recorded level may differ from `levels`."""
        self.totals: dict[tuple[str, str], _Total] = {}
        """By tenant and pool, so that a report costs the same however many users and projects there are."""
        self._charges: dict[Owner, _Charges] = {}

    def swap(self, owner: Owner, booking: Booking | None, hold: Hold | None) -> None:
        old, new = self._charges.pop(owner, None), None
        if booking is not None and hold is not None and booking.is_charged:
            new = self._charges[owner] = self._charges_of(booking, hold)
        if old != new:
            if new is not None:
                self._count(new, 1)
            if old is not None:
                self._count(old, -1)

    def swap_meter(self, old: Meter | None, new: Meter | None) -> None:
        for meter, sign in ((old, -1), (new, 1)):
            if meter is not None:
                level, base, _ = self.totals.pop((meter.tenant, meter.pool), _Total({}, {}, None))
                level, base = _added(level, meter.level, sign), _added(base, meter.totals_at(0), sign)
                if level or base:
                    self.totals[meter.tenant, meter.pool] = _Total(level, base, meter.heir)

    def total(self, tenant: str, pool: str, at_ms: int) -> TotalMeter:
        level, base, heir = self.totals.get((tenant, pool), _Total({}, {}, None))
        return TotalMeter(tenant, pool, at_ms, level, _added(base, level, at_ms), heir=heir)

    def _count(self, charges: _Charges, sign: int) -> None:
        is_preemptible, by_meter = charges
        for metered, amounts in by_meter.items():
            self.unchecked[metered] = None
            self.levels[metered] = _added(self.levels.get(metered, {}), amounts, sign)
            if is_preemptible:
                self.preemptible[metered[:2]] = _added(self.preemptible.get(metered[:2], {}), amounts, sign)

    def _charges_of(self, booking: Booking, hold: Hold) -> _Charges:
        project = self._project(booking)
        by_meter: dict[Metered, Amounts] = {}
        for member in hold.placements:
            for model, amounts in _by_model(self._nodes.get(member.node), member):
                metered = _metered(booking.tenant, booking.pool, hold.user, project, model)
                by_meter[metered] = _added(by_meter[metered], amounts, 1) if metered in by_meter else amounts
        return hold.preemptible, by_meter

    def _project(self, booking: Booking) -> str | None:
        if isinstance(booking, Reservation):
            return booking.request.labels.get(PROJECT)
        dag = self._dags.get(booking.dag) if isinstance(booking, Task) else None
        return dag.options.labels.get(PROJECT) if dag else None


def models_of(node: Node | None) -> list[str | None]:
    """Each card's model, and last the node's own."""
    spec = node.spec if node else _NO_NODE
    return [*(model_of(spec, card) for card in spec.cards or ()), spec.labels.get(MODEL)]


def _by_model(node: Node | None, member: Placement) -> list[tuple[str | None, Amounts]]:
    """GPU goes by the model of each card. All else that a member takes goes with its first card."""
    spec = node.spec if node else _NO_NODE
    if spec.cards is None:
        return [(spec.labels.get(MODEL), member.charged)]
    *models, own = models_of(node)
    parts = [(card, {GPU: min(member.granted[GPU], CARD)}) for card in member.cards]
    parts += [(instance.card, {GPU: instance.share}) for instance in member.instances]
    rest = {resource: units for resource, units in member.granted.items() if resource != GPU}
    parts.append((parts[0][0] if parts else len(models), rest))
    return [(models[card] if card < len(models) else own, amounts) for card, amounts in parts]


def _added(level: Amounts, amounts: Amounts, sign: int) -> Amounts:
    level = level.copy()
    for resource, units in amounts.items():
        level[resource] = total = level.get(resource, 0) + sign * units
        if not total:
            del level[resource]
    return level
