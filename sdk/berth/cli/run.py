"""`berth run`: a command, for as long as it has a reservation."""

import os
import shutil
import signal
import socket
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

import typer

from berth.booking import Booking
from berth.cli import holding, launching, options, signals, sooner, terminal, units
from berth.cli.connection import connected
from berth.cli.exits import CommandError, Exit, bad_input, failure, found
from berth.cli.options import option, stated
from berth.client import Client
from berth.errors import Refused
from berth.launch import Job, Launcher
from berth.launch.launcher import POLL_SECONDS
from berth.replies import Document

_ENDING = (signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)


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
    gpu_model: options.GpuModel = None,
    min_gpu_memory: options.MinGpuMemory = None,
    gpus_same: options.GpusSame = None,
    resource: options.Resources = None,
    exclusive: options.Exclusive = False,
    anywhere: Annotated[bool, options.flag("On any node that has room, by ssh.", "--anywhere")] = False,
    node: launching.Here = None,
    pool: options.Pool = None,
    within: options.Within = None,
    selector: options.Selector = None,
    tolerate: options.Tolerations = None,
    duration: Annotated[
        str | None, option("DURATION", "Stop the command after this long.", "--duration")
    ] = None,
    min_duration: options.MinDuration = None,
    wait: Annotated[bool, options.flag("Whether to queue when the node is full.")] = True,
    queue_timeout: options.QueueTimeout = None,
    ttl: launching.Ttl = launching.TTL,
    grace: launching.Grace = launching.GRACE,
    env: launching.Environment = None,
    chdir: launching.Directory = None,
    priority: options.Priority = None,
    preemptible: options.Preemptible = False,
    notice: Annotated[str | None, option("DURATION", "The least warning of an eviction.", "--notice")] = None,
    preempt_signal: Annotated[
        str | None, option("SIGNAL", "Sent when an eviction is announced, such as USR1.", "--preempt-signal")
    ] = None,
    name: options.BookingName = None,
    label: options.Labels = None,
    tenant: options.Tenant = None,
    user: options.User = None,
) -> None:
    """Wait for room on this machine or another, run a command in it, and release it."""
    launcher = launching.launcher(client, node, chdir, grace, ttl)
    environment, warning = launching.environment(env), preempt_signal and _signal_named(preempt_signal)
    resources = options.resources(cpu, memory, gpu, gpu_memory, resource)
    if not (resources or exclusive):
        raise bad_input("Say what the command needs, as in `berth run --cpu 4 --gpu 1 -- COMMAND`.")
    if not (anywhere or chdir):
        _check_runnable(command[0])
    where = stated(pool=pool) if anywhere else _this_node(client, node or socket.gethostname(), pool)
    request = stated(
        resources=resources,
        gpu_model=gpu_model,
        min_gpu_memory=min_gpu_memory,
        gpus_same=gpus_same,
        exclusive=exclusive,
        **where,
        within=within,
        selector=options.selector(selector),
        tolerations=options.taints(tolerate),
        duration=duration,
        min_duration=min_duration,
        when_full="queue" if wait else "reject",
        queue_timeout=queue_timeout,
        ttl=ttl,
        priority=priority,
        preemptible=preemptible,
        grace=notice,
        name=name or terminal.escaped(Path(command[0]).name),
        labels=options.pairs(label),
        tenant=tenant,
        user=user,
    )
    with ExitStack() as on_exit:
        booking = _acquire(client, request, on_exit)
        booking.start_renewing()
        environment["BERTH_RESERVATION"] = booking.id
        if anywhere:
            terminal.note(f"Running on {booking.placements[0].node}.")
        if booking.end and (min_duration or not duration):
            terminal.note(f"The room is booked until {units.instant(booking['end'])}.")
        received: SimpleQueue[int] = SimpleQueue()
        # Ctrl-Z is dropped: it would stop the renewals, and not the command.
        with signals.handled((*_ENDING, *_PASSED_ON, signal.SIGTSTP), received.put):
            job = _start(launcher, booking, command, environment)
            code = _supervise(job, booking, received, warning or None)
    raise typer.Exit(code)


def _acquire(client: Client, request: Document, on_exit: ExitStack) -> Booking:
    try:
        explain = partial(sooner.explain, client, request)
        return holding.acquire(client, request, on_exit, explain, on_lost=lambda _: None)  # see `_supervise`
    except Refused as refusal:
        error = failure(refusal)
        if error.status in (Exit.NOT_NOW, Exit.NEVER):
            error.notes += tuple(sooner.options(client, request))
        raise error from None


def _this_node(client: Client, name: str, pool: str | None) -> Document:
    if (node := found(client.nodes.get, name)) is None:
        raise bad_input(
            f"There is no node {name}; register it with `berth agent`, or use --node or --anywhere."
        )
    return {"nodes": [name], "pool": pool or node.pool}


def _signal_named(text: str) -> signal.Signals:
    name = "SIG" + text.upper().removeprefix("SIG")
    try:
        return signal.Signals(int(text)) if text.isdecimal() else signal.Signals[name]
    except (KeyError, ValueError):
        raise bad_input(f"{text!r} is no signal; give one such as USR1 or TERM.") from None


def _check_runnable(program: str) -> None:
    """Before the queue, so that a typing error does not come to light after hours in it."""
    if shutil.which(program) is None:
        if os.sep in program and os.access(program, os.F_OK):
            raise CommandError(Exit.NOT_EXECUTABLE, f"{program} is not executable.")
        raise CommandError(Exit.NO_SUCH_COMMAND, f"There is no command {program}.")


def _start(launcher: Launcher, booking: Booking, command: list[str], environment: dict[str, str]) -> Job:
    try:
        return launcher.start(booking.placements, command, environment, inherit_stdin=True)
    except OSError as error:
        status = Exit.NO_SUCH_COMMAND if isinstance(error, FileNotFoundError) else Exit.NOT_EXECUTABLE
        raise CommandError(status, f"Cannot run the command: {error.filename}: {error.strerror}.") from None


def _supervise(job: Job, booking: Booking, received: SimpleQueue[int], warning: int | None) -> int:
    announced = None
    while (code := job.poll()) is None:
        if loss := booking.loss:
            job.stop()
            raise CommandError(Exit.LOST, f"{loss} The command was stopped.")
        if announced != (announced := booking.get("preempt_at")) and announced:
            terminal.note(f"The reservation will be preempted at {units.instant(announced)}.")
            if warning:
                job.send_signal(warning)
        number = None if received.empty() else received.get()
        if number in _ENDING:
            return job.stop(number)
        if number in _PASSED_ON:
            job.send_signal(number)
        time.sleep(POLL_SECONDS)
    return code
