"""Submitting, checking and watching DAGs."""

import json

import pytest

from tests.harness import at, expect

NATIVE = """
name: nightly
defaults: {resources: {cpu: 1}}
tasks:
  - {id: extract}
  - {id: train, needs: [extract], duration: 2h}
"""
ARGO = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
spec: {entrypoint: only, templates: [{name: only, container: {image: alpine}}]}
"""
WFFORMAT = json.dumps({"workflow": {"specification": {"tasks": [{"id": "only", "parents": []}]}}})
BIJUX = json.dumps(
    {
        "spec": "bijux-dag/v0.1",
        "nodes": [{"id": "only", "kind": "const", "outputs": [{"name": "out", "path": "out"}]}],
        "edges": [],
    }
)
FROM_STDIN = ("-", "--default-duration", "1h")


@pytest.fixture(autouse=True)
def _a_node(berth):
    berth.node("a", cpu=4, memory="8Gi")


def test_check_draws_the_plan_and_books_nothing(cli):
    printed = cli("dag", "check", *FROM_STDIN, stdin=NATIVE).stdout
    assert "3h (lower bound 3h)" in printed
    assert "* train" in printed
    assert cli.json("dag", "list", "--all") == []
    cli("dag", "check", *FROM_STDIN, "--deadline", at(60), stdin=NATIVE, exits=76)
    cli("dag", "check", *FROM_STDIN, stdin=NATIVE.replace("cpu: 1", "cpu: 5"), exits=76)
    cycle = NATIVE.replace("{id: extract}", "{id: extract, needs: [train]}")
    assert "cycle" in cli("dag", "check", *FROM_STDIN, stdin=cycle, exits=2).stderr


@pytest.mark.parametrize("text", [ARGO, WFFORMAT, BIJUX], ids=["argo", "wfformat", "bijux"])
def test_an_outside_format_is_told_by_its_keys(cli, text):
    dag = cli.json("dag", "submit", *FROM_STDIN, "--name", "mine", "--tenant", "default", stdin=text)
    assert (dag["makespan"], dag["name"]) == (3600, "mine")
    cli("dag", "submit", *FROM_STDIN, "--format", "berth", stdin=text, exits=2)


def test_watching_ends_with_the_dag_and_tells_how_it_went(cli, berth):
    first, second = (cli("dag", "submit", *FROM_STDIN, "-q", stdin=NATIVE).stdout.strip() for _ in range(2))
    assert cli("dag", "list").stdout.count("nightly") == 2
    watcher = cli.spawn("dag", "watch", first)
    assert "1 waiting" in watcher.stderr.readline()
    for task in ("extract", "train"):
        report = {"status": "succeeded", "attempt": 0}
        expect(berth.post(f"/v1/dags/{first}/tasks/{task}/report", json=report), 200)
    assert watcher.wait() == 0
    assert "2 succeeded" in watcher.stdout.read()
    assert cli("dag", "show", first, "--tasks").stdout.count("succeeded") == 2
    assert "cancelled" in cli("dag", "cancel", second).stdout
    cli("dag", "watch", second, exits=1)
