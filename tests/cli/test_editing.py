"""The commands that read, change and write back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from berth import Client, Refused
from berth.cli import editing
from tests.harness import at, expect


def test_admins_who_edit_one_tenant_at_once_keep_every_edit(berth):
    def add_quota(number):
        changes = {"quotas": {"default": {f"licence-{number}": 1}}}
        editing.merge(client.tenants.get, client.tenants.put, "vision", changes, None)

    with Client(berth.url) as client, ThreadPoolExecutor(8) as admins:
        list(admins.map(add_quota, range(16)))
    assert len(berth.read("tenants/vision")["quotas"]["default"]) == 16


def test_the_package_holds_a_batch_to_its_preview(berth):
    berth.node("a", cpu=2)
    requests = [{"resources": {"cpu": 1}}] * 2
    with Client(berth.url) as client:
        preview = client.reservations.create_many(requests, dry_run=True).preview
        assert [one.status for one in client.reservations.create_many(requests, expect=preview)] == [201, 201]
        with pytest.raises(Refused, match="not as it was previewed"):
            client.reservations.create_many(requests, expect=preview)


def test_a_drain_by_names_leaves_a_down_node_down(berth, cli):
    berth.node("a", cpu=1)
    berth.node("b", cpu=1)
    expect(berth.patch("/v1/nodes/b", json={"state": "down"}), 200)
    assert "stays down" in cli("nodes", "drain", "a", "b").stderr
    cli("nodes", "undrain", "a", "b")
    assert [node["state"] for node in berth.read("nodes")["items"]] == ["ready", "down"]


def test_reserve_books_only_what_its_dry_run_showed(berth, cli):
    berth.node("a", cpu=4)
    request = "reserve", "--cpu", 1, "--count", 4, "--min-count", 1
    preview = cli.json(*request, "--dry-run")["preview"]
    other = berth.reserve({"cpu": 1})
    cli(*request, "--expect", preview, exits=75)
    berth.release(other)
    assert len(cli.json(*request, "--expect", preview)["placements"]) == 4


def test_dag_submit_books_only_what_its_check_showed(berth, cli):
    berth.node("a", cpu=1)
    graph = "tasks: [{id: train, resources: {cpu: 1}, duration: 1h}]"
    preview = cli.json("dag", "check", "-", stdin=graph)["preview"]
    other = berth.reserve({"cpu": 1}, duration="1h")
    cli("dag", "submit", "-", "--expect", preview, stdin=graph, exits=75)
    assert cli.json("dag", "list", "--all") == []
    berth.release(other)
    assert cli.json("dag", "submit", "-", "--expect", preview, stdin=graph)["state"] == "scheduled"


def test_a_share_weight_with_no_number_is_removed(cli):
    cli("pools", "set", "default", "--share-weight", "gpu=10", "--share-weight", "cpu=0.1")
    assert cli.json("pools", "set", "default", "--share-weight", "cpu=")["queue"]["weights"] == {"gpu": 10}
    assert cli.json("pools", "set", "default", "--share-weight", "gpu=")["queue"]["weights"] == {}


def test_additions_and_changes_are_made_only_as_their_dry_runs_showed(berth, cli):
    berth.node("a", cpu=2)
    held = berth.reserve({"cpu": 1}, duration="1h")
    preview = cli.json("reservations", "extend", held["id"], "--by", "1h", "--dry-run")["preview"]
    cli("reservations", "extend", held["id"], "--by", "2h", "--expect", preview, exits=75)
    cli("reservations", "extend", held["id"], "--by", "1h", "--expect", preview)

    dag = cli.json("dag", "submit", "-", stdin="{tasks: [], open: true}")["id"]
    more = "{tasks: [{id: train}], defaults: {resources: {cpu: 1}, duration: 1h}}"
    preview = cli.json("dag", "add", dag, "-", "--dry-run", stdin=more)["preview"]
    other = berth.reserve({"cpu": 1}, duration="1h")
    cli("dag", "add", dag, "-", "--expect", preview, stdin=more, exits=75)
    berth.release(other)
    assert len(cli.json("dag", "add", dag, "-", "--expect", preview, stdin=more)["tasks"]) == 1


@pytest.mark.parametrize("chosen", [["n100"], ["--pool", "default"], [f"n{n}" for n in range(101)]], ids=len)
def test_nodes_are_drained_only_as_the_dry_run_showed(berth, cli, chosen):
    nodes = [{"name": f"n{n}", "capacity": {"cpu": 1}} for n in range(101)]
    assert berth.post("/v1/nodes", json={"nodes": nodes}).is_success
    preview = cli("nodes", "drain", *chosen, "--dry-run", COLUMNS="999").stderr.split()[-1]
    in_the_way = berth.reserve({"cpu": 1}, nodes=["n100"], start=at(3_600), duration="1h")
    cli("nodes", "drain", *chosen, "--expect", preview, exits=75)
    assert berth.read("nodes", state="draining")["items"] == []
    berth.release(in_the_way)
    assert "n100" in cli.json("nodes", "drain", *chosen, "--expect", preview)["updated"]


def test_a_release_and_a_cancellation_have_dry_runs(berth, cli):
    berth.node("a", cpu=4)
    parent = berth.reserve({"cpu": 2}, open_to=["default"])
    (shown,) = cli.json("release", parent["id"], "--dry-run")
    inside = berth.reserve({"cpu": 1}, within=parent["id"])
    cli("release", parent["id"], "--expect", shown["preview"], exits=75)
    assert inside["id"] in cli("release", parent["id"], "--dry-run").stderr
    assert berth.now(parent)["state"] == "active"

    dag = cli.json("dag", "submit", "-", stdin="{tasks: [], open: true}")["id"]
    preview = cli.json("dag", "cancel", dag, "--dry-run")["preview"]
    assert berth.read(f"dags/{dag}")["state"] == "scheduled"
    assert cli.json("dag", "cancel", dag, "--expect", preview)["state"] == "cancelled"
