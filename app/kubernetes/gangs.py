"""Mirroring a gang: read what is so on each side, ask the mirror for the next step, and take it.

Each comparison runs on the writer, and returns what is left to do in the cluster. Everything that a later
one depends on is in the ledger or on the objects, so replicas may do this at once, and stop anywhere.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import BerthError, RejectedHoldError, UnsatisfiableError
from app.kubernetes import holds, lone_pods, members, notices
from app.kubernetes.endings import ending
from app.kubernetes.gang_request import GangSpec, gang_request, groups_of
from app.kubernetes.job import Job
from app.kubernetes.node_rules import ClusterNodes
from app.kubernetes.outcome import Notice, Outcome, Write
from app.kubernetes.pod import Pod, read_pod
from app.kubernetes.requests import as_tenant, booked_ms
from app.ledger.model import Placement
from app.ledger.times import MINUTE, SECOND
from app.records.reservations import PodGang, Reservation, ReservationState
from app.service import idempotency
from app.service.reservations import admission, amendment, states
from berth.mirror import BookingPhase, JobPhase, Step, next_step

_NO_POD = read_pod({})
_NO_TENANT = ""
_LATE_MS = 5 * SECOND
_TOO_LATE_MS = MINUTE


class GangView(NamedTuple):
    """What one replica knows of a gang."""

    key: str
    job: Job | None
    pods: Mapping[str, Pod]
    """Those that have not ended, by UID and in order of arrival."""
    gone: Container[str]
    """The UIDs of its pods and its Job that are known to have ended."""
    unreleased: frozenset[str]
    """The UIDs of pods that have ended, and may still have a hold of their own."""
    nodes: ClusterNodes
    overdue: str | None
    """The booking in which its pods have made no progress in binding within the limit."""
    has_running_owner: bool
    """A Job that made its pods still runs, and so will make more."""
    is_fresh: bool
    """It was read again since it was last seen with a booking. Another replica may know why that ended."""
    strays: Container[str]
    """The UIDs of the pods that were read again once they had no member, and so really run without one."""


class GangMirror(ABC):
    """The steps that a Job and a gang of gated pods take alike."""

    def __init__(self, tx: Transaction, view: GangView, outcome: Outcome) -> None:
        self.tx, self.view, self.outcome = tx, view, outcome
        self.gated = [pod for pod in view.pods.values() if pod.is_gated]
        self.wanted: GangSpec | None = None
        self.example = next(iter(view.pods.values()), _NO_POD)
        """A pod that has the gang's terms and grace."""
        self.fault: str | None = None
        """Why it cannot be asked for."""

    # What differs

    @abstractmethod
    def job_phase(self) -> JobPhase: ...

    @abstractmethod
    def has_started(self) -> bool: ...

    @abstractmethod
    def is_evicted(self) -> bool:
        """Whether Berth has stopped, or is to stop, what ran in its booking."""

    @abstractmethod
    def ended_phase(self) -> BookingPhase:
        """The phase of its last booking, while something is still to be done about that."""

    @abstractmethod
    def keep_gated(self) -> None:
        """It is not to start yet."""

    @abstractmethod
    def start(self, booking: Reservation) -> None: ...

    @abstractmethod
    def stop(self, *, requeue: bool) -> None: ...

    def release(self) -> None:
        if booking := self.booking:
            stop_ms, phase = ending(self.tx, booking, self.example)
            state: ReservationState = "released"
            if booking.state == "active" and stop_ms <= self.tx.now_ms:
                state = "preempted" if phase is BookingPhase.PREEMPTED else "expired"
            reason = booking.reason if state == "preempted" else "Its pods have gone, or no longer want it."
            states.finish(self.tx, booking, state, reason)

    # What is so

    @property
    def booking(self) -> Reservation | None:
        return self.tx.state.pod_gangs.get(self.view.key)

    @property
    def live(self) -> Reservation:
        """Its booking, in a step that it must have one for."""
        return self.tx.state.pod_gangs[self.view.key]

    @property
    def is_overdue(self) -> bool:
        return self.booking is not None and self.booking.id == self.view.overdue

    @property
    def record(self) -> PodGang:
        return (self.booking and self.booking.pod_gang) or PodGang(self.view.key, "", "")

    def _is_view_stale(self) -> bool:
        """Whether the booking names something that this replica has yet to hear of."""
        view, job, gang = self.view, self.view.job, self.record
        if job and job.generation < gang.generation:
            return True
        uids = (gang.anchor, *gang.pods)
        return not all(uid in view.pods or uid in view.gone or (job and job.uid == uid) for uid in uids)

    def occupied(self) -> dict[str, Placement]:
        return members.occupied(self.booking, self.view.pods) if self.booking else {}

    def running(self) -> list[Pod]:
        """The pods that were let onto their members. One on a lost node may never be seen to end."""
        pods = ((self.view.pods[uid], member) for uid, member in self.occupied().items())
        return [pod for pod, member in pods if not (pod.is_gated or (pod.is_terminating and member.lost))]

    def is_binding(self) -> bool:
        """Whether a pod has a member and no node, or a member has never had a pod."""
        is_unbound = any(not self.view.pods[uid].node for uid in self.occupied())
        return is_unbound or len(self.record.pods) < self.members_needed()

    def members_needed(self) -> int:
        return self.booking.gang.members if self.booking else 0

    def booking_phase(self) -> BookingPhase:
        booking = self.booking
        if booking is None:
            return self.ended_phase()
        is_changed = self.wanted is not None and self.wanted.digest != self.record.digest
        if booking.state != "active":
            return BookingPhase.STALE if is_changed else BookingPhase.PENDING
        if not self.has_started():
            is_sound = not (is_changed or booking.preempt_at_ms or self.is_overdue)
            return BookingPhase.ACTIVE if is_sound and self._can_start(booking) else BookingPhase.STALE
        if self.is_evicted():
            return BookingPhase.STALE
        stop_ms, phase = ending(self.tx, booking, self.example)
        if stop_ms <= self.tx.now_ms:
            return phase
        self.outcome.due_ms = min(self.outcome.due_ms, stop_ms)
        return BookingPhase.ACTIVE

    def _can_start(self, booking: Reservation) -> bool:
        """Whether its nodes still suit it, and it has its whole length even if Berth was away meanwhile."""
        wanted, window = self.wanted, booking.window
        if wanted is None or window is None:
            return True
        shapes = [pod.rules for pod, _ in wanted.shapes]
        if not all(
            any(self.view.nodes.admits(rules, one.node) for rules in shapes) for one in booking.placements
        ):
            return False
        if len(wanted.shapes) > 1 and wanted.size != booking.gang.members:
            return False
        length_ms = booking.request.duration_ms and self.record.length_ms and booked_ms(self.tx, wanted.pod)
        late_ms = self.tx.now_ms + length_ms - window.end_ms if length_ms else 0
        late_ms = min(late_ms, self.tx.now_ms - window.start_ms)
        if late_ms > _LATE_MS and self.amend({"end_ms": window.end_ms + late_ms}):
            return late_ms < _TOO_LATE_MS
        return True

    # The steps

    def reconcile(self) -> None:
        if self.booking and self._is_view_stale():
            return
        job_phase = self.job_phase()
        booking_phase = self.booking_phase()
        step = next_step(job_phase, booking_phase)
        if not (self.booking or self.view.is_fresh) and self._may_be_too_late(step):
            self.outcome.writes.append(Write("refresh", self._anchor()))
        elif step is Step.RELEASE:
            self.release()
            self.outcome.due_ms = 0
        elif step is Step.REQUEST and self.wanted:
            self._request(self.wanted)
        elif step in (Step.STOP, Step.REQUEUE):
            self.stop(requeue=step is Step.REQUEUE)
            self.outcome.notices += notices.stopped(
                job_phase, booking_phase, is_job=self.view.job is not None
            )
        elif step is Step.REFUSE:
            self._refuse(self.fault or "")
        elif step in (Step.WAIT, Step.START) and self.wanted:
            self._follow_request(self.wanted)
        elif booking_phase is BookingPhase.ACTIVE:
            self.follow_pods()
        self._count(may_evict=self.view.job is None or booking_phase is BookingPhase.ACTIVE)

    def _may_be_too_late(self, step: Step) -> bool:
        """A watch can lag by a gang's whole run, so only its first request goes by the watch alone."""
        if step is Step.REQUEST:
            return idempotency.recall(self.tx, self._receipt, _NO_TENANT) is not None
        return step in (Step.STOP, Step.REQUEUE)

    @property
    def _receipt(self) -> idempotency.Key:
        return idempotency.Key(self.view.key, "")

    def _anchor(self) -> Job | Pod:
        return self.view.job or max(self.gated, key=lambda pod: pod.version)

    def _request(self, wanted: GangSpec) -> None:
        tx, view = self.tx, self.view
        generation = view.job.generation if view.job else 0
        gang = PodGang(view.key, self._anchor().uid, wanted.digest, generation, wanted.pod.terms.length_ms)

        def admit() -> None:
            request = gang_request(tx, wanted, view.nodes)
            with tx.acting_as(as_tenant(request.gang.tenant)):
                booking = admission.admit(tx, request)
            tx.put(replace(booking, pod_gang=gang))
            idempotency.remember(tx, self._receipt, _NO_TENANT, [booking.id])
            self.outcome.notices += notices.not_checked(wanted, request)

        if refusal := self._refusal_of(admit):
            self._refuse(refusal)
        else:
            self._proceed()

    def _refuse(self, reason: str) -> None:
        self.keep_gated()
        self.outcome.notices.append(Notice("CannotRun", reason))
        self.outcome.is_blocked = True

    def _follow_request(self, wanted: GangSpec) -> None:
        """One that waits keeps its place while its size or the nodes that suit it change."""
        self._follow_nodes()
        sizes = sorted(group.count for group in self.live.gang.groups)
        is_resized = sizes not in ([wanted.size], sorted(count for _, count in wanted.shapes))
        if is_resized and (len(sizes) > 1 or self.amend({"count": wanted.size})):
            self.release()
            self.outcome.due_ms = 0
        else:
            self._proceed()

    def _proceed(self) -> None:
        booking = self.live
        if booking.state == "active":
            self.start(booking)
            self.outcome.notices.append(notices.admitted(booking))
            self._note_progress()
        else:
            self.keep_gated()
            self.outcome.notices.append(notices.waiting(self.tx, booking))
            self.outcome.is_blocked = True

    def _follow_nodes(self) -> None:
        tx, booking = self.tx, self.live
        if self.wanted is None or not (booking.state == "queued" or booking.degraded):
            return
        try:
            groups = groups_of(tx.ledger(booking.scope), self.wanted, self.view.nodes)
        except UnsatisfiableError:
            return
        demands = {group.name: group.demand for group in groups}
        now = tuple(
            replace(old, demand=replace(demands.get(old.name, old.demand), resources=old.demand.resources))
            for old in booking.gang.groups
        )
        if now != booking.gang.groups:
            request = replace(booking.request, gang=replace(booking.gang, groups=now))
            tx.put(replace(booking, request=request, claim=None))
            tx.state.agenda.woken.add(booking.scope)

    def follow_pods(self) -> None:
        """Give waiting pods the members that are free, and let them go there."""
        self._follow_nodes()
        booking, occupied = self.live, self.occupied()
        waiting = [pod for pod in self.gated if pod.uid not in occupied]
        if waiting:
            assigned = members.assign(self.tx, booking, self.record.pods, occupied, waiting, self.view.nodes)
            self.update_record(pods=assigned)
            occupied = self.occupied()
        for pod in self.gated:
            if member := occupied.get(pod.uid):
                self.outcome.writes.append(Write("patch", pod, pod.let_through(booking.id, member.node)))
        if booking.degraded:
            self.outcome.notices.append(notices.degraded(booking))
        unplaced = [pod for pod in waiting if pod.uid not in occupied]
        if unplaced and not booking.degraded and len(occupied) < booking.gang.members:
            self.outcome.notices.append(notices.unsuited(unplaced[0]))
        self.outcome.is_blocked |= booking.degraded or bool(unplaced)
        self._note_progress()

    def _note_progress(self) -> None:
        if self.is_binding():
            bound = sum(bool(self.view.pods[uid].node) for uid in self.occupied())
            self.outcome.progress = len(self.record.pods), bound

    def _count(self, *, may_evict: bool) -> None:
        """Whatever runs outside the gang's room is counted as any pod is."""
        tx, booking, occupied = self.tx, self.booking, self.occupied()
        for uid, pod in self.view.pods.items():
            if pod.is_gated:
                continue
            node = tx.state.nodes.get(pod.node or "")
            if booking and uid in occupied:
                if pod.node:
                    holds.count(tx, pod, pod.node, members.excess(tx, booking, occupied[uid], pod))
            elif booking and pod.is_terminating and node and node.is_lost:
                holds.release(tx, uid, "Its member has moved.")
            elif pod.node and not (uid in tx.state.pods or uid in self.view.strays):
                # Most likely it has ended, and a replica that heard so first has given back its room.
                self.outcome.writes.append(Write("refresh", pod))
            else:
                lone_pods.reconcile(tx, pod, self.outcome, may_evict=may_evict)

    def amend(self, change: amendment.Amendment) -> str | None:
        """Why the booking cannot be so changed, or None once it has been."""
        with self.tx.acting_as(as_tenant(self.live.tenant)):
            return self._refusal_of(lambda: amendment.amend(self.tx, self.live, change))

    def _refusal_of(self, change: Callable[[], object]) -> str | None:
        savepoint = self.tx.savepoint()
        try:
            change()
        except RejectedHoldError:
            raise
        except BerthError as refusal:
            self.tx.undo(savepoint)
            return refusal.detail
        return None

    def update_record(self, **changes: object) -> None:
        if self.booking and (gang := replace(self.record, **changes)) != self.record:
            self.tx.put(replace(self.booking, pod_gang=gang))
