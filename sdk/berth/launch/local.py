"""A command on this machine, with all that it starts: one process group."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import IO

# Its input ends only if this process is killed outright, which would leave the command without a lease.
_WATCHDOG = 'read _; kill -s TERM -- "-$1" && sleep "$2" && kill -s KILL -- "-$1"'


class LocalProcess:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        directory: str,
        grace_seconds: float,
        output: IO[bytes] | None,
        stdin: int | None,
    ) -> None:
        self._grace_seconds = grace_seconds
        self._kill_at: float | None = None
        self._code: int | None = None
        self._process = subprocess.Popen(
            command,
            env={**os.environ, **environment},
            cwd=directory,
            stdin=stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "berth-watchdog", str(self._process.pid), str(grace_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def poll(self) -> int | None:
        if self._code is not None:
            return self._code
        if (code := self._process.poll()) is not None:
            self.terminate()  # what it left behind
        if self._kill_at is not None and time.monotonic() >= self._kill_at:
            self._signal_group(signal.SIGKILL)
        elif self._signal_group(0):
            return None
        if code is not None:
            self._watchdog.kill()
            self._watchdog.communicate()
            self._code = shell_code(code)
        return self._code

    def send_signal(self, number: int) -> None:
        if self._code is None:
            self._signal_group(number)

    def terminate(self, first: int = signal.SIGTERM) -> None:
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._grace_seconds
            self._signal_group(first)

    def _signal_group(self, number: int) -> bool:
        """False if none of it is left."""
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


def shell_code(returncode: int) -> int:
    """As a shell reports it: 128 and the number, for a process that a signal ended."""
    return returncode if returncode >= 0 else 128 - returncode
