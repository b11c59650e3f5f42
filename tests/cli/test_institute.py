"""The commands of an institute's admin and its people."""

import csv
import io
import re

from tests.dags import cpu_task
from tests.harness import ADMIN_TOKEN, at, expect


def cells(result):
    return [re.split(r" {2,}", line) for line in result.stdout.splitlines()]


def test_a_tree_is_built_with_flags_and_keeps_what_is_not_given(cli, berth):
    berth.node("n1", gpu=8)
    cli("tenants", "set", "physics", "--budget", "gpu=500", "--budget-period", "week")
    said = cli("tenants", "set", "optics", "--parent", "physics", "--user-quota", "gpus=2")
    assert "did you mean 'gpu'" in said.stderr
    team = cli.json("tenants", "set", "optics", "--user-quota", "gpus=", "--user-quota", "gpu=2")
    assert (team["parent"], team["user_quotas"], team["warnings"]) == ("physics", {"default": {"gpu": 2}}, [])
    assert cli("tenants", "list").stdout.splitlines()[-1].startswith("  optics")
    cli("reserve", "--gpu", 2, "--duration", "200h", "--tenant", "optics", "--user", "ada")
    assert "gpu=164" in cli("tenants", "show", "optics").stdout
    cli("reserve", "--gpu", 2, "--duration", "100h", "--tenant", "optics", exits=75)
    assert cli.json("tenants", "set", "optics", "--parent", "")["parent"] is None


def test_a_pools_policy_is_set_and_cleared(cli):
    policy = ["--max-duration", "2d", "--max-grace", "5m", "--auto-preempt", "--queue-order", "smallest"]
    cli("pools", "set", "default", *policy, "--default-duration", "1h")
    pool = cli.json("pools", "set", "default", "--patience", "1d", "--default-duration", "")
    assert pool["queue"] == {"order": "smallest", "patience": 86400, "half_life": 604800, "weights": {}}
    assert (pool["default_duration"], pool["max_duration"], pool["max_grace"]) == (None, 172800, 300)
    assert ["Auto preempt", "yes"] in cells(cli("pools", "show"))
    assert not cli.json("pools", "set", "default", "--no-auto-preempt")["auto_preempt"]


def test_usage_is_split_and_its_csv_holds_no_formula(cli, berth, clock):
    berth.node("n1", gpu=8, labels={"model": "H100"})
    berth.reserve({"gpu": 2}, user="=cmd()", labels={"project": "@ünï"}, duration="30h")
    clock.go_to(2 * 86400)
    assert cells(cli("usage", "--by", "model,user", "--interval", "day")) == [
        ["TENANT", "POOL", "USER", "MODEL", "DAY", "GPU-HOURS"],
        ["default", "default", "=cmd()", "H100", "2027-03-01", "48"],
        ["default", "default", "=cmd()", "H100", "2027-03-02", "12"],
    ]
    (row,) = csv.DictReader(io.StringIO(cli("usage", "--by", "user", "--by", "project", "--csv").stdout))
    assert (row["user"], row["project"], float(row["resource_hours"])) == ("'=cmd()", "'@ünï", 60)
    cli("usage", "--by", "colour", "--csv", exits=2)


def test_status_shows_holders_by_card_and_hides_other_tenants(secured, command_for):
    for name in ("g1", "g2", "g3", "g4"):
        secured.node(name, cpu=8, gpu=4)
    vision, speech = secured.member("vision"), secured.member("speech")
    vision.reserve({"gpu": 2}, nodes=["g1"], user="ada", duration="2h", name="train")
    speech.reserve({"gpu": 0.5}, nodes=["g1"], user="bob", name="secret", preemptible=True)
    expect(vision.ask({"gpu": 4}, nodes=["g1"], user="cyd", when_full="queue", duration="1h"), 202)
    expect(vision.post("/v1/dags", json={"tasks": [cpu_task("a", 60)], "start": at(600)}), 201)
    cli = command_for(secured)

    rows = cells(cli("status", BERTH_TOKEN=ADMIN_TOKEN))
    assert "4 nodes" in rows[0][0]
    assert [row[:4] for row in rows[2:6]] == [
        ["g1", "ready", "0-1", "vision (ada)"],
        ["g1", "ready", "2", "speech (bob)"],
        ["g1", "ready", "3", "free"],
        ["g2 to g4 (3)", "ready", "0-3", "free"],
    ]
    assert (rows[2][4][-4:], rows[3][4]) == ("(2h)", "no end, preemptible")
    assert [row[:2] for row in rows[-2:]] == [["no. 1", "vision (cyd)"], ["booked", "vision"]]

    token = vision.headers["authorization"].split()[1]
    assert ["g1", "ready", "2", "others", "-", "gpu=0.5", "-", "-"] in cells(cli("status", BERTH_TOKEN=token))
    assert not re.search("speech|bob|secret", cli("status", "--json", BERTH_TOKEN=token).stdout)
    (pool,) = cli.json("status", "--user", "ada", BERTH_TOKEN=token)
    assert ([node["name"] for node in pool["nodes"]], pool["waiting"]) == (["g1"], [])


def test_status_calls_no_card_free_that_is_ill_or_has_an_instance_in_use(cli, berth):
    gpus = [{}, {"usable": False}, {"instances": [{"profile": "3g.20gb"}]}]
    expect(berth.put("/v1/nodes/g", json={"capacity": {"cpu": 1}, "gpus": gpus}), 201)
    berth.reserve({"nvidia.com/mig-3g.20gb": 1})
    shown = [row[2:4] for row in cells(cli("status"))[2:]]
    assert shown == [["2", "default"], ["1", "not usable"], ["0", "free"]]
    assert berth.read("summaries/pools/default/nodes")["items"][0]["cards"] == [0, 0, 0.428571]


def test_status_gives_no_peak_for_a_dag_that_had_to_queue(cli, berth):
    berth.node("a", cpu=1)
    berth.reserve({"cpu": 1})
    task = {"id": "a", "resources": {"cpu": 1}, "duration": 60}
    expect(berth.post("/v1/dags", json={"tasks": [task], "when_full": "queue"}), 202)
    assert cells(cli("status"))[-1][3] == "DAG"


def test_status_of_a_large_pool_keeps_to_a_screen(cli, berth):
    assert "No nodes" in cli("status").stderr
    nodes = [{"name": f"n{number:03}", "capacity": {"gpu": 2}} for number in range(250)]
    expect(berth.post("/v1/nodes", json={"nodes": nodes}), 200)
    requests = [{"resources": {"gpu": 1}, "user": f"u{n}", "when_full": "queue"} for n in range(530)]
    expect(berth.post("/v1/reservations/batch", json={"requests": requests}), 200)
    screen = cli("status", LINES="40").stdout.splitlines()
    assert len(screen) < 40
    assert "default (u0) on 0 with no end; default (u1) on 1" in screen[2]
    assert len(cli("status", "--all").stdout.splitlines()) > 530


def test_status_tells_an_admin_whose_pool_is_gone_that_there_is_none(secured, command_for):
    cli = command_for(secured)
    cli("pools", "set", "lab", BERTH_TOKEN=ADMIN_TOKEN)
    token = cli.json("tokens", "create", "--role", "admin", "--pool", "lab", BERTH_TOKEN=ADMIN_TOKEN)["token"]
    cli("pools", "delete", "lab", BERTH_TOKEN=ADMIN_TOKEN)
    assert cli.json("status", BERTH_TOKEN=token) == []
    assert "No pools" in cli("status", BERTH_TOKEN=token).stderr
