"""A real slurmctld on loopback, with no slurmd, and `scontrol` creating advance reservations in it."""

import getpass
import itertools
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.postgres import free_port
from tests.waiting import eventually

# Cloud nodes that are powered down can be reserved, and the controller does not call them.
_CONFIG = """
ClusterName=peer
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort={port}
SlurmdPort={unused_port}
SlurmUser={user}
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmctldPidFile={folder}/pid
SlurmctldDebug=fatal
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
SlurmdTimeout=0
MessageTimeout=100
NodeName=node[1-{nodes}] NodeAddr={addresses} Sockets=1 CoresPerSocket=64 RealMemory=262144 State=CLOUD
PartitionName=all Nodes=ALL Default=YES
"""
_CREATE = "create reservation ReservationName={} StartTime=now Duration=infinite Users={} CoreCnt=1\n"


@contextmanager
def serving(nodes: int) -> Iterator[Callable[[int, int], float]]:
    """A function that makes at least so many reservations from so many clients, and returns their rate."""
    with tempfile.TemporaryDirectory() as folder:
        config, user, names = Path(folder, "slurm.conf"), getpass.getuser(), itertools.count()
        config.write_text(
            _CONFIG.format(
                host=socket.gethostname().partition(".")[0],
                port=free_port(),
                unused_port=free_port(),
                user=user,
                folder=folder,
                nodes=nodes,
                addresses=",".join(["127.0.0.1"] * nodes),
            )
        )
        environment = os.environ | {"SLURM_CONF": str(config), "PATH": f"{os.environ['PATH']}:/usr/sbin"}

        def scontrol(commands: str) -> str:
            """One process sends them all in turn, so that starting it is not what is measured."""
            return subprocess.run(
                "scontrol", input=commands, env=environment, capture_output=True, text=True, timeout=600
            ).stdout

        def rate(count: int, clients: int) -> float:
            wanted = [f"r{next(names)}" for _ in range(-(-count // clients) * clients)]
            scripts = ["".join(_CREATE.format(n, user) for n in wanted[i::clients]) for i in range(clients)]
            began = time.perf_counter()
            with ThreadPoolExecutor(clients) as threads:
                created = sum(text.count("Reservation created") for text in threads.map(scontrol, scripts))
            seconds = time.perf_counter() - began
            held = scontrol("show reservations\n").count(" CoreCnt=1 Features")
            if not created == held == len(wanted):
                raise SystemExit(f"Of {len(wanted)} reservations, Slurm made {created} and holds {held}.")
            scontrol("".join(f"delete ReservationName={name}\n" for name in wanted))
            return len(wanted) / seconds

        with subprocess.Popen(["slurmctld", "-D"], env=environment) as process:
            try:
                eventually(lambda: " is UP" in scontrol("ping\n"))
                yield rate
            finally:
                process.kill()
