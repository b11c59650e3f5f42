"""`berth run`: a command, for as long as it has a reservation."""

import itertools
import math
import os
import shutil
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, NamedTuple

import typer

from berth import defaults, units
from berth.booking import Booking
from berth.cli import hints, holding, options, request_options, signals, terminal
from berth.cli.exits import CommandError, Exit, bad_input, failure
from berth.cli.launching import Launching, Settings
from berth.cli.options import option, stated
from berth.cli.rewindable_input import RewindableInput
from berth.client import Client
from berth.errors import BerthError, HoldLost, Refused, found
from berth.launch import Job, Launcher
from berth.launch.job import POLL_SECONDS
from berth.replies import Document
from berth.transport import route

_EXTENSION_SECONDS = 2
_ENDING = (signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)


def run(
    client: Client,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments, after --.")
    ],
    asked: request_options.Request,
    queueing: request_options.Queueing,
    launching: Launching,
    anywhere: Annotated[bool, options.flag("On any node that has room.", "--anywhere")] = False,
    wait: Annotated[bool, options.flag("Whether to queue when the node is full.")] = True,
    requeue: Annotated[
        bool, options.flag("After a preemption or a lost node, queue and run again.", "--requeue")
    ] = False,
    notice: Annotated[str | None, option("DURATION", "The least warning of an eviction.")] = None,
    preempt_signal: Annotated[
        str | None, option("SIGNAL", "Sent when an eviction is announced, such as USR1.")
    ] = None,
) -> None:
    """Wait for room on this machine or others, run a command in it, and release it."""
    launcher, warning = launching.make_launcher(client), preempt_signal and _signal_named(preempt_signal)
    notice_seconds = options.seconds("--notice", notice) if notice else 0
    if not request_options.asks_for_something(asked):
        raise bad_input("Say what the command needs, as in `berth run --cpu 4 --gpu 1 -- COMMAND`.")
    is_for_a_cluster = asked.get("count", 1) > 1 or "min_count" in asked or launcher.backend.is_scheduler
    request = {"name": terminal.escaped(Path(command[0]).name), **asked, **queueing}
    request |= stated(ttl=launching.ttl, when_full="queue" if wait else "reject", grace=notice)
    if not (anywhere or (is_for_a_cluster and not launching.here)):
        if not launching.directory:
            _check_runnable(command[0])
        request |= _this_node(client, launching.here or socket.gethostname(), asked.get("pool"))
    if request.get("preemptible") and "within" not in request:
        most = client.pools.get(request.get("pool", defaults.POOL)).max_grace
        request["grace"] = round(max(notice_seconds, min(notice_seconds + launcher.grace_seconds, most)), 3)
    runner = _Runner(client, launcher, launching, command, requeue, notice_seconds, warning or None)
    stdin = RewindableInput() if requeue else None
    for attempt in itertools.count():
        ending = runner.run_once(request, attempt)
        if not (stdin and ending.may_requeue):
            break
        if not stdin.rewind():
            terminal.note("It cannot be requeued, since its piped input was too long to keep; use < FILE.")
            break
        terminal.note(f"{ending.cause} The command is requeued, and will run again from its beginning.")
        request = {name: value for name, value in request.items() if name != "start"} | {"when_full": "queue"}
    if ending.cause:
        raise CommandError(Exit.LOST, f"{ending.cause} The command was stopped.")
    raise typer.Exit(ending.code)


class _Ending(NamedTuple):
    code: int
    cause: str | None = None
    """Why it did not run to its own end."""
    may_requeue: bool = False
    is_interrupted: bool = False


