"""Prometheus metrics. Labels are bounded: operations, outcomes, pools, tenants and resources."""

from collections import Counter as Tally
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from app.api import tenant_metrics
from app.api.schemas.pools import Pool, show_pool
from app.engine.transaction import Transaction
from app.ledger.amounts import BUILT_IN
from app.ledger.model import NodeState
from app.records.cluster import Node
from app.service import pools

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Reading(NamedTuple):
    """Records never change, so all that grows with their number is counted off the writer."""

    pools: list[Pool]
    nodes: list[Node]
    tenants: tenant_metrics.Reading


NOTHING = Reading([], [], tenant_metrics.Reading(0, [], [], {}, []))


def read(tx: Transaction) -> Reading:
    shown = [show_pool(tx, name) for name in pools.policies(tx)]
    return Reading(shown, list(tx.state.nodes.values()), tenant_metrics.read(tx))


class _Collected(Collector):
    """One scrape's own, since callers see different tenants."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._latency = Histogram(
            "berth_request_seconds",
            "Time to answer a request.",
            ["operation", "status"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._decisions = Counter(
            "berth_decisions", "Requests to book, by outcome.", ["kind", "outcome"], registry=registry
        )
        self._batch_size = Histogram(
            "berth_batch_size", "Commands in one commit.", registry=registry, buckets=[2**n for n in range(9)]
        )
        self._batch_seconds = Histogram(
            "berth_batch_seconds", "Time to decide and commit a batch.", registry=registry, buckets=_SECONDS
        )
        self.waits = tenant_metrics.Waits()
        self._latency_of = cache(self._latency.labels)
        self._decisions_of = cache(self._decisions.labels)
        ProcessCollector(registry=registry)

    def count_request(self, operation: str, status: int, seconds: float) -> None:
        self._latency_of(operation, status).observe(seconds)

    def count_decision(self, kind: str, outcome: str, times: int = 1) -> None:
        self._decisions_of(kind, outcome).inc(times)

    def count_batch(self, commands: int, seconds: float) -> None:
        self._batch_size.observe(commands)
        self._batch_seconds.observe(seconds)

    def render(self, reading: Reading, backlog: int, store_is_up: bool) -> bytes:
        depth = GaugeMetricFamily(
            "berth_queue_depth", "Reservations that wait in the queue.", labels=["pool"]
        )
        nodes = GaugeMetricFamily("berth_pool_nodes", "Nodes in the pool.", labels=["pool"])
        capacity = GaugeMetricFamily(
            "berth_pool_capacity", "What the pool offers.", labels=["pool", "resource"]
        )
        free = GaugeMetricFamily(
            "berth_pool_free", "What its ready nodes have free.", labels=["pool", "resource"]
        )
        states = GaugeMetricFamily("berth_nodes", "Nodes in each state.", labels=["pool", "state"])
        in_state = Tally((node.pool, node.spec.state) for node in reading.nodes)
        for pool in reading.pools:
            for state in get_args(NodeState):
                states.add_metric([pool["name"], state], in_state[pool["name"], state])
            depth.add_metric([pool["name"]], pool["queued"])
            nodes.add_metric([pool["name"]], pool["nodes"])
            for resource in filter(pool["capacity"].__contains__, BUILT_IN):
                capacity.add_metric([pool["name"], resource], pool["capacity"][resource])
                free.add_metric([pool["name"], resource], pool["free"][resource])
        waiting = GaugeMetricFamily("berth_writer_backlog", "Commands that wait for the writer.", backlog)
        up = GaugeMetricFamily("berth_store_up", "Whether the database answers.", store_is_up)
        by_tenant = tenant_metrics.families(reading.tenants, self.waits)
        gauges = _Collected([depth, nodes, states, capacity, free, waiting, up, *by_tenant])
        return generate_latest(self._registry) + generate_latest(gauges)
