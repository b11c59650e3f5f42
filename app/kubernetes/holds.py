"""A pod's hold: an ordinary reservation that carries the pod's UID.

It is booked with a ttl before the binding is posted, and loses the ttl once the pod is known to be bound. So
a binding that never lands, or a replica that dies halfway, leaves nothing behind.
"""

import numpy as np
from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import InsufficientCapacityError
from app.kubernetes.pod import SIGNATURE, Pod
from app.kubernetes.screening import demand_on, priority_of, screening, tenant_of
from app.ledger.fit import fits
from app.ledger.model import Demand, Gang, Group, NodeSpec, Placement, Window
from app.ledger.times import MINUTE
from app.records.reservations import Request, Reservation
from app.scheduler.allocator import allocate, allocate_anyhow
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.service import relocation
from app.service.reservations import admission, states

UNCONFIRMED_MS = 2 * MINUTE
"""Longer than the API server works on a request, so a binding cannot land after its hold has gone."""


def book(tx: Transaction, pool: str, pod: Pod, node: str) -> None:
    """Hold room on the node for a pod that is about to be bound, or raise the reason why not."""
    held = tx.state.pods.get(pod.uid)
    if held and held.lease_ms is None:
        return  # another attempt has bound it meanwhile, which the API server will tell this one
    with screening(tx, pool, pod) as screen:
        objection = screen.objection(node)
    if objection:
        raise InsufficientCapacityError(f"On {node}, {objection.reason.removeprefix(SIGNATURE)}.")
    if node not in screen.ledger.fleet.columns:
        return  # a daemon's, which is counted once its node is known
    demand = demand_on(screen.ledger, pod, node)
    if held and _covers(held, node, demand):
        tx.put(replace(held, lease_ms=tx.uptime_ms + UNCONFIRMED_MS))
        return
    release(tx, pod.uid, "Its pod was offered another node.")
    if not demand.resources:
        return
    request = replace(_request(tx, pool, pod, screen.tenant, demand, node), ttl_ms=UNCONFIRMED_MS)
    if tx.state.nodes[node].spec.state != "ready":
        _record(tx, pod, request, node)  # it has room and quota, but the verifier lets nothing onto this node
    elif pod.is_daemon:
        tx.put(_active(tx, pod, request, node), NO_CLAIMS)
        tx.state.dirty_pools.add(pool)  # it may take what the queue has claimed
    else:
        with tx.acting_as(tx.caller._replace(tenant=screen.tenant)):
            tx.put(replace(admission.admit(tx, request), pod=pod.uid))


def confirm(tx: Transaction, uid: str, node: str) -> None:
    """The pod is bound to the node, so its hold there lasts as long as it does."""
    if held := _unconfirmed(tx, uid, node):
        tx.put(replace(held, request=replace(held.request, ttl_ms=None), lease_ms=None))


def withdraw(tx: Transaction, uid: str, node: str) -> None:
    """The binding to the node failed. A hold that another attempt has confirmed or moved stays."""
    if _unconfirmed(tx, uid, node):
        release(tx, uid, "Its pod could not be bound.")


def release(tx: Transaction, uid: str, reason: str) -> None:
    if held := tx.state.pods.get(uid):
        states.finish(tx, held, "released", reason)


def count(tx: Transaction, pod: Pod, node_name: str) -> bool:
    """Make the ledger agree with a pod that is bound, whoever bound it. False if the node is unknown."""
    node, held = tx.state.nodes.get(node_name), tx.state.pods.get(pod.uid)
    if node is None:
        release(tx, pod.uid, "Its pod was bound to another node.")
        return False
    ledger = tx.ledger(node.pool)
    demand = _within_reason(demand_on(ledger, pod, node_name), node.spec, ledger)
    if held and _covers(held, node_name, demand):
        confirm(tx, pod.uid, node_name)
        return True
    release(tx, pod.uid, "Its pod was resized, or bound to another node.")
    if demand.resources:
        tenant = held.tenant if held else tenant_of(tx, pod)
        _record(tx, pod, _request(tx, node.pool, pod, tenant, demand, node_name), node_name)
    return True


def confirmed(tx: Transaction, node: str | None = None) -> set[str]:
    """The UIDs of the pods that hold room, on any node or on one, and are known to have been bound."""
    return {
        uid
        for uid, held in tx.state.pods.items()
        if held.lease_ms is None and node in (None, held.placements[0].node)
    }


def _record(tx: Transaction, pod: Pod, request: Request, node: str) -> None:
    """Hold room whether or not it is free. What has not started gives way, the queue's claims too."""
    tx.put_observed(_active(tx, pod, request, node))
    if tx.ledger(request.pool).overcommitted(node) or tx.state.nodes[node].is_lost:
        relocation.react(tx, [node])
    tx.state.dirty_pools.add(request.pool)


def _active(tx: Transaction, pod: Pod, request: Request, node: str) -> Reservation:
    gang, window = request.gang, Window(tx.now_ms)
    hold = gang.holding(window, (_place(tx.ledger(request.pool), gang.groups[0].demand, node, window),))
    reservation = Reservation(
        request.pool, gang.tenant, tx.new_id(), request, "queued", tx.now_ms, pod=pod.uid
    )
    return states.booked(tx, reservation, hold)


def _unconfirmed(tx: Transaction, uid: str, node: str) -> Reservation | None:
    held = tx.state.pods.get(uid)
    return held if held and held.lease_ms is not None and held.placements[0].node == node else None


def _request(tx: Transaction, pool: str, pod: Pod, tenant: str, demand: Demand, node: str) -> Request:
    labels = {"kubernetes/namespace": pod.namespace, "kubernetes/pod": pod.name, "kubernetes/uid": pod.uid}
    gang = Gang((Group(replace(demand, nodes=(node,))),), tenant, may_overdraw=True)
    return Request(gang, pool, pod.name, labels, priority=priority_of(tx, tenant))


def _covers(held: Reservation, node: str, demand: Demand) -> bool:
    return held.placements[0].node == node and held.gang.groups[0].demand.resources == demand.resources


def _within_reason(demand: Demand, node: NodeSpec, ledger: ScoredLedger) -> Demand:
    """Cap each amount at twice the node's: still overcommitted if it was, but too small to overflow."""
    there = node.capacity | ledger.policy.shared
    amounts = {name: min(units, 2 * there.get(name, 0)) for name, units in demand.resources}
    return Demand.of(amounts, tolerations=demand.tolerations)


def _place(ledger: ScoredLedger, demand: Demand, node: str, window: Window) -> Placement:
    """On the cards that the strategy would pick or, failing that, on the emptiest."""
    footprint, column = ledger.footprint(demand), ledger.fleet.columns[node]
    room = ledger.headroom(np.array([column]), window)
    if fits(room, footprint).item():
        return allocate(room, footprint, ledger.strategy, "main")
    return allocate_anyhow(room, footprint, "main")
