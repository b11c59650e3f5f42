"""The parent of one command on its node: it waits for its resources, runs it, and stops all of it.

The launcher sends this file to the node, so it imports nothing of Berth's and must run on Python 3.8.
Orders arrive as pickled tuples, which keeps them from every shell and from `ps`. Their end stops the command.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import math
import os
import pickle
import pwd
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

_TICK_SECONDS = 0.1
_QUIET_WAIT_SECONDS = 3
_TOUCH_SECONDS = 3600
_ROUNDING = 1 + 1e-9
_MOST_LOCK_BYTES = 65_536
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_NOT_EXECUTABLE, _NO_SUCH_COMMAND = 126, 127


class ResourceLock:
    """A file that says what a command uses, and that is locked for as long as any of it lives.

    Berth frees resources at once, but a command takes time to die. So the next one starts only when it fits
    beside those that are still here, and none that has lost its hold uses a resource that it needs.
    """

    def __init__(self, folder: str, node: str, holder: str, uses: dict[str, float], limits: dict[str, float]):
        self._folder, self._holder, self._uses, self._limits = folder, holder, uses, limits
        self._prefix = f"berth-lock.{node}."
        self.descriptor: int | None = None
        self._path, self._touched_at = "", time.monotonic()
        self._owners: set[int] = set()
        """The users whose commands, at the last try, used what this one needs."""

    def acquire(self) -> bool:
        """It writes its own file before it reads the others, so of two that race at least one sees both."""
        try:
            self._write()
            is_clear = self._is_clear()
        except OSError as error:  # without the lock it could overlap a command that is still stopping
            raise OSError(
                error.errno, error.strerror, f"no lock file can be kept in {self._folder}"
            ) from None
        if not is_clear:
            self.release()
        return is_clear

    def describe_wait(self) -> str:
        """Whom to ask, should it last."""
        whose = ", ".join(sorted(map(_user, self._owners)))
        return f"Waiting for an earlier command to exit; see the locks of {whose} in {self._folder}."

    def keep_fresh(self) -> None:
        """Cleaners of /tmp delete old files, and a command can run for weeks."""
        if time.monotonic() - self._touched_at > _TOUCH_SECONDS:
            self._touched_at = time.monotonic()
            with suppress(OSError):
                os.utime(self._path)

    def mark_lost(self) -> None:
        if self.descriptor is not None:
            with suppress(OSError):
                os.write(self.descriptor, b"\n")

    def release(self) -> None:
        if self.descriptor is not None:
            with suppress(OSError):
                os.unlink(self._path)
            os.close(self.descriptor)
            self.descriptor = None

    def _write(self) -> None:
        with suppress(FileExistsError):
            os.mkdir(self._folder)
            os.chmod(self._folder, 0o1777)  # for every user of the node
        self._path = os.path.join(self._folder, self._prefix + os.urandom(8).hex())
        self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        os.write(self.descriptor, json.dumps([self._holder, self._uses]).encode())
        os.fchmod(self.descriptor, 0o644)

    def _is_clear(self) -> bool:
        others: dict[str, dict[str, float]] = {}  # commands of one holder share its resources
        self._owners = set()
        for name in os.listdir(self._folder):
            if name.startswith(self._prefix) and (path := os.path.join(self._folder, name)) != self._path:
                with suppress(OSError, ValueError, TypeError):  # gone meanwhile, or not a lock
                    text, owner = _read_if_held(path)
                    holder, uses = json.loads(text)
                    if self._uses.keys().isdisjoint(uses):
                        continue
                    if text.endswith(b"\n"):
                        self._owners = {owner}
                        return False
                    self._owners.add(owner)
                    others[holder] = {each: float(uses[each]) for each in self._uses if each in uses}
        others.pop(self._holder, None)
        used: Counter[str] = Counter()
        for uses in others.values():
            used.update(uses)
        return all(used[each] + self._uses[each] <= self._limits[each] * _ROUNDING for each in used)


def _read_if_held(path: str) -> tuple[bytes, int]:
    """Its text and its owner. One that nobody holds is deleted, unless it is yet to be locked and written."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if text := os.read(descriptor, _MOST_LOCK_BYTES):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(path)
                text = b""
        return text, os.fstat(descriptor).st_uid
    finally:
        os.close(descriptor)


