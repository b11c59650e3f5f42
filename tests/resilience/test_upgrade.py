"""Upgrading from the last release while a replica of it is still serving."""

import json
import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.forking import Server
from tests.harness import ADMIN_TOKEN, expect
from tests.releases import Release, ReleasedServer
from tests.resilience.clients import Booker, add_node, ask, expect_retry
from tests.resilience.load import CORES, SEATS, Load
from tests.store.dumping import dump
from tests.waiting import PATIENCE_SECONDS, eventually

PROGRAM = """
import berth, pathlib, sys, time
assert "released" in berth.__file__
with berth.Client().reserve(resources={"cpu": 1}, duration="1h") as booking:
    pathlib.Path(sys.argv[1], "began-package").touch()
    while not pathlib.Path(sys.argv[1], "upgraded").exists():
        booking.check()
        time.sleep(0.1)
    booking.check()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release("0.2.0", tmp_path_factory.mktemp("released"))


@pytest.mark.long
def test_an_old_replica_stops_writing_and_nothing_that_it_acknowledged_is_lost(release, database_url):
    new = Server(database_url)
    with ExitStack() as running:
        old = running.enter_context(ReleasedServer(release, database_url))
        add_node(old, cpu=CORES, seat=SEATS)
        # With a timer armed, a replica writes every second without being asked.
        timed = {"capacity": {"disk": 1}, "heartbeat_timeout": "1h"}
        expect(old.http.put("/v1/nodes/timed", json=timed), 201)
        with Load([old, new]) as load:
            early = eventually(lambda: len(load.answers) > 50 and dict(load.answers), "the old replica books")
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
        again = release.berth("serve", "--port", 0, environment=old.environment, stderr=subprocess.PIPE)
        assert "which a newer Berth wrote" in again.communicate(timeout=PATIENCE_SECONDS)[1]
        assert again.returncode == 1
        assert dump(database_url) == stored


def test_work_that_the_old_package_runs_goes_on_through_the_upgrade(release, sqlite_url, tmp_path):
    """The new server takes the old one's port, as it would its place behind a load balancer."""
    old, new = (
        ReleasedServer(release, sqlite_url, admin_token=ADMIN_TOKEN),
        Server(sqlite_url, admin_token=ADMIN_TOKEN),
    )
    new.port, new.http.base_url = old.port, old.url
    environment = os.environ | {"BERTH_URL": old.url, "BERTH_TOKEN": ADMIN_TOKEN, "no_proxy": "127.0.0.1"}
    script = f"mktemp {tmp_path}/began-XXXX; until [ -e {tmp_path}/upgraded ]; do sleep 0.1; done"
    tasks = [{"id": "a", "command": script}, {"id": "b", "needs": ["a"], "command": "true"}]
    dag = {"defaults": {"resources": {"cpu": 1}, "duration": "10m"}, "tasks": tasks}
    (tmp_path / "dag.json").write_text(json.dumps(dag))

    with ExitStack() as running:
        with old:
            add_node(old, "here", cpu=4)
            jobs = [
                release.berth(
                    "run", "--node", "here", "--cpu", 1, "--", "sh", "-c", script, environment=environment
                ),
                release.berth("dag", "run", tmp_path / "dag.json", "--node", "here", environment=environment),
                release.start(PROGRAM, tmp_path, environment=environment),
            ]
            for job in jobs:
                running.callback(job.wait)
                running.callback(job.terminate)
            eventually(lambda: len(list(tmp_path.glob("began-*"))) == len(jobs), "the jobs have begun")
        running.enter_context(new)

        def is_renewed():
            metrics = new.http.get("/metrics").text
            return 'operation="renew_reservation",status="200"' in metrics

        eventually(is_renewed, "the new server has renewed a lease")
        (tmp_path / "upgraded").touch()
        assert [job.wait(PATIENCE_SECONDS) for job in jobs] == [0] * len(jobs)
        assert len(list(tmp_path.glob("began-*"))) == len(jobs)
        states = [item["state"] for kind in ("reservations", "dags") for item in new.listing(f"/v1/{kind}")]
        assert states == ["released", "released", "succeeded"]
