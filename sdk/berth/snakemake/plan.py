"""The DAG in Berth, kept in step with the jobs that Snakemake has in view."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from berth.api.dags import Dag
from berth.client import Client
from berth.replies import Document
from berth.snakemake.jobs import JobSpec

FIRST_GUESS_SECONDS = 600
_LONGEST_OVERRUN_SECONDS = 30 * 86_400


@dataclass
class Entry:
    """The task that now stands for a job."""

    spec: JobSpec
    revision: int = 1
    attempt: int = 0
    submitted: bool = False
    """Snakemake has handed the job over, so it needs nothing more."""
    ended: bool = False

    @property
    def task_id(self) -> str:
        return self.spec.key if self.revision == 1 else f"{self.spec.key}#{self.revision}"


class Plan:
    def __init__(
        self, client: Client, request: Document, specs: Iterable[JobSpec], longest: float | None
    ) -> None:
        """`longest` is the pool's limit on one hold, in seconds."""
        self._client = client
        self._timeout_seconds = longest or _LONGEST_OVERRUN_SECONDS
        self.entries = {spec.key: Entry(spec) for spec in specs}
        self._dependants: defaultdict[str, set[str]] = defaultdict(set)
        self._link(entry.spec for entry in self.entries.values())
        self.dag: Dag = client.dags.create(request, tasks=list(map(self._task, self.entries.values())))

    def extend(self, specs: Iterable[JobSpec]) -> list[Entry]:
        """Book the jobs that are new, and their edges. Returns those that are no longer to run."""
        wanted = {spec.key: spec for spec in specs}
        added = {key: Entry(spec) for key, spec in wanted.items() if key not in self.entries}
        pending = {key: entry for key, entry in self.entries.items() if not (entry.ended or entry.submitted)}
        self.entries |= added
        needs = {}
        for key in pending.keys() & wanted.keys():
            if more := self._task_ids(
                need for need in wanted[key].needs if key not in self._dependants[need]
            ):
                needs[pending[key].task_id] = more
        self._link(wanted.values())
        self._add(added.values(), needs)
        return [entry for key, entry in pending.items() if key not in wanted]

    def rebook(self, specs: Iterable[JobSpec]) -> list[Entry]:
        """Give jobs that are due new tasks, which their dependants wait for. Returns the live old ones."""
        old = {spec.key: (spec, self.entries.get(spec.key)) for spec in specs}
        needs = defaultdict(list)
        for key, (spec, before) in old.items():
            entry = self.entries[key] = Entry(replace(spec, needs=()), before.revision + 1 if before else 1)
            for dependant in map(self.entries.__getitem__, self._dependants[key]):
                if not (dependant.ended or dependant.submitted):
                    needs[dependant.task_id].append(entry.task_id)
        self._add([self.entries[key] for key in old], needs)
        return [before for _, before in old.values() if before and not before.ended]

    def fail(self, entry: Entry) -> None:
        """Berth cancels the descendants of a task that has failed for good."""
        pending = [entry]
        while pending:
            if not (entry := pending.pop()).ended:
                entry.ended = True
                pending += [self.entries[key] for key in self._dependants[entry.spec.key]]

    def _link(self, specs: Iterable[JobSpec]) -> None:
        for spec in specs:
            for need in spec.needs:
                self._dependants[need].add(spec.key)

    def _add(self, entries: Iterable[Entry], needs: dict[str, list[str]]) -> None:
        if (tasks := list(map(self._task, entries))) or needs:
            self.dag = self._client.dags.add_tasks(self.dag.id, tasks, needs=needs)

    def _task_ids(self, keys: Iterable[str]) -> list[str]:
        return [entry.task_id for key in keys if (entry := self.entries.get(key)) and not entry.ended]

    def _task(self, entry: Entry) -> Document:
        spec = entry.spec
        return {
            "id": entry.task_id,
            "kind": spec.rule,
            "needs": self._task_ids(spec.needs),
            "resources": spec.resources,
            "duration": spec.runtime_seconds or min(FIRST_GUESS_SECONDS, self._timeout_seconds),
            # A guess must not bound a job, as the default of three times the duration would.
            "timeout": None if spec.runtime_seconds else self._timeout_seconds,
            "retry": {"max_retries": spec.retries},
        }
