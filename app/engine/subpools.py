"""The ledgers inside parent reservations. One exists only while it has bookings, or is being asked."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from app.engine.pool_index import PoolIndex
from app.ledger.ledger import Owner
from app.ledger.model import Policy
from app.ledger.portions import Portion, cut_down, policy_inside, portions
from app.ledger.tree import TenantTree
from app.records.base import Booking
from app.records.cluster import Node, Pool
from app.records.dags import Dag, Task
from app.records.parents import Allotment, Within
from app.records.reservations import Reservation


class SubPool(PoolIndex):
    """A small pool, of what a parent holds at one allotment. It knows no tenant's limits, so none bind."""

    def __init__(self, within: Within, now_ms: int, tenants: TenantTree) -> None:
        super().__init__(Policy(), now_ms, tenants)
        self.within, self.scope = within, within.scope
        self.allotment: Allotment | None = None
        """None once the parent has ended or moved on. The ledger then has no nodes."""
        self.portions: dict[str, Portion] = {}
        self.bookings: set[Owner] = set()
        """Its reservations, DAGs and tasks."""


class SubPools:
    def __init__(
        self, pools: Mapping[str, Pool], nodes: Mapping[str, Node], reservations: Mapping[str, Reservation]
    ) -> None:
        self._pools, self._nodes, self._reservations = pools, nodes, reservations
        self.by_parent: dict[str, dict[int, SubPool]] = {}
        """And then by allotment."""
        self.active: dict[str, SubPool] = {}
        """Those that this batch has used, or that have a search under way. Only they cost a batch time."""

    def __iter__(self) -> Iterator[SubPool]:
        return (subpool for allotments in self.by_parent.values() for subpool in allotments.values())

    def get(self, within: Within, now_ms: int, tenants: TenantTree) -> SubPool:
        allotments = self.by_parent.setdefault(within.parent, {})
        subpool = allotments.get(within.allotment)
        if subpool is None:
            subpool = allotments[within.allotment] = SubPool(within, now_ms, tenants)
            self._derive(subpool)
        subpool.ledger.now_ms, self.active[subpool.scope] = now_ms, subpool
        return subpool

    def prune(self) -> None:
        """At the end of a batch."""
        for scope, subpool in list(self.active.items()):
            if not subpool.bookings:
                del self.by_parent[subpool.within.parent][subpool.within.allotment]
                if not self.by_parent[subpool.within.parent]:
                    del self.by_parent[subpool.within.parent]
            elif subpool.searches.is_running:
                continue
            del self.active[scope]

    def is_stale(self, booking: Booking) -> bool:
        """Whether its parent has ended or moved, and it has yet to follow.

        A DAG's tasks follow over several turns, so a DAG counts as stale until all in the parent have.
        """
        if (within := booking.within) is None:
            return False
        return self._allotment(within) is None or (
            isinstance(booking, Dag | Task) and bool(self.stale(within.parent))
        )

    def stale(self, parent: str) -> list[SubPool]:
        """The former allotments of a parent that still have bookings."""
        subpools = sorted(self.by_parent.get(parent, {}).items())
        return [subpool for _, subpool in subpools if subpool.allotment is None and subpool.bookings]

    def on_node(self, node: str) -> list[SubPool]:
        return [subpool for subpool in self if node in subpool.portions]

    # Each of these returns the scopes in which there may now be something to do.

    def parent_changed(self, parent: str) -> Iterator[str]:
        for subpool in self.by_parent.get(parent, {}).values():
            if subpool.allotment != self._allotment(subpool.within):
                self._derive(subpool)
            yield subpool.scope

    def node_changed(self, node: str) -> Iterator[str]:
        for subpool in self.on_node(node):
            self._derive_node(subpool, node)
            yield subpool.scope

    def pool_changed(self, pool: str) -> Iterator[str]:
        for subpool in self:
            if subpool.allotment and self._reservations[subpool.within.parent].pool == pool:
                self._derive(subpool)
                yield subpool.scope

    def _allotment(self, within: Within) -> Allotment | None:
        parent = self._reservations.get(within.parent)
        return (
            parent.allotment
            if parent and parent.allotment and parent.allotment.number == within.allotment
            else None
        )

    def _derive(self, subpool: SubPool) -> None:
        ledger, allotment = subpool.ledger, self._allotment(subpool.within)
        subpool.allotment, subpool.portions = allotment, portions(allotment.placements) if allotment else {}
        if allotment is not None:
            pool = self._pools[self._reservations[subpool.within.parent].pool]
            ledger.set_policy(policy_inside(pool.policy, subpool.portions.values()))
            ledger.set_span(allotment.window)
        for node in sorted(ledger.fleet.columns.keys() | subpool.portions.keys()):
            self._derive_node(subpool, node)

    def _derive_node(self, subpool: SubPool, name: str) -> None:
        ledger, node, allotment = subpool.ledger, self._nodes.get(name), subpool.allotment
        column = ledger.fleet.columns.get(name)
        if allotment and node and name in subpool.portions:
            spec = cut_down(node.spec, subpool.portions[name], ledger.policy)
            spec = spec if allotment.is_open else replace(spec, state="down")
            if column is None or spec != ledger.fleet.specs[column]:
                ledger.put_node(spec)
        elif column is not None:
            ledger.drop_node(name)
