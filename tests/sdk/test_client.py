"""The two clients: replies, refusals, retries, pages and events."""

import asyncio
import json
import pickle
from datetime import UTC, datetime, timedelta

import pytest

from app.ledger.times import parse_duration
from berth import AsyncClient, Client, InvalidArgument, Refused, Reservation, Unavailable, times
from berth.api import base
from tests.cli.faults import Proxy
from tests.harness import ADMIN_TOKEN, at


def test_times_go_and_come_as_python_has_them_and_items_stay_json(client):
    start = datetime(2027, 3, 1, 2, tzinfo=UTC)
    booked = client.reservations.create(resources={"gpu": 1}, start=start, duration=timedelta(hours=1))
    assert (booked.state, booked.end, booked["end"]) == ("scheduled", start + timedelta(hours=1), at(10_800))
    assert (booked.placements[0].node, booked.placements[0].granted) == ("a", {"gpu": 1})
    assert client.nodes.get("a", at=start).free["gpu"] == 1
    assert json.loads(json.dumps(booked)) == booked == pickle.loads(pickle.dumps(booked))


def test_a_reply_may_have_fields_and_states_that_are_new_and_lack_some():
    reply = Reservation({"state": "paused", "colour": "red", "placements": [{"node": "a", "socket": 1}]})
    assert (reply.state, reply.colour, reply.placements[0].socket) == ("paused", "red", 1)
    assert (reply.preempt_at, reply.placements[0].gpu_uuids) == (None, [])
    assert not hasattr(reply, "misspelt")


def test_a_refusal_has_its_code_and_its_problem(client):
    client.reservations.create(resources={"cpu": 4}, duration="1h")
    with pytest.raises(Refused, match="does not fit") as refused:
        client.reserve(resources={"cpu": 1}, duration="1m")
    refusal = pickle.loads(pickle.dumps(refused.value))
    assert (refusal.code, refusal.problem["earliest_start"]) == ("insufficient_capacity", at(3600))
    assert refusal.problem.reasons[0].reason == "cpu"


def test_an_empty_list_of_names_does_not_mean_every_node(client):
    with pytest.raises(Refused, match="empty"):
        client.nodes.update_many({"state": "down"}, pool="default", names=[])
    assert client.nodes.get("a").state == "ready"


def test_the_environment_gives_the_address_and_the_token(secured, monkeypatch):
    monkeypatch.setenv("BERTH_URL", secured.url)
    monkeypatch.setenv("BERTH_TOKEN", ADMIN_TOKEN)
    with Client() as admin, Client(token="wrong") as stranger:
        assert admin.tokens.whoami().role == "admin"
        with pytest.raises(Refused) as refused:
            stranger.tokens.whoami()
    assert refused.value.code == "unauthenticated"


def test_lost_answers_book_once_and_an_outage_is_raised_in_the_end(client, berth):
    with Proxy(berth) as proxy, Client(proxy.url) as flaky:
        proxy.faults = ["lose", 503, "lose"]
        booked = flaky.reservations.create(resources={"cpu": 1})
        assert [each.id for each in client.reservations.list()] == [booked.id]
        proxy.is_down = True
        with pytest.raises(Unavailable):
            flaky.with_options(retry_for=0).reservations.get(booked.id)


def test_lists_cross_pages_and_stop_at_a_limit(client, monkeypatch):
    monkeypatch.setattr(base, "PAGE_SIZE", 3)
    requests = [{"resources": {"cpu": "1m"}, "labels": {"odd": str(n % 2)}} for n in range(8)]
    ids = [result.reservation.id for result in client.reservations.create_many(requests)]
    assert [each.id for each in client.reservations.list()] == ids
    assert [each.id for each in client.reservations.list(limit=4, order="newest")] == ids[:3:-1]
    assert [each.id for each in client.reservations.list(label={"odd": "1"})] == ids[1::2]


def test_following_gives_each_event_once_through_an_outage(client, berth):
    with Proxy(berth) as proxy, Client(proxy.url) as flaky:
        events = flaky.events.follow(cursor="0", type="reservation.released")
        for _ in range(2):
            booked = client.reservations.create(resources={"cpu": 1})
            client.reservations.release(booked.id)
            proxy.faults = ["lose", 502]
            assert next(events).subject == booked.id


def test_waiting_gives_up_after_its_timeout(client):
    client.reservations.create(resources={"cpu": 4})
    queued = client.reservations.create(resources={"cpu": 4}, when_full="queue")
    with pytest.raises(TimeoutError, match="queued"):
        client.reservations.wait(queued.id, timeout=0.1)


@pytest.mark.parametrize("task_id", ["..", "a/b", "a/../b", "50% ?#", "x/report"])
def test_any_task_id_reaches_its_task(client, task_id):
    dag = client.dags.create(tasks=[{"id": task_id, "duration": 1}])
    assert client.dags.report(dag.id, task_id, "succeeded").id == task_id


@pytest.mark.parametrize("name", ["../pools/lab", 5])
def test_a_name_is_text_and_cannot_lead_to_another_route(client, name):
    with pytest.raises(InvalidArgument):
        client.nodes.delete(name)


def test_a_lease_token_deep_in_a_reply_is_not_printed(client):
    (result,) = client.reservations.create_many([{"resources": {"cpu": 1}, "ttl": 60}])
    assert result.reservation.lease_token not in repr(result)


def test_the_async_client_has_the_same_methods(client, berth):
    async def use():
        async with AsyncClient(berth.url) as other:
            booked = await asyncio.gather(
                *(other.reservations.create(resources={"cpu": 2}) for _ in range(2))
            )
            with pytest.raises(Refused):
                await other.reservations.create(resources={"cpu": 1})
            assert {each.id async for each in other.reservations.list()} == {each.id for each in booked}
            # As in a notebook: the blocking client, while a loop runs.
            assert len(list(client.reservations.list())) == 2

    asyncio.run(use())


@pytest.mark.parametrize(
    "text",
    [
        "90",
        ".5",
        "1h30m",
        "1h 30m",
        "2w1d",
        "250ms",
        "PT90M",
        "p1dt2h",
        "-1",
        "",
        "P",
        "P1M",
        "1H",
        "1e3",
        "9999w",
    ],
)
def test_a_duration_means_what_it_means_to_the_service(text):
    try:
        expected = parse_duration(text) / 1000
    except ValueError:
        with pytest.raises(InvalidArgument):
            times.seconds(text)
    else:
        assert times.seconds(text) == expected
