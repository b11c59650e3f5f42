"""The reservation that a Job, or a gang of gated pods, asks for."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import UnsatisfiableError, quoted
from app.formats.pods import REPLICAS_LABEL, gpu_replicas, largest
from app.kubernetes.node_rules import CORDON, NOT_READY, ClusterNode, ClusterNodes
from app.kubernetes.pod import Pod
from app.kubernetes.requests import amounts_of, is_counted, request_for, tolerations_of
from app.ledger.amounts import CPU, GPU, Amounts, parse_amount
from app.ledger.model import Demand, Gang, Group, NodeSpec, Toleration
from app.records.requests import Request
from app.scheduler import refusal
from app.scheduler.scored_ledger import ScoredLedger
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import durations

PODS = "pods"
"""The resource by which a node of Kubernetes limits its number of pods."""
_STATE_TAINTS = (CORDON.key, NOT_READY.key, "node.kubernetes.io/unreachable")
"""A node's state says the same, and a request waits for a state where a taint would refuse it."""
_ONE_POD = {PODS: parse_amount(PODS, 1, "request")}


class GangSpec(NamedTuple):
    """A pod of each shape, with how many there are of it. The first one's terms and pool are the gang's."""

    shapes: Sequence[tuple[Pod, int]]
    name: str
    labels: dict[str, str]
    avoided_nodes: frozenset[str] = frozenset()

    @property
    def pod(self) -> Pod:
        return self.shapes[0][0]

    @property
    def size(self) -> int:
        return sum(count for _, count in self.shapes)

    @property
    def digest(self) -> str:
        """Changes with whatever cannot be changed in a request that waits."""
        shapes = sorted(shape_name(pod) for pod, _ in self.shapes)
        return _digest(self.pod.pool, self.pod.terms, self.pod.grace_ms, shapes)


def by_shape(pods: Sequence[Pod]) -> list[tuple[Pod, int]]:
    names = [shape_name(pod) for pod in pods]
    examples = dict(zip(names, pods, strict=True))
    return [(examples[name], count) for name, count in Counter(names).items()]


def shape_name(pod: Pod) -> str:
    return _digest(sorted(pod.resources.items()), pod.rules)


def gang_request(tx: Transaction, wanted: GangSpec, nodes: ClusterNodes) -> Request:
    pod, pool = wanted.pod, wanted.pod.pool or ""
    request = request_for(tx, pool, pod, may_overdraw=False)
    _check_offered(tx.ledger(request.pool), wanted)
    ledger = tx.ledger(request.scope)
    gang = replace(request.gang, groups=groups_of(ledger, wanted, nodes))
    longest_ms, duration_ms = durations.max_duration_ms(tx, request.scope, gang.tenant), request.duration_ms
    if longest_ms and pod.terms.length_ms:  # the grace alone does not take it past the limit
        duration_ms = min(duration_ms or longest_ms + 1, max(longest_ms, pod.terms.length_ms))
    return replace(
        request,
        gang=gang,
        name=wanted.name,
        labels=wanted.labels,
        duration_ms=duration_ms,
        when_full="queue",
        on_node_loss="move",
    )


def groups_of(ledger: ScoredLedger, wanted: GangSpec, nodes: ClusterNodes) -> tuple[Group, ...]:
    """Nodes to which its pods did not bind are left out, while it could run without them."""
    if wanted.avoided_nodes:
        with suppress(UnsatisfiableError):
            groups = _groups(ledger, wanted, nodes, wanted.avoided_nodes)
            if not refusal.unsatisfiable(ledger, Gang(groups), steps=StepBudget(ON_WRITER)):
                return groups
    return _groups(ledger, wanted, nodes, frozenset())


def is_padded(wanted: GangSpec) -> bool:
    """A rule between members holds within one group, so under one, every pod is booked as the largest."""
    has_rule = any(
        pod.terms.same or pod.terms.near or pod.rules.same or pod.rules.apart for pod, _ in wanted.shapes
    )
    return has_rule and len(wanted.shapes) > 1


