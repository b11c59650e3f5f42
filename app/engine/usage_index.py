"""What is in use now, by meter. It is derived from the bookings, and `metering` keeps the meters in step."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from app.ledger.amounts import Amounts, add_to
from app.ledger.ledger import Owner
from app.ledger.model import Placement
from app.records.base import Booking
from app.records.cluster import Node
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.records.usage import Metered

PROJECT, MODEL = "project", "model"
"""A booking's label and a node's, by which usage is told apart."""
_metered = lru_cache(maxsize=4_096)(Metered)  # most bookings share one


class UsageIndex:
    def __init__(self, nodes: Mapping[str, Node], dags: Mapping[str, Dag]) -> None:
        self._nodes, self._dags = nodes, dags
        self.levels: dict[Metered, Amounts] = {}
        self.preemptible: dict[tuple[str, str], Amounts] = {}
        """By tenant and pool."""
        self.unchecked: dict[Metered, None] = {}
        """The meters whose recorded level may differ from `levels`."""
        self._charges: dict[Owner, tuple[bool, dict[Metered, Amounts]]] = {}

    def swap(self, owner: Owner, booking: Booking | None) -> None:
        old = self._charges.pop(owner, None)
        new = self._charges_of(booking) if booking else None
        if new is not None:
            self._charges[owner] = new
        if old == new:
            return
        for charges, sign in ((new, 1), (old, -1)):
            for metered, amounts in charges[1].items() if charges else ():
                self.unchecked[metered] = None
                self.levels[metered] = _added(self.levels.get(metered, {}), amounts, sign)
                if charges and charges[0]:
                    self.preemptible[metered[:2]] = _added(
                        self.preemptible.get(metered[:2], {}), amounts, sign
                    )

    def _charges_of(self, booking: Booking) -> tuple[bool, dict[Metered, Amounts]] | None:
        """Whether it is preemptible, and what it uses on each meter."""
        in_use = booking.in_use
        hold = booking.hold if in_use else None
        if hold is None:
            return None
        by_model: dict[str | None, list[Placement]] = {}
        for member in hold.placements:
            by_model.setdefault(models_of(self._nodes.get(member.node)), []).append(member)
        project, charges = self._labels(booking).get(PROJECT), {}
        for model, members in by_model.items():
            amounts = in_use if len(by_model) == 1 else replace(hold, placements=tuple(members)).total()
            charges[_metered(booking.tenant, booking.pool, booking.user, project, model)] = amounts
        return hold.preemptible, charges

    def _labels(self, booking: Booking) -> Mapping[str, str]:
        if isinstance(booking, Task):
            return self._dags[booking.dag].options.labels if booking.dag in self._dags else {}
        return booking.request.labels if isinstance(booking, Reservation) else {}


def models_of(node: Node | None) -> str | None:
    return node.spec.labels.get(MODEL) if node else None


def _added(level: Amounts, amounts: Amounts, sign: int) -> Amounts:
    level = level.copy()
    add_to(level, amounts, sign)
    return level if all(level.values()) else {resource: units for resource, units in level.items() if units}
