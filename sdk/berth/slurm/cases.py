"""Pairing each job with its booking, and putting both in the mirror's words. This changes nothing."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from berth.api.reservations import LIVE
from berth.mirror import BookingPhase, JobPhase, Step, next_step
from berth.models import Reservation
from berth.slurm import hosts, text
from berth.slurm.bookings import JOB, REQUEST, Bookings, timestamp
from berth.slurm.cluster import Cluster
from berth.slurm.commands import SlurmError
from berth.slurm.eligibility import Eligibility
from berth.slurm.hosts import Host, Hosts
from berth.slurm.jobs import Job, Queue
from berth.slurm.notes import REFERENCE
from berth.slurm.switch import covers
from berth.slurm.terms import Terms, digest

START_SECONDS = 30
"""How long a job may take to start once it is admitted."""
ALIKE_IN_QUEUE = 32
"""Of one user's like jobs, so many wait in Berth's queue. The others follow as those start."""
_BRIEF_REASONS = {"", "Resources", "Priority", "Cleaning", "Prolog", "WaitingForScheduling", "BeginTime"}
_ARRAYS_A_ROUND = 10
_ENDING = {"COMPLETING", "STAGE_OUT"}


class Backoff(NamedTuple):
    """Why a job was not booked or did not start. It is tried again later, or once it is changed."""

    text: str
    until: float
    is_refusal: bool = False
    asked: tuple[str, ...] | None = None
    """None if it holds whatever the job asks for."""
    nodes: frozenset[str] = frozenset()
    """Those to avoid next time."""


@dataclass(slots=True)
class Case:
    job: Job
    booking: Reservation | None
    reference: str | None = None
    """The booking that it names."""
    host: Host | None = None
    phase: JobPhase = JobPhase.PAUSED
    step: Step = Step.NOTHING
    why: str = ""
    governed: bool = False

    @property
    def is_hosted(self) -> bool:
        """Whether it runs in its owner's booking, and so has none of its own."""
        return self.host is not None and not self.host.is_parent


