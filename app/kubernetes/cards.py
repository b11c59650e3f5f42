"""Nodes on which the kubelet picks the cards, so that Berth can count them but not name them."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.kubernetes.pod import Pod
from app.ledger.amounts import GPU
from app.ledger.cards import KUBELET, MIG, PICKER, cards_of, is_unnamed
from app.ledger.model import NodeSpec
from app.records.dags import Task
from app.records.reservations import Reservation
from app.service import nodes


def with_kubelet_label(spec: NodeSpec) -> NodeSpec:
    """A node as the cluster reports it. The GPUs that it lists are the kubelet's to hand out."""
    return replace(spec, labels={PICKER: KUBELET} | spec.labels) if spec.capacity.get(GPU) else spec


def note_pod(tx: Transaction, pod: Pod, node_name: str) -> None:
    """However its node was registered, a pod with a GPU shows that the kubelet picks the cards there."""
    node = tx.state.nodes[node_name]
    if PICKER in node.spec.labels or not cards_of(node.spec):
        return
    if not any(name == GPU or name.startswith(MIG) for name in pod.resources):
        return
    nodes.patch(tx, [node], {"labels": {PICKER: KUBELET}})
    spec = tx.state.nodes[node_name].spec
    for scope in (node.pool, *(inside.scope for inside in tx.state.subpools.on_node(node_name))):
        for owner in list(tx.ledger(scope).owners_on(node_name)):
            if isinstance(booking := tx.state.get(owner), Reservation | Task):
                placements = tuple(
                    replace(one, unnamed=is_unnamed(spec, one)) if one.node == node_name else one
                    for one in booking.placements
                )
                tx.put_observed(replace(booking, placements=placements))
