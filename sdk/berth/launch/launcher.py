"""A command on each placement of a booking: directly on this machine, and by ssh on another."""

import os
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO

from berth import defaults, times
from berth.api.reservations import Placement
from berth.client import Client
from berth.errors import InvalidArgument
from berth.launch.local import LocalProcess
from berth.launch.remote import RemoteProcess
from berth.times import Duration

POLL_SECONDS = 0.05


class Job:
    """One process group a member. Poll it often: that is its heartbeat, and enforces the grace period."""

    def __init__(self) -> None:
        self._members: list[LocalProcess | RemoteProcess] = []
        self._code = 0

    def poll(self) -> int | None:
        """The exit code, once all have ended. The first member to fail gives it, and ends the rest."""
        codes = [member.poll() for member in self._members]
        if not self._code and any(codes):
            self._code = next(code for code in codes if code)
            self.terminate()
        return None if None in codes else self._code

    def send_signal(self, number: int) -> None:
        for member in self._members:
            member.send_signal(number)

    def terminate(self, first: int = signal.SIGTERM) -> None:
        """Signal it now, and kill what is left after the grace period."""
        for member in self._members:
            member.terminate(first)

    def wait(self) -> int:
        while (code := self.poll()) is None:
            time.sleep(POLL_SECONDS)
        return code

    def stop(self, first: int = signal.SIGTERM) -> int:
        self.terminate(first)
        return self.wait()


class Launcher:
    """`here` is this machine's node, if that is not its host name. BERTH_SSH replaces the command `ssh`."""

    def __init__(
        self,
        client: Client,
        *,
        here: str | None = None,
        directory: str | None = None,
        grace: Duration = defaults.GRACE_SECONDS,
        ttl: Duration = defaults.TTL_SECONDS,
    ) -> None:
        self._client = client
        self._here = here or socket.gethostname()
        self._directory = directory or str(Path.cwd())
        self._grace_seconds, self._ttl_seconds = times.seconds(grace), times.seconds(ttl)
        self._addresses: dict[str, str] = {}
        try:
            self._ssh = shlex.split(os.getenv("BERTH_SSH", "")) or ["ssh"]
        except ValueError as error:
            raise InvalidArgument(f"BERTH_SSH is not a command line: {error}.") from None

    def start(
        self,
        placements: Sequence[Placement],
        command: Sequence[str],
        environment: Mapping[str, str] = {},
        *,
        output: IO[bytes] | None = None,
        inherit_stdin: bool = False,
    ) -> Job:
        """Work that holds nothing has no placement, and runs here. `output` takes stdout and stderr.

        On another node the command has no input, and of this process's environment only what is given.
        """
        if any("\0" in text for text in (*command, *environment.values())):
            raise InvalidArgument("A command and its environment cannot hold a NUL character.")
        placements = placements or [Placement(node=self._here)]
        hosts = [self._remote_host(placement.node) for placement in placements]
        stdin = None if inherit_stdin else subprocess.DEVNULL
        job = Job()
        try:
            for member, host in enumerate(hosts):
                variables = {**environment, **_variables(placements, member)}
                work = command, variables, self._directory, self._grace_seconds, output
                job._members.append(
                    RemoteProcess(self._ssh, host, *work, self._ttl_seconds)
                    if host
                    else LocalProcess(*work, stdin)
                )
        except BaseException:
            job.stop()
            raise
        return job

    def _remote_host(self, node: str) -> str | None:
        if node == self._here:
            return None
        if node not in self._addresses:
            self._addresses[node] = self._client.nodes.get(node).address or node
        return None if self._addresses[node] in _own_addresses() else self._addresses[node]


def _variables(placements: Sequence[Placement], member: int) -> dict[str, str]:
    placement = placements[member]
    # A uuid names a MIG instance too, and no ordering of the cards can mislead it.
    has_uuids = placement.gpu_uuids and all(placement.gpu_uuids)
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(
            placement.gpu_uuids if has_uuids else map(str, placement.gpu_indexes)
        ),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi numbers cards; CUDA puts the fastest first
        "BERTH_NODE": placement.node,
        "BERTH_NODES": ",".join(each.node for each in placements),
        "BERTH_MEMBER": str(member),
    }


@cache
def _own_addresses() -> set[str]:
    import psutil

    numeric = {each.address for interface in psutil.net_if_addrs().values() for each in interface}
    return {"localhost", socket.gethostname(), *numeric}
