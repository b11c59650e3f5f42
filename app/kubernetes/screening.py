"""Which nodes of a pool may take a pod, why the others may not, and which are best."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.formats.pods import REPLICAS_LABEL, gpu_replicas
from app.kubernetes.pod import SIGNATURE, Pod
from app.kubernetes.verdict import PASSES, UNKNOWN_NODE, Objection, Verdict
from app.ledger.amounts import BUILT_IN, CARD, GPU, MEMBW
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import EXCLUSIVE, Footprint, constraints
from app.ledger.model import Demand, Gang, Toleration, Window
from app.scheduler.placement import lacking
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.service import tenants

_KUBERNETES_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/")
_IN_WORDS = {MEMBW: "memory bandwidth (membw)"}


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

    def objection(self, node: str) -> Objection | None:
        """The first objection to one node."""
        if node not in self.ledger.fleet.columns:
            # A new node is not ready until its daemons run, and nothing has been promised there.
            return None if self.pod.is_daemon else UNKNOWN_NODE
        columns = np.array([self.ledger.fleet.columns[node]])
        tests = self._tests(columns, self.ledger.footprint(demand_on(self.ledger, self.pod, node)))
        return next((objection for objection, passes in tests if not passes.item()), None)

    def verdict(self) -> Verdict:
        """The first objection to every node of the pool, and the rank of each that has none."""
        ledger, index = self.ledger, self.ledger.fleet.index
        reasons, size = [UNKNOWN_NODE], len(index.rank) + 1
        codes, ranks = np.full(size, PASSES), np.full(size, np.inf)
        codes[-1] = PASSES if self.pod.is_daemon else 0
        for columns, footprint in self._footprints(index.order):
            passing = np.ones(len(columns), bool)
            for objection, passes in self._tests(columns, footprint):
                if not passes.all():
                    codes[columns[passing & ~passes]] = len(reasons)
                    reasons.append(objection)
                    passing &= passes
            room = ledger.headroom(columns[passing], self._window)
            ranks[room.columns] = ledger.strategy.rank(room, footprint)
        return Verdict(self.tenant, dict(ledger.fleet.columns), reasons, codes, ranks)

    def _footprints(self, columns: Ints) -> Iterator[tuple[Ints, Footprint]]:
        """The columns, grouped by what the pod takes there. Its GPU is less where cards are time-sliced."""
        ledger = self.ledger
        if GPU not in self.pod.resources:
            yield columns, ledger.footprint(self._demand)
            return
        codes = ledger.fleet.index.label_codes(REPLICAS_LABEL)[columns]
        for code in np.unique(codes):
            alike = columns[codes == code]
            yield alike, ledger.footprint(demand_on(ledger, self.pod, ledger.fleet.specs[alike.item(0)].name))

    def _tests(self, columns: Ints, footprint: Footprint) -> Iterator[tuple[Objection, Mask]]:
        """Each objection and the nodes that are clear of it, the lasting ones first."""
        ledger = self.ledger
        yield _objection("the node's state is draining or down", True), self._in_service(columns)
        tolerated = ledger.fleet.index.allowed(self._demand, any_state=True)[columns]
        yield _objection("the node has a taint that the pod does not tolerate", True), tolerated
        if self.pod.is_daemon and not footprint.granted:
            return  # it takes nothing from a node that is booked whole, which still needs its daemons
        for constraint in constraints(ledger.idle_headroom(columns, any_health=True), footprint):
            reason = f"the node has too little {_IN_WORDS.get(constraint.cause, constraint.cause)}"
            yield _objection(reason, True), constraint.holds()
        accounts = ledger.accounts(Gang((), self.tenant, may_overdraw=True))
        for account in lacking(accounts, charged := footprint.least_charged(ledger.fleet), self._window):
            limit = "budget" if account.is_budget else "quota"
            tenant = "the tenant's" if account.tenant == self.tenant else f"tenant {account.tenant}'s"
            whose = "the pool's shared" if account.tenant is None else f"{tenant} {limit} of"
            is_lasting = account.is_budget or charged[account.resource] > account.limit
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
