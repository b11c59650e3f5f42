"""The DAG in Berth, kept in step with the jobs that Snakemake has in view."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from uuid import uuid4

from berth.client import Client
from berth.launch.forecasts import MARGIN
from berth.models import Dag
from berth.replies import Document
from berth.snakemake.jobs import JobSpec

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


@dataclass
class Change:
    """Tasks and edges to add, and then the tasks to skip, which their dependants no longer wait for."""

    tasks: list[Document]
    needs: dict[str, list[str]]
    skipped: list[Entry]
    has_new_jobs: bool
    key: str = field(default_factory=lambda: uuid4().hex)


class Plan:
    """Changes wait in `unsent`, so that nothing has to wait for Berth to take them."""

    def __init__(
        self, client: Client, request: Document, specs: Iterable[JobSpec], longest: float | None
    ) -> None:
        """`longest` is the pool's limit on one hold, in seconds."""
        self.unsent: deque[Change] = deque()
        self._timeout_seconds = longest or _LONGEST_OVERRUN_SECONDS
        self._longest_guess_seconds = math.floor(1000 * self._timeout_seconds / (1 + MARGIN)) / 1000
        self.entries = {spec.key: Entry(spec) for spec in specs}
        self._dependants: defaultdict[str, set[str]] = defaultdict(set)
        self._link(entry.spec for entry in self.entries.values())
        self.dag: Dag = client.dags.create(request, tasks=list(map(self._task, self.entries.values())))

    def extend(self, specs: Iterable[JobSpec]) -> None:
        """Book the jobs that are new, and their edges, and skip those that are no longer to run."""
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
        dropped = [entry for key, entry in pending.items() if key not in wanted]
        self._change(added.values(), needs, dropped, has_new_jobs=bool(added))

    def rebook(self, specs: Iterable[JobSpec]) -> None:
        """Give jobs that are due new tasks, which their dependants wait for, and skip the old ones."""
        old = {spec.key: (spec, self.entries.get(spec.key)) for spec in specs}
        needs = defaultdict(list)
        for key, (spec, before) in old.items():
            entry = self.entries[key] = Entry(replace(spec, needs=()), before.revision + 1 if before else 1)
            for dependant in map(self.entries.__getitem__, self._dependants[key]):
                if not (dependant.ended or dependant.submitted):
                    needs[dependant.task_id].append(entry.task_id)
        replaced = [before for _, before in old.values() if before and not before.ended]
        self._change([self.entries[key] for key in old], needs, replaced, has_new_jobs=False)

    def leave_out(self, task_id: str) -> None:
        """Berth has refused this task. Its job is booked again if it is handed over again."""
        for entry in self.entries.values():
            entry.ended |= entry.task_id == task_id
        for change in self.unsent:
            change.key = uuid4().hex
            change.tasks = [task for task in change.tasks if task["id"] != task_id]
            change.skipped = [entry for entry in change.skipped if entry.task_id != task_id]
            change.needs.pop(task_id, None)
            for needs in (*change.needs.values(), *(task["needs"] for task in change.tasks)):
                needs[:] = [need for need in needs if need != task_id]
            change.needs = {dependant: needs for dependant, needs in change.needs.items() if needs}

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

    def _change(
        self, added: Iterable[Entry], needs: dict[str, list[str]], skipped: list[Entry], *, has_new_jobs: bool
    ) -> None:
        for entry in skipped:
            entry.ended = True
        if (tasks := list(map(self._task, added))) or needs or skipped:
            self.unsent.append(Change(tasks, dict(needs), skipped, has_new_jobs))

    def _task_ids(self, keys: Iterable[str]) -> list[str]:
        return [entry.task_id for key in keys if (entry := self.entries.get(key)) and not entry.ended]

    def _task(self, entry: Entry) -> Document:
        spec = entry.spec
        return {
            "id": entry.task_id,
            "kind": spec.rule,
            "needs": self._task_ids(spec.needs),
            "resources": spec.resources,
            **spec.place,
            "duration": spec.runtime_seconds or min(spec.guess_seconds, self._longest_guess_seconds),
            "guaranteed": spec.runtime_seconds is not None,
            # A guess must not bound a job, as the default of three times the duration would.
            "timeout": None if spec.runtime_seconds else self._timeout_seconds,
            "retry": {"max_retries": spec.retries},
        }
