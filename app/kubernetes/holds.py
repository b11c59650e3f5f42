"""A pod's hold: an ordinary reservation that carries the pod's UID.

It is booked with a ttl before the binding is posted, and loses the ttl once the pod is known to be bound. So
a binding that never lands, or a replica that dies halfway, leaves nothing behind.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import BerthError, InsufficientCapacityError, NoRoomError
from app.kubernetes import cards, members
from app.kubernetes.pod import SIGNATURE, Pod
from app.kubernetes.requests import request_for
from app.kubernetes.screening import demand_on, screening
from app.kubernetes.terms import Terms
from app.ledger.amounts import Amounts
from app.ledger.fit import fits
from app.ledger.model import Demand, Group, NodeSpec, Placement, Window
from app.ledger.times import FOREVER, MINUTE
from app.records.cluster import Node
from app.records.requests import Request
from app.records.reservations import Reservation
from app.scheduler.allocator import allocate, allocate_overcommitted
from app.scheduler.preemption import may_evict
from app.scheduler.scored_ledger import NO_CLAIMS, ScoredLedger
from app.service import relocation
from app.service.reservations import admission, states

UNCONFIRMED_MS = 2 * MINUTE
"""Longer than the API server works on a request, so a binding cannot land after its hold has gone."""


def book(tx: Transaction, pool: str, pod: Pod, node: str) -> str | None:
    """Hold room on the node for a pod that is about to be bound, or raise the reason why not.

    Returns the id of a hold at whose end the pod must stop.
    """
    held = tx.state.pods.get(pod.uid)
    if (held and held.request.ttl_ms is None) or members.node_of(tx, pod) == node:
        return None  # its gang has room for it, or another attempt has bound it, as the API server will say
    with screening(tx, pool, pod) as screen:
        objection = screen.objection(node)
    if objection:
        raise InsufficientCapacityError(f"On {node}, {objection.reason.removeprefix(SIGNATURE)}.")
    if node not in screen.ledger.fleet.columns:
        return None  # a daemon's, which is counted once its node is known
    demand = demand_on(screen.ledger, pod, node)
    if held and held.state == "active" and _covers(held, node, demand) and not pod.terms.may_end_early:
        tx.put(replace(held, lease_ms=tx.uptime_ms + UNCONFIRMED_MS))
        return None
    release(tx, pod.uid, "Its pod was offered a node again.")
    if not demand.resources:
        return None
    request = replace(_on_node(screen.request, pod, demand, node), ttl_ms=UNCONFIRMED_MS)
    if tx.state.nodes[node].spec.state != "ready":
        _record(tx, pod, request, node)  # it has room and quota, but the verifier lets nothing onto this node
    elif pod.is_daemon:
        tx.put(_active(tx, pod, request, node), NO_CLAIMS)
        tx.state.agenda.woken.add(request.scope)  # it may take what the queue has claimed
    else:
        with tx.acting_as(tx.caller._replace(tenant=screen.tenant)):
            tx.put(replace(admission.admit(tx, request), pod=pod.uid))
    return tx.state.pods[pod.uid].id if pod.terms.may_end_early else None


def make_room(tx: Transaction, pool: str, pod: Pod, nodes: Sequence[str]) -> bool:
    """Evict from one of the nodes what the pod may evict, and hold that room until it is tried again."""
    if pod.uid in tx.state.pods or pod.terms.reservation:
        return False
    request, ledger = request_for(tx, pool, pod, may_overdraw=True), tx.ledger(pool)
    if not may_evict(ledger, request.rank(ledger.policy)):
        return False
    demands = {node: demand_on(ledger, pod, node) for node in nodes if node in ledger.fleet.columns}
    if not (demand := next(iter(demands.values()), None)) or not demand.resources:
        return False
    alike = [node for node, other in demands.items() if other == demand]
    request = replace(_on_node(request, pod, demand, *alike), ttl_ms=UNCONFIRMED_MS)
    savepoint = tx.savepoint()
    with suppress(NoRoomError), tx.acting_as(tx.caller._replace(tenant=request.gang.tenant)):
        tx.put(replace(admission.admit(tx, request), pod=pod.uid))
        return True
    tx.undo(savepoint)
    return False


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


def count(tx: Transaction, pod: Pod, node_name: str, excess: Amounts | None = None) -> bool:
    """Make the ledger agree with a pod that is bound, whoever bound it. False if the node is unknown.

    For a pod that has a gang's member, only its `excess` over that is held.
    """
    if node_name in tx.state.nodes:
        cards.note_pod(tx, pod, node_name)
    node, held = tx.state.nodes.get(node_name), tx.state.pods.get(pod.uid)
    if held and held.state != "active":
        release(tx, pod.uid, "Its pod was bound before the room was free.")
        held = None
    if node is None or excess == {}:
        release(tx, pod.uid, "Its pod was bound to another node, or is counted in its gang.")
        return node is not None
    ledger = tx.ledger(held.scope if held and held.placements[0].node == node_name else node.pool)
    if held and node_name not in ledger.fleet.columns:
        return False  # its parent has ended or moved, and it is about to follow
    demand = demand_on(ledger, pod, node_name)
    demand = _capped(demand, excess or dict(demand.resources), node.spec, ledger)
    if held and held.placements[0].node == node_name and demand.resources:
        if not _covers(held, node_name, demand):
            _resize(tx, held, pod, demand, node_name)
        confirm(tx, pod.uid, node_name)
        return True
    release(tx, pod.uid, "Its pod was bound to another node, or asks for nothing.")
    if demand.resources:
        _record(tx, pod, _observed(tx, pod, node, demand), node_name)
    return True


def confirmed(tx: Transaction, node: str | None = None) -> set[str]:
    """The UIDs of the pods that hold room, on any node or on one, and are known to have been bound."""
    return {
        uid
        for uid, held in tx.state.pods.items()
        if held.request.ttl_ms is None and node in (None, held.placements[0].node)
    }


def _observed(tx: Transaction, pod: Pod, node: Node, demand: Demand) -> Request:
    """Berth did not admit it and will not stop it, so only a length that the kubelet enforces is believed."""
    stated = Terms() if pod.booking else pod.terms
    plain = pod._replace(terms=Terms(stated.length_ms if stated.has_deadline else None))
    if stated.reservation:
        with suppress(BerthError):
            inside = plain._replace(terms=Terms(reservation=stated.reservation), fault=None, is_daemon=True)
            with screening(tx, node.pool, inside) as screen:
                if screen.objection(node.key) is None:
                    return _on_node(screen.request, pod, demand_on(screen.ledger, pod, node.key), node.key)
    return _on_node(request_for(tx, node.pool, plain, may_overdraw=True), pod, demand, node.key)


def _record(tx: Transaction, pod: Pod, request: Request, node: str) -> None:
    _observe(tx, _active(tx, pod, request, node), node)


def _resize(tx: Transaction, held: Reservation, pod: Pod, demand: Demand, node: str) -> None:
    ledger, request = tx.ledger(held.scope), _on_node(held.request, pod, demand, node)
    with ledger.simulate({held.owner: None}):
        placement = _place(
            ledger, demand, node, Window(tx.now_ms, held.window.end_ms if held.window else FOREVER)
        )
    tx.emit("reservation.changed", held.id, held.tenant)
    _observe(tx, replace(held, request=request, placements=(placement,)), node)


def _observe(tx: Transaction, reservation: Reservation, node: str) -> None:
    """Hold room whether or not it is free. What has not started gives way, the queue's claims too."""
    tx.put_observed(reservation)
    if tx.ledger(reservation.scope).overcommitted(node) or tx.state.nodes[node].is_lost:
        relocation.react(tx, [node])
    tx.state.agenda.woken.add(reservation.scope)


