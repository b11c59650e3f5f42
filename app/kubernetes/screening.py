"""Which nodes of a pool may take a pod, why the others may not, and which are best."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.formats.pods import REPLICAS_LABEL
from app.kubernetes.pod import SIGNATURE, Pod
from app.kubernetes.requests import amounts_of, request_for, tolerations_of
from app.kubernetes.uncounted import gpus_are_by_dra
from app.kubernetes.verdict import PASSES, UNKNOWN_NODE, Objection, Verdict
from app.ledger.amounts import GPU, MEMBW
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import EXCLUSIVE, Footprint, constraints
from app.ledger.model import Demand, Toleration, Window
from app.records.requests import Request
from app.scheduler.placement import lacking
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger

_KUBERNETES_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node-role.kubernetes.io/")
_OUTSIDE = Objection(f"{SIGNATURE}the node is not in the pod's reservation", True)
_UNCOUNTABLE = "the pod's GPUs must be counted, and this node has no `gpu` capacity in Berth"
_NO_CARDS, _BY_DRA = -2, -3
"""Beside the codes of a label's values."""
_IN_WORDS = {MEMBW: "memory bandwidth (membw)"}


def demand_on(ledger: ScoredLedger, pod: Pod, node: str) -> Demand:
    spec = ledger.fleet.specs[ledger.fleet.columns[node]]
    amounts = amounts_of(ledger, pod.resources, spec.labels)
    if GPU in amounts and gpus_are_by_dra(spec):
        del amounts[GPU]
    return Demand.of(amounts, tolerations=_tolerations(ledger, pod))


def _tolerations(ledger: ScoredLedger, pod: Pod) -> list[Toleration]:
    """Kubernetes's own taints come and go between imports, and the scheduler knows how they stand now."""
    waived = [Toleration(key) for key in ledger.fleet.index.taint_keys if key.startswith(_KUBERNETES_TAINTS)]
    return waived + tolerations_of(ledger, pod)


@contextmanager
def screening(tx: Transaction, pool: str, pod: Pod, without: Iterable[str] = ()) -> Iterator["Screen"]:
    """The pool as the pod finds it, if the pods with these UIDs were gone.

    What an earlier attempt to bind it still holds is free to it too.
    """
    if pod.fault:
        raise InvalidRequestError.at("Pod", pod.fault)
    request = request_for(tx, pool, pod, may_overdraw=True)
    window = Window.lasting(tx.now_ms, request.duration_ms)
    ledger = tx.ledger(request.scope, NO_CLAIMS if pod.is_daemon else tx.claims_on(request, window))
    held = filter(None, map(tx.state.pods.get, [pod.uid, *without]))
    with ledger.simulate({each.owner: None for each in held if each.scope == request.scope}):
        yield Screen(ledger, pod, request, window)


class Screen:
    """A pod needs its room from now on: for its length if it states one, and else for ever."""

    def __init__(self, ledger: ScoredLedger, pod: Pod, request: Request, window: Window) -> None:
        self.ledger = ledger
        self.pod = pod
        self.request = request
        self.tenant = request.gang.tenant
        self._demand = Demand.of(amounts_of(ledger, pod.resources, {}), tolerations=_tolerations(ledger, pod))
        self._window = window
        # A new node is not ready until its daemons run, and nothing has been promised there.
        self._elsewhere = _OUTSIDE if request.within else None if pod.is_daemon else UNKNOWN_NODE

    def objection(self, node: str) -> Objection | None:
        """The first objection to one node."""
        if node not in self.ledger.fleet.columns:
            return self._elsewhere
        columns = np.array([self.ledger.fleet.columns[node]])
        tests = self._tests(columns, self.ledger.footprint(demand_on(self.ledger, self.pod, node)))
        return next((objection for objection, passes in tests if not passes.item()), None)

    def verdict(self) -> Verdict:
        """The first objection to every node of the pool, and the rank of each that has none."""
        ledger, index = self.ledger, self.ledger.fleet.index
        reasons, size = [self._elsewhere or UNKNOWN_NODE], len(index.rank) + 1
        codes, ranks = np.full(size, PASSES), np.full(size, np.inf)
        codes[-1] = 0 if self._elsewhere else PASSES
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
        """The columns, grouped by what the pod takes there. Its GPU differs by how cards are handed out."""
        ledger = self.ledger
        if GPU not in self.pod.resources:
            yield columns, ledger.footprint(self._demand)
            return
        index = ledger.fleet.index
        codes = index.label_codes(REPLICAS_LABEL)[columns]
        for position in (~index.has_cards[columns]).nonzero()[0].tolist():
            spec = ledger.fleet.specs[columns.item(position)]
            codes[position] = _BY_DRA if gpus_are_by_dra(spec) else _NO_CARDS
        for code in np.unique(codes):
            alike = columns[codes == code]
            yield alike, ledger.footprint(demand_on(ledger, self.pod, ledger.fleet.specs[alike.item(0)].name))

    def _tests(self, columns: Ints, footprint: Footprint) -> Iterator[tuple[Objection, Mask]]:
        """Each objection and the nodes that are clear of it, the lasting ones first."""
        ledger = self.ledger
        yield _objection("the node's state is draining or down", True), self._in_service(columns)
        if not ledger.spans(self._window):
            reason = "the pod's reservation has not begun, or ends before the pod would"
            yield _objection(reason, False), np.zeros(len(columns), bool)
        tolerated = ledger.fleet.index.allowed(self._demand, any_state=True)[columns]
        yield _objection("the node has a taint that the pod does not tolerate", True), tolerated
        if self.pod.is_daemon and not footprint.granted:
            return  # it takes nothing from a node that is booked whole, which still needs its daemons
        for constraint in constraints(ledger.idle_headroom(columns, any_health=True), footprint):
            reason = f"the node has too little {_IN_WORDS.get(constraint.cause, constraint.cause)}"
            yield _objection(reason, True), constraint.holds()
        accounts = ledger.accounts(self.request.gang)
        if GPU in self.pod.resources and GPU not in footprint.granted:
            is_limited = self.request.within or any(account.resource == GPU for account in accounts)
            reason = "the node has too little gpu" if self.request.within else _UNCOUNTABLE
            yield _objection(reason, True), np.full(len(columns), not is_limited)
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
