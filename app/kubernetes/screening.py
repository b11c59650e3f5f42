"""Which nodes of a pool may take a pod, why the others may not, and which are best."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from app.engine.caller import BERTH
from app.engine.transaction import Transaction
from app.errors import InvalidRequestError
from app.kubernetes.pod import SIGNATURE, Pod
from app.ledger.amounts import BUILT_IN, MEMBW
from app.ledger.arrays import Ints, Mask
from app.ledger.fit import EXCLUSIVE, constraints
from app.ledger.model import Demand, Toleration, Window
from app.scheduler.placement import lacking
from app.scheduler.scored_ledger import ScoredLedger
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


def demand_of(ledger: ScoredLedger, pod: Pod) -> Demand:
    """What is Berth's to judge. The scheduler has seen to resources that the pool does not list."""
    fleet = ledger.fleet
    resources = {
        name: units
        for name, units in pod.resources.items()
        if name in BUILT_IN
        or name in ledger.policy.shared
        or (name in fleet.rows and fleet.offered[fleet.rows[name]].any())
    }
    tolerates_all = Toleration("") in pod.tolerations
    keys = fleet.index.taint_keys
    # Kubernetes's own taints come and go between imports, and the scheduler knows how they stand now.
    waived = [Toleration(key) for key in keys if tolerates_all or key.startswith(_KUBERNETES_TAINTS)]
    return Demand.of(resources, tolerations=waived + [each for each in pod.tolerations if each.key in keys])


@contextmanager
def screening(tx: Transaction, pool: str, pod: Pod) -> Iterator["Screen"]:
    """The pool as the pod finds it. What an earlier attempt to bind it still holds is free to it."""
    if pod.fault:
        raise InvalidRequestError.at("Pod", pod.fault)
    tenant, held = tenant_of(tx, pod), tx.state.pods.get(pod.uid)
    ledger = tx.ledger(pool, tx.claims(pool, priority_of(tx, tenant)))
    with ledger.simulate({held.owner: None} if held else {}):
        yield Screen(ledger, demand_of(ledger, pod), tenant, Window(tx.now_ms))


class Screen:
    """A pod has no known end, so it needs its room from now on."""

    def __init__(self, ledger: ScoredLedger, demand: Demand, tenant: str, window: Window) -> None:
        self.ledger = ledger
        self.demand = demand
        self.tenant = tenant
        self._footprint = ledger.footprint(demand)
        self._window = window

    def objections(self, names: Sequence[str]) -> dict[str, Objection]:
        """The first objection to each of these nodes that has any."""
        known, columns = self._locate(names)
        objections = dict.fromkeys(set(names).difference(known), _UNKNOWN_NODE)
        passing = np.ones(len(columns), bool)
        for objection, passes in self._tests(columns):
            objections |= {known[position]: objection for position in (passing & ~passes).nonzero()[0]}
            passing &= passes
        return objections

    def scores(self, names: Sequence[str]) -> dict[str, int]:
        """10 for the strategy's choice, 9 down to 1 for the rest in its order, 0 where the pod cannot go.

        Only the order is kept: a strategy's figures may differ by millionths here and by whole units there.
        """
        known, columns = self._locate(names)
        passing = self._passing(columns).nonzero()[0]
        ranks = self.ledger.strategy.rank(
            self.ledger.headroom(columns[passing], self._window), self._footprint
        )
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

    def _passing(self, columns: Ints) -> Mask:
        passing = np.ones(len(columns), bool)
        for _, passes in self._tests(columns):
            passing &= passes
        return passing

    def _tests(self, columns: Ints) -> Iterator[tuple[Objection, Mask]]:
        """Each objection and the nodes that are clear of it, the lasting ones first."""
        ledger, footprint, index = self.ledger, self._footprint, self.ledger.fleet.index
        if not len(columns):
            return
        yield _objection("the node's state is draining or down", True), index.ready[columns]
        tolerated = index.allowed(self.demand, any_state=True)[columns]
        yield _objection("the node has a taint that the pod does not tolerate", True), tolerated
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


def _objection(reason: str, is_lasting: bool) -> Objection:
    return Objection(SIGNATURE + reason, is_lasting)
