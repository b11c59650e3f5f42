"""Snakemake's jobs, as tasks."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from berth.replies import Document, Figures
from berth.snakemake.resources import Translator

_FIRST_GUESS_SECONDS = 600
_LONGEST_ID = 200
_GUESSED_DISK = "max(2*input.size_mb, 1000)"
"""How Snakemake's own default begins. It gives every job one, of up to 50 GB for a job with no input."""


@dataclass(frozen=True)
class JobSpec:
    key: str
    """The same for a job when Snakemake builds it anew after a checkpoint."""
    rule: str | None
    resources: Figures
    place: Document
    tasks_per_node: int
    runtime_seconds: float | None
    """As its author stated it."""
    retries: int
    needs: tuple[str, ...] = ()
    guess_seconds: float = _FIRST_GUESS_SECONDS

    def fits_in(self, booked: Mapping[str, float]) -> bool:
        return all(amount <= booked.get(name, 0) for name, amount in self.resources.items())


def key_of(job: Any) -> str:
    """Such as `align(sample=a)`. A group is named by its first job."""
    target = min(job.get_target_spec(), key=repr)
    wildcards = ",".join(f"{name}={value}" for name, value in sorted(target.wildcards_dict.items()))
    text = f"{target.rulename}({wildcards})" if wildcards else target.rulename
    if len(text) > _LONGEST_ID or not text.isprintable():
        return f"{target.rulename[:_LONGEST_ID]}({hashlib.sha256(ascii(text).encode()).hexdigest()[:16]})"
    return text


def spec_of(job: Any, translator: Translator, needs: tuple[str, ...] = ()) -> JobSpec:
    asked: dict[str, Any] = {"mem_mb": ""}
    # A resource can be a function of files that are not there yet. It is asked again when the job is due.
    with suppress(Exception):
        asked = dict(job.resources.items())
    if not _states_disk(job):
        asked.pop("disk_mb", None)
    demand = translator.demand(job.name, asked)
    minutes = asked.get("runtime")
    runtime_seconds = 60 * minutes if isinstance(minutes, int | float) and minutes > 0 else None
    retries = job.restart_times + 1 - job.attempt
    return JobSpec(key_of(job), job.name, *demand, runtime_seconds, retries, needs)


def remaining(dag: Any, translator: Translator) -> Iterator[JobSpec]:
    """Every job that is still to run on the cluster, as far as Snakemake can see."""
    for job in dict.fromkeys(_unit(dag, job) for job in dag.needrun_jobs()):
        if not job.is_local:
            yield spec_of(job, translator, needs=tuple(sorted(map(key_of, _needs(dag, job)))))


def _states_disk(job: Any) -> bool:
    return any(
        name.startswith("disk") and not str(getattr(value, "raw", "")).startswith(_GUESSED_DISK)
        for each in (job.jobs if job.is_group() else [job])
        for name, value in each.rule.resources.items()
    )


def _unit(dag: Any, job: Any) -> Any:
    """What Snakemake submits: a job's group, if it has one."""
    return dag.get_job_group(job) or job


def _needs(dag: Any, unit: Any) -> Iterator[Any]:
    """Local jobs are no tasks, so what they need stands in for them."""
    seen, pending = {unit}, [unit]
    while pending:
        current = pending.pop()
        for job in current.jobs if current.is_group() else [current]:
            for need in dag.job_dependencies(job):
                if dag.needrun(need) and not dag.finished(need) and (other := _unit(dag, need)) not in seen:
                    seen.add(other)
                    if other.is_local:
                        pending.append(other)
                    else:
                        yield other
