"""`berth slurm`: keep a pool and a Slurm cluster in step."""

import fcntl
import logging
import os
import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from berth import defaults, units
from berth.cli import terminal
from berth.cli.exits import CommandError, Exit, bad_input
from berth.cli.options import flag, option
from berth.client import Client
from berth.errors import BerthError, found

if TYPE_CHECKING:
    from berth.slurm.cluster import Cluster

_REQUEST_SECONDS = 60  # no job starts while a request hangs


def slurm(
    client: Client,
    pool: Annotated[
        str, option("NAME", "The pool of the cluster's nodes; it is made if need be.")
    ] = defaults.POOL,
    partition: Annotated[
        list[str] | None, option("NAME", "Govern only these partitions. Jobs in all are counted.")
    ] = None,
    preemptible: Annotated[
        list[str] | None, option("NAME", "A partition whose jobs may borrow and be requeued.")
    ] = None,
    watch_only: Annotated[
        bool, flag("Count Slurm's jobs, and change nothing in Slurm.", "--watch-only")
    ] = False,
    off: Annotated[bool, flag("Stop the bridge, hand held jobs back to Slurm, and exit.", "--off")] = False,
) -> None:
    """Count Slurm's jobs in a pool, and make each wait until Berth has booked it. Run it beside slurmctld."""
    # Only this command needs these, and every command pays for what is imported at the top.
    from berth.slurm.bridge import Bridge
    from berth.slurm.cluster import Cluster
    from berth.slurm.commands import Commands
    from berth.slurm.switch import ALL, Switch

    if (watch_only or off) and (partition or preemptible or watch_only == off):
        raise bad_input("--watch-only and --off each go with --pool alone.")
    if not shutil.which("scontrol"):
        raise bad_input("There is no `scontrol` on PATH; run this beside slurmctld.")
    logging.getLogger("berth.slurm").addHandler(_Notes())
    logging.getLogger("berth.slurm").setLevel(logging.INFO)
    commands, client = Commands(), client.with_options(retry_for=0, timeout=_REQUEST_SECONDS)
    cluster = Cluster(commands)
    _persist(cluster.read_settings)
    _persist(cluster.read)
    switch, governed = (
        Switch(cluster.settings["SLURM_CONF"]),
        () if watch_only or off else _names(partition) or [ALL],
    )
    if not off:
        _check(cluster, governed, _names(preemptible))
        _persist(lambda: _prepare_pool(client, pool))
    if not watch_only:
        try:
            switch.write(governed)
        except OSError as error:
            raise CommandError(
                Exit.DENIED, f"Cannot write {switch.path}: {error.strerror}. Run this as root."
            ) from None
    bridge = Bridge(client, commands, cluster, pool, _names(preemptible))
    if off:
        freed = units.count(bridge.free_jobs(), "job")
        terminal.note(f"Berth no longer governs this cluster. Freed {freed}.")
        bridge.release_holds()
        return
    with suppress(SystemExit):  # a signal is how a daemon is meant to end
        if not watch_only or os.access(cluster.settings["StateSaveLocation"], os.R_OK):
            _take_lock(cluster)
        verb = "Watching" if watch_only else "Governing"
        terminal.note(f"{verb} cluster {cluster.settings['ClusterName']}, as pool {pool}.")
        bridge.run(None if watch_only else switch)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.note(self.format(record))


def _names(given: list[str] | None) -> list[str]:
    return [name for each in given or () for name in each.split(",") if name]


def _persist(attempt: Callable[[], None]) -> None:
    """At boot, slurmctld or Berth may be slower to start than the bridge."""
    said = None
    while True:
        try:
            return attempt()
        except BerthError as error:
            if error.problem and not error.transient:
                raise
            if str(error) != said:
                terminal.note(f"{(said := str(error))} Still trying.")
            time.sleep(1)


def _check(cluster: "Cluster", governed: Collection[str], preemptible: Collection[str]) -> None:
    from berth.slurm import checks

    if faults := list(checks.faults(cluster, [*governed, *preemptible])) if governed else []:
        raise CommandError(Exit.BAD_INPUT, "Slurm is not ready for Berth.", *faults)
    for warning in checks.warnings(cluster, governed):
        terminal.warn(warning)


def _prepare_pool(client: Client, pool: str) -> None:
    if client.tokens.whoami().role != "admin":
        raise CommandError(
            Exit.DENIED, f"Give it a token from `berth tokens create --role admin --pool {pool}`."
        )
    if not found(client.pools.get, pool):
        client.pools.put(pool)


def _take_lock(cluster: "Cluster") -> None:
    """One bridge acts, and any other stands by. The lock ends with the process, and leaves no file."""
    folder = os.open(Path(cluster.settings["StateSaveLocation"]), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        terminal.note("Another bridge is running; waiting for it to stop.")
        fcntl.flock(folder, fcntl.LOCK_EX)
