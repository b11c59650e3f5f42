"""Whether evicting the pods that the scheduler has picked would get a pod past Berth too."""

from collections.abc import Mapping, Sequence

from app.engine.transaction import Transaction
from app.kubernetes import holds, members
from app.kubernetes.pod import Pod
from app.kubernetes.screening import screening
from app.service import lifecycle

Candidates = Mapping[str, Sequence[str]]
"""For each node, the UIDs of the pods that would be evicted there. The better nodes come first."""

_MOST_CANDIDATES = 128
_MOST_REHEARSALS = 8


def feasible_nodes(tx: Transaction, pool: str, pod: Pod, candidates: Candidates) -> list[str]:
    """The nodes that would take the pod once their victims are gone."""
    nodes = [
        node
        for node in list(candidates)[:_MOST_CANDIDATES]
        if _passes_without(tx, pool, pod, node, candidates[node])
    ]
    index = tx.pool(pool)
    if not (index.pending.length or index.wanting_room):
        return nodes
    return [node for node in nodes[:_MOST_REHEARSALS] if _rehearse(tx, pool, pod, node, candidates[node])]


def _passes_without(tx: Transaction, pool: str, pod: Pod, node: str, victims: Sequence[str]) -> bool:
    if booked := members.node_of(tx, pod):
        return node == booked
    with screening(tx, pool, pod, without=victims) as screen:
        return screen.objection(node) is None


def _rehearse(tx: Transaction, pool: str, pod: Pod, node: str, victims: Sequence[str]) -> bool:
    """What waits in Berth is offered the victims' room before the scheduler comes back for it."""
    with tx.trial():
        for uid in victims:
            holds.release(tx, uid, "Its pod was evicted.")
        lifecycle.run_scheduling_pass(tx)
        return _passes_without(tx, pool, pod, node, ())
