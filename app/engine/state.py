"""The live records in memory, and every index of them. `swap` is the only way in which they change.

Loading at start-up, deciding, undoing a decision and catching up with another replica are all swaps, so an
index cannot differ from what a rebuild would give.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, cast

from app.engine.bank_index import BankIndexes
from app.engine.pending import PendingQueue, Sweep
from app.engine.plan_reviews import PlanReviews
from app.engine.searches import BackgroundSearches
from app.engine.task_index import TaskIndex
from app.engine.timers import Timers
from app.engine.usage_index import UsageIndex, models_of
from app.records.access import Tenant, Token
from app.records.banks import Bank, Slice
from app.records.base import Booking, Head, Record, Uptime
from app.records.cluster import Node, Pool, PoolWorkload
from app.records.dags import Dag, Task
from app.records.reservations import Reservation
from app.records.usage import Meter
from app.scheduler.scored_ledger import Mark, ScoredLedger
from app.scheduler.scoring.workload import Workload
from app.store.journal import Address
from app.store.mappings import MAPPINGS, R


class PoolIndex:
    """What is derived from the records of one pool."""

    def __init__(self, pool: Pool, now_ms: int) -> None:
        self.ledger = ScoredLedger(pool.policy)
        self.ledger.now_ms = now_ms
        self.pending = PendingQueue()
        self.searches = BackgroundSearches(self.ledger)
        self.sweeps: dict[str, Sweep] = {}
        """Walks through the queue that have paused, by their purpose."""
        self.wanting_room: set[Address] = set()
        self.retried_up_to: tuple[int, str] | None = None
        """The place in their order at which a run over `wanting_room` paused."""
        self.retried_since: Mark | None = None
        """The state of the ledger when the last whole run began."""
        self.held_in_part: set[Address] = set()
        """Degraded reservations that have not started, and keep some of their members' room."""
        self.preemptible: dict[str, Reservation] = {}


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
        self.indexes: dict[str, PoolIndex] = {}
        self.tokens_by_digest: dict[str, Token] = {}
        self.bank_indexes = BankIndexes(self.nodes)
        self.pods: dict[str, Reservation] = {}
        """The hold of each Kubernetes pod, by its UID."""
        self.task_indexes: dict[str, TaskIndex] = {}
        """The unfinished tasks of each DAG that has any."""
        self.plan_reviews = PlanReviews()
        self.usage = UsageIndex(self.nodes, self.all(Dag))
        self.budgets_reviewed_ms = 0
        self.timers = Timers()
        self.dirty_pools: set[str] = set()
        """Pools in which capacity or policy changed since what waits there was last tried."""
        with ExitStack() as timelines:
            for record in records:
                self.swap((record.KIND, record.key), record)
                if type(record) is Pool:
                    timelines.enter_context(self.indexes[record.name].ledger.timelines.in_bulk())

    def all(self, record_type: type[R]) -> dict[str, R]:
        """The live records of one kind, by key. Not to be written to."""
        return cast(dict[str, R], self._records[record_type.KIND])

    def get(self, address: Address) -> Record | None:
        return self._records[address[0]].get(address[1])

    def bookings(self) -> Iterator[Booking]:
        for kind, records in self._records.items():
            if issubclass(MAPPINGS[kind].record_type, Booking):
                yield from cast(Iterable[Booking], records.values())

    def advance(self, now_ms: int) -> None:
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
        dirty_pools = set(self.dirty_pools)
        self.head = head
        self.set_uptime(Uptime(head.paused_ms, head.resumed_ms))
        for address, record in changed.items():
            if record or address[0] != Pool.KIND:
                self.swap(address, record)
        for address in gone_pools:
            self.swap(address, None)
        self.dirty_pools = dirty_pools & self.indexes.keys()  # the replica that made a change also settles it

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
        self._index(old, new)
        self.plan_reviews.note(old, new, self.now_ms)
        return old

    def _index(self, old: Any, new: Any) -> None:
        match new or old:
            case Reservation(id=key, bank=bank):
                self._index_booking(old, new)
                self._index_reservation(old, new)
                if bank is not None:
                    self.bank_indexes.swap_block(bank, key, new)
            case Bank(name=name):
                self._index_booking(old, new)
                self.bank_indexes.swap_bank(name, new)
            case Slice():
                self.bank_indexes.swap_slice(old, new)
            case Task(dag=dag, turn=turn):
                self._index_booking(old, new)
                self._index_task(dag, turn, new)
            case Booking():
                self._index_booking(old, new)
            case Node():
                self._index_node(old, new)
            case PoolWorkload(pool=pool):
                if pool in self.indexes:
                    self.indexes[pool].ledger.learn(new.workload if new else Workload())
            case Pool(name=name):
                self._index_pool(name, new)
            case Tenant(name=name):
                self._index_tenant(name, new)
            case Meter():
                self._index_meter(old, new)
            case Token(digest=digest):
                self.tokens_by_digest.pop(digest, None)
                self.tokens_by_digest |= {digest: new} if new else {}

    def _index_tenant(self, name: str, new: Tenant | None) -> None:
        for pool, index in self.indexes.items():
            index.ledger.set_quota(name, new.quota(pool) if new else None)
        self.dirty_pools.update(self.indexes)

    def _index_meter(self, old: Meter | None, new: Meter | None) -> None:
        if old is not None and (new is None or new.payer != old.payer) and old.pool in self.indexes:
            self.indexes[old.pool].ledger.book.spending.set_meter(old.payer, old.key, None)
        if new is not None and new.pool in self.indexes:
            self.indexes[new.pool].ledger.book.spending.set_meter(new.payer, new.key, new)
        self.usage.unchecked |= dict.fromkeys(meter.metered for meter in (old, new) if meter)

    def _index_booking(self, old: Booking | None, new: Booking | None) -> None:
        if booking := new or old:
            self.usage.swap(booking.owner, new)
        if old is not None:
            index = self.indexes[old.pool]
            index.wanting_room.discard(old.owner)
            if new is None or new.pool != old.pool:
                index.ledger.put(old.owner, None)
            if old.hold is not None and (new is None or new.hold != old.hold):
                self.dirty_pools.add(old.pool)
        if new is not None:
            index = self.indexes[new.pool]
            index.ledger.put(new.owner, new.hold)
            if new.wants_room:
                index.wanting_room.add(new.owner)

    def _index_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        if old is not None:
            index = self.indexes[old.pool]
            index.preemptible.pop(old.id, None)
            index.held_in_part.discard(old.owner)
            # Catching up may bring a pod's new hold before the end of its old one.
            if old.pod is not None and self.pods.get(old.pod) is old:
                del self.pods[old.pod]
            if old.state == "queued":
                index.pending.remove(old)
            if old.state == "queued" and new is None:
                self.dirty_pools.add(old.pool)
        if new is not None:
            if new.pod is not None:
                self.pods[new.pod] = new
            if new.degraded and new.state == "scheduled" and new.hold:
                self.indexes[new.pool].held_in_part.add(new.owner)
            if new.state == "queued":
                self.indexes[new.pool].pending.add(new)
            elif new.gang.preemptible:
                self.indexes[new.pool].preemptible[new.id] = new

    def _index_task(self, dag: str, turn: int, new: Task | None) -> None:
        index = self.task_indexes.get(dag) or self.task_indexes.setdefault(dag, TaskIndex())
        index.swap(turn, new)
        if not index.tasks:
            del self.task_indexes[dag]

    def _index_node(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and models_of(old) != models_of(new):
            for owner in self.indexes[node.pool].ledger.owners_on(node.key):
                self.usage.swap(owner, cast(Booking, self.get(owner)))
        if old is not None and (new is None or new.pool != old.pool):
            self.indexes[old.pool].ledger.drop_node(old.key)
            self.dirty_pools.add(old.pool)
        if new is not None and (old is None or (new.spec, new.silent) != (old.spec, old.silent)):
            self.indexes[new.pool].ledger.put_node(new.spec)
            self.bank_indexes.node_changed(new.key)
            self.dirty_pools.add(new.pool)

    def _index_pool(self, name: str, new: Pool | None) -> None:
        if new is None:
            del self.indexes[name]
            self.dirty_pools.discard(name)
            return
        if name in self.indexes:
            self.indexes[name].ledger.set_policy(new.policy)
        else:
            self.indexes[name] = PoolIndex(new, self.now_ms)
            for tenant in self.tenants.values():
                self.indexes[name].ledger.set_quota(tenant.name, tenant.quota(name))
            for meter in self.meters.values():
                if meter.pool == name:
                    self._index_meter(None, meter)
        self.dirty_pools.add(name)
