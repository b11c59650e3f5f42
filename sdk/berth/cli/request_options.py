"""A reservation's fields, as the options of `reserve`, `series create` and `run`."""

from typing import Annotated

from berth.cli import options
from berth.cli.groups import Group
from berth.cli.options import stated
from berth.replies import Document


def _request(
    resources: options.Resources,
    gpu_model: options.GpuModel = None,
    min_gpu_memory: options.MinGpuMemory = None,
    gpus_same: options.GpusSame = None,
    exclusive: options.Exclusive = False,
    count: options.Count = None,
    min_count: options.MinCount = None,
    selector: options.Selector = None,
    tolerations: options.Tolerations = None,
    same: options.Same = None,
    apart: options.Apart = None,
    near: options.Near = None,
    duration: options.Duration = None,
    min_duration: options.MinDuration = None,
    priority: options.Priority = None,
    name: options.BookingName = None,
    labels: options.Labels = None,
    pool: options.Pool = None,
    within: options.Within = None,
    tenant: options.Tenant = None,
    user: options.User = None,
) -> Document:
    given = stated(**locals())
    return given | stated(
        selector=options.selector(selector),
        tolerations=options.taints(tolerations),
        labels=options.pairs(labels),
    )


def _set_aside(
    node: options.Nodes = None, every_node: options.EveryNode = False, open_to: options.OpenTo = None
) -> Document:
    return stated(nodes=node, every_node=every_node, open_to=open_to)


def _turn(
    start: options.Start = None,
    queue_timeout: options.QueueTimeout = None,
    preemptible: options.Preemptible = False,
) -> Document:
    return stated(start=options.instant(start), queue_timeout=queue_timeout, preemptible=preemptible)


Request = Annotated[Document, Group(_request)]
SetAside = Annotated[Document, Group(_set_aside)]
"""Not for `run`, which books for its own command, and whose --node names this machine."""
Turn = Annotated[Document, Group(_turn)]
"""Not for a series, whose rule gives the starts."""


def asks_for_something(request: Document) -> bool:
    return not request.keys().isdisjoint(("resources", "exclusive"))
