"""The live records in memory, and every index of them. `swap` is the only way in which they change.

Loading at start-up, deciding, undoing a decision and catching up with another replica are all swaps, so an
index cannot differ from what a rebuild would give.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, cast

from app.engine.agenda import Agenda
from app.engine.bank_index import BankIndexes
from app.engine.freed_room import FreedRooms
from app.engine.pool_index import PoolIndex
from app.engine.subpools import SubPool, SubPools
from app.engine.task_index import TaskIndex
from app.engine.timers import Timers
from app.engine.usage_index import UsageIndex, models_of
from app.ledger.model import Hold, Quota
from app.ledger.times import SECOND
from app.ledger.tree import TenantTree
from app.records.access import Tenant, Token
from app.records.banks import Bank, Slice
from app.records.base import Booking, Head, Record, Uptime
from app.records.cluster import Node, Pool, PoolWorkload
from app.records.dags import Dag, Task
from app.records.parents import InnerScope, Within
from app.records.reservations import Reservation
from app.records.usage import Meter
from app.records.waiters import Queueable
from app.scheduler.scored_ledger import Preemptible
from app.scheduler.scoring.workload import Workload
from app.store.journal import Address
from app.store.mappings import MAPPINGS, R

_TAKE_OVER_MS = 5 * SECOND
"""A pass that another replica began is run here too after this long."""


class _Indexes(dict[str, PoolIndex]):
    """It lists only the pools, but also looks up the scope inside a parent."""

    def __init__(self, subpool: Callable[[Within], PoolIndex]) -> None:
        self._subpool = subpool

    def __missing__(self, scope: str) -> PoolIndex:
        if not isinstance(scope, InnerScope):
            raise KeyError(scope)
        return self._subpool(scope.within)


class State:
    def __init__(self, head: Head, records: Iterable[Record]) -> None:
        self.head = head
        self.uptime = Uptime(head.paused_ms, head.resumed_ms)
        self.now_ms = head.time_ms
        self._records: dict[str, dict[str, Record]] = {kind: {} for kind in MAPPINGS}
        self.pools = self.all(Pool)
        self.nodes = self.all(Node)
        self.tenants = self.all(Tenant)
        self.reservations = self.all(Reservation)
        self.meters = self.all(Meter)
        self.subpools = SubPools(self.pools, self.nodes, self.reservations)
        self.indexes: dict[str, PoolIndex] = _Indexes(self.subpool)
        self.parents: dict[str, Reservation] = {}
        self.occurrences: dict[str, dict[str, Reservation]] = {}
        """The live reservations of each series that has any."""
        self.tokens_by_digest: dict[str, Token] = {}
        self.bank_indexes = BankIndexes(self.nodes)
        self.pods: dict[str, Reservation] = {}
        """The hold of each Kubernetes pod, by its UID."""
        self.pod_gangs: dict[str, Reservation] = {}
        self.task_indexes: dict[str, TaskIndex] = {}
        """The unfinished tasks of each DAG that has any."""
        self.freed_room = FreedRooms()
        self.unmetered: dict[Address, Booking] = {}
        """Those that draw on a budget and have begun, but whose timers have yet to ring."""
        self.usage = UsageIndex(self.nodes, self.all(Dag))
        self.budgets_reviewed_ms = 0
        self.timers = Timers()
        self.tenant_tree = TenantTree()
        self.agenda = Agenda()
        with ExitStack() as timelines:
            for record in records:
                self.swap((record.KIND, record.key), record)
                if type(record) is Pool:
                    timelines.enter_context(self.indexes[record.name].ledger.timelines.in_bulk())

    def copier(self) -> Callable[[], "State"]:
        """A function that builds a copy of the state as it is now. It is slow, and safe on any thread."""
        head, now_ms = self.head, self.now_ms
        records = [record for of_kind in self._records.values() for record in of_kind.values()]

        def build() -> State:
            copy = State(head, records)
            copy.advance(now_ms)
            copy.agenda.woken.clear()
            return copy

        return build

    def all(self, record_type: type[R]) -> dict[str, R]:
        """The live records of one kind, by key. Not to be written to."""
        return cast("dict[str, R]", self._records[record_type.KIND])

    def get(self, address: Address) -> Record | None:
        return self._records[address[0]].get(address[1])

    def subpool(self, within: Within) -> SubPool:
        return self.subpools.get(within, self.now_ms, self.tenant_tree)

    def active_indexes(self) -> Iterable[tuple[str, PoolIndex]]:
        """By scope, all that may have a search under way."""
        return [*self.indexes.items(), *self.subpools.active.items()]

    def bookings(self) -> Iterator[Booking]:
        for kind, records in self._records.items():
            if issubclass(MAPPINGS[kind].record_type, Booking):
                yield from cast(Iterable[Booking], records.values())

    def advance(self, now_ms: int) -> None:
        self.freed_room.earn(now_ms - self.now_ms)
        self.now_ms = now_ms
        for index in self.indexes.values():
            index.ledger.now_ms = now_ms

    def set_uptime(self, uptime: Uptime) -> None:
        """Timers may ring early but not late, so they are set anew only if the clock gains time."""
        gains, self.uptime = uptime.paused_ms < self.uptime.paused_ms, uptime
        if gains:
            for kind, records in self._records.items():
                for key, record in records.items():
                    self.timers.set((kind, key), record.due(uptime))

    def catch_up(self, head: Head, changed: dict[Address, Record | None]) -> None:
        """Take in other replicas' commits. Records come in loading order, and a pool goes last of all."""
        gone_pools = [
            address for address, record in changed.items() if address[0] == Pool.KIND and not record
        ]
        woken = set(self.agenda.woken)
        self.head = head
        self.set_uptime(Uptime(head.paused_ms, head.resumed_ms))
        # The ids and ordinals of a withdrawn addition can come back in other pairs, so its tasks go first.
        for address, record in changed.items():
            if isinstance(old := self.get(address), Task) and old.ordinal != getattr(record, "ordinal", None):
                self.swap(address, None)
        for address, record in changed.items():
            if record or address[0] != Pool.KIND:
                self.swap(address, record)
        for address in gone_pools:
            self.swap(address, None)
        # The replica that made a change also settles it, but may stop before it is done.
        for pool in self.agenda.woken & self.indexes.keys():
            self.agenda.takeovers.setdefault(pool, head.time_ms + _TAKE_OVER_MS)
        inner = {scope for scope in self.agenda.woken if isinstance(scope, InnerScope)}
        self.agenda.woken = woken & self.indexes.keys() | inner

    def swap(self, address: Address, record: Record | None) -> Record | None:
        """Put a record in place of the one at its address, and return that one."""
        kind, key = address
        records = self._records[kind]
        old = records.get(key)
        new = record if record is not None and record.retired_ms is None else None
        if new is not None:
            records[key] = new
        elif old is not None:
            del records[key]
        else:
            return None
        self.timers.set(address, new.due(self.uptime) if new else None)
        self._index(address, old, new)
        self.freed_room.note(old, new, self.now_ms)
        return old

    def _index(self, address: Address, old: Any, new: Any) -> None:
        match either := new or old:
            case Reservation():
                self._index_booking(address, old, new)
                self._index_reservation(old, new)
                self._index_roles(either, old, new)
            case Bank(name=name):
                self._index_booking(address, old, new)
                self.bank_indexes.swap_bank(name, new)
            case Slice():
                self.bank_indexes.swap_slice(old, new)
            case Task(dag=dag, ordinal=ordinal):
                self._index_booking(address, old, new)
                self._index_task(dag, ordinal, new)
            case Booking():
                self._index_booking(address, old, new)
            case Node():
                self._index_node(old, new)
            case PoolWorkload(pool=pool):
                if pool in self.indexes:
                    self.indexes[pool].ledger.learn(new.workload if new else Workload())
            case Pool(name=name):
                self._index_pool(name, old, new)
            case Tenant(name=name):
                self._index_tenant(name, new)
            case Meter():
                self.usage.swap_meter(old, new)
                self._index_meter(old, new)
            case Token(digest=digest):
                self.tokens_by_digest.pop(digest, None)
                self.tokens_by_digest |= {digest: new} if new else {}

    def _index_tenant(self, name: str, new: Tenant | None) -> None:
        self.tenant_tree.set(name, Quota({}, parent=new.parent) if new else None)
        for pool, index in self.indexes.items():
            index.ledger.set_quota(name, new.quota(pool) if new else None)
        self.agenda.woken.update(self.indexes)

    def _index_meter(self, old: Meter | None, new: Meter | None) -> None:
        if old is not None and (new is None or new.payer != old.payer) and old.pool in self.indexes:
            self.indexes[old.pool].ledger.book.spending.set_meter(old.payer, old.key, None)
            self.indexes[old.pool].shares.swap((Meter.KIND, old.key), None)
        if new is not None and new.pool in self.indexes:
            self.indexes[new.pool].ledger.book.spending.set_meter(new.payer, new.key, new)
            self.indexes[new.pool].shares.swap((Meter.KIND, new.key), new)
        self.usage.unchecked |= dict.fromkeys(meter.metered for meter in (old, new) if meter)

    def _index_booking(self, owner: Address, old: Booking | None, new: Booking | None) -> None:
        hold = new.hold if new else None
        if (booking := new or old) and booking.within is None:
            self.usage.swap(owner, new, hold)
        else:  # its parent has paid for it
            if old and old.within:
                self.subpool(old.within).bookings.remove(owner)
            if new and new.within:
                self.subpool(new.within).bookings.add(owner)
            if new and self.subpools.is_stale(new):  # a replica that loads it never sees its parent end
                self.agenda.woken.add(new.scope)
        if old is not None:
            scope = old.scope
            self.indexes[scope].wanting_room.discard(owner)
            if new is None or new.scope != scope:
                self._index_hold(scope, owner, None, None)
            if old.hold not in (None, hold):
                self.agenda.woken.add(scope)
        if new is not None:
            self._index_hold(new.scope, owner, new, hold)
            if new.wants_room and not (old and old.wants_room and old.scope == new.scope):
                self.agenda.woken.add(new.scope)

    def _index_hold(self, scope: str, owner: Address, booking: Booking | None, hold: Hold | None) -> None:
        """What a booking holds, or waits for."""
        index = self.indexes[scope]
        index.ledger.put(owner, hold)
        index.shares.swap(owner, booking if hold else None)
        if index.pending.swap(owner, booking if isinstance(booking, Queueable) else None) and not hold:
            self.agenda.woken.add(scope)
        if booking is not None and booking.wants_room:
            index.wanting_room.add(owner)

    def _index_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        if old is not None:
            index = self.indexes[old.scope]
            index.ledger.preemptible.pop(old.owner, None)
            index.held_in_part.discard(old.owner)
            # Catching up may bring a pod's new hold before the end of its old one.
            if old.pod is not None and self.pods.get(old.pod) is old:
                del self.pods[old.pod]
            if old.pod_gang and self.pod_gangs.get(old.pod_gang.key) is old:
                del self.pod_gangs[old.pod_gang.key]
        if new is not None:
            if new.pod is not None:
                self.pods[new.pod] = new
            if new.pod_gang:
                self.pod_gangs[new.pod_gang.key] = new
            if new.degraded and new.state == "scheduled" and new.hold:
                self.indexes[new.scope].held_in_part.add(new.owner)
            if new.request.gang.preemptible and new.state != "queued":
                self.indexes[new.scope].ledger.preemptible[new.owner] = Preemptible(
                    new.priority, new.request.grace_ms, new.state == "active", new.preempt_at_ms is not None
                )

    def _index_roles(self, either: Reservation, old: Reservation | None, new: Reservation | None) -> None:
        """As a parent, an occurrence of a series, and a block of a bank."""
        if either.is_parent or (old and old.is_parent):
            self._index_parent(either.id, old, new)
        if either.request.series:
            self._index_occurrence(either.request.series, either.id, new)
        if either.bank is not None:
            self.bank_indexes.swap_block(either.bank, either.id, new)

    def _index_parent(self, key: str, old: Reservation | None, new: Reservation | None) -> None:
        self.parents.pop(key, None)
        self.parents |= {key: new} if new else {}
        before, after = (one and (one.hold, one.degraded, one.allotment) for one in (old, new))
        if before != after:
            self._wake(self.subpools.parent_changed(key))

    def _index_occurrence(self, series: str, key: str, new: Reservation | None) -> None:
        occurrences = self.occurrences.setdefault(series, {})
        occurrences.pop(key, None)
        occurrences |= {key: new} if new else {}
        if not occurrences:
            del self.occurrences[series]

    def _wake(self, scopes: Iterable[str]) -> None:
        for scope in scopes:
            self.agenda.woken.add(scope)
            self.freed_room.free(scope)

    def _index_task(self, dag: str, ordinal: int, new: Task | None) -> None:
        index = self.task_indexes.get(dag) or self.task_indexes.setdefault(dag, TaskIndex())
        index.swap(ordinal, new)
        if not index.tasks:
            del self.task_indexes[dag]

    def _index_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.describes_the_same(new):
            return
        if (node := new or old) and models_of(old) != models_of(new):
            for owner in self.indexes[node.pool].ledger.owners_on(node.key):
                booking = cast(Booking, self.get(owner))
                self.usage.swap(owner, booking, booking.hold)
        if old is not None and (new is None or new.pool != old.pool):
            self.indexes[old.pool].ledger.drop_node(old.key)
            self.agenda.woken.add(old.pool)
        if new is not None and (old is None or (new.spec, new.silent) != (old.spec, old.silent)):
            self.indexes[new.pool].ledger.put_node(new.spec)
            self.bank_indexes.node_changed(new.key)
            self.agenda.woken.add(new.pool)
        if node and self.subpools.by_parent and not (old and new and old.spec == new.spec):
            self._wake(self.subpools.node_changed(node.key))

    def _index_pool(self, name: str, old: Pool | None, new: Pool | None) -> None:
        if old and new and old.policy == new.policy:
            return
        if new is None:
            del self.indexes[name]
            self.agenda.woken.discard(name)
            self.agenda.passes.pop(name, None)
            return
        if name in self.indexes:
            self.indexes[name].ledger.set_policy(new.policy)
            self._wake(self.subpools.pool_changed(name))
        else:
            self.indexes[name] = PoolIndex(new.policy, self.now_ms, self.tenant_tree)
            for tenant in self.tenants.values():
                self.indexes[name].ledger.set_quota(tenant.name, tenant.quota(name))
            for meter in self.meters.values():
                if meter.pool == name:
                    self._index_meter(None, meter)
        self.agenda.woken.add(name)
