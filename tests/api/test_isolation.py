"""Every route of the OpenAPI document, tried on Ada's bookings by those who are nearest to her."""

import re

import pytest

from tests.banks import FIVE_SLICES, Bank
from tests.dags import Driven, cpu_task
from tests.harness import expect

SECRET = "secret"
NAMED = {"name": SECRET, "labels": {"project": SECRET}}
TASK = cpu_task("added", 9)
REPORT = {"status": "started", "attempt": 0}
CHANGES = {
    "patch /v1/reservations/{id}": {"ttl": 500},
    "patch /v1/dags/{id}": {"open": True},
    "post /v1/dags/{id}/tasks": {"tasks": [TASK]},
    "post /v1/dags/{id}/tasks/{task}/report": REPORT,
    "post /v1/dags/{id}/reports": {"reports": [{"task": SECRET, **REPORT}]},
    "put /v1/slice-banks/{name}": FIVE_SLICES,
}
"""A valid body for each route that changes a booking and needs one."""
WORKFLOW = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "spec": {"entrypoint": "main", "templates": [{"name": "main", "container": {"image": "busybox"}}]},
}
ONE_CORE = {"resources": {"cpu": 1}, "duration": 9}
RECURRENCE = {"first": "2027-03-02T09:00", "rrule": "FREQ=DAILY;COUNT=2"}
BOOKINGS = {
    "/v1/reservations": lambda whose: {"json": ONE_CORE | whose},
    "/v1/reservations/batch": lambda whose: {"json": {"requests": [ONE_CORE | whose]}},
    "/v1/series": lambda whose: {"json": RECURRENCE | {"reservation": ONE_CORE | whose}},
    "/v1/dags": lambda whose: {"json": {"tasks": [TASK], **whose}},
    "/v1/dags/from/{format}": lambda whose: {"json": WORKFLOW, "params": {"default_duration": 9, **whose}},
}
"""How each route that books is asked to do so for somebody."""
PARENTS = {"department": None, "team": "department", "child": "team", "sibling": "department", "other": None}


