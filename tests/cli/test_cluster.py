"""Nodes, pools, tenants, tokens and history, as an operator types them."""

import json
from pathlib import Path

from tests.harness import ADMIN_TOKEN, GI, at

EXAMPLE = Path(__file__).parents[2] / "examples" / "nodes.csv"


def test_an_import_can_be_previewed_repeated_and_drain_what_is_missing(cli, berth):
    assert "No nodes" in cli("nodes", "list").stderr
    cli("pools", "set", "lab")
    words = ("nodes", "import", "csv", EXAMPLE, "--pool", "lab", "--prefix", "a-")
    assert "Created  6 nodes" in cli(*words, "--dry-run").stdout
    assert cli.json("nodes", "list") == []
    cli(*words)
    assert len(cli.json(*words)["unchanged"]) == 6
    row = cli("nodes", "list", "-s", "model=A100").stdout.splitlines()[1].split()
    assert row == ["a-gpu-03", "lab", "ready", "48/48", "384Gi/384Gi", "4/4", "model=A100", "rack=r2"]
    cli("nodes", "import", "csv", "-", "--pool", "lab", "--missing", "drain", stdin="name,cpu\na-cpu-01,4")
    assert len(cli.json("nodes", "list", "--state", "draining")) == 5
    assert "not a Slurm node list" in cli("nodes", "import", "slurm", EXAMPLE, exits=2).stderr
    assert "Cannot read" in cli("nodes", "import", "csv", "absent.csv", exits=2).stderr


def test_nodes_are_drained_labelled_and_deleted_by_name_or_selector(cli, berth):
    cli("nodes", "add", "a", "--cpu", "4", "--memory", "8Gi", "-l", "rack=r1")
    cli("nodes", "apply", "-", stdin="nodes:\n- {name: b, capacity: {cpu: 4}}")
    later = berth.reserve({"cpu": 4}, start=at(60), duration=60)
    first = later["placements"][0]["node"]
    assert cli.json("nodes", "drain", first, "--dry-run")["moved"] == [later["id"]]
    cli("nodes", "drain", "a", "misspelt", exits=2)
    cli("nodes", "drain", "-s", "rack=r9", exits=2)
    cli("nodes", "drain", exits=2)
    assert cli.json("nodes", "list", "--state", "draining") == []
    assert cli.json("nodes", "drain", "-s", "rack=r1")["updated"] == ["a"]
    changes = cli.json("nodes", "undrain", "a", "b")
    assert (changes["updated"], changes["unchanged"]) == (["a"], ["b"])
    cli("nodes", "label", "a", "zone=z", "--remove", "rack")
    assert cli.json("nodes", "show", "a")["labels"] == {"zone": "z"}
    cli("nodes", "delete", "b", exits=75)
    cli("nodes", "delete", "b", "--force")
    assert [node["name"] for node in cli.json("nodes", "list")] == ["a"]


def test_lists_go_on_past_one_page(cli, berth):
    nodes = [{"name": f"n{number}", "capacity": {"cpu": 1}} for number in range(1001)]
    cli("nodes", "apply", "-", stdin=json.dumps(nodes))
    assert len(cli("nodes", "list").stdout.splitlines()) == 1002
    assert len(cli("events").stdout.splitlines()) == 1001


def test_names_and_labels_stay_text_in_urls_and_on_the_terminal(cli, berth):
    name, label = "[bold]a?b#c %41 :smile:", "\x1b]0;title\x07\n\u202e"
    cli("nodes", "add", name, "--cpu", "1", "-l", f"note={label}")
    assert berth.read("nodes")["items"][0]["name"] == name
    for words in (("nodes", "list"), ("nodes", "show", name)):
        printed = cli(*words).stdout
        assert name in printed
        assert r"note=\x1b]0;title\x07\n\u202e" in printed
    assert "\x1b" not in cli("nodes", "show", label, exits=2).stderr
    cli("nodes", "delete", "../pools/default", exits=2)
    cli("nodes", "show", "\udcff", exits=2)