def _groups(
    ledger: ScoredLedger, wanted: GangSpec, nodes: ClusterNodes, avoided: frozenset[str]
) -> tuple[Group, ...]:
    if len(wanted.shapes) > 1 and not is_padded(wanted):
        return tuple(
            Group(_demand(ledger, [pod], nodes, avoided), count, shape_name(pod))
            for pod, count in wanted.shapes
        )
    pods, terms = [pod for pod, _ in wanted.shapes], wanted.pod.terms
    same = terms.same or next(filter(None, (pod.rules.same for pod in pods)), None)
    apart = next(filter(None, (pod.rules.apart for pod in pods)), None)
    return (
        Group(_demand(ledger, pods, nodes, avoided), wanted.size, same=same, apart=apart, near=terms.near),
    )


def _demand(
    ledger: ScoredLedger, pods: Sequence[Pod], nodes: ClusterNodes, avoided: frozenset[str]
) -> Demand:
    """A selector says where it may go. If that lets in a node that the cluster would refuse, names do."""
    fleet, pod = ledger.fleet, pods[0]
    waived = [Toleration(key) for key in _STATE_TAINTS if key in fleet.index.taint_keys]
    demand = Demand.of({}, pod.rules.as_selector(), waived + tolerations_of(ledger, pod))
    admitted = frozenset.intersection(*(nodes.admitting(each.rules) for each in pods)) - avoided
    selected = [fleet.specs[column] for column in fleet.index.eligible(demand, any_state=True).tolist()]
    # A node that is not ready has taints for that in the cluster, and is still worth waiting for.
    specs = [spec for spec in selected if spec.name in admitted or _may_return(spec, pods, avoided)]
    if len(specs) < len(selected):
        if not specs:
            detail = "No node of the pool matches its nodeSelector, node affinity and tolerations."
            raise UnsatisfiableError(detail)
        demand = replace(demand, nodes=tuple(spec.name for spec in specs))
    resources = member_amounts(ledger, reduce(largest, (each.resources for each in pods)), specs)
    return replace(demand, resources=Demand.of(resources).resources)


def _may_return(spec: NodeSpec, pods: Sequence[Pod], avoided: frozenset[str]) -> bool:
    node = ClusterNode(spec.name, spec.labels, ())
    return spec.state != "ready" and spec.name not in avoided and all(pod.rules.admit(node) for pod in pods)


def member_amounts(ledger: ScoredLedger, resources: Amounts, specs: Collection[NodeSpec]) -> Amounts:
    """What a member needs to hold the pod on any of these nodes."""
    with_cards = (spec for spec in specs if spec.capacity.get(GPU)) if GPU in resources else ()
    replicas = min((gpu_replicas(spec.labels) for spec in with_cards), default=1)
    amounts = amounts_of(ledger, resources, {REPLICAS_LABEL: str(replicas)})
    if is_counted(ledger, PODS) and _is_tiny(ledger, amounts):
        amounts |= _ONE_POD
    return amounts or {CPU: 1}


def _is_tiny(ledger: ScoredLedger, amounts: Amounts) -> bool:
    """Whether so many fit on a node that its limit on pods, of which others use some, could bind first."""
    fleet = ledger.fleet
    if GPU in amounts:
        return False
    slots = fleet.offered[fleet.rows[PODS]] // _ONE_POD[PODS]
    crowded = slots > 0
    for resource, units in amounts.items():
        if resource in fleet.rows:
            crowded &= fleet.offered[fleet.rows[resource]] // units > slots * 3 // 4
    return bool(crowded.any())


def _check_offered(ledger: ScoredLedger, wanted: GangSpec) -> None:
    """Nodes that were read from the cluster list all that they have, so what none lists cannot be had."""
    asked = {resource for pod, _ in wanted.shapes for resource in pod.resources}
    if is_counted(ledger, PODS) and (
        unknown := [one for one in sorted(asked) if not is_counted(ledger, one)]
    ):
        raise UnsatisfiableError(f"No node of the pool has {quoted(unknown[0])}.")


def _digest(*values: object) -> str:
    return hashlib.blake2b(repr(values).encode(), digest_size=6).hexdigest()
