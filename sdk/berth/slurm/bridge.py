"""The bridge's loop. Each round reads both sides, and takes the mirror's next step for every job.

It keeps nothing that it cannot read again: Slurm has the notes, and Berth the labels.
"""

import logging
import math
import os
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from berth.client import Client
from berth.errors import BerthError
from berth.mirror import JobPhase, Step
from berth.models import Problem, Reservation
from berth.replies import Document
from berth.slurm import hosts
from berth.slurm.bookings import Bookings
from berth.slurm.cases import ALIKE_IN_QUEUE, Backoff, Case, Cases, needs_adopting
from berth.slurm.cluster import Cluster
from berth.slurm.commands import Commands, SlurmError
from berth.slurm.gate import Gate
from berth.slurm.hosts import Hosts
from berth.slurm.jobs import Queue
from berth.slurm.recording import Recorder
from berth.slurm.shapes import CannotHonourError
from berth.slurm.starting import RETRY_SECONDS, NotYetError, Starter
from berth.slurm.switch import Switch
from berth.slurm.terms import Terms

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.2
_BUSY_SECONDS = 5
"""For this long after a start it polls twice as often, since that job may be a short one."""
_CLUSTER_SECONDS = 3
_REPORT_SECONDS = 15
_REFUSAL_SECONDS = 60
_CORE_SHARE = 0.14
"""Of one core. A long queue is therefore read less often."""
_CPU_SECONDS_A_START = 0.05
"""Each job that starts earns the bridge this much more, so that short jobs are not held back."""
_CALLS_A_ROUND = 15
"""For each of: reading new jobs, changing jobs' holds, and telling them why they wait."""
_REQUESTS_A_ROUND = 100
_QUEUED_A_USER = 500


