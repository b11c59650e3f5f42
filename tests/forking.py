"""The `berth` command in a process of its own, forked from one that has done the seconds of importing."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryFile

from app.cli.main import main
from benchmarks import server
from tests.waiting import PATIENCE_SECONDS

_NETWORK = Path("/proc/thread-self/ns/net")
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, *words, environment, stdout=1, stderr=2):
        with ExitStack() as opened:
            files = [os.dup(stdout), os.dup(stderr)]
            files += [os.open(_NETWORK, os.O_RDONLY)] if _NETWORK.exists() else []
            handles = [opened.enter_context(Connection(file)) for file in files]  # these cross to the child
            arguments = list(map(str, words)), dict(environment), *handles
            self._process = forks.Process(target=_run, args=arguments, daemon=True)
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=PATIENCE_SECONDS):
        self._process.join(timeout)
        assert self.poll() is not None, "the process did not end"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()


def _run(words, environment, stdout, stderr, network=None):
    os.dup2(stdout.fileno(), 1)
    os.dup2(stderr.fileno(), 2)
    # Slurm's tests run in a network of their own.
    if network and not os.path.samestat(os.fstat(network.fileno()), _NETWORK.stat()):
        assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["berth", *words]
    main()


def run(*words, environment):
    """As `subprocess.run`, with the output as text."""
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        process = Forked(*words, environment=environment, stdout=out.fileno(), stderr=errors.fileno())
        status = process.wait()
        out.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), errors.read())


class Server(server.Server):
    def spawn(self):
        if "LD_PRELOAD" in self.environment:  # only a new program loads that
            super().spawn()
        else:
            self.process = Forked("serve", "--port", self.port, environment=self.environment)
