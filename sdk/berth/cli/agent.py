"""`berth agent`: register this machine, and keep saying that it is alive."""

import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from berth import units
from berth.cli import agent_key, files, machine, node_views, options, terminal
from berth.cli.exits import bad_input
from berth.cli.options import option, stated
from berth.cli.overlays import overlaid
from berth.client import Client
from berth.errors import BerthError
from berth.replies import Document

_HEARTBEATS_PER_TIMEOUT = 6
_SHORTEST_REQUEST_SECONDS = 5.0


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
    interval: Annotated[str, option("DURATION", "The time between heartbeats.")] = "30s",
    heartbeat_timeout: Annotated[
        str | None, option("DURATION", "Down after this long in silence; six intervals by default.")
    ] = None,
    ignore_processes: Annotated[
        bool, options.flag("Offer a card even while unbooked work runs on it.", "--ignore-processes")
    ] = False,
    whole_machine: Annotated[
        bool, options.flag("Offer all cores and memory, whatever the agent's own limits.", "--whole-machine")
    ] = False,
    key_file: Annotated[
        Path | None, option("FILE", "Where it keeps its key; under ~/.local/state by default.")
    ] = None,
    pod_token: Annotated[
        Path | None,
        option("FILE", "In Kubernetes: the token that proves its node.", "--service-account-token"),
    ] = None,
    once: Annotated[bool, options.flag("Register and exit; no timeout by default.", "--once")] = False,
    as_json: options.Json = False,
) -> None:
    """Register this machine's cores, memory and GPUs, watch them, and send heartbeats."""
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
    registration = _Registration(
        name,
        given,
        agent_key.load(name, key_file),
        pod_token,
        checks_processes=not ignore_processes,
        whole=whole_machine,
    )
    if not once:
        with suppress(SystemExit):  # a signal is how a daemon is meant to end
            _keep_registered(client, registration, interval_seconds)
        return
    registration.renew(client)
    terminal.show(registration.node, as_json, node_views.describe)


class _Registration:
    """A node, which is declared anew whenever the machine is found to have changed."""

    def __init__(
        self,
        name: str,
        given: Document,
        key: str,
        pod_token: Path | None,
        *,
        checks_processes: bool,
        whole: bool,
    ) -> None:
        from berth.cli.card_watch import CardWatch  # NVIDIA's binding is slow to import

        self.name, self._given = name, given
        self._key, self._pod_token = key, pod_token
        self.node: Document = {}
        self._whole = whole
        self._watch = CardWatch(checks_processes=checks_processes)
        self._declared: Document | None = None

    def renew(self, client: Client) -> bool:
        """Send a heartbeat. True if it had to declare the node too."""
        self._watch.look()
        if self._declared is None:  # so that another machine's node is refused before it is kept alive
            self._check_name(client)
        try:
            heard: Document = client.nodes.heartbeat(self.name, cards=True, agent_key=self._key)
        except BerthError as error:
            if error.code != "not_found":
                raise
            heard, self._declared = {}, None
        listed = heard.get("gpus") or []
        declaration = self._declaration(self._watch.cards(listed, heard.get("gpus_booked") or []))
        # An admin may have replaced the list.
        uuids = [[card.get("uuid") for card in cards] for cards in (declaration["gpus"] or listed, listed)]
        if declaration == self._declared and uuids[0] == uuids[1]:
            self.node["state"] = heard["state"]
            return False
        self.node, self._declared = client.nodes.put(self.name, declaration, agent_key=self._key), declaration
        return True

    def _check_name(self, client: Client) -> None:
        """A new pod has a new key, and takes its node over from the pod before it."""
        try:
            client.nodes.put(self.name, self._declaration([]), dry_run=True, agent_key=self._key)
        except BerthError as error:
            if error.code != "forbidden" or self._pod_token is None:
                raise
            token = files.read_bytes(str(self._pod_token)).decode().strip()
            client.nodes.hand_over(self.name, agent_key=self._key, service_account_token=token)

    def _declaration(self, cards: list[Document]) -> Document:
        """Options override what was found. `gpu` keeps the first cards, or stands for unlisted ones."""
        given = self._given.get("capacity", {})
        models = ",".join(sorted({card["model"] for card in cards if card.get("model")}))
        if "gpu" in given:
            cards = cards[: int(given["gpu"])] if given["gpu"] in map(str, range(len(cards) + 1)) else []
        if "gpu_memory" in given:
            cards = [card | {"memory": None} for card in cards]
        found = machine.inspect(whole=self._whole) | {
            "gpus": cards or None,
            "labels": stated(model=models or None),
        }
        return overlaid(found, self._given)


def _keep_registered(client: Client, registration: _Registration, interval_seconds: float) -> None:
    """For ever, through any outage. A refusal, which no retry would mend, ends it."""
    timeout_seconds = max(interval_seconds, _SHORTEST_REQUEST_SECONDS)
    last_message = None
    client = client.with_options(retry_for=interval_seconds, timeout=timeout_seconds)

    while True:
        began = time.monotonic()
        try:
            if registration.renew(client):
                _announce(registration.node)
            message = f"Node {registration.name} is {registration.node['state']}."
        except BerthError as error:
            if not error.transient:
                raise
            message = f"{error} Still trying."
        if message != last_message:
            terminal.note(last_message := message)
        time.sleep(max(0, began + interval_seconds - time.monotonic()))


def _announce(node: Document) -> None:
    terminal.note(f"Registered {node['name']} in pool {node['pool']}: {units.amounts(node['capacity'])}")
    for index, card in enumerate(node["gpus"] or ()):
        if not card["usable"]:
            terminal.note(f"Card {index} is not usable. {card['reason'] or ''}")
