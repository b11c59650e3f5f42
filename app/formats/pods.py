"""What a Kubernetes pod asks of its node, counted as kube-scheduler counts it."""

import math
from collections.abc import Mapping

from msgspec import Struct

from app.errors import quoted
from app.formats.documents import blaming, shaped, without_nulls
from app.ledger.amounts import (
    CPU,
    GPU,
    MEMORY,
    MIB,
    Amounts,
    Role,
    add_to,
    check_request,
    parse_amount,
    parse_quantity,
    to_number,
)

Quantities = dict[str, str | int | float]

_OUR_NAMES = {"nvidia.com/gpu": GPU, "amd.com/gpu": GPU}


class _Resources(Struct, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class _Container(Struct, rename="camel"):
    resources: _Resources = _Resources()
    restart_policy: str = ""


class _PodSpec(Struct, rename="camel"):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    resources: _Resources = _Resources()
    overhead: Quantities = {}


def pod_resources(pod_spec: Mapping[str, object]) -> Amounts:
    """A pod's `spec` as one request, without zero amounts. Raises InvalidRequestError."""
    pod = shaped(without_nulls(dict(pod_spec)), _PodSpec, "a pod's spec")
    with blaming("", "the pod's resources"):
        total = _of_containers(pod)
        requests = read_quantities(pod.resources.requests, "request")
        limits = read_quantities(pod.resources.limits, "request")
        for resource in (CPU, MEMORY):
            # The pod's own limit stands in only where nothing at all is requested.
            total[resource] = requests.get(resource, total.get(resource, limits.get(resource, 0)))
        add_to(total, read_quantities(pod.overhead, "request"))
        if 0 < total[MEMORY] < MIB:
            total[MEMORY] = MIB
        for resource, units in total.items():
            parse_amount(resource, to_number(resource, units), "request")  # a sum is an amount too
        check_request(total)
    return {resource: units for resource, units in total.items() if units}


def read_quantities(quantities: Quantities, role: Role) -> Amounts:
    """A Kubernetes resource list under Berth's names. Raises ValueError, naming the resource."""
    amounts: Amounts = {}
    for name, value in quantities.items():
        resource = _OUR_NAMES.get(name, name)
        try:
            if resource == MEMORY and role == "request":  # Kubernetes takes any size, even under 1Mi
                units = math.ceil(parse_quantity(value))
            else:
                units = parse_amount(resource, value, role)
        except ValueError as error:
            raise ValueError(f"{quoted(name)}: {error}") from None
        add_to(amounts, {resource: units})
    return amounts


def _of_containers(pod: _PodSpec) -> Amounts:
    """The most that runs at once: an init container beside the sidecars before it, or all the rest."""
    running: Amounts = {}
    peak: Amounts = {}
    for container in pod.init_containers:
        asked = _asked(container)
        for resource, units in asked.items():
            peak[resource] = max(peak.get(resource, 0), running.get(resource, 0) + units)
        if container.restart_policy == "Always":
            add_to(running, asked)
    for container in pod.containers:
        add_to(running, _asked(container))
    return {resource: max(peak.get(resource, 0), running.get(resource, 0)) for resource in peak | running}


def _asked(container: _Container) -> Amounts:
    return read_quantities(container.resources.limits | container.resources.requests, "request")
