"""A real Slurm, in a network namespace that has only loopback, since `srun` listens on every address."""

import ctypes
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.waiting import eventually

HOOK = Path(__file__).parents[2] / "examples/slurm/job_submit.lua"
USER, OTHER_USER = "nobody", "daemon"
PATH = f"{os.environ['PATH']}:/usr/sbin"
_CLONE_NEWNET = 0x40000000

_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
MaxJobCount=50000
KillWait=5
SchedulerParameters=batch_sched_delay=0
"""
_NODE = (
    "NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} Sockets={sockets} "
    "CoresPerSocket={cores} ThreadsPerCore={threads} RealMemory=8000 "
    "Gres=gpu:{model}:4 Features={model},all\n"
)


def is_available():
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "ip")
    return os.geteuid() == 0 and all(shutil.which(program, path=PATH) for program in programs)


@contextmanager
def namespace():
    """Move this thread, and so every thread and process that it starts, to a network of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            # Slurm's resolver wants an address other than 127.0.0.1.
            for words in ("link set lo up", "addr add 127.0.0.9/8 dev lo"):
                subprocess.run(["ip", *words.split()], check=True, env={"PATH": PATH})
            yield
        finally:
            libc.setns(home.fileno(), _CLONE_NEWNET)


class Cluster:
    """Nodes of 8000 MiB and 4 cards, which are `a100` on the first and `t4` on the second."""

    def __init__(self, *lines, nodes=("s1", "s2"), cores=8, sockets=1, threads=1, hook=True):
        self.folder = folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.work = folder / "work"
        """Where jobs run. Anyone may write there."""
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}
        self.nodes = list(nodes)
        self._daemons = {}
        folder.chmod(0o755)
        self.work.mkdir()
        self.work.chmod(0o1777)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for index in range(4):
            os.mknod(folder / f"card{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        host = socket.gethostname().partition(".")[0]
        conf, gres = _CONF.format(host=host, folder=folder), ""
        for number, name in enumerate(nodes, 1):
            model = "a100" if number % 2 else "t4"
            conf += _NODE.format(
                name=name,
                host=host,
                port=17820 + number,
                model=model,
                sockets=sockets,
                cores=cores // sockets,
                threads=threads,
            )
            for files in ["[0-3]"] if sockets == 1 else ["[0-1] Cores=0-3", "[2-3] Cores=4-7"]:
                gres += f"NodeName={name} Name=gpu Type={model} File={folder}/card{files}\n"
        conf += "PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP\n"
        if hook:
            conf += "JobSubmitPlugins=lua\n"
            shutil.copy(HOOK, folder)
        (folder / "slurm.conf").write_text(conf + "".join(f"{line}\n" for line in lines))
        (folder / "gres.conf").write_text(gres)

    def __enter__(self):
        try:
            files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
            options = [f"--{option}={self.folder}/munge.{suffix}" for option, suffix in files.items()]
            self._spawn("munged", "munged", "--foreground", "--force", *options)
            eventually((self.folder / "munge.socket").exists)
            self.start_controller()
            for node in self.nodes:
                self._spawn(node, "slurmd", "-D", "-N", node)
            eventually(lambda: set(self.run("sinfo", "-h", "-o", "%T").split()) == {"idle"})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()
        # A step outlives its slurmd. Only this cluster's processes have its SLURM_CONF.
        for process in psutil.process_iter(["environ", "cwd", "open_files"]):
            files = [process.info["cwd"] or "", *(file.path for file in process.info["open_files"] or ())]
            conf = (process.info["environ"] or {}).get("SLURM_CONF", "")
            if process.pid != os.getpid() and any(
                name.startswith(str(self.folder)) for name in [conf, *files]
            ):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, name, *words):
        self._daemons[name] = subprocess.Popen(
            words, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=self.folder
        )

    def start_controller(self):
        self._spawn("slurmctld", "slurmctld", "-D")
        eventually(lambda: "UP" in self.run("scontrol", "ping", check=False))

    def kill_controller(self, number=signal.SIGKILL):
        self._daemons["slurmctld"].send_signal(number)
        self._daemons["slurmctld"].wait()

    def options(self, user=USER, **environment):
        """For `subprocess`: run as this user, on this cluster."""
        account = pwd.getpwnam(user)
        environment = {**self.environment, "HOME": str(self.work), "USER": user, **environment}
        return {
            "user": account.pw_uid,
            "group": account.pw_gid,
            "extra_groups": [],
            "cwd": self.work,
            "env": environment,
            "text": True,
        }

    def run(self, *words, user="root", check=True):
        """A command's output or, if it may fail, its errors too."""
        done = subprocess.run(words, capture_output=True, timeout=180, check=False, **self.options(user))
        assert not (check and done.returncode), done.stderr
        return done.stdout if check else done.stdout + done.stderr

    def submit(self, *options, script="sleep 600", user=USER):
        return self.run("sbatch", "--parsable", *options, "--wrap", script, user=user).strip()

    def field(self, job, name):
        """One of the fields of `squeue --Format`, of a job that may have ended."""
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-O", f"{name}:0").strip()

    def wait(self, job, state="RUNNING"):
        eventually(lambda: set(self.field(job, "State").split()) == {state})
        return job


class BridgeProcess:
    """`berth slurm`, for the pool `default`."""

    def __init__(self, slurm, url, *options):
        self.words = [Path(sys.executable).with_name("berth"), "slurm", "--pool", "default", *options]
        self.environment = {**slurm.environment, "BERTH_URL": url}
        self._log = slurm.folder / f"bridge-{time.monotonic_ns()}.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self.words, env=self.environment, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def check(self):
        assert self.process.poll() is None, self.log
        return True