def test_setting_a_pool_keeps_what_is_not_given(cli, berth):
    cli("pools", "set", "lab", "--quantum", "memory=1Gi", "--quantum", "cpu=1", "--shared", "licence=3")
    pool = cli.json("pools", "set", "lab", "--strategy", "spread", "--quantum", "cpu=")
    assert (pool["quantum"], pool["shared"], pool["strategy"]) == ({"memory": GI}, {"licence": 3}, "spread")
    assert "memory=1Gi" in cli("pools", "show", "lab").stdout
    assert cli.json("pools", "set", "lab", "-f", "-", stdin="strategy: balanced")["quantum"] == {}
    cli("pools", "delete", "lab")
    assert "lab" not in cli("pools", "list").stdout


def test_availability_usage_and_events_tell_the_same_story(cli, berth, clock):
    berth.node("a", cpu=8, memory="16Gi")
    reservation = berth.reserve({"cpu": 2, "memory": "4Gi"}, duration="2h")
    steps = [line.split()[-2:] for line in cli("pools", "availability").stdout.splitlines()]
    assert steps == [["CPU", "MEMORY"], ["6", "12Gi"], ["8", "16Gi"]]
    clock.go_to(3 * 3600)
    assert cli("usage").stdout.splitlines()[1].split() == ["default", "default", "4", "8Gi"]
    lines = cli("events", "--subject", reservation["id"], "--json").stdout.splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["reservation.activated", "reservation.expired"]


def test_events_are_followed_as_they_happen(cli, berth):
    berth.node("a", cpu=1)
    follower = cli.spawn("events", "--follow", "--cursor", "0")
    assert " a " in follower.stdout.readline()
    berth.node("b", cpu=1)
    assert " b " in follower.stdout.readline()


def test_a_token_is_printed_once_and_acts_for_its_tenant(secured, command_for):
    cli, admin = command_for(secured), {"BERTH_TOKEN": ADMIN_TOKEN}
    secured.node("a", cpu=8)
    assert "BERTH_TOKEN" in cli("nodes", "list", exits=77).stderr
    assert ADMIN_TOKEN not in cli("nodes", "list", "--help", **admin).output
    cli("tenants", "set", "vision", "--quota", "cpu=4", "--no-borrow", **admin)
    tenant = cli.json("tenants", "set", "vision", "--weight", "2", **admin)
    assert (tenant["quotas"], tenant["may_borrow"], tenant["weight"]) == ({"default": {"cpu": 4}}, False, 2)
    secret = cli("tokens", "create", "--role", "scheduler", "--tenant", "vision", **admin).stdout.strip()
    assert cli.json("--token", secret, "reserve", "--cpu", "3")["tenant"] == "vision"
    cli("reserve", "--cpu", "3", "--token", secret, exits=75)
    cli("reserve", "--cpu", "5", "--token", secret, exits=76)
    cli("tenants", "delete", "vision", "--token", secret, exits=77)
    assert "default: cpu=3" in cli("tenants", "list", **admin).stdout
    assert secret not in cli("tokens", "list", **admin).output
    cli("tokens", "revoke", cli.json("tokens", "list", **admin)[0]["id"], **admin)
    assert secret not in cli("nodes", "list", "--token", secret, exits=77).output


def test_an_admin_of_some_pools_is_told_which(secured, command_for):
    cli = command_for(secured)
    made = cli("tokens", "create", "--role", "admin", "--pool", "default", BERTH_TOKEN=ADMIN_TOKEN)
    assert "admin of default" in cli("whoami", BERTH_TOKEN=made.stdout.strip()).stdout


def test_a_token_keeps_to_its_users_bookings_unless_told_otherwise(secured, command_for):
    cli, words = command_for(secured), ("tokens", "create", "--role", "scheduler", "--user", "ada")
    tokens = [cli.json(*words, *more, BERTH_TOKEN=ADMIN_TOKEN) for more in ((), ("--no-own-only",))]
    assert [token["own_only"] for token in tokens] == [True, False]


def test_an_empty_expect_changes_nothing(cli, berth):
    berth.node("a", cpu=1)
    berth.node("b", cpu=1)
    cli("nodes", "drain", "a", "b", "--expect", "", exits=75)
    cli("reserve", "--cpu", "1", "--wait", "--expect", "", exits=2)
    assert [node["state"] for node in berth.read("nodes")["items"]] == ["ready", "ready"]
    assert berth.read("reservations")["items"] == []
