"""A reservation's fields, as the options of `reserve`, `series create` and `run`."""

from typing import Annotated, Literal

from berth.cli import options
from berth.cli.groups import Group
from berth.cli.options import flag, option, stated
from berth.replies import Document


def _request(
    resources: options.Resources,
    gpu_model: Annotated[list[str] | None, option("MODEL", "Only cards of this model. Repeatable.")] = None,
    min_gpu_memory: Annotated[str | None, option("BYTES", "Only cards of at least this size.")] = None,
    gpus_same: Annotated[
        Literal["island", "numa"] | None, option("DOMAIN", "Cards of one island, or one numa node.")
    ] = None,
    exclusive: Annotated[bool, flag("Take whole nodes.", "--exclusive")] = False,
    count: Annotated[int | None, option("N", "How many members, each on one node.")] = None,
    min_count: Annotated[int | None, option("N", "Take as many as fit, from this up to --count.")] = None,
    selector: Annotated[
        list[str] | None,
        option("KEY=VALUE", "A node label; repeat a key to allow several.", "--selector", "-s"),
    ] = None,
    tolerations: Annotated[
        list[str] | None, option("KEY[=VALUE]", "A taint to accept. Repeatable.", "--tolerate")
    ] = None,
    same: Annotated[str | None, option("LABEL", "A label on which all members agree.")] = None,
    apart: Annotated[str | None, option("LABEL", "A label on which all members differ.")] = None,
    near: Annotated[
        list[str] | None, option("LABEL", "Keep members close by this label; repeat for wider ones.")
    ] = None,
    duration: Annotated[
        str | None, option("DURATION", "How long it lasts, such as 1h30m.", "--duration")
    ] = None,
    min_duration: Annotated[
        str | None, option("DURATION", "Take as long as is free, and at least this.")
    ] = None,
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


def _scope(
    node: Annotated[list[str] | None, option("NAME", "Only on this node. Repeatable.")] = None,
    every_node: Annotated[
        bool, flag("One member on each node picked, whatever its state.", "--every-node")
    ] = False,
    open_to: Annotated[
        list[str] | None, option("TENANT", "Make it a parent, in which they may book. Repeatable.")
    ] = None,
) -> Document:
    return stated(nodes=node, every_node=every_node, open_to=open_to)


def _queueing(
    start: options.Start = None,
    queue_timeout: Annotated[str | None, option("DURATION", "Leave the queue after this long.")] = None,
    preemptible: Annotated[bool, flag("It may be evicted, and may borrow quota.", "--preemptible")] = False,
) -> Document:
    return stated(start=options.instant(start), queue_timeout=queue_timeout, preemptible=preemptible)


Request = Annotated[Document, Group(_request)]
Scope = Annotated[Document, Group(_scope)]
"""Not for `run`, which books for its own command, and whose --node names this machine."""
Queueing = Annotated[Document, Group(_queueing)]
"""Not for a series, whose rule gives the starts."""


def asks_for_something(request: Document) -> bool:
    return not request.keys().isdisjoint(("resources", "exclusive"))
