"""`berth run`: a command on this machine, for as long as it has a reservation."""

import os
import shutil
import signal
import socket
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

import typer

from berth.booking import Booking
from berth.cli import holding, options, signals, terminal
from berth.cli.connection import connected
from berth.cli.exits import CommandError, Exit, bad_input, found
from berth.cli.options import option, stated
from berth.client import Client
from berth.launch.child import Child
from berth.replies import Document

_ENDING = (signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_SHORTEST_TTL_SECONDS = 1


@connected
def run(
    client: Client,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments, after --.")
    ],
    cpu: options.Cpu = None,
    memory: options.Memory = None,
    gpu: options.Gpu = None,
    gpu_memory: options.GpuMemory = None,
    resource: options.Resources = None,
    exclusive: options.Exclusive = False,
    node: Annotated[
        str | None, option("NAME", "This machine's node, if not its host name.", "--node")
    ] = None,
    tolerate: options.Tolerations = None,
    duration: Annotated[
        str | None, option("DURATION", "Stop the command after this long.", "--duration")
    ] = None,
    wait: Annotated[bool, options.flag("Whether to queue when the node is full.")] = True,
    queue_timeout: options.QueueTimeout = None,
    ttl: Annotated[str, option("DURATION", "The lease; also the longest outage.", "--ttl")] = "60s",
    grace: Annotated[str, option("DURATION", "The time between TERM and KILL.", "--grace")] = "10s",
    priority: options.Priority = None,
    preemptible: options.Preemptible = False,
    name: options.BookingName = None,
    label: options.Labels = None,
    tenant: options.Tenant = None,
) -> None:
    """Wait for room on this machine, run a command in it, and release it."""
    grace_seconds = options.seconds("--grace", grace)
    if options.seconds("--ttl", ttl) < _SHORTEST_TTL_SECONDS:
        raise bad_input(f"Give a --ttl of {_SHORTEST_TTL_SECONDS}s or more.")
    resources = options.resources(cpu, memory, gpu, gpu_memory, resource)
    if not (resources or exclusive):
        raise bad_input("Say what the command needs, as in `berth run --cpu 4 --gpu 1 -- COMMAND`.")
    _check_runnable(command[0])
    node = node or socket.gethostname()
    if (registered := found(client.nodes.get, node)) is None:
        raise bad_input(f"There is no node {node}; register it with `berth agent`, or name it with --node.")
    request = stated(
        resources=resources,
        exclusive=exclusive,
        nodes=[node],
        pool=registered.pool,
        tolerations=options.taints(tolerate),
        duration=duration,
        when_full="queue" if wait else "reject",
        queue_timeout=queue_timeout,
        ttl=ttl,
        priority=priority,
        preemptible=preemptible,
        name=name or terminal.escaped(Path(command[0]).name),
        labels=options.pairs(label),
        tenant=tenant,
    )
    with ExitStack() as on_exit:
        booking = holding.acquire(client, request, on_exit, on_lost=lambda _: None)  # `_supervise` says it
        booking.start_renewing()
        code = _supervise(command, _environment(booking), booking, grace_seconds)
    raise typer.Exit(code)


def _check_runnable(program: str) -> None:
    """Before the queue, so that a typing error does not come to light after hours in it."""
    if shutil.which(program) is None:
        if os.sep in program and os.access(program, os.F_OK):
            raise CommandError(Exit.NOT_EXECUTABLE, f"{program} is not executable.")
        raise CommandError(Exit.NO_SUCH_COMMAND, f"There is no command {program}.")


def _environment(reservation: Document) -> dict[str, str]:
    (placement,) = reservation["placements"]
    return {
        **os.environ,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, placement["gpu_indexes"])),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi numbers cards; CUDA puts the fastest first
        "BERTH_RESERVATION": reservation["id"],
    }


def _supervise(
    command: list[str], environment: dict[str, str], booking: Booking, grace_seconds: float
) -> int:
    received: SimpleQueue[int] = SimpleQueue()
    # Ctrl-Z is caught and dropped: it would stop the renewals, and not the command.
    with signals.handled((*_ENDING, *_PASSED_ON, signal.SIGTSTP), received.put):
        try:
            child = Child(command, environment, grace_seconds)
        except OSError as error:
            status = Exit.NO_SUCH_COMMAND if isinstance(error, FileNotFoundError) else Exit.NOT_EXECUTABLE
            raise CommandError(status, f"Cannot run {command[0]}: {error.strerror}.") from None
        while not child.ended():
            if loss := booking.loss:
                child.stop()
                raise CommandError(Exit.LOST, f"{loss} The command was stopped.")
            number = None if received.empty() else received.get()
            if number in _ENDING:
                return child.stop(number)
            if number in _PASSED_ON:
                child.send(number)
        return child.stop()
