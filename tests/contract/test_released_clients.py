"""What was built on an earlier release works against a server whose data uses every later feature."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import ADMIN_TOKEN
from tests.lengths import long_case
from tests.releases import COMMITS, Release
from tests.store.recording import use_every_feature

ROOT = Path(__file__).parents[2]
VERSIONS = [*map(long_case, list(COMMITS)[:-1]), list(COMMITS)[-1]]
PYTHON = ROOT / "build/clients/venv/bin/python"
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
CALL_EACH = """
import importlib, json, os, sys
import berth_client

assert berth_client.__file__.startswith(os.getcwd())
client = berth_client.AuthenticatedClient(os.environ["BERTH_URL"], os.environ["BERTH_TOKEN"])
for operation, arguments in json.load(sys.stdin):
    module = importlib.import_module(f"berth_client.api.{operation}")
    response = module.sync_detailed(*arguments, client=client)
    print(operation, int(response.status_code), type(response.parsed).__name__)
"""


@pytest.fixture
def busy(launch):
    berth = launch(admin_token=ADMIN_TOKEN)
    use_every_feature(berth)
    return berth


def environment_for(berth):
    return os.environ | {"BERTH_URL": berth.url, "BERTH_TOKEN": ADMIN_TOKEN, "no_proxy": "127.0.0.1"}


def output_of(process, given=None):
    shown, errors = process.communicate(given, timeout=300)
    assert process.returncode == 0, errors
    return shown


def subjects(berth):
    """For each collection, the arguments that name each of its items."""
    found = {
        name: [[item[key]] for item in berth.read(name)["items"]]
        for key, names in {
            "id": ["reservations", "dags", "series"],
            "name": ["nodes", "pools", "tenants"],
        }.items()
        for name in names
    }
    return found | {"slice-banks": [["drivers"]]}


@pytest.mark.parametrize("version", VERSIONS)
def test_the_generated_client_reads_everything(busy, version):
    generated = ROOT / f"build/clients/python-{version}"
    if not (generated / "generated").exists():
        pytest.skip("run `make clients` first; it needs npm")
    paths = json.loads((ROOT / f"openapi/published/{version}.json").read_bytes())["paths"]
    named, calls = subjects(busy), []
    for path, methods in paths.items():
        if (read := methods.get("get")) and path.startswith("/v1") and not path.endswith("/stream"):
            operation = f"{read['tags'][0].lower().replace(' ', '_')}.{read['operationId']}"
            items = named[path.replace("/summaries", "").split("/")[2]] if "{" in path else [[]]
            calls += [(operation, item + ["kept"] * ("{holder}" in path)) for item in items]
    owned = [item["id"] for item in busy.read("reservations")["items"] if not item["bank"]]
    calls += [("reservations.release_reservation", [key]) for key in owned]

    command = [PYTHON, "-c", CALL_EACH]
    process = subprocess.Popen(command, cwd=generated, env=environment_for(busy), text=True, **PIPES)
    answers = output_of(process, json.dumps(calls)).splitlines()

    assert len(answers) == len(calls) > 100
    assert [answer for answer in answers if " 200 " not in answer or answer.endswith("NoneType")] == []


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_command_shows_everything_and_wipes_no_later_field(busy, version, tmp_path):
    named, release = subjects(busy), Release(version, tmp_path)
    nouns = {
        "reservations": "reservations",
        "dags": "dag",
        "nodes": "nodes",
        "pools": "pools",
        "tenants": "tenants",
    }
    lines = [[noun, "list"] for noun in (*nouns.values(), "tokens")] + [["usage"], ["events"]]
    lines += [[noun, "show", *item] for name, noun in nouns.items() for item in named[name]]
    lines += [
        ["pools", "set", "campus", "--strategy", "spread"],
        ["tenants", "set", "physics", "--weight", "3"],
        ["nodes", "label", "mixed", "rack=r9"],
        ["reserve", "--pool", "campus", "--cpu", "1", "--name", "from-the-old-command"],
    ]
    each = "import json, sys\nfrom app.cli.main import cli\nfor line in json.load(sys.stdin):\n"
    each += "    assert not cli(line, standalone_mode=False), line"

    shown = output_of(release.start(each, environment=environment_for(busy), **PIPES), json.dumps(lines))

    assert all(item in shown for [item] in named["reservations"] + named["dags"] + named["nodes"])
    pool, tenant, node = (busy.read(path) for path in ("pools/campus", "tenants/physics", "nodes/mixed"))
    assert (pool["strategy"], pool["auto_preempt"], pool["queue"]["order"]) == ("spread", True, "smallest")
    assert (tenant["weight"], tenant["parent"], tenant["budget_period"]) == (3, "science", "week")
    assert (pool["queue"]["half_life"], pool["queue"]["weights"]) == (86_400, {"gpu": 10, "cpu": 0.1})
    assert (tenant["max_queued"], tenant["borrow_limits"]) == (50, {"campus": {"gpu": 4}})
    assert node["has_agent"]
    assert (node["labels"]["rack"], len(node["gpus"])) == ("r9", 4)
    assert "from-the-old-command" in [item["name"] for item in busy.read("reservations")["items"]]