class Bridge:
    def __init__(
        self, client: Client, commands: Commands, cluster: Cluster, pool: str, preemptible: Collection[str]
    ) -> None:
        self._client, self._commands, self._cluster = client, commands, cluster
        self._pool = pool
        self._reported: tuple[float, str | None] = -math.inf, None
        self._queue, self._gate = Queue(commands), Gate(commands)
        self._bookings = Bookings(client, pool, cluster.settings["ClusterName"])
        self._terms = Terms(client, pool, cluster, preemptible)
        self._cases = Cases(self._queue, cluster, self._terms, self._bookings, Hosts(client), pool)
        self._recorder = Recorder(client, self._queue, self._gate, self._cases)
        self._starter = Starter(client, commands, self._queue, self._gate, self._cases, self._guarded)
        self._cluster_at = self._started_at = 0.0
        self._credit = 1.0
        """The CPU seconds that it may spend before it must rest."""
        self._are_terms_old = True

    def run(self, switch: Switch | None) -> None:
        """Until the switch is turned off, through any outage. With no switch, Slurm is only watched."""
        trouble = None
        while (governed := switch.read() if switch else set()) or not switch:
            began, cpu = time.monotonic(), _cpu_seconds()
            try:
                poll = _POLL_SECONDS / 2 if began < self._started_at + _BUSY_SECONDS else _POLL_SECONDS
                pause = 0 if self._round(governed) else poll
                if trouble:
                    logger.info("Slurm and Berth are in step again.")
                trouble = None
            except BerthError as error:
                if error.code in ("unauthenticated", "forbidden"):
                    raise
                if str(error) != trouble:
                    logger.warning("%s Still trying.", trouble := str(error))
                self._bookings.invalidate()
                pause, self._are_terms_old = 1, True
            self._report_health(trouble)
            self._credit -= _cpu_seconds() - cpu
            time.sleep(max(pause, -self._credit / _CORE_SHARE))
            self._credit = min(2.0, self._credit + (time.monotonic() - began) * _CORE_SHARE)
        self.free_jobs()  # the last round may have held one again
        self.release_holds()

    def _report_health(self, trouble: str | None) -> None:
        """For the dashboard. If Berth is away, the round has already said so."""
        last, last_trouble = self._reported
        if trouble != last_trouble or time.monotonic() - last >= _REPORT_SECONDS:
            self._reported = time.monotonic(), trouble
            with suppress(BerthError):
                self._client.pools.report_bridge(self._pool, "slurm", trouble=trouble and trouble[:1_000])

    def _round(self, governed: Collection[str]) -> bool:
        """True if some job has a next step that can be taken at once."""
        records = self._queue.read()
        self._catch_up()
        cases, spare = self._cases.read(records, governed)
        has_freed = self._recorder.count_jobs(cases, spare)
        if not governed:
            return False
        self._stop_and_hold(cases)
        if pinned := self._starter.start(cases, [job for job in records if job.is_placeholder]):
            self._credit += pinned * _CPU_SECONDS_A_START
            self._started_at = time.monotonic()
        has_booked = self._request(cases)
        self._explain(cases)
        return has_freed or pinned > 0 or has_booked

    def _catch_up(self) -> None:
        """After the jobs are read, so that what was done in Berth before a job came is known with it."""
        changes = self._bookings.refresh()
        self._cases.hosts.forget(changes)
        if self._are_terms_old or any(
            kind.startswith(("tenant.", "pool.", "node.")) for kind in changes.values()
        ):
            self._terms.read()
            self._cases.retry_refused()
            self._are_terms_old = False
        if time.monotonic() >= self._cluster_at:
            before = self._cluster.nodes.keys(), self._cluster.reservations
            self._cluster.read()
            if before != (self._cluster.nodes.keys(), self._cluster.reservations):
                self._cases.recorded.clear()
            self._recorder.import_nodes()
            self._recorder.count_reservations()
            self._cluster_at = time.monotonic() + _CLUSTER_SECONDS

    def _stop_and_hold(self, cases: list[Case]) -> None:
        """Running jobs go first, and are never put off to a later round."""
        most, done = self._commands.calls + _CALLS_A_ROUND, set()
        for case in cases:
            job = case.job
            is_shared = job.record in done and case.step is not Step.STOP
            if is_shared or (job.is_pending and self._commands.calls >= most) or not _needs_change(case):
                continue
            done.add(job.record)
            with self._guarded(case):
                self._change(case)

    def _change(self, case: Case) -> None:
        job, booking = case.job, case.booking
        if case.step is Step.STOP:
            why = (booking and booking.reason) or "its booking has ended"
            logger.info("Ending job %s: %s", job.id, why)
            self._gate.cancel(job, why)
        elif case.step is Step.REQUEUE and not job.is_pending:
            logger.info("Requeuing job %s, which is preempted.", job.id)
            self._gate.requeue(job, "it was preempted")
        elif case.step is Step.REQUEUE:
            self._gate.recall(job, "for its turn to join the queue")
            if case.why:
                self._back_off(case, f"to be tried again, since {case.why}", is_refusal=False)
        elif not case.governed:
            self._gate.free(job)
        elif needs_adopting(job):
            self._gate.adopt(job)
        else:
            self._gate.readmit(job)
            # A node fails a job that is launched in the same second in which it killed its last run.
            why = "for its last run to be cleared away"
            self._cases.backoffs[job.record] = Backoff(why, time.time() + 2)

    def _request(self, cases: list[Case]) -> bool:
        """True if one was given room at once. Users take turns, so that no long queue hides another's job."""
        waiting = [case.job for case in cases if case.step is Step.WAIT and case.booking]
        alike, of_user = Counter(job.asked for job in waiting), Counter(job.user for job in waiting)
        due: list[tuple[int, int, Case]] = []
        for case in cases:
            job = case.job
            if case.step is not Step.REQUEST or job.is_admitted:
                continue
            if alike[job.asked] < ALIKE_IN_QUEUE and of_user[job.user] < _QUEUED_A_USER:
                alike[job.asked] += 1
                of_user[job.user] += 1
                due.append((of_user[job.user], len(due), case))
        most, asked, requests = self._commands.calls + _CALLS_A_ROUND, [], []
        for *_, case in sorted(due)[:_REQUESTS_A_ROUND]:
            if self._commands.calls < most or self._queue.has_details(case.job):
                with self._guarded(case):
                    requests.append(self._request_of(case))
                    asked.append(case)
        results = self._bookings.request(requests)
        for case, result in zip(asked, results, strict=True):
            if result.problem:
                self._back_off(case, result.problem.detail, is_refusal=_is_final(result.problem))
        return any(result.reservation and result.reservation.state == "active" for result in results)

    def _request_of(self, case: Case) -> Document:
        job, shapes = case.job, self._starter.shapes_of(case.job)
        if backoff := self._cases.backoffs.get(job.record):
            shapes = [other for shape in shapes if (other := shape.without(backoff.nodes))] or shapes
        if host := case.host:
            shapes = [
                shape._replace(share=shape.share._replace(amounts=host.room.held_part(shape.share.amounts)))
                for shape in shapes
            ]
        return self._terms.request(job, shapes, case.reference and hosts.booking_id(case.reference))

    def _explain(self, cases: list[Case]) -> None:
        """An array's record says what its first element waits for. Jobs that were never told go first."""
        most = self._commands.calls + _CALLS_A_ROUND
        firsts = reversed({case.job.record: case for case in reversed(cases)}.values())
        # An element that was just pinned has left its record, and must keep its own note.
        split = {case.job.record for case in cases if case.step is Step.START}
        for case in sorted(firsts, key=lambda case: not (case.job.note and "its turn" in case.job.note.text)):
            if self._commands.calls >= most:
                return
            if case.governed and case.job.record not in split and (why := _explanation(case)):
                with self._guarded(case):
                    self._gate.tell(case.job, "refused" if case.step is Step.REFUSE else "waiting", why)

    @contextmanager
    def _guarded(self, case: Case) -> Iterator[None]:
        try:
            yield
        except CannotHonourError as error:
            self._back_off(case, str(error), is_refusal=True)
        except NotYetError as error:
            self._back_off(case, str(error), is_refusal=False, seconds=1)
        except SlurmError as error:
            # If Slurm is away, no other job need wait to find that out.
            self._commands.run("scontrol", "ping")
            logger.warning("Job %s: %s", case.job.id, error)
            self._back_off(case, f"to be tried again, since {error}", is_refusal=False)
        except (LookupError, ValueError):
            logger.exception("Job %s could not be read.", case.job.id)
            self._back_off(case, "the bridge could not read it; tell the cluster's admin", is_refusal=True)

    def _back_off(self, case: Case, why: str, *, is_refusal: bool, seconds: float = RETRY_SECONDS) -> None:
        until = time.time() + (_REFUSAL_SECONDS if is_refusal else seconds)
        asked = None if case.job.is_admitted else case.job.asked
        self._cases.backoffs[case.job.record] = Backoff(why, until, is_refusal, asked)

    def free_jobs(self) -> int:
        """Hand every pending job back to Slurm, and say how many there were."""
        jobs = [
            job for job in self._queue.read() if job.is_pending and job.note and job.note.state != "bypassed"
        ]
        for job in jobs:
            try:
                self._gate.free(job)
            except SlurmError as error:
                logger.warning("Job %s: %s", job.id, error)
        return len(jobs)

    def release_holds(self) -> None:
        self._bookings.refresh()
        self._bookings.report([], list(self._bookings.by_id))
        with suppress(BerthError):  # it may never have reported
            self._client.pools.forget_bridge(self._pool)


