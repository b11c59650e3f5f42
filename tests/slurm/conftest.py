"""A real Slurm, a Berth on the wall clock and the bridge between them, in a network of their own."""

import time
from contextlib import ExitStack

import pytest

from tests.slurm import cluster
from tests.slurm.cluster import BridgeProcess, Cluster
from tests.waiting import eventually


@pytest.fixture
def network():
    if not cluster.is_available():
        pytest.skip("Slurm is not installed, or this is not root")
    with cluster.namespace():
        yield


@pytest.fixture
def database_url(network, sqlite_url):
    """The bridge sees only HTTP, so one database serves."""
    return sqlite_url


@pytest.fixture
def clock():
    return lambda: time.time_ns() // 1_000_000


@pytest.fixture
def start_slurm(network):
    with ExitStack() as clusters:
        yield lambda *lines, **options: clusters.enter_context(Cluster(*lines, **options))


@pytest.fixture
def slurm(start_slurm):
    return start_slurm()


@pytest.fixture
def start_bridge(berth):
    """It returns once the cluster's nodes are in the pool `default`."""
    with ExitStack() as bridges:

        def start(slurm, *options):
            bridge = bridges.enter_context(BridgeProcess(slurm, berth.url, *options))
            bridges.callback(lambda: print(bridge.log))
            eventually(lambda: bridge.check() and len(berth.read("nodes")["items"]) >= len(slurm.nodes))
            return bridge

        yield start


@pytest.fixture
def bridge(slurm, start_bridge):
    return start_bridge(slurm)
