"""A short use of every library that Berth depends on. It also runs on their lowest allowed versions."""

import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import app
from tests.harness import expect

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
WORKFLOW = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: smoke}
spec:
  entrypoint: main
  templates: [{name: main, container: {image: busybox, resources: {requests: {cpu: 1}}}}]
"""


def post_file(berth, path, name):
    return berth.post(path, json=json.loads((EXAMPLES / name).read_text()))


def test_every_module_of_the_server_imports():
    names = [module.name for module in pkgutil.walk_packages(app.__path__, "app.")]
    assert "app.main" in names
    for name in names:
        importlib.import_module(name)


@pytest.mark.both_databases
def test_the_api_books_refuses_lists_and_restarts(berth):
    expect(post_file(berth, "/v1/nodes", "fleet.json"), 200)
    booked = expect(post_file(berth, "/v1/reservations", "reservation.json"), 201)
    expect(post_file(berth, "/v1/dags", "dag.json"), 201)
    expect(berth.post("/v1/dags/from/argo?default_duration=60", content=WORKFLOW), 201)
    berth.refusal("unsatisfiable", {"cpu": 10**6})
    expect(berth.ask({"cpu": "many"}), 422, "invalid_request")
    expect(berth.get("/v1/reservations?limit=none"), 422, "invalid_request")
    berth.restart()
    assert berth.read("reservations")["items"] == [booked]
    with berth.stream("GET", "/v1/events/stream?cursor=0") as stream:
        assert any(booked["id"] in line for line in stream.iter_lines())


def test_the_pages_and_the_openapi_document_are_served(berth):
    for path in ("/", "/docs", "/static-offline-docs/swagger-ui-bundle.js", "/metrics", "/readyz"):
        assert berth.get(path).status_code == 200, path
    published = json.loads((ROOT / "openapi/openapi.json").read_text())
    served = expect(berth.get("/openapi.json"), 200)
    assert served["paths"].keys() == published["paths"].keys()


def test_the_command_prints_help_books_and_lists(berth):
    def run(*words):
        command = [Path(sys.executable).with_name("berth"), "--url", berth.url, *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert "reserve" in run("--help")
    berth.node("n1", cpu=4)
    run("reserve", "--cpu", "1", "--name", "smoke")
    assert "smoke" in run("reservations", "list")