class Supervisor:
    def __init__(self, orders: IO[bytes], reports: int) -> None:
        self._orders, self._reports = orders, reports
        self._setup: dict[str, Any] = pickle.load(orders)
        self._events: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._input: SimpleQueue[bytes] = SimpleQueue()
        self._heard_at = time.monotonic()
        self._lock = ResourceLock(**self._setup["lock"]) if self._setup["lock"] else None

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the command inherits that
                signal.signal(number, lambda *_: self._events.put(("stop", "SIGTERM", False)))
        threading.Thread(target=self._listen, daemon=True).start()
        self._report("connected")
        try:
            os.chdir(self._setup["directory"])
            variables = self._wait_for_start()
            return 128 + signal.SIGTERM if variables is None else self._supervise(self._spawn(variables))
        except OSError as error:
            name = os.fsdecode(error.filename or "")
            _say(f"Cannot run the command: {name}: {error.strerror}.")
            is_missing = isinstance(error, FileNotFoundError) and error.filename == self._setup["command"][0]
            return _NO_SUCH_COMMAND if is_missing else _NOT_EXECUTABLE
        finally:
            if self._lock:
                self._lock.release()
            self._report("done")

    def _wait_for_start(self) -> dict[bytes, bytes] | None:
        """The command's variables, or None if it is stopped first."""
        if self._lock and not self._wait_for_lock(self._lock):
            return None
        self._report(f"ready {_free_port() if self._setup['picks_port'] else 0}")
        while (event := self._next_event())[0] not in ("start", "stop"):
            pass
        return event[1] if event[0] == "start" else None

    def _wait_for_lock(self, lock: ResourceLock) -> bool:
        """False if it is stopped first."""
        explain_at = time.monotonic() + _QUIET_WAIT_SECONDS
        while not lock.acquire():
            self._report("waiting")
            if time.monotonic() >= explain_at:
                explain_at = math.inf
                _say(lock.describe_wait())
            if self._next_event(_TICK_SECONDS)[0] == "stop":
                return False
        return True

    def _spawn(self, variables: dict[bytes, bytes]) -> subprocess.Popen[bytes]:
        # Orphans become this process's children, so none escapes by leaving its group or its session.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        if soft := self._setup["file_limit"]:  # the launcher raised its own, and `select` fails past 1,024
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        descriptor = self._lock.descriptor if self._lock else None
        process = subprocess.Popen(
            self._setup["command"],
            env={**os.environb, **variables},
            stdin=self._setup["stdin"],
            pass_fds=() if descriptor is None else (descriptor,),  # held even if this process is killed
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        threading.Thread(target=self._reap, args=(process.pid,), daemon=True).start()
        if process.stdin:
            threading.Thread(target=self._feed, args=(process.stdin,), daemon=True).start()
        return process

    def _supervise(self, process: subprocess.Popen[bytes]) -> int:
        code, kill_at, has_children = 0, math.inf, True
        while has_children or _signal_group(process.pid, 0):
            kind, *details = self._next_event(1 if kill_at == math.inf else _TICK_SECONDS)
            if self._lock:
                self._lock.keep_fresh()
            if kind == "signal":
                _signal_group(process.pid, signal.Signals[details[0]])
            elif kind == "exited":
                code = details[0]
            elif kind == "childless":
                has_children = False
            elif kind == "stop" and details[1] and self._lock:
                self._lock.mark_lost()
            if kind in ("stop", "exited") and kill_at == math.inf:
                kill_at = time.monotonic() + self._setup["grace_seconds"]
                first = signal.Signals[details[0]] if kind == "stop" else signal.SIGTERM
                _signal_all(process.pid, first, signal.SIGCONT)
            elif time.monotonic() >= kill_at:
                _signal_all(process.pid, signal.SIGKILL)
        return code

    def _next_event(self, timeout_seconds: float = 1) -> tuple[Any, ...]:
        # Judged before the wait, so that after a suspension the heartbeats that piled up are read first.
        is_silent = time.monotonic() - self._heard_at > self._setup["silence_seconds"]
        with suppress(Empty):
            return self._events.get(timeout=timeout_seconds)
        if is_silent:
            self._heard_at = math.inf
            return "stop", "SIGTERM", True
        return ("tick",)

    def _listen(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                order = pickle.load(self._orders)
                self._heard_at = time.monotonic()
                if order[0] == "input":
                    self._input.put(order[1])
                else:
                    self._events.put(order)
        self._events.put(("stop", "SIGTERM", False))  # the launcher's watchdog keeps the booking

    def _reap(self, command: int) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == command:
                    code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                    self._events.put(("exited", code))
        self._events.put(("childless",))

    def _feed(self, stdin: IO[bytes]) -> None:
        """It asks for one piece at a time, so input that is not read never stands in the way of an order."""
        with suppress(OSError), stdin:
            self._report("more")
            for piece in iter(self._input.get, b""):
                stdin.write(piece)
                stdin.flush()
                self._report("more")

    def _report(self, words: str) -> None:
        with suppress(OSError):
            os.write(self._reports, self._setup["mark"] + words.encode() + b"\n")


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"{message}\n".encode(errors="replace"))


def _user(uid: int) -> str:
    try:
        return f"user {pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"user {uid}"


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _signal_group(group: int, number: int) -> bool:
    """False if none of it is left."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _signal_all(group: int, *numbers: int) -> None:
    """Each process gets a signal once, since many take a second TERM as an order not to clean up."""
    strays = [pid for pid, its_group in _descendants() if its_group != group]
    for number in numbers:
        _signal_group(group, number)
        for pid in strays:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


def _descendants() -> list[tuple[int, int]]:
    """Each with its process group. Only Linux can keep track of them."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            parent, group = map(int, stat.read().rpartition(b")")[2].split()[1:3])
            children.setdefault(parent, []).append((int(name), group))
    found = children.pop(os.getpid(), [])
    for pid, _ in found:
        found.extend(children.pop(pid, ()))
    return found


if __name__ == "__main__":
    # Here it has a socket of its own. Through ssh or srun there are only the standard streams.
    link = int(sys.argv[1]) if sys.argv[1:] else None
    supervisor = Supervisor(sys.stdin.buffer if link is None else os.fdopen(link, "rb"), link or 2)
    os._exit(supervisor.run())  # a thread is still reading