@dataclass
class _Runner:
    client: Client
    launcher: Launcher
    settings: Settings
    command: list[str]
    requeue: bool
    notice_seconds: float
    preempt_signal: int | None

    def run_once(self, request: Document, attempt: int) -> _Ending:
        with ExitStack() as on_exit:
            try:
                booking = self._acquire(request, on_exit, is_rerun=attempt > 0)
            except CommandError as error:
                loss = error.__cause__
                if self.requeue and isinstance(loss, HoldLost) and loss.state == "preempted":
                    return _Ending(Exit.LOST, str(loss), may_requeue=True)
                raise
            if "nodes" not in request:
                terminal.note(f"Running on {units.some(sorted({each.node for each in booking.placements}))}.")
            if booking.end and ("min_duration" in request or "duration" not in request):
                terminal.note(f"The room is booked until {units.instant(booking['end'])}.")
            variables = {"BERTH_RESERVATION": booking.id, "BERTH_ATTEMPT": str(attempt)}
            received: SimpleQueue[int] = SimpleQueue()
            # Ctrl-Z is dropped: it would stop the renewals, and not the command.
            with signals.handled((*_ENDING, *_PASSED_ON, signal.SIGTSTP), received.put):
                job = self.launcher.start(
                    booking.placements,
                    self.command,
                    self.settings.environment | variables,
                    inherit_stdin=True,
                    hold=booking.id,
                    ranked="count" in request or "min_count" in request,
                )
                ending = self._supervise(job, booking, received, is_rerun=attempt > 0)
            with suppress(BerthError):  # `on_exit` tries once more, and says so if it fails
                booking.release(keep_trying=not ending.is_interrupted, exit_code=ending.code)
            return ending

    def _acquire(self, request: Document, on_exit: ExitStack, *, is_rerun: bool) -> Booking:
        def on_booked(booking: Booking) -> None:
            path = route("reservations", booking.id)
            watchdog = on_exit.enter_context(self.launcher.watch(path, booking.lease_token))
            on_exit.callback(lambda: watchdog.dismiss() if booking.finished_at else None)
            self.launcher.load_nodes(booking.pool, request.get("nodes") or _nodes_if_final(booking))

        try:
            booking = holding.acquire(
                self.client,
                request,
                on_exit,
                partial(hints.explain, self.client, request),
                on_booked,
                outage_seconds=math.inf if is_rerun else 0,  # nobody is there to try again
                on_lost=lambda _: None,  # see `_supervise`
                stop_when_unreachable=self.settings.stop_when_unreachable,
            )
        except Refused as refusal:
            error = failure(refusal)
            if error.status in (Exit.NOT_NOW, Exit.NEVER):
                error.notes += tuple(hints.ways_to_start_now(self.client, request))
            raise error from None
        booking.start_renewing()
        return booking

    def _supervise(
        self, job: Job, booking: Booking, received: SimpleQueue[int], *, is_rerun: bool
    ) -> _Ending:
        announced, is_interrupted, extended_until = None, False, time.monotonic()
        saving_until = -math.inf  # a reprieve does not call back the signal, so it leaves this as it is
        while (code := job.poll()) is None:
            if job.is_waiting and time.monotonic() >= extended_until + _EXTENSION_SECONDS / 4:
                extended_until = self._extend_for_wait(booking, extended_until)
            if announced != (announced := booking["preempt_at"]) and announced:
                terminal.note(f"The reservation will be preempted at {units.instant(announced)}.")
                if self.preempt_signal:
                    saving_until = time.monotonic() + booking.seconds_left()
                    job.send_signal(self.preempt_signal)
            if loss := booking.loss:
                return _Ending(job.stop(), str(loss), loss.state == "preempted" and not is_interrupted)
            if cause := job.follow(booking.placements):
                return _Ending(job.stop(), cause, not is_interrupted)
            if cause := self._cause_to_leave(booking):
                job.terminate(keeps_hold=True)
                return _Ending(job.wait(), cause, not is_interrupted)
            number = None if received.empty() else received.get()
            is_interrupted |= number in signals.STOPS
            if number in _ENDING:
                job.terminate(number, keeps_hold=True)
                return _Ending(job.wait(), is_interrupted=True)
            if number in _PASSED_ON:
                job.send_signal(number)
            time.sleep(POLL_SECONDS)
        if code and (loss := booking.loss):  # Slurm can be the first to stop it
            return _Ending(code, str(loss), loss.state == "preempted" and not is_interrupted)
        if self.requeue and not is_interrupted:
            if self.preempt_signal and (announced or time.monotonic() < saving_until):
                # It has saved its state, whatever its code says.
                return _Ending(code, "The reservation had notice of preemption.", may_requeue=True)
            if job.is_cut_off or (is_rerun and job.is_unreachable):
                return _Ending(code, "The connection to its node is lost.", may_requeue=True)
        return _Ending(code, is_interrupted=is_interrupted and code != 0)

    def _extend_for_wait(self, booking: Booking, since: float) -> float:
        """Extend the window by the time that an earlier command takes from it. Returns up to when that is."""
        until = time.monotonic() + _EXTENSION_SECONDS
        if not booking.end:
            return math.inf
        try:
            quick = self.client.with_options(retry_for=0, timeout=_EXTENSION_SECONDS)
            quick.reservations.update(
                booking.id, end=booking.end + timedelta(seconds=round(until - since, 3))
            )
        except BerthError:
            return math.inf
        return until

    def _cause_to_leave(self, booking: Booking) -> str | None:
        """Of the grace that was booked, what is not the user's notice is the command's time to stop."""
        left_seconds = booking.seconds_left() if booking["preempt_at"] else math.inf
        if left_seconds <= booking.grace - self.notice_seconds:
            return "The reservation is preempted."
        lost = [each.node for each in booking.placements if each.lost] if self.requeue else []
        return f"The node {lost[0]} is lost." if lost else None


def _nodes_if_final(booking: Booking) -> list[str] | None:
    return [each.node for each in booking.placements] if booking.state == "active" else None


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
