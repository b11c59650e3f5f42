"""Throwaway PostgreSQL clusters and poolers on loopback, for tests and benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

# PostgreSQL refuses to run as root.
_AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}


def find_binaries():
    """The folder that holds initdb and pg_ctl, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    """Keyword arguments are the server's settings."""

    def __init__(self, **settings):
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        self.binaries = find_binaries()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="berth-postgres-"))
        self._names = itertools.count()

    def __enter__(self):
        if _AS_USER:
            shutil.chown(self.folder, _AS_USER["user"])
        self._create()
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port}" + "".join(
            f" -c {name}='{value}'" for name, value in self.settings.items()
        )
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def new_database(self, options="", **defaults):
        """The URL of an empty database, whose sessions begin with these settings."""
        name = f"berth_{next(self._names)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        for setting, value in defaults.items():
            self.execute(f"ALTER DATABASE {name} SET {setting} = '{value}'")
        return self.url(name)

    def execute(self, statement):
        """The rows of a statement, if it has any."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def url(self, name):
        return f"postgresql://berth@127.0.0.1:{self.port}/{name}"

    def _create(self):
        self._run("initdb", "--username=berth", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")

    def _run(self, program, *arguments):
        command = [self.binaries / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, timeout=120, **_AS_USER)


class Standby(Cluster):
    """A cluster that replays another's log."""

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def _create(self):
        source = ["--dbname", self._primary.url("postgres")]
        self._run("pg_basebackup", *source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def pgbouncer(cluster, url, server_connections):
    """The URL of a database through PgBouncer in transaction mode, which takes its connections in turn."""
    port, name = free_port(), url.rpartition("/")[2]
    config = cluster.folder / f"pgbouncer-{port}.ini"
    config.write_text(f"""
[databases]
{name} = host=127.0.0.1 port={cluster.port} user=berth
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {server_connections}
server_round_robin = 1
""")
    config.chmod(0o644)
    pooled = f"postgresql://berth@127.0.0.1:{port}/{name}"
    with subprocess.Popen([find_pgbouncer(), "--quiet", config], **_AS_USER) as process:
        try:
            for _ in range(600):
                with suppress(psycopg.OperationalError), psycopg.connect(pooled):
                    break
                time.sleep(0.05)
            yield pooled
        finally:
            process.kill()
