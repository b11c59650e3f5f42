"""Which nodes of a pool may take a pod, why the others may not, and which are best."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.formats.pods import REPLICAS_LABEL, gpu_replicas
from app.kubernetes.pod import SIGNATURE, Pod
from app.ledger.amounts import BUILT_IN, CARD, GPU, MEMBW
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import EXCLUSIVE, Footprint, constraints
from app.ledger.model import Demand, Toleration, Window
from app.scheduler.placement import lacking
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.service import tenants

_BEST_SCORE = 10
_KUBERNETES_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/")
_IN_WORDS = {MEMBW: "memory bandwidth (membw)"}


class Objection(NamedTuple):
    reason: str
    """The pod's owner reads this, so it tells nothing of other bookings. The scheduler counts equal ones."""
    is_lasting: bool
    """No booking's end would lift it."""


_UNKNOWN_NODE = Objection(f"{SIGNATURE}the node is not registered in this pool", True)


def tenant_of(tx: Transaction, pod: Pod) -> str:
    return pod.namespace if pod.namespace in tx.state.tenants else tx.caller.tenant


def priority_of(tx: Transaction, tenant: str) -> int:
    """A pod's own priority orders it among pods. Against Berth's queue it has its tenant's default."""
    with tx.acting_as(BERTH):
        return tenants.priority_for(tx, tenant)


def demand_on(ledger: ScoredLedger, pod: Pod, node: str) -> Demand:
    return _demand(ledger, pod, gpu_replicas(ledger.fleet.specs[ledger.fleet.columns[node]].labels))


