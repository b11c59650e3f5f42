"""Reserving, waiting, extending and releasing."""

import signal

import pytest

from tests.cli.faults import Proxy
from tests.harness import GI, at
from tests.waiting import eventually


def test_exit_codes_tell_not_now_from_never_from_bad_input(cli, berth):
    berth.node("a", cpu=4, memory="8Gi")
    assert "memory=1.5Gi" in cli("reserve", "--cpu", "4", "--memory", "1536Mi", "--duration", "1h").stdout
    refusal = cli("reserve", "--cpu", "1", exits=75).stderr
    assert "Ruled out by: cpu (1 node)" in refusal
    assert "Earliest start" in refusal
    assert cli.json("reserve", "--cpu", "5", exits=76)["code"] == "unsatisfiable"
    faults = cli("reserve", "--cpu", "x", "--memory", "16g", exits=2).stderr
    assert "resources.cpu" in faults
    assert "resources.memory" in faults
    cli("reserve", exits=2)
    for text in ("a: [", "- 1", "", "resorces: {cpu: 1}"):
        cli("reserve", "-f", "-", stdin=text, exits=2)


def test_a_refusal_says_who_is_in_the_way_and_how_far_an_extension_can_go(cli, berth):
    berth.node("a", cpu=4)
    first = berth.reserve({"cpu": 4}, duration="1h")
    later = berth.reserve({"cpu": 4}, start=at(7200), name="class")
    assert f"In the way: reservation {first['id']} on a" in cli("reserve", "--cpu", "1", exits=75).stderr
    refusal = cli("reservations", "extend", first["id"], "--by", "2h", exits=75).stderr
    assert f"In the way: reservation {later['id']} (class) on a" in refusal
    assert "Latest end: 2027-0" in refusal


def test_a_draining_node_that_falls_silent_shows_both(cli, berth, clock):
    berth.node("a", cpu=4, heartbeat_timeout=10)
    cli("nodes", "drain", "a")
    clock.go_to(11)
    assert "draining,silent" in cli("nodes", "list").stdout


def test_yaml_instants_and_durations_survive_and_options_override_the_file(cli, berth):
    berth.node("a", cpu=4, memory="8Gi")
    text = "resources: {cpu: 1, memory: 2Gi}\nstart: 2027-03-01T09:00:00+01:00\nduration: 1h30m"
    booked = cli.json("reserve", "-f", "-", "--cpu", "2", "--dry-run", stdin=text)
    assert (booked["start"], booked["duration"]) == (at(8 * 3600), 5400)
    assert booked["groups"][0]["resources"] == {"cpu": 2, "memory": 2 * GI}
    assert cli.json("reservations", "list", "--all") == []


def test_a_reservation_is_extended_renewed_and_released(cli, berth, clock):
    berth.node("a", {"model": "A100"}, gpu=2)
    words = ("--gpu", "1", "-s", "model=A100", "-s", "model=H100", "--duration", "1h", "--ttl", "1m")
    booked = cli("reserve", *words, "-q").stdout.strip()
    assert cli.json("reservations", "extend", booked, "--by", "30m")["end"] == at(5400)
    clock.go_to(30)
    assert cli.json("reservations", "renew", booked)["expires_at"] == at(90)
    assert "1h30m" in cli("reservations", "list").stdout
    assert f"{booked} is released" in cli("release", "unknown", booked, exits=2).stdout
    cli("release", booked)
    cli("reservations", "renew", booked, exits=78)
    assert cli.json("reservations", "list") == []
    assert "released" in cli("reservations", "show", booked).stdout


def test_retries_through_lost_answers_and_busy_replies_book_once(cli, berth):
    berth.node("a", cpu=4)
    with Proxy(berth) as proxy:
        proxy.faults = [503, "lose", 429, "lose"]
        booked = cli.json("reserve", "--cpu", "1", "--url", proxy.url)
        assert not proxy.faults
    assert [each["id"] for each in berth.read("reservations")["items"]] == [booked["id"]]
    keyed = ("reserve", "--cpu", "1", "--idempotency-key", "nightly é", "-q")
    assert cli(*keyed).stdout == cli(*keyed).stdout
    assert "+1h is another time" in cli(*keyed, "--start", "+1h", exits=2).stderr


@pytest.mark.parametrize("words", ["run --node a --cpu 1 true", "nodes list --retry-for 1m"])
def test_reads_are_retried_as_changes_are_for_work_and_when_that_is_asked_for(cli, berth, words):
    berth.node("a", cpu=4)
    with Proxy(berth) as proxy:
        proxy.faults = [503] * 5  # the pauses between these add up to over a second
        assert cli.spawn(*words.split(), BERTH_URL=proxy.url).wait() == 0


def test_waiting_ends_with_room_a_timeout_or_a_signal(cli, berth, clock):
    berth.node("a", cpu=4)
    blocker = berth.reserve({"cpu": 4})
    wait = ("reserve", "--cpu", "4", "--wait", "-q")
    served, timed_out, interrupted = (
        cli.spawn(*wait),
        cli.spawn(*wait, "--queue-timeout", "5"),
        cli.spawn(*wait),
    )
    eventually(lambda: len(berth.read("reservations", state="queued")["items"]) == 3)
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait() == 130
    clock.go_to(10)
    assert len(berth.read("reservations", state="queued")["items"]) == 1
    assert timed_out.wait() == 75
    berth.release(blocker)
    assert served.wait() == 0
    assert berth.now({"id": served.stdout.read().strip()})["state"] == "active"
