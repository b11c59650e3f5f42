"""Which pod of a gang has which member of its reservation."""

from collections.abc import Iterable, Mapping

from app.engine.transaction import Transaction
from app.kubernetes.gang_request import shape_name
from app.kubernetes.node_rules import ClusterNodes
from app.kubernetes.pod import Pod
from app.kubernetes.requests import amounts_of
from app.ledger.amounts import Amounts
from app.ledger.model import Placement
from app.records.reservations import Reservation


def placements(booking: Reservation) -> dict[int, Placement]:
    return dict(zip(booking.members, booking.placements, strict=False))


def occupied(booking: Reservation, pods: Mapping[str, Pod]) -> dict[str, Placement]:
    """By UID, the pods that use their member's room or are about to. A member that moves leaves its pod."""
    placed, assigned = placements(booking), booking.pod_gang.pods if booking.pod_gang else {}
    return {
        uid: member
        for uid, pod in pods.items()
        if (member := placed.get(assigned.get(uid, -1)))
        and (pod.is_gated or (pod.booking == booking.id and member.node == (pod.node or pod.pinned_node)))
    }


def node_of(tx: Transaction, pod: Pod) -> str | None:
    """Where a gang holds room for the pod."""
    booking = tx.state.pod_gangs.get(pod.gang or "")
    if booking is None or not tx.caller.reaches(booking.pool):
        return None
    member = occupied(booking, {pod.uid: pod}).get(pod.uid)
    return member.node if member else None


def assign(
    tx: Transaction,
    booking: Reservation,
    assigned: Mapping[str, int],
    busy: Iterable[str],
    waiting: Iterable[Pod],
    nodes: ClusterNodes,
) -> dict[str, int]:
    """Give waiting pods the members that no `busy` pod has: of their own group first, then unused ones."""
    placed, taken = placements(booking), {assigned[uid] for uid in busy}
    last = {number: uid for uid, number in assigned.items() if number in placed}
    free = sorted((n for n, one in placed.items() if n not in taken and not one.lost), key=last.__contains__)
    for pod in waiting:
        if not free:
            break
        group = shape_name(pod) if len(booking.gang.groups) > 1 else None
        suited = (n for n in free if _suits(tx, booking, placed[n], pod, nodes))
        number = (
            next(suited, None)
            if group is None
            else min(suited, key=lambda n: placed[n].group != group, default=None)
        )
        if number is not None:
            free.remove(number)
            last = {n: uid for n, uid in last.items() if uid != pod.uid} if pod.uid in assigned else last
            last[number] = pod.uid
    return {uid: number for number, uid in last.items()}


def excess(tx: Transaction, booking: Reservation, member: Placement, pod: Pod) -> Amounts:
    """What the pod asks for beyond the member's room."""
    amounts = amounts_of(tx.ledger(booking.scope), pod.resources, tx.state.nodes[member.node].spec.labels)
    return {
        name: more for name, units in amounts.items() if (more := units - member.granted.get(name, 0)) > 0
    }


def _suits(tx: Transaction, booking: Reservation, member: Placement, pod: Pod, nodes: ClusterNodes) -> bool:
    return nodes.admits(pod.rules, member.node) and not excess(tx, booking, member, pod)
