"""A command on this machine, with all that it starts: one process group."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_POLL_SECONDS = 0.05
# Its input ends only if this process is killed outright, which would leave the command without a lease.
_WATCHDOG = 'read _; kill -s TERM -- "-$1" && sleep "$2" && kill -s KILL -- "-$1"'


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._process = subprocess.Popen(command, env=environment, start_new_session=True)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "berth-watchdog", str(self._process.pid), str(grace_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def ended(self) -> bool:
        """Waits a moment for the command itself to end."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_POLL_SECONDS)
        return self._process.returncode is not None

    def send(self, number: int) -> bool:
        """Signal the whole group. False if none of it is left."""
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def stop(self, first: int = signal.SIGTERM) -> int:
        """End what is left of the group, by force after the grace period. Returns the command's exit code."""
        kill_at = time.monotonic() + self._grace_seconds
        self.send(first)
        while self._is_alive() and time.monotonic() < kill_at:
            time.sleep(_POLL_SECONDS)
        self.send(signal.SIGKILL)
        code = self._process.wait()
        self._watchdog.kill()
        self._watchdog.communicate()
        return code if code >= 0 else 128 - code  # as a shell reports a signal

    def _is_alive(self) -> bool:
        return self._process.poll() is None or self.send(0)
