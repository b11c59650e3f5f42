"""The launcher's end of one command: it starts a supervisor on the node, and sends it orders."""

import math
import os
import pickle
import re
import secrets
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from berth.launch.backend import Backend, Target
from berth.launch.watchdog import Watchdog
from berth.transport import pauses

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
BOOTSTRAP = (
    "sh",
    "-c",
    'python=$0; test -x "$python" || python=python3; exec "$python" -I -S -c "$1"',
    sys.executable,
    "import sys; exec(eval(sys.stdin.buffer.readline()))",
)
"""It reads the supervisor from its input. A system's Python can be too old, so this one is tried first."""
_PIECE_BYTES = 262_144
_LONGEST_PAUSE_SECONDS = 8.0
_ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
_NOT_EXECUTABLE, _NO_SUCH_COMMAND = 126, 127


@dataclass(frozen=True)
class Remote:
    backend: Backend
    target: Target
    command: list[str]
    silence_seconds: float


class Member:
    """It works on threads of its own, so a caller that waits for Berth holds up neither it nor its heartbeat.

    The command starts only on an order that follows the supervisor's `ready`. Until then, a connection that
    fails is known to have run nothing. `port` is the gang's: the member that `picks_port` gives it.
    """

    def __init__(
        self,
        setup: Mapping[str, Any],
        variables: Callable[[int], Mapping[str, str]],
        port: Future[int],
        remote: Remote | None,
        watchdog: Watchdog | None,
        output: IO[bytes] | None,
        *,
        inherit_stdin: bool,
    ) -> None:
        self.code: int | None = None
        self.is_waiting = self.is_cut_off = self.is_unreachable = self._is_done = False
        self._mark = b"\x1e" + secrets.token_hex(16).encode()
        self._setup = {
            **setup,
            "mark": self._mark,
            "stdin": (subprocess.PIPE if remote else None) if inherit_stdin else subprocess.DEVNULL,
            "silence_seconds": remote.silence_seconds if remote else math.inf,
        }
        self._variables, self._port, self._remote, self._watchdog = variables, port, remote, watchdog
        self._output = os.dup(output.fileno()) if output else None  # the caller may close its own
        self._orders: SimpleQueue[object] = SimpleQueue()
        self._wants_input = threading.Semaphore(0)
        self._process: subprocess.Popen[bytes] | None = None
        self._deciding = threading.Lock()
        self.has_started = False
        self._cancelled = threading.Event()
        self._cancel_code = 0
        self._stopped_at = -math.inf
        threading.Thread(target=self._run, name="berth-member", daemon=True).start()

    @property
    def may_be_running(self) -> bool:
        """A node that is cut off stops the command by itself, which can take the whole grace period."""
        return self.code is None or time.monotonic() < self._stopped_at

    def send_signal(self, number: int) -> None:
        if self.has_started:
            self._orders.put(("signal", signal.Signals(number).name))  # numbers differ between systems
        elif number in _ENDING:
            self.terminate(number, keeps_hold=True)

    def terminate(self, first: int, *, keeps_hold: bool) -> None:
        with self._deciding:
            if self.has_started:
                self._orders.put(("stop", signal.Signals(first).name, not keeps_hold))
            else:
                self._cancel(128 + first)

    def _cancel(self, code: int) -> None:
        if not self._cancelled.is_set():
            self._cancel_code = code
            self._cancelled.set()
            if self._process:
                self._process.terminate()

    def _run(self) -> None:
        code = _NOT_EXECUTABLE
        try:
            code = self._run_with_retries()
        except OSError as error:
            self._write_errors(f"Cannot run the command: {error}\n".encode())
            code = _NO_SUCH_COMMAND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        finally:
            if self._output is not None:
                os.close(self._output)
            self.code = self._cancel_code or code

    def _run_with_retries(self) -> int:
        first_failure_at, backoff = math.inf, pauses(_LONGEST_PAUSE_SECONDS)
        while True:
            code, errors = self._run_once()
            if self.has_started or self._cancelled.is_set():
                if self.has_started and self._remote and not self._is_done:
                    self.is_cut_off = True
                    self._stopped_at = time.monotonic() + self._setup["grace_seconds"]
                return code
            first_failure_at = min(first_failure_at, time.monotonic())
            text = errors.decode(errors="replace")
            patience_seconds = self._remote.backend.patience_seconds(code, text) if self._remote else 0
            if time.monotonic() - first_failure_at >= patience_seconds:
                self._write_errors(errors)
                self.is_unreachable = patience_seconds > 0
                return code or _NOT_EXECUTABLE  # a login shell that ran nothing has not succeeded
            self._cancelled.wait(next(backoff))

    def _run_once(self) -> tuple[int, bytes]:
        """The exit code, and what was written to stderr if the supervisor never answered."""
        link, far_end = socket.socketpair()
        with link, ExitStack() as until_connected:
            with far_end:
                if self._remote:
                    until_connected.enter_context(self._remote.backend.connecting(self._remote.target))
                with self._deciding:
                    if self._cancelled.is_set():
                        return 0, b""
                    process = self._process = self._spawn(far_end)
            if self._watchdog:
                self._watchdog.track(process.pid)
            orders = self._orders = SimpleQueue()
            sender = threading.Thread(target=self._send, args=(link, orders), daemon=True)
            sender.start()
            held_back: bytearray | None = bytearray()
            for errors, report in self._receive(link, process):
                if held_back is None:
                    self._write_errors(errors)
                else:
                    held_back += errors
                    if not (errors or report):
                        self._give_up_if_refused()
                if report == b"connected":
                    until_connected.close()
                    self._write_errors(bytes(held_back or b""))
                    held_back = None
                elif report == b"waiting":
                    self.is_waiting = True
                elif report == b"done":
                    self._is_done = True
                elif report == b"more":
                    self._wants_input.release()
                elif report.startswith(b"ready"):
                    self.is_waiting = False
                    if self._setup["picks_port"]:
                        self._port.set_result(int(report.split()[1]))
                    self._port.add_done_callback(partial(self._start, orders))
            code = process.wait()
            orders.put(None)
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
            sender.join()
        if self._watchdog:
            self._watchdog.forget(process.pid)
        return code if code >= 0 else 128 - code, bytes(held_back or b"")

    def _give_up_if_refused(self) -> None:
        if not self._remote or self._cancelled.is_set():
            return
        if cause := self._remote.backend.refusal(self._remote.target):
            self._write_errors(f"{cause}\n".encode())
            self._cancel(_NOT_EXECUTABLE)

    def _spawn(self, link: socket.socket) -> subprocess.Popen[bytes]:
        """In a session of its own, out of reach of Ctrl-C, which is passed on as an order."""
        if self._remote:
            end = link.fileno()
            return subprocess.Popen(
                self._remote.command, stdin=end, stdout=self._output, stderr=end, start_new_session=True
            )
        return subprocess.Popen(
            [sys.executable, "-I", "-S", str(_SUPERVISOR), str(link.fileno())],
            stdin=self._setup["stdin"],
            stdout=self._output,
            stderr=self._output,
            pass_fds=[link.fileno()],
            start_new_session=True,
        )

    def _start(self, orders: SimpleQueue[object], port: Future[int]) -> None:
        variables = self._variables(port.result())
        with self._deciding:
            if orders is not self._orders or self._cancelled.is_set():
                return
            orders.put(("start", {os.fsencode(name): os.fsencode(text) for name, text in variables.items()}))
            self.has_started = True
        if self._setup["stdin"] == subprocess.PIPE:
            threading.Thread(target=self._forward_input, daemon=True).start()

    def _send(self, link: socket.socket, orders: SimpleQueue[object]) -> None:
        heartbeat_seconds = self._remote.silence_seconds / 10 if self._remote else None
        with suppress(OSError):
            if self._remote:
                link.sendall(f"{_SUPERVISOR.read_bytes()!r}\n".encode())
            order: object = self._setup
            while order is not None:
                link.sendall(pickle.dumps(order, protocol=4))
                try:
                    order = orders.get(timeout=heartbeat_seconds)
                except Empty:
                    order = ("alive",)

    def _receive(
        self, link: socket.socket, process: subprocess.Popen[bytes]
    ) -> Iterator[tuple[bytes, bytes]]:
        """Pairs of what is plain stderr, and the report that follows it. Both are empty after a silence."""
        marked, waiting, text = re.compile(self._mark + rb"(.*)\n"), select.poll(), b""
        waiting.register(link, select.POLLIN)
        with suppress(ConnectionResetError):
            while True:
                has_ended = process.poll() is not None  # what ssh leaves running can keep the stream open
                if not waiting.poll(0 if has_ended else 1000):
                    if has_ended:
                        break
                    yield b"", b""
                    continue
                if not (piece := link.recv(_PIECE_BYTES)):
                    break
                *parts, text = marked.split(text + piece)
                yield from zip(parts[::2], parts[1::2], strict=True)
                cut = text.rfind(self._mark[:1])
                if cut < 0 or not self._mark.startswith(text[cut : cut + len(self._mark)]):
                    cut = len(text)
                yield text[:cut], b""
                text = text[cut:]
        yield text, b""

    def _forward_input(self) -> None:
        # In the background of a terminal a read then fails, where it would suspend the renewals too.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        with suppress(OSError):
            while self._wants_input.acquire() and (piece := os.read(0, _PIECE_BYTES)):
                self._orders.put(("input", piece))
        self._orders.put(("input", b""))

    def _write_errors(self, text: bytes) -> None:
        with suppress(OSError):
            while text:
                text = text[os.write(2 if self._output is None else self._output, text) :]
