"""Starting a command on each placement of a booking: directly on this machine, and by a backend on others."""

import hashlib
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from berth import defaults, times
from berth.client import Client
from berth.errors import BerthError, InvalidArgument
from berth.launch.backend import Backend, Target
from berth.launch.job import Job
from berth.launch.member import BOOTSTRAP, Member, Remote
from berth.launch.slurm import Slurm
from berth.launch.ssh import Ssh
from berth.launch.watchdog import Watchdog
from berth.models import Node, Placement, Task
from berth.open_files import raise_file_limit
from berth.outages import persist
from berth.times import Duration
from berth.transport import finish, route

BACKENDS: dict[str, Callable[[float], Backend]] = {"ssh": Ssh, "slurm": lambda _: Slurm()}
_LOCK_DIR = "/tmp"
"""All users of a node meet in it, so it is neither TMPDIR nor a folder that one of them could make first."""
_FRESH_SECONDS = 10
_REFRESH_TIMEOUT_SECONDS = 2


class Launcher:
    """`here` is this machine's node, if not its host name. `backend` defaults to BERTH_LAUNCHER, or ssh."""

    def __init__(
        self,
        client: Client,
        *,
        here: str | None = None,
        directory: str | None = None,
        grace: Duration = defaults.GRACE_SECONDS,
        ttl: Duration = defaults.TTL_SECONDS,
        backend: str | Backend | None = None,
    ) -> None:
        self._client = client
        self._here = here or socket.gethostname()
        self._directory = directory or str(Path.cwd())
        self.grace_seconds, self._ttl_seconds = times.seconds(grace), times.seconds(ttl)
        self._nodes: dict[str, tuple[Node, float]] = {}
        self._watchdog: Watchdog | None = None
        self._id = secrets.token_hex(8)
        self._file_limit = raise_file_limit()  # each command takes up to three
        backend = backend or os.getenv("BERTH_LAUNCHER") or "ssh"
        if isinstance(backend, str):
            if backend not in BACKENDS:
                raise InvalidArgument(f"There is no launcher {backend!r}; use {' or '.join(BACKENDS)}.")
            backend = BACKENDS[backend](self._ttl_seconds + self.grace_seconds)
        self.backend = backend

    def load_nodes(self, pool: str, names: Iterable[str] | None = None) -> list[Node]:
        """Read them now, for work that may start when Berth is away or the login has expired."""
        nodes = self._client.nodes
        with suppress(BerthError):  # each is asked for again when it is needed
            for node in nodes.list(pool=pool) if names is None else map(nodes.get, set(names)):
                self._nodes[node.name] = node, time.monotonic()
        return [node for node, _ in self._nodes.values()]

    def watch(self, path: str, token: str | None) -> Watchdog:
        """Should this process die, the booking at `path` is released once its work has stopped."""
        self._watchdog = Watchdog(self._client.url, token, path)
        return self._watchdog

    def start_task(
        self,
        dag_id: str,
        task: Task,
        command: Sequence[str],
        environment: Mapping[str, str] = {},
        *,
        output: IO[bytes] | None = None,
        tasks_per_node: int | None = None,
    ) -> Job:
        """With `tasks_per_node` only the first member runs it, and it starts the rest, as `mpirun` does."""
        variables = {"BERTH_DAG": dag_id, "BERTH_TASK": task.id, "BERTH_ATTEMPT": str(task.attempt)}
        targets = self._targets(task.placements, f"{dag_id}/{task.id}")
        if tasks_per_node and targets:
            targets = [targets[0]._replace(placements=task.placements, tasks_per_node=tasks_per_node)]
        return self._start(targets, command, {**environment, **variables}, output, len(targets) > 1, False)

    def start(
        self,
        placements: Sequence[Placement],
        command: Sequence[str],
        environment: Mapping[str, str] = {},
        *,
        output: IO[bytes] | None = None,
        inherit_stdin: bool = False,
        hold: str | None = None,
        ranked: bool = False,
    ) -> Job:
        """Work that holds nothing has no placement, and runs here. `output` takes stdout and stderr.

        `hold` is the reservation's id, or `DAG/TASK`. Only the first member gets the input. A gang gets
        torch's variables, and with `ranked` so does a lone member.
        """
        targets = self._targets(placements, hold)
        return self._start(targets, command, environment, output, ranked or len(targets) > 1, inherit_stdin)

    def _targets(self, placements: Sequence[Placement], hold: str | None) -> list[Target]:
        return [Target(self._node(each.node), [each], hold) for each in placements]

    def _start(
        self,
        targets: Sequence[Target],
        command: Sequence[str],
        environment: Mapping[str, str],
        output: IO[bytes] | None,
        ranked: bool,
        inherit_stdin: bool,
    ) -> Job:
        if any("\0" in text for text in (*command, *environment.values())):
            raise InvalidArgument("A command and its environment cannot hold a NUL character.")
        for target in targets:
            _check_names_cards(target.node, target.placements[0])
        remotes = list(map(self._remote, targets)) or [None]
        placements = [each for target in targets for each in target.placements]
        placements = placements or [Placement(node=self._here)]
        master = _master_address(targets[0].node, remotes) if targets and ranked else None
        port: Future[int] = Future()

        def variables(member: int, master_port: int) -> dict[str, str]:
            ranks = _ranks(member, len(remotes), master, master_port) if master else {}
            has_its_cards = self.backend.is_scheduler and placements[member].gpu_indexes
            cards = {} if has_its_cards else _cards(placements[member])
            return {**ranks, **environment, **cards, **_places(placements, member)}

        job = Job()
        try:
            for member, remote in enumerate(remotes):
                is_locked = targets and not self.backend.is_scheduler
                setup = {
                    "command": list(map(os.fsencode, command)),
                    "directory": os.fsencode(self._directory),
                    "grace_seconds": self.grace_seconds,
                    "lock": _lock_arguments(targets[member], f"{self._id} {member}") if is_locked else None,
                    "file_limit": None if remote else self._file_limit,
                    "picks_port": member == 0,
                }
                link = partial(variables, member), port, remote, self._watchdog, output
                gets_input = inherit_stdin and member == 0
                job.add(Member(setup, *link, inherit_stdin=gets_input), placements[member])
        except BaseException:
            job.stop()
            raise
        return job

    def _node(self, name: str) -> Node:
        if name not in self._nodes:
            http = self._client._http
            read = persist(http, partial(http.get, route("nodes", name)), self._ttl_seconds)
            self._nodes[name] = Node(finish(read)), time.monotonic()
        node, read_at = self._nodes[name]
        if time.monotonic() - read_at > _FRESH_SECONDS:
            with suppress(BerthError):
                quick = self._client.with_options(retry_for=0, timeout=_REFRESH_TIMEOUT_SECONDS)
                node = quick.nodes.get(name)
            self._nodes[name] = node, time.monotonic()
        return node

    def _remote(self, target: Target) -> Remote | None:
        node = target.node
        is_here = node.name == self._here or (node.address or node.name) in _own_addresses()
        if is_here and not self.backend.is_scheduler:
            return None
        return Remote(self.backend, target, self.backend.wrap(BOOTSTRAP, target), self._ttl_seconds)


