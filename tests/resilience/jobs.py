"""Real commands, Slurm jobs and Kubernetes Jobs that queue, run and end through faults, and their audit."""

import fcntl
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from pprint import pformat

import httpx

from tests.harness import expect
from tests.kubernetes.control_plane import job
from tests.kubernetes.live.observing import pods_of, running
from tests.resilience.crowd import Crowd
from tests.waiting import PATIENCE_SECONDS, eventually

ROOM = 4
"""How many jobs fit in a pool. One more client has a job that waits."""
_QUEUE_SECONDS = 600


class Balancer:
    """For a `Proxy`: it sends each request to any replica, dead or frozen as that may be."""

    def __init__(self, servers):
        self.servers = servers

    def request(self, *arguments, **options):
        return random.choice(self.servers).http.request(*arguments, **options)


class Jobs(Crowd):
    """Each client runs one job after another. The first client's one job lasts through every fault."""

    pool: str

    def __init__(self, servers, pause_seconds):
        super().__init__(servers, ROOM + 1, pause_seconds)
        self.begun, self.running, self.ended = set(), set(), {}

    def is_full(self):
        self.check()
        return len(self.running) == ROOM

    def job(self, name):
        """A context in which the job runs, with its nodes. On leaving, it must run to its end undisturbed."""
        raise NotImplementedError

    def take_turn(self, client, turn):
        name = f"{self.pool}-{client}-{turn}"
        if client and not turn:
            eventually(lambda: self.running or self.ended, "the first client's job runs", _QUEUE_SECONDS)
        self.begun.add(name)
        with self.job(name) as nodes:
            self.running.add(name)
            assert len(self.running) <= ROOM
            self.rest(client) if client else self.stopped.wait()
            path = f"reservations?pool={self.pool}&name={name}&state=active"
            (booking,) = self.bookers[client].expect(200, "GET", path)["items"]
            assert sorted(member["node"] for member in booking["placements"]) == nodes
            self.running.remove(name)
        self.ended[name] = booking["id"]

    def bookings(self):
        def look():
            with suppress(httpx.HTTPError):  # the first read after a crash may find a dead connection
                return list(self.servers[0].listing("/v1/reservations", pool=self.pool))

        return eventually(look, "the bookings are listed")

    def audit_so_far(self):
        """Each booking is the only one of a job, and has not ended but by its release."""
        bookings = self.bookings()
        times = Counter(one["name"] for one in bookings)
        wrong = [
            (one, self.servers[0].http.get("/v1/events", params={"subject": one["id"]}).json())
            for one in bookings
            if one["name"] not in self.begun
            or times[one["name"]] > 1
            or one["state"] not in ("queued", "scheduled", "active", "released")
        ]
        assert not wrong, pformat(wrong)

    def audit(self):
        eventually(lambda: all(one["state"] != "active" for one in self.bookings()), "all room is given back")
        self.audit_so_far()
        found = {(one["name"], one["id"], one["state"]) for one in self.bookings()}
        wanted = {(name, booked, "released") for name, booked in self.ended.items()}
        assert found == wanted, f"more bookings: {found - wanted}; missing: {wanted - found}"
        for server in self.servers:
            pool = expect(server.http.get(f"/v1/pools/{self.pool}"), 200)
            assert pool["free"] == pool["capacity"]
        print(f"{len(self.ended)} jobs in the pool {self.pool} ran once each")


class Scripts(Jobs):
    """A job notes its start, waits for a lock that its client holds, and notes its end."""

    folder: Path

    @contextmanager
    def gate(self, name):
        """The job's script, which waits until this context is left."""
        with (self.folder / f"{name}.gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            yield f"echo start >> {name}; flock --shared {name}.gate true && echo end >> {name}"

    def audit(self):
        super().audit()
        assert {(self.folder / name).read_text() for name in self.ended} == {"start\nend\n"}


class Commands(Scripts):
    pool = "commands"

    def __init__(self, servers, pause_seconds, url, folder):
        super().__init__(servers, pause_seconds)
        self.url, self.folder = url, folder
        servers[0].register([{"name": "here", "pool": self.pool, "capacity": {"cpu": ROOM}}])

    @contextmanager
    def job(self, name):
        log, options = self.folder / f"{name}.log", "--node here --cpu 1 --ttl 1m --retry-for 1m"
        with log.open("w") as output, self.gate(name) as script:
            words = ["run", *options.split(), "--pool", self.pool, "--name", name, "--", "sh", "-c", script]
            process = subprocess.Popen(
                [Path(sys.executable).with_name("berth"), *words],
                cwd=self.folder,
                env=os.environ | {"BERTH_URL": self.url},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            try:
                eventually(
                    lambda: (self.folder / name).exists() or process.poll(), f"{name} starts", _QUEUE_SECONDS
                )
                assert process.poll() is None, log.read_text()
                yield ["here"]
            except BaseException:
                process.kill()
                raise
        assert process.wait(PATIENCE_SECONDS) == 0, log.read_text()


class SlurmJobs(Scripts):
    pool = "slurm"

    def __init__(self, servers, pause_seconds, slurm):
        super().__init__(servers, pause_seconds)
        self.slurm, self.folder = slurm, slurm.work

    @contextmanager
    def job(self, name):
        slurm = self.slurm
        with self.gate(name) as script:
            number = slurm.submit("--job-name", name, "--cpus-per-task=4", "--time=1-0", script=script)
            eventually((self.folder / name).exists, f"{name} starts", _QUEUE_SECONDS)
            yield [slurm.field(number, "NodeList")]
        eventually(lambda: slurm.field(number, "State") not in ("RUNNING", "COMPLETING"), f"{name} ends")
        shown = slurm.run("scontrol", "show", "job", number)
        assert {"JobState=COMPLETED", "ExitCode=0:0", "Restarts=0", "SuspendTime=None"} <= {*shown.split()}, (
            shown
        )


class KubernetesJobs(Jobs):
    """Gangs of two pods, which the client ends as a kubelet would."""

    pool = "kubernetes"

    def __init__(self, servers, pause_seconds, plane):
        super().__init__(servers, pause_seconds)
        self.plane = plane
        for name in ("k1", "k2"):
            plane.add_node(name, cpu=ROOM)

    @contextmanager
    def job(self, name):
        plane, document = self.plane, job(name, size=2, cpu=1)
        document["metadata"]["labels"]["berth/pool"] = self.pool
        plane.add_job(document)
        eventually(lambda: not plane.read_job(name)["spec"]["suspend"], f"{name} starts", _QUEUE_SECONDS)
        pods = running(plane, name, 2)
        yield sorted(pods.values())
        assert pods_of(plane, name) == pods
        for pod in pods:
            plane.end_pod(pod)
        eventually(lambda: "completionTime" in plane.read_job(name)["status"], f"{name} ends")
        ended = plane.read_job(name)
        # Its spec changes as it is let in, and once before if it waits. A suspension would add two more.
        assert ended["metadata"]["generation"] <= 3 and "failed" not in ended["status"], ended