class Scene:
    def __init__(self, admin):
        self.admin = admin
        admin.node("n1", cpu=8, memory="8Gi")
        for name, parent in PARENTS.items():
            expect(admin.put(f"/v1/tenants/{name}", json={"parent": parent}), 201)
        self.ada = ada = self.person("team", "ada")
        dag = Driven(ada, cpu_task(SECRET, 90), cpu_task("done", 9, kind=SECRET), open=True, ttl=500, **NAMED)
        dag.report("done", "started")
        admin.clock.go_to(5)
        dag.report("done", "succeeded")
        bank = Bank(admin, SECRET)
        bank.create(tenant="team")
        bank.take(SECRET)
        series = ada.post("/v1/series", json=RECURRENCE | {"reservation": ONE_CORE | NAMED})
        self.ids = {
            "series": expect(series, 201)["id"],
            "reservations": ada.reserve({"cpu": 4}, duration=90, ttl=500, **NAMED)["id"],
            "dags": dag.id,
            "slice-banks": SECRET,
            "tenants": "team",
        }
        expect(ada.ask({"cpu": 8}, duration=9, when_full="queue", **NAMED), 202)
        admin.clock.go_to(6)
        paths = admin.get("/openapi.json").json()["paths"]
        self.operations = [
            (method, path, operation)
            for path, methods in paths.items()
            for method, operation in methods.items()
            if "scheduler" in operation.get("x-roles", ())
        ]

    def person(self, tenant, user):
        terms = {"tenant": tenant, "role": "scheduler", "user": user}
        return self.admin.client(expect(self.admin.post("/v1/tokens", json=terms), 201)["token"])

    def on_her_bookings(self, client):
        """Each answer's method, route and status. What ends a booking comes last, and its parts first."""
        for method, path, _ in sorted(self.operations, key=lambda op: (op[0] == "delete", -len(op[1]))):
            noun, *rest = path.removeprefix("/v1/").removeprefix("summaries/").split("/")
            if rest and rest[0] in ("{id}", "{name}") and noun not in ("nodes", "pools"):
                url = re.sub(r"\{.*?\}", SECRET, path.replace(rest[0], self.ids[noun]))
                yield (
                    method,
                    path,
                    status_of(client.request(method, url, json=CHANGES.get(f"{method} {path}"))),
                )

    def booking_for(self, client, **whose):
        """The status of each way to book, and of a release of her reservation."""
        for method, path, _ in self.operations:
            if method == "post" and "{id}" not in path and path != "/v1/sizing":
                if path == "/v1/reservations/release":
                    yield status_of(client.post(path, json={"ids": [self.ids["reservations"]]}))
                else:
                    yield status_of(client.post(path.format(format="argo"), **BOOKINGS[path](whose)))

    def read_by(self, client):
        """Every list and summary, plain and with each filter that could single her out."""
        filters = {"tenant": "team", "user": "ada", "node": "n1", "name": SECRET, "by": ["user", "project"]}
        filters |= {"subject": self.ids["reservations"], "label": f"project={SECRET}"}
        filters |= {"search": SECRET, "id": self.ids["reservations"], "series": self.ids["series"]}
        for method, path, operation in self.operations:
            noun = path.removeprefix("/v1/").removeprefix("summaries/").split("/")[0]
            if method == "get" and not (noun in self.ids and "{" in path) and not path.endswith("/stream"):
                url = path.format(name="n1" if noun == "nodes" else "default")
                names = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
                for query in [{}, *({name: filters[name]} for name in names if name in filters)]:
                    yield str(expect(client.get(url, params=query), 200))
        yield client.ask({"cpu": 8}).text
        with client.stream("GET", "/v1/events/stream?cursor=0") as stream:
            self.admin.put("/v1/pools/last", json={"shared": {"seat": len(self.history())}})
            for line in stream.iter_lines():
                yield line
                if '"last"' in line:
                    return

    def history(self):
        return self.admin.read("events", limit=1000)["items"]


def status_of(response):
    """A batch answers 200 whatever becomes of its one item."""
    return response.json().get("results", [{"status": response.status_code}])[0]["status"]


@pytest.fixture
def scene(secured):
    return Scene(secured)


def test_she_and_her_teams_scheduler_may_do_all_that_the_others_try(scene):
    assert set(scene.booking_for(scene.ada, tenant="team", user="ada")) <= {200, 201}
    assert SECRET in "".join(scene.read_by(scene.ada))
    scene.ids["reservations"] = scene.ada.reserve({"memory": "1Gi"}, ttl=500)["id"]
    refused = [answer for answer in scene.on_her_bookings(scene.person("team", None)) if answer[2] != 200]
    assert not refused


def test_another_user_reads_them_and_changes_nothing(scene):
    bob = scene.person("team", "bob")
    before = scene.history()
    for method, path, status in scene.on_her_bookings(bob):
        assert status == (200 if method == "get" else 403), (method, path)
    assert set(scene.booking_for(bob, user="ada")) == {403}
    assert scene.history() == before


@pytest.mark.parametrize("tenant", ["other", "sibling", "child", "department"])
def test_another_tenant_finds_nothing_even_under_her_user_name(scene, tenant):
    outsiders = scene.person(tenant, None), scene.person(tenant, "ada")
    before = scene.history()
    for outsider, banks_refused in zip(outsiders, ({404, 409}, {403}), strict=True):
        for method, path, status in scene.on_her_bookings(outsider):
            changes_bank = "slice-banks" in path and method != "get"
            assert status in (banks_refused if changes_bank else {404}), (method, path)
        assert set(scene.booking_for(outsider, tenant="team")) == {403, 404}
    assert scene.history() == before
    seen = "\n".join(scene.read_by(outsiders[0]))
    assert not re.findall("|".join([SECRET, r"\bada\b", scene.ids["reservations"], scene.ids["dags"]]), seen)
