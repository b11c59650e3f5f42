"""A Job as a gang: it is resumed to start it, and suspended to stop it."""

from functools import reduce

from app.engine.transaction import Transaction
from app.formats.pods import largest
from app.kubernetes import members
from app.kubernetes.endings import ending
from app.kubernetes.gang_request import GangSpec, member_amounts
from app.kubernetes.gangs import GangMirror, GangView
from app.kubernetes.job import Job, Patch
from app.kubernetes.outcome import Notice, Outcome, Write
from app.kubernetes.pod import POOL_LABEL
from app.ledger.times import FOREVER, SECOND
from app.records.reservations import Reservation
from berth.mirror import BookingPhase, JobPhase


class JobMirror(GangMirror):
    def __init__(self, tx: Transaction, view: GangView, outcome: Outcome, job: Job) -> None:
        super().__init__(tx, view, outcome)
        self.job, self.example, self.fault = job, job.template, _fault(job)
        labels = {
            "kubernetes/namespace": job.namespace,
            "kubernetes/job": job.name,
            "kubernetes/uid": job.uid,
        }
        if not self.fault:
            self.wanted = GangSpec([(job.template, job.size)], job.name, labels, job.avoided_nodes)
        self.requests = reduce(largest, (pod.resources for pod in self.gated), job.template.resources)
        """What its pods really ask for."""

    def job_phase(self) -> JobPhase:
        job, pods = self.job, self.view.pods.values()
        if not (job.is_suspended or job.has_gate):
            return JobPhase.INVALID
        if job.is_suspended or not job.size:
            # Without a booking, a terminating pod is counted by itself, and is not waited for.
            if self.running() or any(not (pod.is_gated or pod.is_terminating) for pod in pods):
                return JobPhase.STOPPING
            if not job.size or job.state in ("admitted", "paused"):
                return JobPhase.PAUSED
            return JobPhase.INVALID if self.fault else JobPhase.GATED
        if job.state != "admitted":
            return JobPhase.STARTING  # its owner resumed it, and its pods are held by their gate
        if self.booking is None:
            return JobPhase.STARTING if self.gated else JobPhase.RUNNING
        if not self.is_binding():
            return JobPhase.RUNNING
        return JobPhase.STALLED if self.is_overdue else JobPhase.STARTING

    def booking_phase(self) -> BookingPhase:
        job, booking = self.job, self.booking
        if booking and not job.is_suspended and job.booking != booking.id:
            return BookingPhase.STALE
        phase = super().booking_phase()
        is_resumed = phase is BookingPhase.ACTIVE and not job.is_suspended
        return BookingPhase.STALE if is_resumed and not self._fits_its_pods() else phase

    def has_started(self) -> bool:
        return self.job.booking == self.live.id

    def is_evicted(self) -> bool:
        return self.job.state != "admitted"

    def members_needed(self) -> int:
        return min(super().members_needed(), self.job.size)

    def ended_phase(self) -> BookingPhase:
        job = self.job
        if job.state != "admitted":
            return BookingPhase.NONE
        last = self.tx.find(Reservation, job.booking) if job.booking and job.booking.isalnum() else None
        if last is None or last.pod_gang is None or last.pod_gang.key != job.key:
            return BookingPhase.ENDED if job.is_suspended else BookingPhase.NONE
        return ending(self.tx, last, job.template)[1]

    def keep_gated(self) -> None:
        job = self.job
        if job.has_run or not job.is_suspended:
            return
        if job.template.pool is None:
            self._patch(job.ungated())
        elif not (job.has_gate or job.template.node):
            self._patch(job.gated())

    def start(self, booking: Reservation) -> None:
        self._patch(self.job.resumed(booking.id))

    def stop(self, *, requeue: bool) -> None:
        self._patch(
            self.job.suspended("queued" if requeue else "paused", self.requests, self._nodes_to_avoid())
        )

    def release(self) -> None:
        """Its owner's suspending is noted first, or a later resume would be read as an overrun."""
        if self.job.state == "admitted":
            self._patch(self.job.paused())
        else:
            super().release()

    def follow_pods(self) -> None:
        if not self.job.is_suspended:
            self._follow_size()
            self._follow_length()
            super().follow_pods()

    def _follow_length(self) -> None:
        """Its owner may change the length while it runs."""
        booking, length_ms, before_ms = self.live, self.example.terms.length_ms, self.record.length_ms
        if not (booking.window and length_ms) or length_ms == before_ms or self.example.fault:
            return
        start_ms, end_ms = booking.window
        if before_ms and end_ms < FOREVER:
            end_ms += length_ms - before_ms
        else:
            end_ms = start_ms + length_ms + self.example.grace_ms
        if refusal := self.amend({"end_ms": max(end_ms, self.tx.now_ms + self.example.grace_ms + SECOND)}):
            self.outcome.notices.append(Notice("Degraded", f"It keeps the end that it had. {refusal}"))
            self.outcome.is_blocked = True
        else:
            self.update_record(length_ms=length_ms)
            self.outcome.due_ms = 0

    def _follow_size(self) -> None:
        booking, size = self.live, self.job.size
        if size == booking.gang.members or not size:
            return
        if size < booking.gang.members:
            busy = {self.record.pods[uid] for uid in self.occupied()}
            idle = [number for number in booking.members if number not in busy]
            if surplus := idle[size - booking.gang.members :]:
                self.amend({"drop": surplus})
                self.update_record(pods={uid: n for uid, n in self.record.pods.items() if n not in surplus})
        elif refusal := self.amend({"count": size}):
            text = f"It has room for {booking.gang.members} of {size} pods, and the others wait. {refusal}"
            self.outcome.notices.append(Notice("Degraded", text))
            self.outcome.is_blocked = True

    def _fits_its_pods(self) -> bool:
        """A pod may be larger than its template. The members then grow, or else the Job asks anew."""
        tx, booking = self.tx, self.live
        pod = self.example._replace(resources=self.requests)
        if not self.gated or not any(members.excess(tx, booking, one, pod) for one in booking.placements):
            return True
        specs = [tx.state.nodes[one.node].spec for one in booking.placements]
        return not self.amend({"resources": member_amounts(tx.ledger(booking.scope), self.requests, specs)})

    def _nodes_to_avoid(self) -> set[str]:
        """Those without a bound pod. The earlier ones are forgotten if it had to go back to them."""
        booking, pods = self.booking, self.view.pods
        if booking is None or not (self.is_overdue and pods):
            return set()
        numbers = {number for uid, number in self.record.pods.items() if uid not in pods or pods[uid].node}
        nodes = {one.node for number, one in members.placements(booking).items() if number not in numbers}
        return nodes if nodes & self.job.avoided_nodes else nodes | self.job.avoided_nodes

    def _patch(self, patch: Patch) -> None:
        self.outcome.writes.append(Write("patch", self.job, patch))


def _fault(job: Job) -> str | None:
    if job.template.pool is None:
        return f"It lacks the label {POOL_LABEL}."
    if not (job.has_gate or job.is_suspended):
        return "Berth did not admit it, and only counts its pods. Create it with `suspend: true`."
    if job.has_run and not job.has_gate:
        return "It has run before, so its template cannot take Berth's gate. Create it anew."
    if job.template.node:
        return "Its template has a nodeName, which no gate can hold back. Use a nodeSelector."
    return job.template.fault
