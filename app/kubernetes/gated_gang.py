"""Gated pods as a gang: their gates are lifted to start it, and they are evicted to stop it."""

from app.engine.transaction import Transaction
from app.kubernetes.gang_request import GangSpec, by_shape
from app.kubernetes.gangs import GangMirror, GangView
from app.kubernetes.outcome import Notice, Outcome, Write
from app.kubernetes.pod import POOL_LABEL, Pod, is_job_key
from app.ledger.times import FOREVER
from app.records.reservations import Reservation
from berth.mirror import BookingPhase, JobPhase


class GatedMirror(GangMirror):
    """Also for the pods that a finished or deleted Job has left, of which none is let through."""

    def __init__(self, tx: Transaction, view: GangView, outcome: Outcome) -> None:
        super().__init__(tx, view, outcome)
        if is_job_key(view.key):
            self.gated = []
        if pods := self.running() or self.gated:
            longest = max(pods, key=lambda pod: pod.terms.length_ms or FOREVER)
            self.example = longest._replace(grace_ms=max(pod.grace_ms for pod in pods))
        if not self.gated:
            return
        first = self.gated[0]
        self.size = (first.terms.gang_size or 1) if first.gang_name else 1
        self.fault = next(filter(None, (_fault(pod, first) for pod in self.gated)), None)
        if not self.fault and len(self.gated) >= self.size:
            (pod, count), *others = by_shape(self.gated[: self.size])
            pod = pod._replace(terms=self.example.terms, grace_ms=self.example.grace_ms)
            kind, name = ("gang", first.gang_name) if first.gang_name else ("pod", first.name)
            labels = {"kubernetes/namespace": first.namespace, f"kubernetes/{kind}": name}
            self.wanted = GangSpec([(pod, count), *others], name, labels)

    def job_phase(self) -> JobPhase:
        running, is_stopping = self.running(), self.record.is_stopping
        if running and all(pod.is_terminating for pod in running):
            return JobPhase.STOPPING
        is_expected = self.record.pods and (self.occupied() or self.view.has_running_owner)
        if running or (is_expected and not is_stopping):
            if is_stopping or (self.is_binding() and self.is_overdue):
                return JobPhase.STALLED
            return JobPhase.STARTING if self.is_binding() else JobPhase.RUNNING
        if not self.gated:
            return JobPhase.GONE
        if self.fault:
            return JobPhase.INVALID
        if self.wanted is None:
            text = f"Its gang has {len(self.gated)} of its {self.size} pods, and queues once all exist."
            self.outcome.notices.append(Notice("Queued", text))
            self.outcome.is_blocked = True
            return JobPhase.PAUSED
        return JobPhase.GATED

    def has_started(self) -> bool:
        return bool(self.record.pods)

    def is_evicted(self) -> bool:
        return self.record.is_stopping

    def ended_phase(self) -> BookingPhase:
        """Each pod names its booking, and is stopped by itself once that has ended."""
        return BookingPhase.NONE

    def keep_gated(self) -> None:
        """The gate does."""

    def start(self, booking: Reservation) -> None:
        super().follow_pods()

    def follow_pods(self) -> None:
        """If it has only pods that suit none of its members, they had better ask anew."""
        super().follow_pods()
        if self.record.pods and self.gated and not self.occupied() and not self.live.degraded:
            self.stop(requeue=True)

    def stop(self, *, requeue: bool) -> None:
        """Whether new pods take their place is for their controller to say."""
        self.update_record(is_stopping=True)
        self.outcome.writes += [Write("delete", pod) for pod in self.running() if not pod.is_terminating]


def _fault(pod: Pod, first: Pod) -> str | None:
    def terms(one: Pod) -> object:
        return one.pool, one.terms._replace(length_ms=None, has_deadline=False)

    if pod.fault:
        return pod.fault
    if pod.pool is None:
        return f"Pod {pod.name} lacks the label {POOL_LABEL}."
    if pod.gang_name and not pod.terms.gang_size:
        return f"Pod {pod.name} has the label berth/gang, but lacks the annotation berth/gang-size."
    if not pod.gang_name and (pod.terms.gang_size or 1) > 1:
        return f"Pod {pod.name} has the annotation berth/gang-size, but lacks the label berth/gang."
    if terms(pod) != terms(first):
        return f"Pods {first.name} and {pod.name} of one gang differ in pool or in a berth/ annotation."
    return None
