"""Upgrading from the first release while a replica of it is still serving."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from benchmarks.server import Server
from tests import first_release
from tests.harness import expect
from tests.resilience.clients import PATIENCE_SECONDS, Booker, add_node, ask, expect_retry, until
from tests.resilience.load import CORES, SEATS, Load
from tests.store.dumping import dump


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if not first_release.is_in_history():
        pytest.skip("this clone lacks the first release's commit")
    return first_release.unpack(tmp_path_factory.mktemp("first-release"))


def test_an_old_replica_stops_writing_and_nothing_that_it_acknowledged_is_lost(release, database_url):
    new = Server(database_url)
    with ExitStack() as running:
        old = running.enter_context(first_release.FirstReleaseServer(release, database_url))
        add_node(old, cpu=CORES, seat=SEATS)
        # With a timer armed, a replica writes every second without being asked.
        timed = {"capacity": {"disk": 1}, "heartbeat_timeout": "1h"}
        expect(old.http.put("/v1/nodes/timed", json=timed), 201)
        with Load([old, new]) as load:
            early = until(lambda: len(load.answers) > 50 and dict(load.answers), "the old replica books")
            running.enter_context(new)
            load.goes_on_at([new])
        load.servers = [new]
        load.audit()
        key, booked = next((key, booked) for key, booked in early.items() if not key.endswith("seat"))
        with closing(Booker([new])) as booker:
            assert (booker.book(key, cpu=1, seat=0), booker.replays) == (booked, 1)

        new.stop()
        stored = dump(database_url)
        expect_retry(ask(old))
        expect_retry(old.http.delete(f"/v1/reservations/{booked}"))
        expect_retry(old.http.post("/v1/nodes/timed/heartbeat"))
        expect_retry(old.http.get("/readyz"))
        old.stop()
        again = subprocess.run(
            first_release.command("serve", "--port", 0),
            cwd=release,
            env=old.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert again.returncode == 1
        assert "which a newer Berth wrote" in again.stderr
        assert dump(database_url) == stored
