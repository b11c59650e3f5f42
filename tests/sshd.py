"""A real sshd on loopback, which lets the current user in by a key made for it."""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.postgres import free_port
from tests.waiting import eventually

ADDRESS = "far.test"
"""A node's address that the test's own ssh configuration leads to loopback."""


@contextmanager
def serving(folder, settings=""):
    """Yields a value for BERTH_SSH."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("sshd is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as its service file would
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    (folder / "port").write_text(str(port))
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nAuthenticationMethods publickey\nSetEnv HOME={folder}\n{settings}\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
    )
    with subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as server:
        try:
            eventually(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text())
            yield shlex.join(["ssh", "-F", str(folder / "config")])
        finally:
            server.terminate()


def port_in(folder):
    return int((folder / "port").read_text())
