"""Real processes whose wall clocks step."""

import signal
import time

import pytest

from app.ledger.times import parse_instant
from benchmarks.server import Server, wait_until_answering
from tests import postgres
from tests.faketime import FakeTime
from tests.harness import ADMIN_TOKEN, expect
from tests.resilience.clients import add_node, ask, berth, expect_retry, is_ready
from tests.waiting import eventually

YEAR = 365 * 86_400


@pytest.fixture
def serve_on(tmp_path):
    """Start a process with a clock of its own, and do not wait until it is ready."""
    started = []

    def start(url, step=0):
        server = Server(url, admin_token=ADMIN_TOKEN)
        server.clock = FakeTime(tmp_path / f"clock-{len(started)}")
        server.clock.step(step)
        server.environment |= server.clock.environment
        server.spawn()
        started.append(server)
        return server

    yield start
    for server in started:
        server.http.close()
        server.stop(signal.SIGKILL)


class Work:
    """One of each thing that a wrong clock could end, delete or charge for."""

    def __init__(self, server):
        self.began = time.time()
        add_node(server, cpu=64)
        asked = ({}, {"duration": "1h"}, {"ttl": "10m"})
        first, *self.bookings = [expect(ask(server, **fields), 201) for fields in asked]
        self.bookings.append(expect(server.http.delete(f"/v1/reservations/{first['id']}"), 200))
        terms = {"tenant": "default", "role": "viewer", "expires_in": "1h"}
        self.token = expect(server.http.post("/v1/tokens", json=terms), 201)["token"]

    def check(self, server):
        viewer = {"Authorization": f"Bearer {self.token}"}
        for booking in self.bookings:
            found = expect(server.http.get(f"/v1/reservations/{booking['id']}", headers=viewer), 200)
            assert (found["state"], found["end"]) == (booking["state"], booking["end"])
        assert expect(server.http.get("/v1/events?type=node"), 200)["items"]
        new = expect(ask(server), 201)
        assert self.began - 1 <= parse_instant(new["start"]) / 1000 <= time.time() + 1
        expect(server.http.delete(f"/v1/reservations/{new['id']}"), 200)
        (used,) = expect(server.http.get("/v1/usage"), 200)["items"]
        assert used["resource_seconds"]["cpu"] <= 3 * (time.time() + 1 - self.began)


@pytest.mark.long
def test_steps_on_sqlite_change_nothing_even_across_a_restart(serve_on, sqlite_url):
    server = serve_on(sqlite_url)
    server.wait_until_ready()
    work = Work(server)
    for step in (200, -YEAR, 0, YEAR):
        server.clock.step(step)
        work.check(server)
    server.stop(signal.SIGKILL)
    server.start()
    work.check(server)
    server.clock.step(0)
    work.check(server)


def test_a_ledger_that_is_stuck_ahead_is_brought_back_while_it_is_served(serve_on, sqlite_url):
    server = serve_on(sqlite_url)
    server.wait_until_ready()
    add_node(server, cpu=8)
    finished = expect(server.http.delete(f"/v1/reservations/{expect(ask(server), 201)['id']}"), 200)
    server.stop()
    server.clock.step(YEAR)  # to a process that starts, this is a long shutdown
    server.start()
    running = expect(ask(server, duration="1h"), 201)
    server.clock.step(0)

    assert "back to" in berth(sqlite_url, "db", "rewind").stdout
    assert "nothing was changed" in berth(sqlite_url, "db", "rewind").stdout
    assert parse_instant(expect(ask(server), 201)["start"]) / 1000 <= time.time()
    running = expect(server.http.get(f"/v1/reservations/{running['id']}"), 200)
    assert running["state"] == "active"
    assert parse_instant(running["end"]) / 1000 <= time.time() + 3_600
    assert expect(server.http.get(f"/v1/reservations/{finished['id']}"), 200) == finished


@pytest.mark.long
def test_replicas_write_only_while_they_agree_with_postgresql_and_ignore_a_step_of_all(serve_on, monkeypatch):
    if postgres.find_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.Cluster() as cluster:
        database_clock = FakeTime(cluster.folder / "clock")
        cluster.stop()
        with monkeypatch.context() as patch:
            for name, value in database_clock.environment.items():
                patch.setenv(name, value)
            cluster.start()
        url = cluster.new_database()
        right, wrong = serve_on(url), serve_on(url, step=YEAR)
        right.wait_until_ready()
        work = Work(right)

        wait_until_answering(wrong.url)
        for step in (YEAR, 90, -90):
            wrong.clock.step(step)
            expect_retry(wrong.http.get("/readyz"))
            assert "clock" in expect(ask(wrong), 503)["detail"]
            work.check(right)
            wrong.clock.step(0)
            work.check(wrong)

        for step in (YEAR, 0):
            for clock in (right.clock, database_clock, wrong.clock):
                clock.step(step)
            for server in (right, wrong):
                eventually(lambda server=server: is_ready(server), "it is ready")
                work.check(server)