@dataclass
class Cases:
    queue: Queue
    cluster: Cluster
    terms: Terms
    bookings: Bookings
    hosts: Hosts
    pool: str
    backoffs: dict[int, Backoff] = field(default_factory=dict)
    """By the job's record, so that an array's elements share one."""
    recorded: dict[str, object] = field(default_factory=dict)
    """By job: the facts that Berth was last told."""
    _throttles: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By array: its limit, and when to read that again."""
    _looked_up: set[str] = field(default_factory=set)
    _now: float = 0.0

    def read(self, records: list[Job], governed: Collection[str]) -> tuple[list[Case], list[Reservation]]:
        """Also returns the bookings that no job needs."""
        self._now = time.time()
        by_job = self.bookings.by_label(JOB)
        eligibility, cases = Eligibility(records, self._now), []
        for job in self._jobs(records, by_job):
            case = Case(job, self._take_booking(job, by_job))
            is_exempt = (job.is_pending and job.is_bypassed) or job.fields["Reservation"]
            case.governed = covers(governed, job.partitions) and not is_exempt
            self._find_host(case)
            case.phase, case.why = self._job_phase(case, eligibility)
            cases.append(case)
        self._throttle(cases)
        for case in cases:
            case.step = next_step(case.phase, self._booking_phase(case), governed=case.governed)
        self._forget(records, cases)
        return cases, [booking for spare in by_job.values() for booking in spare]

    def retry_refused(self) -> None:
        self.backoffs = {record: one for record, one in self.backoffs.items() if not one.is_refusal}

    def _jobs(self, records: list[Job], by_job: dict[str, list[Reservation]]) -> Iterator[Job]:
        """Of an array's pending elements, only those that are booked and the next few."""
        for job in records:
            if job.is_placeholder:
                continue
            yield job
            for at, index in enumerate(job.elements[1:]):
                if at < ALIKE_IN_QUEUE or f"{job.array}_{index}" in by_job:
                    yield job.element(index)

    def _take_booking(self, job: Job, by_job: dict[str, list[Reservation]]) -> Reservation | None:
        own, noted = by_job.get(job.id), job.booking
        if own:
            best = max(own, key=lambda one: (one.state in LIVE, one.id == noted, one.state == "active"))
            own.remove(best)
            return best
        if noted and not noted.startswith(REFERENCE) and noted not in self._looked_up:
            self._looked_up.add(noted)  # it may have been ended while no bridge ran
            return self.bookings.fetch(noted)
        return None

    def _find_host(self, case: Case) -> None:
        """Once a job is past the gate, a new comment changes nothing."""
        job = case.job
        if job.is_pending and not job.is_admitted:
            case.reference = hosts.named_by(job.comment) if case.governed else None
        elif job.booking.startswith(REFERENCE):
            case.reference = job.booking
        case.host = self.hosts.get(case.reference) if case.reference else None

    def _job_phase(self, case: Case, eligibility: Eligibility) -> tuple[JobPhase, str]:
        job = case.job
        if not job.is_pending:
            return JobPhase.STOPPING if job.state in _ENDING else JobPhase.RUNNING, ""
        # Slurm itself holds a job that cannot run on the nodes that it is pinned to.
        if not job.is_at_gate or (job.is_admitted and job.fields["Reason"] == "BadConstraints"):
            if not (job.note and job.is_admitted):
                return JobPhase.STALLED, ""
            if self._now - job.note.since > START_SECONDS or job.fields["Reason"] not in _BRIEF_REASONS:
                return JobPhase.STALLED, f"Slurm did not start it ({job.fields['Reason'] or 'no reason'})"
            return JobPhase.STARTING, ""
        if needs_adopting(job) or (job.note and job.note.state == "requeued"):
            return JobPhase.PAUSED, ""
        if obstacle := eligibility.obstacle(job):
            return JobPhase.PAUSED, obstacle
        backoff = self.backoffs.get(job.record)
        if backoff and backoff.until > self._now and backoff.asked in (None, job.asked):
            return JobPhase.INVALID if backoff.is_refusal else JobPhase.PAUSED, backoff.text
        if case.reference and (objection := self._objection(case)):
            return JobPhase.INVALID, objection
        return JobPhase.GATED, ""

    def _objection(self, case: Case) -> str | None:
        """Berth judges who may enter a parent. Another's booking is as absent as one that never was."""
        job, host = case.job, case.host
        if host and host.pool == self.pool:
            is_owner = job.user == host.user if host.user else self.terms.tenant(job) == host.tenant
            if host.is_parent or is_owner or job.user == "root":
                return None
        return f"its comment names no booking of user {job.user} on this cluster"

    def _throttle(self, cases: list[Case]) -> None:
        """An array's `%N`: no more elements ask for room than may run."""
        arrays = {
            case.job.array: case.job for case in cases if case.phase is JobPhase.GATED and case.job.elements
        }
        due = [job for array, job in arrays.items() if self._throttles.get(array, (0, 0))[1] <= self._now]
        for job in sorted(due, key=lambda job: job.array in self._throttles)[:_ARRAYS_A_ROUND]:
            with suppress(SlurmError):  # it was cancelled meanwhile
                limit = text.number(self.queue.details(job, fresh=True).get("ArrayTaskThrottle", ""))
                self._throttles[job.array] = limit or inf, self._now + 30
        # One that is yet to be read asks for nothing new, and keeps what it has.
        throttled = [
            c for c in cases if c.job.array in arrays and (c.job.array in self._throttles or not c.booking)
        ]
        past_gate = (JobPhase.STARTING, JobPhase.RUNNING, JobPhase.STOPPING)
        under_way = Counter(case.job.array for case in throttled if case.phase in past_gate)
        gated = (case for case in throttled if case.phase is JobPhase.GATED)
        for case in sorted(gated, key=lambda case: (not case.job.is_admitted, case.booking is None)):
            under_way[case.job.array] += 1
            if under_way[case.job.array] > self._throttles.get(case.job.array, (0, 0))[0]:
                case.phase, case.why = JobPhase.PAUSED, "for its turn, by its array's % limit"

    def _booking_phase(self, case: Case) -> BookingPhase:
        job, booking = case.job, case.booking
        if case.host and case.is_hosted and not (job.is_pending and booking):
            phase = case.host.phase(self.cluster.kill_seconds)
            if case.phase in (JobPhase.PAUSED, JobPhase.INVALID):
                return BookingPhase.NONE
            if case.phase is JobPhase.RUNNING and phase is BookingPhase.ACTIVE:
                return self._as_recorded(case)
            if phase is BookingPhase.ACTIVE or (case.governed and case.phase is not JobPhase.STOPPING):
                return phase
            case.host = None  # it has outlasted its host, and is counted by itself
        if booking is None:
            return BookingPhase.NONE
        if booking.state not in LIVE:
            return _final_phase(case, booking)
        preempt_at = timestamp(booking.preempt_at)
        if preempt_at and case.governed and preempt_at - max(booking.grace, 1) <= self._now:
            return BookingPhase.PREEMPTED
        if not job.is_pending:
            is_near_end = (timestamp(booking.end) or inf) < self._now + 5 and not booking.within
            return BookingPhase.STALE if is_near_end or booking.state != "active" else self._as_recorded(case)
        return self._before_start(case, booking)

    def _as_recorded(self, case: Case) -> BookingPhase:
        return BookingPhase.ACTIVE if self.recorded.get(case.job.id) == facts(case) else BookingPhase.STALE

    def _before_start(self, case: Case, booking: Reservation) -> BookingPhase:
        job = case.job
        if job.note and job.is_admitted:
            is_current = job.note.booking == booking.id
            is_current &= not job.is_at_gate or self._now - job.note.since <= START_SECONDS
        else:
            is_current = booking.labels.get(REQUEST) == digest(job)
        if not is_current or (booking.degraded and booking.state == "active"):
            return BookingPhase.STALE
        return BookingPhase.ACTIVE if booking.state == "active" else BookingPhase.PENDING

    def _forget(self, records: list[Job], cases: list[Case]) -> None:
        live, arrays = {job.record for job in records}, {job.array for job in records}
        ids = {case.job.id for case in cases}
        self.backoffs = {record: one for record, one in self.backoffs.items() if record in live}
        self.recorded = {key: one for key, one in self.recorded.items() if key in ids}
        self._throttles = {key: one for key, one in self._throttles.items() if key in arrays}
        self._looked_up &= {job.note.booking for job in records if job.note}


def facts(case: Case) -> object:
    """What Berth must hear of again if it changes."""
    fields, booking = case.job.fields, case.booking
    end = case.host.end if case.host else booking and booking["end"]
    return booking and booking.id, end, case.job.run, fields["NodeList"], fields["EndTime"]


def needs_adopting(job: Job) -> bool:
    if not (job.is_pending and job.is_at_gate):
        return False
    return job.note is None or (job.note.state in ("admitted", "bypassed") and not job.is_admitted)


def _final_phase(case: Case, booking: Reservation) -> BookingPhase:
    """Slurm itself keeps a job to its limit, so a hold that merely ran out ends nothing."""
    ran_out = booking.state == "expired" and (case.job.is_pending or not booking.within)
    if ran_out or case.phase is JobPhase.STOPPING or not case.governed:
        return BookingPhase.NONE
    return BookingPhase.PREEMPTED if booking.state == "preempted" else BookingPhase.ENDED
