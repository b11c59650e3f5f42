"""Slurm's jobs, as `squeue` lists them and `scontrol` describes them."""

import re
import secrets
from dataclasses import dataclass, replace
from typing import NamedTuple

from berth import units
from berth.slurm import text
from berth.slurm.commands import Commands, SlurmError
from berth.slurm.notes import HELD, HELD_BY_ROOT, REFERENCE, Note

PLACEHOLDER = "berth-placeholder"
_ASKED = (
    "Partition", "NumNodes", "MaxNodes", "NumCPUs", "NumTasks", "cpus-per-task", "NTPerNode", "MinCpus",
    "MinMemory", "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket",
    "cpus-per-tres", "mem-per-tres", "OverSubscribe", "TimeLimit", "Feature", "ReqNodes", "Account",
    "UserName", "HetJobID", "Contiguous",
)  # fmt: skip
FIELDS = (
    "JobID", "ArrayJobID", "State", "Reason", "PriorityLong", "RestartCnt", "Requeue",
    "BatchFlag", "EligibleTime", "EndTime", "NodeList", "Dependency", "Reservation", "Name", "Comment",
    "admin_comment", "MCSLabel", "WCKey", *_ASKED,
)  # fmt: skip
_EARLY_TEXTS = {"JobName": "Name", "MCS_label": "MCSLabel", "Account": "Account", "WCKey": "WCKey"}
"""What a user may write that `scontrol` shows before the job's size, in that order, and `squeue`'s names."""
_SHARE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+) GRES(?:_IDX)?=(\S*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Job:
    """A job, or an element of an array. The pending elements of an array share one record in Slurm."""

    id: str
    """As people write it: `12`, or `12_3`."""
    record: int
    array: str
    """The id of its array, or else its own."""
    elements: tuple[int, ...]
    """The indexes that still share its record."""
    state: str
    is_at_gate: bool
    """Whether it has priority 0, which is Slurm's one kind of hold."""
    run: int
    note: Note | None
    mark: str
    """A person's own hold."""
    comment: str
    asked: tuple[str, ...]
    """It changes with what the job asks for."""
    fields: dict[str, str]

    @classmethod
    def read(cls, values: list[str], indexes: list[int]) -> "Job":
        fields = dict(zip(FIELDS, map(text.given, values), strict=True))
        array = fields["ArrayJobID"] if indexes else fields["JobID"]
        mark = next((mark for mark in (HELD, HELD_BY_ROOT) if fields["Comment"].startswith(mark)), "")
        comment = fields["Comment"].removeprefix(mark)
        return cls(
            id=f"{array}_{indexes[0]}" if indexes else array,
            record=int(fields["JobID"]),
            array=array,
            elements=tuple(indexes),
            state=fields["State"],
            is_at_gate=fields["PriorityLong"] == "0",
            run=text.number(fields["RestartCnt"]),
            note=Note.read(fields["admin_comment"]),
            mark=mark,
            comment=comment,
            asked=(*values[-len(_ASKED) :], comment if comment.startswith(REFERENCE) else ""),
            fields=fields,
        )

    def element(self, index: int) -> "Job":
        return replace(self, id=f"{self.array}_{index}")

    @property
    def address(self) -> str:
        """By an element's `id`, scontrol fetches its whole array; by its record's number, just that."""
        return self.id if str(self.record) == self.array else str(self.record)

    @property
    def whole_record(self) -> str:
        """The id by which an update reaches all its elements, and splits none off."""
        return f"{self.array}_[{units.ranges(self.elements)}]" if len(self.elements) > 1 else self.id

    @property
    def user(self) -> str:
        return self.fields["UserName"]

    @property
    def partitions(self) -> list[str]:
        return self.fields["Partition"].split(",")

    @property
    def is_pending(self) -> bool:
        return self.state in ("PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")

    @property
    def is_admitted(self) -> bool:
        """Whether it was pinned to a booking for this run."""
        return self.note is not None and self.note.state == "admitted" and self.note.run == self.run

    @property
    def is_bypassed(self) -> bool:
        """Whether root has let this run past the gate."""
        return self.note is not None and self.note.state == "bypassed" and self.note.run == self.run

    @property
    def booking(self) -> str:
        """The id of the booking to which this run was pinned, or the reference to its host."""
        return self.note.booking if self.note and self.note.run == self.run else ""

    @property
    def is_placeholder(self) -> bool:
        return self.user == "root" and self.fields["Name"] == PLACEHOLDER

    @property
    def limit_seconds(self) -> int | None:
        return text.seconds(self.fields["TimeLimit"])

    @property
    def nodes(self) -> list[str]:
        return text.hostlist(self.fields["NodeList"])

    @property
    def takes_gres(self) -> bool:
        scopes = ("node", "job", "task", "socket")
        is_asked = any(text.gres(self.fields[f"tres-per-{scope}"]) for scope in scopes)
        return is_asked or (not self.is_pending and "gres/" in self.fields["tres-alloc"])

    @property
    def is_exclusive(self) -> bool:
        return self.fields["OverSubscribe"] == "NO"


class Share(NamedTuple):
    """What a job has, or needs, on one node."""

    amounts: dict[str, int]
    """By Berth's names, with memory in bytes."""
    cards: tuple[int, ...] = ()
    exclusive: bool = False


class Queue:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._separator = f"|{secrets.token_hex(6)}|"
        """No user can put it in a job's name: it is passed in the environment, which they cannot read."""
        self._known: dict[tuple[str, tuple[int, ...]], Job] = {}
        self._details: dict[int, tuple[tuple[str, ...], dict[str, str]]] = {}
        self._shares: dict[int, tuple[object, dict[str, Share]]] = {}

    def read(self) -> list[Job]:
        """The jobs that have not ended, oldest first."""
        separator, end = self._separator, self._separator[::-1]
        columns = ",".join(f"{field}:0{separator}" for field in ("ArrayTaskID", *FIELDS)) + end
        # Without --array, squeue merges elements that have records of their own.
        output = self._commands.run("squeue", "--all", "--array", "--noheader", SQUEUE_FORMAT2=columns)
        records: dict[str, list[int]] = {}
        for line in output.split(f"{separator}{end}\n")[:-1]:
            index, _, record = line.partition(separator)
            records.setdefault(record, []).extend([int(index)] if index.isdigit() else ())
        keys = [(record, tuple(indexes)) for record, indexes in records.items()]
        self._known = {
            key: self._known.get(key) or Job.read(key[0].split(separator), sorted(key[1])) for key in keys
        }
        jobs = sorted(self._known.values(), key=lambda job: (int(job.array), job.elements[:1]))
        live = {job.record for job in jobs}
        for cache in (self._details, self._shares):
            for number in cache.keys() - live:
                del cache[number]
        return jobs

    def has_details(self, job: Job) -> bool:
        return job.record in self._details and self._details[job.record][0] == job.asked

    def details(self, job: Job, *, fresh: bool = False) -> dict[str, str]:
        """What only `scontrol` tells of a request, such as whether its memory is for each CPU."""
        if fresh or not self.has_details(job):
            self._details[job.record] = job.asked, text.pairs(self._describe(job))
        return self._details[job.record][1]

    def has_shares(self, job: Job) -> bool:
        return job.record in self._shares and self._shares[job.record][0] == (job.run, job.fields["NodeList"])

    def shares(self, job: Job) -> dict[str, Share]:
        """What a running job has, by node."""
        if not self.has_shares(job):
            if len(job.nodes) == 1 and not (job.takes_gres or job.is_exclusive):
                total = text.pairs(job.fields["tres-alloc"].replace(",", " "))
                amounts = {
                    "cpu": text.number(total["cpu"]),
                    "memory": text.mebibytes(total.get("mem", "")) << 20,
                }
                shares = {job.nodes[0]: Share(amounts)}
            else:
                shares = read_shares(self._describe(job), exclusive=job.is_exclusive)
            self._shares[job.record] = (job.run, job.fields["NodeList"]), shares
        return self._shares[job.record][1]

    def _describe(self, job: Job) -> str:
        return without_free_text(self._commands.show("job", job.address), job.fields)


def without_free_text(description: str, fields: dict[str, str]) -> str:
    """A user's text could pass for Slurm's, so what comes early is cut out, and what comes late cut off."""
    for key, field in _EARLY_TEXTS.items():
        if value := fields[field]:
            whole = rf" {key}={re.escape(value)}(?=\n| QOS=)"
            description, is_cut = re.subn(whole, "", description, count=1)
            if not is_cut and f" {key}=" in description:
                raise SlurmError(f"The job's {key} changed while it was read.")
    early, *late = re.split(r"\s(?:Features|Command)=", description, maxsplit=1)
    # Only this tells of `--ntasks-per-gpu`. A user who forges it is merely refused.
    return "\n".join([early, *re.findall(r"NtasksPerTRES=[1-9]\d*", "".join(late))])


def read_shares(description: str, *, exclusive: bool = False) -> dict[str, Share]:
    shares: dict[str, Share] = {}
    for nodes, cpus, memory, generic in _SHARE.findall(description):
        amounts, cards = {"cpu": len(text.numbers(cpus)), "memory": int(memory) << 20}, list[int]()
        for entry in text.gres(generic):
            amounts[entry.resource] = amounts.get(entry.resource, 0) + entry.amount
            cards += entry.indexes if entry.resource == "gpu" else ()
        shares |= dict.fromkeys(text.hostlist(nodes), Share(amounts, tuple(sorted(cards)), exclusive))
    return shares