def _needs_change(case: Case) -> bool:
    job = case.job
    if case.step in (Step.STOP, Step.REQUEUE):
        return True
    if not (job.is_pending and job.is_at_gate):
        return False
    if not case.governed:
        return job.note is not None and job.note.state != "bypassed"
    return needs_adopting(job) or (job.note is not None and job.note.state == "requeued")


def _explanation(case: Case) -> str | None:
    if case.step is Step.WAIT:
        return case.why or (_in_queue(case.booking) if case.booking else "for its booking to begin")
    if case.step is Step.REQUEST and case.job.is_admitted:
        return "for its turn to join the queue"
    return case.why if case.phase in (JobPhase.PAUSED, JobPhase.INVALID) else None


def _in_queue(booking: Reservation) -> str:
    start = booking.start or booking.estimated_start
    expected = start.astimezone().strftime("%Y-%m-%dT%H:%M") if start else "unknown"
    causes = [one.reason for one in booking.waiting_for or () if one.reason not in ("selector", "apart")]
    place = f", number {booking.position} in the queue" if booking.position else ""
    return f"for {', '.join(causes) or 'room'}{place}, expected start {expected}, booking {booking.id}"


def _is_final(problem: Problem) -> bool:
    """Whether waiting cannot help."""
    return bool(problem.above_limit) or problem.code not in (
        "quota_exceeded",
        "insufficient_capacity",
        "overloaded",
    )


def _cpu_seconds() -> float:
    """With that of the commands that it has run."""
    return sum(os.times()[:4])
