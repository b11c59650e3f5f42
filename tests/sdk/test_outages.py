"""Only Berth's word ends work: the package through silence, other servers' replies and a login that ends."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from berth import Client, HoldLost, in_thread
from tests.cli.faults import Proxy
from tests.harness import expect
from tests.waiting import eventually

GRAPH = {
    "defaults": {"resources": {"cpu": 1}, "duration": "1m"},
    "tasks": [{"id": "first"}, {"id": "second", "needs": ["first"]}],
}
NOT_BERTH = [
    *(404, 502, 401, 409, 200),
    (200, {"status": "maintenance"}),
    (404, {"code": "not_found", "detail": "No such upstream."}),
    (409, {"type": "about:blank", "title": "Conflict", "status": 409, "state": "released"}),
]


@pytest.fixture
def proxy(secured):
    secured.node("a", cpu=4)
    with Proxy(secured) as opened:
        yield opened


@pytest.fixture
def login(secured, proxy):
    """A client through the proxy, and a way to end its token."""
    token = expect(secured.post("/v1/tokens", json={"tenant": "default", "role": "scheduler"}), 201)
    with Client(proxy.url, token["token"], retry_for=0) as client:
        yield client, lambda: expect(secured.delete(f"/v1/tokens/{token['id']}"), 200)


def outlast(proxy, ttl_seconds):
    """Leaves the proxy down."""
    began = time.monotonic()
    proxy.faults += NOT_BERTH
    eventually(lambda: not proxy.faults)
    proxy.is_down = True
    eventually(lambda: proxy.turned_away > 2 and time.monotonic() - began > 2 * ttl_seconds)


def test_a_hold_outlasts_all_of_it_and_is_released_afterwards(secured, proxy, login, caplog):
    (client, end_login), entered, done = login, threading.Event(), threading.Event()
    booking = client.reserve(resources={"cpu": 1}, ttl=1)

    def work():
        with booking:
            entered.set()
            done.wait(120)
            booking.check()

    with ThreadPoolExecutor() as pool:
        end_login()
        working = pool.submit(work)
        assert entered.wait(60)
        outlast(proxy, 1)
        done.set()
        tries = proxy.turned_away
        eventually(lambda: proxy.turned_away > tries + 2)
        assert not working.done()
        proxy.is_down = False
        working.result(60)
    assert secured.now(booking)["state"] == "released"
    assert "Cannot reach Berth" in caplog.text
    assert booking.lease_token not in caplog.text + str(booking)


def test_a_dag_outlasts_all_of_it_and_its_reports_arrive_afterwards(proxy, login):
    (client, end_login), ran, done = login, [], threading.Event()
    dag = client.dags.create(GRAPH, ttl=1)

    def work(task, stop):
        ran.append((task.id, done.wait(120), stop.is_set()))

    with ThreadPoolExecutor() as pool:
        end_login()
        driving = pool.submit(client.drive, dag, in_thread(work))
        eventually(lambda: proxy.berth.read(f"dags/{dag.id}")["counts"]["running"])
        outlast(proxy, 1)
        done.set()
        eventually(lambda: ran)
        proxy.faults += NOT_BERTH[-3:] * 2
        proxy.is_down = False
        assert driving.result(120).state == "succeeded"
    assert ran == [("first", True, False), ("second", True, False)]


def test_a_dag_stops_after_a_ttl_of_silence_if_that_was_asked_for(proxy, login):
    client, stopped = login[0], []

    def work(task, stop):
        proxy.is_down = True
        stopped.append(stop.wait(60))

    with pytest.raises(HoldLost, match="whole ttl"):
        client.drive(client.dags.create(GRAPH, ttl=3), in_thread(work), stop_when_unreachable=True)
    assert stopped == [True]


def test_a_window_ends_on_time_in_an_outage(proxy, login):
    losses = SimpleQueue()
    with login[0].reserve(resources={"cpu": 1}, duration=2, on_lost=losses.put) as booking:
        proxy.is_down = True
        assert 0 < booking.seconds_left() <= 2
        assert "window ended" in str(losses.get(timeout=30))


def test_a_quiet_holder_sends_nothing_and_hears_of_a_release_at_once(secured, proxy, login):
    losses = SimpleQueue()
    with login[0].reserve(resources={"cpu": 1}, on_lost=losses.put) as booking:
        assert booking.ttl == 300
        eventually(lambda: secured.server.app.state.writer._watches)
        proxy.is_down = True  # to further requests
        secured.release(booking)
        assert losses.get(timeout=30).state == "released"
        assert proxy.turned_away == 0
