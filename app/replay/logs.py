"""The jobs of another scheduler's log, as requests to a cluster's nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from math import gcd

from msgspec.structs import replace

from app.errors import quoted
from app.formats import swf
from app.formats.job_logs import JobLog, LoggedJob
from app.formats.slurm import sacct
from app.formats.slurm.node import PARTITION
from app.ledger.amounts import CARD, CPU, GPU, MEMORY, Amounts
from app.ledger.cards import MODEL
from app.ledger.gpu_models import is_model
from app.ledger.model import DEFAULT_TENANT, NODE_ITSELF, Demand, Gang, Group, NodeSpec
from app.records.requests import Request
from app.replay.model import Caveats, Job, Scenario

NO_LIMIT = "no requested time"
_ORIGIN_MS = 946_684_800_000
"""A log that counts from zero is moved to the year 2000, as the ledger takes time 0 for 'has begun'."""


def read(data: bytes) -> JobLog:
    return sacct.read(data) if sacct.is_sacct(data) else swf.read(data)


class LogSource:
    """`nodes` are those of every scenario, so that all are asked for the same resources."""

    def __init__(self, log: JobLog, nodes: Sequence[NodeSpec], *, only_cpu: bool, exact: bool) -> None:
        self._only_cpu = only_cpu
        jobs = [job._replace(limit_ms=job.run_ms) for job in log.jobs] if exact else log.jobs
        self._jobs = [job for job in jobs if job.limit_ms or not log.needs_limits]
        asked = {name for job in self._jobs for name in job.resources}
        offered = {name for node in nodes for name in node.capacity}
        # An inventory with no GPUs is a cluster with none. One with no memory just does not say.
        self._counted = (
            {CPU} if only_cpu else offered | {name for name in asked if name == GPU or "mig-" in name}
        )
        self._labels = {label for node in nodes for label in node.labels}
        names = sorted({node.labels[MODEL] for node in nodes if MODEL in node.labels})
        # Slurm may have both the types a100 and a100_80gb, so the type's own name comes first.
        self._models = {
            model: [name for name in names if name.lower() == model]
            or [name for name in names if is_model(name, model)]
            for model in {job.model for job in self._jobs if job.model}
        }
        self.caveats = Caveats(
            log.left_out + Counter({NO_LIMIT: len(jobs) - len(self._jobs)}),
            [*log.notes, *self._notes(asked - self._counted)],
        )

    @property
    def tenants(self) -> set[str]:
        return {job.tenant for job in self._jobs if job.tenant}

    def jobs(self, scenario: Scenario) -> list[Job]:
        """Those of a tenant that the scenario lacks go to the default tenant."""
        known = {tenant.name for tenant in scenario.tenants}
        sizes = Counter(node.capacity.get(CPU, 0) for node in scenario.nodes if not node.taints)
        fewest_nodes = cache(lambda millicores: _fewest_nodes(millicores, sizes))
        shift_ms = _ORIGIN_MS if any(job.submit_ms < _ORIGIN_MS // 2 for job in self._jobs) else 0

        def to_job(job: LoggedJob) -> Job:
            apart = None if self._only_cpu or (job.nodes or 1) == 1 else NODE_ITSELF
            count = job.nodes if job.nodes and not self._only_cpu else fewest_nodes(job.resources[CPU])
            payer = job.tenant if job.tenant in known else DEFAULT_TENANT
            gang = Gang(self._groups(job, count, apart), payer or DEFAULT_TENANT)
            request = Request(
                replace(gang, user=job.user) if known else gang,
                scenario.pool,
                duration_ms=job.limit_ms,
                when_full="queue",
            )
            run_ms = min(job.run_ms, job.limit_ms or job.run_ms)
            return Job(
                job.id,
                job.submit_ms + shift_ms,
                run_ms,
                request,
                job.tenant or DEFAULT_TENANT,
                job.wait_ms,
                user=job.user,
            )

        return list(map(to_job, self._jobs))

    def _groups(self, job: LoggedJob, count: int, apart: str | None) -> tuple[Group, ...]:
        """Equal members, except that where whole units do not divide evenly some have one more."""
        selector = {}
        if len(job.partitions) == 1 and PARTITION + job.partitions[0] in self._labels:
            selector[PARTITION + job.partitions[0]] = ["true"]
        if job.model and self._models[job.model]:
            selector[MODEL] = self._models[job.model]
        members: Counter[Demand] = Counter()
        amounts = {name: units for name, units in job.resources.items() if name in self._counted}
        for first, stop in pairwise(
            sorted({0, count, *(_odd_units(n, u, count) for n, u in amounts.items())})
        ):
            share: Amounts = {
                name: (units // _unit(name) // count + (first < _odd_units(name, units, count))) * _unit(name)
                for name, units in amounts.items()
            }
            members[Demand.of(share, selector)] += stop - first
        return tuple(
            Group(demand, number, f"group-{at}", apart=apart)
            for at, (demand, number) in enumerate(members.items())
        )

    def _notes(self, uncounted: set[str]) -> Iterator[str]:
        if uncounted:
            names = ", ".join(map(quoted, sorted(uncounted)[:10]))
            yield f"Jobs asked for {names}, which no node declares, so that is not counted."
        partitions = {PARTITION + name for job in self._jobs for name in job.partitions}
        if len(partitions) > 1 and (unknown := partitions - self._labels):
            yield f"No node has the label {quoted(min(unknown))}, so such partitions have every node."
        if not all(self._models.values()) and GPU in self._counted:
            yield "Jobs had types of GPU that are no node's `model`, so they may take any card."
        if capped := sum(job.run_ms > (job.limit_ms or job.run_ms) for job in self._jobs):
            yield f"Jobs that ran past their requested time ({capped:,}) are stopped at it."
        if endless := sum(job.limit_ms is None for job in self._jobs):
            yield f"Jobs with no time limit ({endless:,}) are booked with no end."
        if not self._only_cpu and any(job.nodes is None for job in self._jobs):
            yield "The log does not say how jobs lay on nodes, so each is spread over as few as hold it."


def _unit(resource: str) -> int:
    return CARD if resource == GPU else 1


def _odd_units(resource: str, units: int, count: int) -> int:
    """How many members get one unit more. Millicores and bytes are too small to matter."""
    return 0 if resource in (CPU, MEMORY) else units // _unit(resource) % count


def _fewest_nodes(millicores: int, sizes: Counter[int]) -> int:
    """The number of equal members that the nodes can hold: of the commonest size if that will do."""
    commonest = [size for size, _ in sizes.most_common(1)]
    for size in filter(None, [*commonest, *sorted(sizes, reverse=True), gcd(*sizes)]):
        count = -(-millicores // size)
        if sum(each // (millicores // count) * nodes for each, nodes in sizes.items()) >= count:
            return count
    return 1