def _check_names_cards(node: Node, placement: Placement) -> None:
    has_cards = any(name == "gpu" or "/mig-" in name for name in placement.granted)
    if has_cards and not placement.gpu_indexes and node.labels.get("berth/cards") == "kubelet":
        raise InvalidArgument(
            f"Kubernetes picks the cards on node {node.name!r}, so Berth cannot say which are free. "
            "Run this as a Job, book the whole node, or select other nodes."
        )


def _lock_arguments(target: Target, member: str) -> dict[str, Any]:
    """Each card, or MIG instance, counts as a resource of size 1."""
    node, placement = target.node, target.placements[0]
    uses = {name: amount for name, amount in placement.granted.items() if name in node.capacity}
    uses.pop("gpu_memory", None)  # it comes with a share of the card
    if share := min(uses.pop("gpu", 0), 1):
        uses |= {f"card {index}": share for index in placement.gpu_indexes}
    else:
        uses |= {f"card {uuid}": 1 for uuid in placement.gpu_uuids}
    return {
        "folder": os.getenv("BERTH_LOCK_DIR") or _LOCK_DIR,
        "node": _digest(f"{node.id} {node.name}"),
        "holder": _digest(f"{member} {target.hold or placement}"),
        "uses": uses,
        "limits": {name: node.capacity.get(name, 1) for name in uses},
    }


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]


def _cards(placement: Placement) -> dict[str, str]:
    # A uuid names a MIG instance too, and no ordering of the cards can mislead it.
    uuids = placement.gpu_uuids
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(uuids if uuids and all(uuids) else map(str, placement.gpu_indexes)),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi numbers cards; CUDA puts the fastest first
    }


def _places(placements: Sequence[Placement], member: int) -> dict[str, str]:
    return {
        "BERTH_NODE": placements[member].node,
        "BERTH_NODES": ",".join(each.node for each in placements),
        "BERTH_MEMBER": str(member),
    }


def _ranks(member: int, count: int, master_address: str, master_port: int) -> dict[str, str]:
    return {
        "RANK": str(member),
        "WORLD_SIZE": str(count),
        "LOCAL_RANK": "0",  # programs take it for a card's index, and each member sees only its own
        "MASTER_ADDR": master_address,
        "MASTER_PORT": str(master_port),
    }


def _master_address(node: Node, remotes: Sequence[Remote | None]) -> str:
    if node.address or remotes[0]:
        return (node.address or node.name).rpartition("@")[2]
    return socket.gethostname() if any(remotes) else "127.0.0.1"


@cache
def _own_addresses() -> set[str]:
    import psutil

    numeric = {each.address for interface in psutil.net_if_addrs().values() for each in interface}
    return {"localhost", socket.gethostname(), *numeric}
