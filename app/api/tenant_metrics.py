"""Metrics by tenant. Only admins add to their labels: tenants, pools, and resources that a limit names."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric

from app.engine.shares import Party
from app.engine.transaction import Transaction
from app.ledger.amounts import BUILT_IN, Amounts, to_number
from app.ledger.times import HOUR, SECOND
from app.records.access import Tenant
from app.records.base import Record
from app.records.dags import Task
from app.records.reservations import Reservation
from app.records.waiters import Waiter
from app.service import pools, tenants

_WAIT_SECONDS = (1, 10, 60, 300, 900, 3_600, 4 * 3_600, 12 * 3_600, 86_400, 3 * 86_400, 7 * 86_400)
_BY_RESOURCE = {
    "in_use": "What it and all beneath it are granted now.",
    "borrowed": "The part of that which counts against no quota.",
    "quota": "Its own quota.",
    "budget_seconds": "Its own budget for a period, in resource-seconds.",
    "budget_left_seconds": "What is neither used nor booked: the least of its own and its ancestors'.",
}


class Reading(NamedTuple):
    """The tenants that a caller may see, at one instant. It may be read off the writer."""

    now_ms: int
    pools: list[str]
    tenants: list[tuple[Tenant, tenants.Status]]
    shares: dict[tuple[str, str], float]
    waiters: list[Waiter]


def read(tx: Transaction) -> Reading:
    seen = [(tenant, tenants.status(tx, name)) for name, tenant in tenants.visible(tx).items()]
    shares = {
        (tenant.name, pool): tenants.share(tx, pool, Party(tenant.name))
        for tenant, status in seen
        for pool in status.in_use
    }
    waiters = [one for _, index in tx.state.active_indexes() for one in index.pending.waiters.values()]
    return Reading(tx.now_ms, list(pools.policies(tx)), seen, shares, waiters)


class Waits:
    """How long the work that this replica gave room had waited. The writer's thread adds to it."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], list[int]] = {}
        self._sums_ms: Counter[tuple[str, str]] = Counter()

    def count(self, swaps: Iterable[tuple[Record | None, Record | None]]) -> None:
        for old, new in swaps:
            if not isinstance(new, (Reservation, Task)) or new.window is None:
                continue
            if (since_ms := _waited_since_ms(old, new)) is None:
                continue
            key, wait_ms = (new.tenant, new.pool), max(new.window.start_ms - since_ms, 0)
            counts = self._counts.get(key) or self._counts.setdefault(key, [0] * (len(_WAIT_SECONDS) + 1))
            counts[bisect_left(_WAIT_SECONDS, wait_ms / SECOND)] += 1
            self._sums_ms[key] += wait_ms

    def histogram(self, keys: Iterable[tuple[str, str]]) -> Metric:
        description = "From when a reservation, or a task that queued, could have started until its start."
        family = HistogramMetricFamily("berth_wait_seconds", description, labels=["tenant", "pool"])
        bounds = [*map(str, map(float, _WAIT_SECONDS)), "+Inf"]
        for key in keys:
            counts = accumulate(self._counts.get(key, [0] * len(bounds)))
            family.add_metric(key, list(zip(bounds, counts, strict=True)), self._sums_ms[key] / SECOND)
        return family


def families(reading: Reading, waits: Waits) -> Iterator[Metric]:
    """A tenant appears in the pools in which it has a limit, has ever run or is waiting."""
    waiting: dict[tuple[str, str], list[int]] = {}
    for one in reading.waiters:
        key = one.request.gang.tenant, one.request.pool
        waiting.setdefault(key, []).append(max(reading.now_ms - _eligible_ms(one), 0))
    labels = ["tenant", "pool"]
    gauges = {
        name: GaugeMetricFamily(f"berth_tenant_{name}", text, labels=[*labels, "resource"])
        for name, text in _BY_RESOURCE.items()
    }
    queued = GaugeMetricFamily("berth_tenant_queued", "Its own work that waits in the queue.", labels=labels)
    longest = GaugeMetricFamily("berth_tenant_longest_wait_seconds", "The wait of the oldest.", labels=labels)
    share = GaugeMetricFamily("berth_tenant_share", "Its recent use over its weight.", labels=labels)
    present = []
    for tenant, status in reading.tenants:
        for pool in reading.pools:
            key, amounts = (tenant.name, pool), _amounts(tenant, status, pool)
            if not (any(amounts.values()) or pool in status.in_use or key in waiting):
                continue
            present.append(key)
            share.add_metric(key, reading.shares.get(key, 0))
            queued.add_metric(key, len(waiting.get(key, ())))
            longest.add_metric(key, max(waiting.get(key, [0])) / SECOND)
            for name, some in amounts.items():
                for resource, units in some.items():
                    per = SECOND if name.endswith("_seconds") else 1
                    gauges[name].add_metric([*key, resource], to_number(resource, units) / per)
    yield from (*gauges.values(), share, queued, longest, waits.histogram(present))


def _amounts(tenant: Tenant, status: tenants.Status, pool: str) -> Mapping[str, Amounts]:
    """Use is given as 0 for each resource that has a quota, so that the two can be divided."""
    quota, budget = tenant.quotas.get(pool, {}), tenant.budgets.get(pool, {})
    in_use, borrowed = status.in_use.get(pool, {}), status.borrowed.get(pool, {})
    shown = [*quota, *(name for name in in_use if name not in quota and (name in BUILT_IN or name in budget))]
    return {
        "in_use": {resource: in_use.get(resource, 0) for resource in shown},
        "borrowed": {resource: borrowed.get(resource, 0) for resource in shown},
        "quota": quota,
        "budget_seconds": {resource: units * HOUR for resource, units in budget.items()},
        "budget_left_seconds": status.budget_left.get(pool, {}),
    }


def _eligible_ms(waiter: Waiter) -> int:
    return max(waiter.since_ms, waiter.not_before_ms or 0, waiter.request.start_ms or 0)


def _waited_since_ms(old: Record | None, new: Reservation | Task) -> int | None:
    """None unless this change ends a wait: a reservation starts, or a task leaves the queue with a window."""
    if isinstance(new, Task):
        return _eligible_ms(waiter) if isinstance(old, Task) and (waiter := old.waiter) else None
    if new.state != "active" or new.bank or (isinstance(old, Reservation) and old.state == "active"):
        return None
    return max(new.created_ms, new.request.start_ms or 0)
