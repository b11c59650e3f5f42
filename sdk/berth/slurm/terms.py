"""Whose a job is in Berth, and the request that books it."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence

from berth import defaults
from berth.client import Client
from berth.models import Pool, Tenant
from berth.replies import Document
from berth.slurm.bookings import JOB, REQUEST
from berth.slurm.cluster import Cluster
from berth.slurm.jobs import Job
from berth.slurm.shapes import CannotHonourError, Shape

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def digest(job: Job) -> str:
    """A pin changes the fields that it is made of, so it serves only until then."""
    return hashlib.sha256(repr(job.asked).encode()).hexdigest()[:12]


class Terms:
    def __init__(self, client: Client, pool: str, cluster: Cluster, preemptible: Collection[str]) -> None:
        self._client, self._cluster, self._preemptible = client, cluster, preemptible
        self._pool = Pool(name=pool)
        self._tenants: dict[str, Tenant] = {}

    def read(self) -> None:
        self._pool = self._client.pools.get(self._pool.name)
        self._tenants = {tenant.name: tenant for tenant in self._client.tenants.list()}

    def tenant(self, job: Job) -> str:
        return job.fields["Account"] if job.fields["Account"] in self._tenants else defaults.TENANT

    def identity(self, job: Job) -> Document:
        name = _UNPRINTABLE.sub(" ", job.fields["Name"])[:200]
        return {"name": name or None, "tenant": self.tenant(job), "user": job.user, "labels": {JOB: job.id}}

    def limit(self, job: Job) -> float | None:
        """Berth exempts an admin from these rules, and so the bridge applies them for the job's owner."""
        bounds = [self._pool.max_duration, *(one.max_duration for one in self._lineage(self.tenant(job)))]
        longest = min(filter(None, bounds), default=None)
        if job.limit_seconds is None:
            return min(filter(None, (self._pool.default_duration, longest)), default=None)
        if longest and job.limit_seconds > longest:
            raise CannotHonourError(f"its --time is over the max_duration of {longest / 60:g} minutes")
        return job.limit_seconds

    def request(self, job: Job, shapes: Sequence[Shape], within: str | None) -> Document:
        body: Document = self.identity(job) | {"when_full": "queue"}
        body["labels"][REQUEST] = digest(job)
        gangs = [{"groups": shape.to_groups(self._cluster)} for shape in shapes]
        body |= {"alternatives": gangs} if gangs[1:] else gangs[0]
        if limit := job.limit_seconds if within else self.limit(job):
            body["duration"] = limit + self._cluster.overrun_seconds
        if within:
            body["within"] = within
        elif all(name in self._preemptible for name in job.partitions):
            body |= {"preemptible": True, "grace": min(self._cluster.kill_seconds, self._pool.max_grace)}
        return body

    def _lineage(self, name: str | None) -> Iterator[Tenant]:
        while name and name in self._tenants:
            yield self._tenants[name]
            name = self._tenants[name].parent