def _demand(ledger: ScoredLedger, pod: Pod, replicas: int = 1) -> Demand:
    """What is Berth's to judge. The scheduler has seen to resources that the pool does not list."""
    fleet = ledger.fleet
    resources = {
        name: units
        for name, units in pod.resources.items()
        if name in BUILT_IN
        or name in ledger.policy.shared
        or (name in fleet.rows and fleet.offered[fleet.rows[name]].any())
    }
    if replicas > 1 and GPU in resources:
        share = max(resources[GPU] // replicas, 1)
        resources[GPU] = share if share < CARD else -(-share // CARD) * CARD  # shares never span cards
    tolerates_all = Toleration("") in pod.tolerations
    keys = fleet.index.taint_keys
    # Kubernetes's own taints come and go between imports, and the scheduler knows how they stand now.
    waived = [Toleration(key) for key in keys if tolerates_all or key.startswith(_KUBERNETES_TAINTS)]
    return Demand.of(resources, tolerations=waived + [each for each in pod.tolerations if each.key in keys])


@contextmanager
def screening(tx: Transaction, pool: str, pod: Pod, without: Iterable[str] = ()) -> Iterator["Screen"]:
    """The pool as the pod finds it, if the pods with these UIDs were gone.

    What an earlier attempt to bind it still holds is free to it too.
    """
    if pod.fault:
        raise InvalidRequestError.at("Pod", pod.fault)
    tenant = tenant_of(tx, pod)
    ledger = tx.ledger(pool, NO_CLAIMS if pod.is_daemon else tx.claims(pool, priority_of(tx, tenant)))
    held = filter(None, map(tx.state.pods.get, [pod.uid, *without]))
    with ledger.simulate({each.owner: None for each in held}):
        yield Screen(ledger, pod, tenant, Window(tx.now_ms))


class Screen:
    """A pod has no known end, so it needs its room from now on."""

    def __init__(self, ledger: ScoredLedger, pod: Pod, tenant: str, window: Window) -> None:
        self.ledger = ledger
        self.pod = pod
        self.tenant = tenant
        self._demand = _demand(ledger, pod)
        self._window = window

    @property
    def shape(self) -> object:
        """Equal for pods that pass on the same nodes."""
        return self.tenant, self._demand, self.pod.tolerated_states, self.pod.is_daemon

    def objections(self, names: Sequence[str]) -> dict[str, Objection]:
        """The first objection to each of these nodes that has any."""
        known, columns = self._locate(names)
        # A new node is not ready until its daemons run, and nothing has been promised there.
        unknown = () if self.pod.is_daemon else set(names).difference(known)
        objections = dict.fromkeys(unknown, _UNKNOWN_NODE)
        for positions, footprint in self._footprints(columns):
            passing = np.ones(len(positions), bool)
            for objection, passes in self._tests(columns[positions], footprint):
                objections |= {known[position]: objection for position in positions[passing & ~passes]}
                passing &= passes
        return objections

    def scores(self, names: Sequence[str]) -> dict[str, int]:
        """10 for the strategy's choice, 9 down to 1 for the rest in its order, 0 where the pod cannot go.

        Only the order is kept: a strategy's figures may differ by millionths here and by whole units there.
        """
        known, columns = self._locate(names)
        passing = self._passing(columns).nonzero()[0]
        ranks = np.zeros(len(passing))
        for positions, footprint in self._footprints(columns[passing]):
            room = self.ledger.headroom(columns[passing[positions]], self._window)
            ranks[positions] = self.ledger.strategy.rank(room, footprint)
        distinct, places = np.unique(ranks, return_inverse=True)
        scores = np.zeros(len(columns), np.int64)
        scores[passing] = _BEST_SCORE + (1 - _BEST_SCORE) * places // max(len(distinct) - 1, 1)
        return dict.fromkeys(names, 0) | dict(zip(known, scores.tolist(), strict=True))

    def openings(self) -> int:
        """Every node of the pool that would pass, as a set with one bit for each column."""
        index = self.ledger.fleet.index
        is_open = np.zeros(len(index.rank), bool)
        is_open[index.order] = self._passing(index.order)
        return int.from_bytes(np.packbits(is_open, bitorder="little").tobytes(), "little")

    def _locate(self, names: Sequence[str]) -> tuple[list[str], Ints]:
        columns = self.ledger.fleet.columns
        known = [name for name in names if name in columns]
        return known, np.array([columns[name] for name in known], np.int64)

    def _footprints(self, columns: Ints) -> Iterator[tuple[Ints, Footprint]]:
        """What the pod needs, for each set of positions. Its GPU is less where cards are time-sliced."""
        ledger = self.ledger
        if GPU not in self.pod.resources:
            if len(columns):
                yield np.arange(len(columns)), ledger.footprint(self._demand)
            return
        codes = ledger.fleet.index.label_codes(REPLICAS_LABEL)[columns]
        for code in np.unique(codes):
            positions = (codes == code).nonzero()[0]
            node = ledger.fleet.specs[columns.item(positions[0])]
            yield positions, ledger.footprint(demand_on(ledger, self.pod, node.name))

    def _passing(self, columns: Ints) -> Mask:
        passing = np.ones(len(columns), bool)
        for positions, footprint in self._footprints(columns):
            for _, passes in self._tests(columns[positions], footprint):
                passing[positions] &= passes
        return passing

    def _tests(self, columns: Ints, footprint: Footprint) -> Iterator[tuple[Objection, Mask]]:
        """Each objection and the nodes that are clear of it, the lasting ones first."""
        ledger = self.ledger
        yield _objection("the node's state is draining or down", True), self._in_service(columns)
        tolerated = ledger.fleet.index.allowed(self._demand, any_state=True)[columns]
        yield _objection("the node has a taint that the pod does not tolerate", True), tolerated
        if self.pod.is_daemon and not footprint.granted:
            return  # it takes nothing from a node that is booked whole, which still needs its daemons
        for constraint in constraints(ledger.idle_headroom(columns), footprint):
            reason = f"the node has too little {_IN_WORDS.get(constraint.cause, constraint.cause)}"
            yield _objection(reason, True), constraint.holds()
        for account in lacking(ledger.accounts(self.tenant, False), footprint.granted, self._window):
            whose = "the pool's shared" if account.tenant is None else "the tenant's quota of"
            is_lasting = footprint.granted[account.resource] > account.limit
            reason = f"too little is left of {whose} {account.resource}"
            yield _objection(reason, is_lasting), np.zeros(len(columns), bool)
        # Backwards, so that a node that is booked whole is said to be so.
        for constraint in reversed(list(constraints(ledger.headroom(columns, self._window), footprint))):
            short = f"too little {_IN_WORDS.get(constraint.cause, constraint.cause)} is free"
            reason = "the node is booked whole" if constraint.cause == EXCLUSIVE else short
            yield _objection(f"{reason}, now or later", False), constraint.holds()

    def _in_service(self, columns: Ints) -> Mask:
        """The nodes that are ready, or in a state that the pod tolerates."""
        fleet, states = self.ledger.fleet, self.pod.tolerated_states
        in_service: Mask = fleet.index.ready[columns]
        for position in (~in_service).nonzero()[0] if states else ():
            in_service[position] = fleet.specs[columns.item(position)].state in states
        return in_service


def _objection(reason: str, is_lasting: bool) -> Objection:
    return Objection(SIGNATURE + reason, is_lasting)
