"""Prometheus metrics. Labels are bounded: operations, outcomes, pools and built-in resources."""

from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from app.api.schemas.pools import Pool
from app.ledger.amounts import BUILT_IN

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics(Collector):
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
        self._gauges: list[Metric] = []
        self._latency_of = cache(self._latency.labels)
        self._decisions_of = cache(self._decisions.labels)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_request(self, operation: str, status: int, seconds: float) -> None:
        self._latency_of(operation, status).observe(seconds)

    def count_decision(self, kind: str, outcome: str) -> None:
        self._decisions_of(kind, outcome).inc()

    def count_batch(self, commands: int, seconds: float) -> None:
        self._batch_size.observe(commands)
        self._batch_seconds.observe(seconds)

    def collect(self) -> Iterable[Metric]:
        return self._gauges

    def render(self, pools: list[Pool], backlog: int, store_is_up: bool) -> bytes:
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
        for pool in pools:
            depth.add_metric([pool["name"]], pool["queued"])
            nodes.add_metric([pool["name"]], pool["nodes"])
            for resource in filter(pool["capacity"].__contains__, BUILT_IN):
                capacity.add_metric([pool["name"], resource], pool["capacity"][resource])
                free.add_metric([pool["name"], resource], pool["free"][resource])
        waiting = GaugeMetricFamily("berth_writer_backlog", "Commands that wait for the writer.", backlog)
        up = GaugeMetricFamily("berth_store_up", "Whether the database answers.", store_is_up)
        self._gauges = [depth, nodes, capacity, free, waiting, up]
        return generate_latest(self._registry)
