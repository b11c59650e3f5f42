"""`berth agent`: register this machine, and keep saying that it is alive."""

import socket
import time
from contextlib import suppress
from typing import Annotated

from berth.cli import files, machine, nodes, options, terminal, units
from berth.cli.connection import connected
from berth.cli.exits import bad_input
from berth.cli.options import option, stated
from berth.client import Client
from berth.errors import BerthError
from berth.replies import Document

_HEARTBEATS_PER_TIMEOUT = 6
_SHORTEST_REQUEST_SECONDS = 5.0


@connected
def agent(
    client: Client,
    name: Annotated[str | None, option("NAME", "The node's name, if not the host name.", "--name")] = None,
    pool: options.Pool = None,
    label: options.Labels = None,
    taint: options.Taints = None,
    resource: Annotated[
        list[str] | None, option("NAME=AMOUNT", "Add a resource, or override one found.", "--resource", "-r")
    ] = None,
    address: options.NodeAddress = None,
    interval: Annotated[str, option("DURATION", "The time between heartbeats.", "--interval")] = "30s",
    heartbeat_timeout: Annotated[
        str | None,
        option(
            "DURATION", "Down after this long in silence; six intervals by default.", "--heartbeat-timeout"
        ),
    ] = None,
    once: Annotated[bool, options.flag("Register and exit; no timeout by default.", "--once")] = False,
    as_json: options.Json = False,
) -> None:
    """Register this machine's cores, memory and GPUs, and send heartbeats."""
    interval_seconds = options.seconds("--interval", interval)
    timeout_seconds = None if once else round(_HEARTBEATS_PER_TIMEOUT * interval_seconds, 3)
    if heartbeat_timeout is not None:
        timeout_seconds = options.seconds("--heartbeat-timeout", heartbeat_timeout)
    if not (once or 0 < interval_seconds < (timeout_seconds or 0)):
        raise bad_input("Give an --interval above zero and shorter than the --heartbeat-timeout.")
    name = name or socket.gethostname()
    given = stated(
        pool=pool,
        capacity=options.pairs(resource),
        labels=options.pairs(label),
        taints=options.taints(taint),
        address=address,
        heartbeat_timeout=timeout_seconds,
    )
    declaration = files.overlaid(machine.inspect(), given)
    if not once:
        with suppress(SystemExit):  # a signal is how a daemon is meant to end
            _keep_registered(client, name, declaration, interval_seconds)
        return
    node = client.nodes.put(name, declaration) | client.nodes.heartbeat(name)
    terminal.show(node, as_json, nodes.describe)


def _keep_registered(client: Client, name: str, declaration: Document, interval_seconds: float) -> None:
    """For ever, through any outage. A refusal, which no retry would mend, ends it."""
    timeout_seconds = max(interval_seconds, _SHORTEST_REQUEST_SECONDS)
    is_registered, last_message = False, None
    client = client.with_options(retry_for=interval_seconds, timeout=timeout_seconds)

    while True:
        began = time.monotonic()
        try:
            if not is_registered:
                node = client.nodes.put(name, declaration)
                terminal.note(f"Registered {name} in pool {node['pool']}: {units.amounts(node['capacity'])}")
                is_registered = True
            message = f"Node {name} is {client.nodes.heartbeat(name).state}."
        except BerthError as error:
            if is_registered and error.code == "not_found":
                is_registered = False
                continue
            if not error.transient:
                raise
            message = f"{error} Still trying."
        if message != last_message:
            terminal.note(last_message := message)
        time.sleep(max(0, began + interval_seconds - time.monotonic()))
