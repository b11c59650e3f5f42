"""A command on another machine, through ssh.

The node's login shell sees only a fixed line. The command and its environment go through the connection's
input, quoted for bash, so no other shell reads them and `ps` here does not show them. The same input then
carries signals and a heartbeat. When it ends or falls silent, the node stops the command by itself.
"""

import math
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from berth.errors import InvalidArgument
from berth.launch.local import shell_code

_BOOTSTRAP = """exec bash -c 'IFS= read -r -d "" script && eval "$script"'"""
_SUPERVISOR = """
exec 3<&0 </dev/null
cd -- {directory} || exit 126
set -m  # a process group of its own
(exec 3<&-; export {environment}; exec -- {command}) &
job=$!
set +m
stop() {{
    kill -s "$1" -- "-$job" || return
    for ((tenths = 0; tenths < {grace_tenths}; tenths++)); do
        kill -0 -- "-$job" || return
        sleep 0.1
    done
    kill -s KILL -- "-$job"
}}
trap '' HUP PIPE
exec >/dev/null 2>&1
{{
    while read -r -t {silence_seconds} verb name <&3 && [[ $verb != stop ]]; do
        [[ $verb == signal ]] && kill -s "$name" -- "-$job"
    done
    stop "${{name:-TERM}}"
}} &
watcher=$!
wait "$job"
code=$?
stop TERM
kill "$watcher"
exit "$code"
"""
_ADDRESS = re.compile(r"\w[\w.:@%-]*|::[\w.:%]+", re.ASCII)
_ALIVE_PROBES = 3


class RemoteProcess:
    def __init__(
        self,
        ssh: Sequence[str],
        address: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        directory: str,
        grace_seconds: float,
        output: IO[bytes] | None,
        silence_seconds: float,
    ) -> None:
        if not _ADDRESS.fullmatch(address):  # ssh can pass it to a shell, in a ProxyCommand
            raise InvalidArgument(
                f"{address!r} is not a host name or an IP address; correct the node's address."
            )
        script = _SUPERVISOR.format(
            directory=shlex.quote(directory),
            environment=shlex.join(f"{name}={value}" for name, value in environment.items()),
            command=shlex.join(command),
            grace_tenths=math.ceil(10 * grace_seconds),
            silence_seconds=math.ceil(silence_seconds),
        )
        # ssh gives up on a dead connection only once the node has had the time to stop the command.
        probe_seconds = math.ceil((silence_seconds + grace_seconds) / _ALIVE_PROBES)
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 30,
            "ServerAliveInterval": probe_seconds,
            "ServerAliveCountMax": _ALIVE_PROBES,
        }
        self._heartbeat_seconds = silence_seconds / 10
        self._next_heartbeat = 0.0
        self._is_stopping = False
        self._unsent = os.fsencode(script) + b"\0"
        reader, self._input = os.pipe()
        os.set_blocking(self._input, False)  # a node that does not answer must not hold up the caller
        try:
            self._ssh = subprocess.Popen(
                [
                    *ssh,
                    "-T",
                    *(f"-o{name}={value}" for name, value in options.items()),
                    "--",
                    address,
                    _BOOTSTRAP,
                ],
                stdin=reader,
                stdout=output,
                stderr=output,
                start_new_session=True,  # out of reach of Ctrl-C, which is passed on as a signal
            )
        except OSError:
            os.close(self._input)
            raise
        finally:
            os.close(reader)
        self._write()

    def poll(self) -> int | None:
        if self._ssh.returncode is None:
            if self._ssh.poll() is not None:
                os.close(self._input)
            elif time.monotonic() >= self._next_heartbeat and not self._unsent:
                self._next_heartbeat = time.monotonic() + self._heartbeat_seconds
                self._write("alive\n")
            else:
                self._write()
        return None if self._ssh.returncode is None else shell_code(self._ssh.returncode)

    def send_signal(self, number: int) -> None:
        self._write(f"signal {_name(number)}\n")

    def terminate(self, first: int = signal.SIGTERM) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._write(f"stop {_name(first)}\n")

    def _write(self, line: str = "") -> None:
        self._unsent += line.encode()
        if self._unsent and self._ssh.returncode is None:
            with suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._input, self._unsent) :]


def _name(number: int) -> str:
    """Numbers differ between systems."""
    return signal.Signals(number).name.removeprefix("SIG")
