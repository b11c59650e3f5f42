"""The metrics, and the alert rules and the Grafana dashboard that read them, with a real Prometheus."""

import json
import math
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from string import Template

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.dags import Driven, cpu_task
from tests.harness import ADMIN_TOKEN, at, expect

CHART = Path(__file__).parents[2] / "charts" / "berth"
RULES = yaml.safe_load((CHART / "monitoring" / "alerts.yaml").read_text())
DASHBOARD = json.loads((CHART / "monitoring" / "dashboard.json").read_text())
METRICS_TOKEN = "only-for-metrics"
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def busy(launch, clock):
    """One team has waited and runs, and another borrows and waits still."""
    berth = launch(admin_token=ADMIN_TOKEN, metrics_token=METRICS_TOKEN)
    berth.node("a", cpu=8, widgets=1)
    limits = {"quotas": {"default": {"cpu": 6}}, "budgets": {"default": {"cpu": 100}}}
    expect(berth.put("/v1/tenants/physics", json=limits), 201)
    expect(berth.put("/v1/tenants/optics", json={"parent": "physics"}), 201)
    expect(berth.put("/v1/tenants/speech", json={"quotas": {"default": {"cpu": 1}}}), 201)
    berth.reserve({"cpu": 8}, duration=100)
    expect(berth.ask({"cpu": 4, "widgets": 1}, tenant="optics", duration="1h", when_full="queue"), 202)
    clock.go_to(100)
    berth.reserve({"cpu": 2}, tenant="speech", preemptible=True)
    expect(berth.ask({"cpu": 8}, tenant="speech", preemptible=True, when_full="queue"), 202)
    clock.go_to(130)
    return berth


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {
        (
            sample.name,
            *(sample.labels[key] for key in ("tenant", "state", "resource", "le") if key in sample.labels),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_task_that_queues_shows_as_waiting_and_its_wait_is_counted_once(launch, clock):
    berth = launch()
    berth.node("a", cpu=1)
    hold = berth.reserve({"cpu": 1})
    clock.go_to(10)
    dag = Driven(berth, cpu_task("first", 50), when_full="queue", answer=202)
    clock.go_to(130)
    names = "tenant_queued", "tenant_longest_wait_seconds", "wait_seconds_count", "wait_seconds_sum"
    assert [samples(berth)[f"berth_{name}", "default"] for name in names] == [1, 120, 1, 0]
    berth.release(hold)
    dag.report("first", "started")
    dag.report("first", "succeeded")
    assert [samples(berth)[f"berth_{name}", "default"] for name in names] == [0, 0, 2, 120]


def test_a_wait_counts_from_the_start_that_was_asked_for(launch, clock):
    berth = launch()
    berth.node("a", cpu=1)
    berth.reserve({"cpu": 1})
    expect(berth.ask({"cpu": 1}, start=at(100), duration=10, when_full="queue"), 202)
    clock.go_to(130)
    assert samples(berth)["berth_tenant_longest_wait_seconds", "default"] == 30


def test_tenants_metrics_roll_up_and_count_each_wait_once(busy):
    expect(
        busy.post(
            "/v1/reservations?dry_run=true", json={"resources": {"cpu": 1}, "tenant": "optics", "duration": 5}
        ),
        200,
    )
    found = samples(busy)
    expected = {
        ("berth_tenant_in_use", "physics", "cpu"): 4,
        ("berth_tenant_in_use", "optics", "widgets"): None,
        ("berth_tenant_quota", "physics", "cpu"): 6,
        ("berth_tenant_borrowed", "speech", "cpu"): 2,
        ("berth_tenant_budget_seconds", "physics", "cpu"): 100 * 3600,
        ("berth_tenant_budget_left_seconds", "optics", "cpu"): 96 * 3600,
        ("berth_tenant_queued", "speech"): 1,
        ("berth_tenant_longest_wait_seconds", "speech"): 30,
        ("berth_wait_seconds_sum", "optics"): 100,
        ("berth_wait_seconds_count", "optics"): 1,
        ("berth_wait_seconds_bucket", "optics", "60.0"): 0,
        ("berth_wait_seconds_bucket", "optics", "300.0"): 1,
        ("berth_nodes", "ready"): 1,
        ("berth_nodes", "down"): 0,
    }
    assert found["berth_tenant_share", "physics"] == busy.read("tenants/physics")["share"]["default"] > 0
    assert {key: found.get(key) for key in expected} == expected


def test_a_viewer_sees_its_own_tenant_and_the_metrics_token_sees_only_metrics(busy):
    text = busy.member("speech", "viewer").get("/metrics").text
    assert set(re.findall(r'tenant="(\w+)"', text)) == {"speech"}
    scraper = busy.client(METRICS_TOKEN)
    assert ("berth_tenant_quota", "physics", "cpu") in samples(scraper)
    expect(scraper.get("/v1/tenants"), 401, "unauthenticated")


@needs_prometheus
def test_each_alert_fires_when_it_should_and_reads_metrics_that_exist(busy):
    cases = Path(__file__).with_name("alerts.yaml")
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    rules = RULES["groups"][0]["rules"]
    checks = [
        check for test in yaml.safe_load(cases.read_text())["tests"] for check in test["alert_rule_test"]
    ]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {
        rule["alert"] for rule in rules
    }
    named = {name for rule in rules for name in re.findall(r"berth_\w+", rule["expr"])}
    assert named <= {name for name, *_ in samples(busy)}


@pytest.fixture
def prometheus(busy, tmp_path):
    scrape = {
        "job_name": "berth",
        "authorization": {"credentials": METRICS_TOKEN},
        "static_configs": [{"targets": [busy.url.removeprefix("http://")]}],
    }
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    with (
        subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60) as client,
    ):
        yield client
        process.kill()


@needs_prometheus
def test_every_query_of_the_dashboard_has_data(busy, prometheus):
    chosen = {"job": "berth", "pool": ".*", "tenant": ".*", "resource": "cpu", "__rate_interval": "1m"}
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless count(berth_store_up)")

    def has_data(query):
        response = prometheus.get("query", params={"query": Template(query).substitute(chosen)})
        assert response.status_code in (200, 503), response.text
        found = response.json()["data"]["result"] if response.is_success else []
        return any(math.isfinite(float(series["value"][1])) for series in found)

    deadline = time.monotonic() + 120
    while queries and time.monotonic() < deadline:
        busy.release(busy.reserve({"cpu": 1}, duration=1))  # so that the rates are above zero
        with suppress(httpx.ConnectError):
            queries = [query for query in queries if not has_data(query)]
        time.sleep(0.5)
    assert queries == []


@pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")
def test_the_chart_installs_the_rules_the_dashboard_and_the_scrape(tmp_path):
    values = {
        "image": {"repository": "registry.example.org/berth"},
        "database": {"url": "postgresql://berth@db.example.org/berth"},
        "adminTokenSecret": {"name": "admin"},
        "monitoring": dict.fromkeys(("serviceMonitor", "alerts", "dashboard"), True)
        | {"tokenSecret": {"name": "scrape"}, "labels": {"release": "prometheus"}},
    }
    command = [shutil.which("helm"), "template", "berth", CHART, "--values", "-"]
    text = subprocess.check_output(command, input=json.dumps(values), text=True, env={"HOME": str(tmp_path)})
    made = {each["kind"]: each for each in yaml.safe_load_all(text) if each}
    assert made["PrometheusRule"]["spec"] == RULES
    assert made["PrometheusRule"]["metadata"]["labels"]["release"] == "prometheus"
    assert json.loads(made["ConfigMap"]["data"]["berth.json"]) == DASHBOARD
    scrape, service = made["ServiceMonitor"]["spec"], made["Service"]
    assert scrape["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    secret = {"secretKeyRef": scrape["endpoints"][0]["authorization"]["credentials"]}
    (container,) = made["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert {"name": "BERTH_METRICS_TOKEN", "valueFrom": secret} in container["env"]
