"""Real `berth serve` processes, and a PostgreSQL that these tests may stop."""

import signal

import pytest

from tests import postgres
from tests.forking import Server


@pytest.fixture(scope="module", autouse=True)
def _no_compiling():
    """A process that is not forked would load or compile the DAG planner, which none of those uses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_DISABLE_JIT", "1")
        yield


@pytest.fixture(scope="module")
def cluster():
    if postgres.find_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.Cluster() as running:
        yield running


@pytest.fixture
def serve():
    """Start a process for each URL, all at once. They are killed when the test ends."""
    started = []

    def start(*urls, **settings):
        servers = [Server(url, **settings) for url in urls]
        for server in servers:
            server.spawn()
            started.append(server)
        for server in servers:
            server.wait_until_ready()
        return servers

    yield start
    for server in started:
        server.http.close()
        server.stop(signal.SIGKILL)