def _active(tx: Transaction, pod: Pod, request: Request, node: str) -> Reservation:
    gang, window = request.gang, Window.lasting(tx.now_ms, request.duration_ms)
    hold = gang.holding(window, (_place(tx.ledger(request.scope), gang.groups[0].demand, node, window),))
    reservation = Reservation(
        request.pool, gang.tenant, tx.new_id(), request, "queued", tx.now_ms, pod=pod.uid
    )
    return states.booked(tx, reservation, hold)


def _unconfirmed(tx: Transaction, uid: str, node: str) -> Reservation | None:
    held = tx.state.pods.get(uid)
    return held if held and held.lease_ms is not None and held.placements[0].node == node else None


def _on_node(request: Request, pod: Pod, demand: Demand, *nodes: str) -> Request:
    labels = {"kubernetes/namespace": pod.namespace, "kubernetes/pod": pod.name, "kubernetes/uid": pod.uid}
    gang = replace(request.gang, groups=(Group(replace(demand, nodes=tuple(sorted(nodes)))),))
    return replace(request, gang=gang, name=pod.name, labels=labels)


def _covers(held: Reservation, node: str, demand: Demand) -> bool:
    return held.placements[0].node == node and held.gang.groups[0].demand.resources == demand.resources


def _capped(demand: Demand, asked: Amounts, node: NodeSpec, ledger: ScoredLedger) -> Demand:
    """Cap each amount at twice the node's: still overcommitted if it was, but too small to overflow."""
    there = node.capacity | ledger.policy.shared
    amounts = {name: min(units, 2 * there.get(name, 0)) for name, units in asked.items()}
    return Demand.of(amounts, tolerations=demand.tolerations)


def _place(ledger: ScoredLedger, demand: Demand, node: str, window: Window) -> Placement:
    """On the cards that the strategy would pick or, failing that, on the emptiest."""
    footprint, column = ledger.footprint(demand), ledger.fleet.columns[node]
    room = ledger.headroom(np.array([column]), window)
    if fits(room, footprint).item():
        return allocate(room, footprint, ledger.strategy, "main")
    return allocate_overcommitted(room, footprint, "main")
