"""What the dashboard can do to the ledger."""

import json
import re

from playwright.sync_api import expect

from tests.harness import GI, at

ARGO = """\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: greet}
spec:
  entrypoint: hello
  templates:
    - {name: hello, container: {image: busybox, resources: {requests: {cpu: 1}}}}
"""


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_extending_explains_a_refusal_and_releasing_asks_first(berth, page):
    berth.node("a", cpu=4)
    job = berth.reserve({"cpu": 4}, name="job", duration="1h")
    berth.reserve({"cpu": 4}, start=at(3 * 3600), duration="1h")
    page.goto(f"{berth.url}/#/reservations/{job['id']}")
    dialog = page.get_by_role("dialog")

    press(page, "Extend")
    dialog.get_by_label("Extend by").fill("5")
    press(dialog, "Extend")
    expect(dialog.get_by_role("alert")).to_be_visible()
    dialog.get_by_label("Extend by").fill("1.5")
    press(dialog, "Extend")
    expect(dialog).to_have_count(0)
    assert berth.now(job)["end"] == at(2.5 * 3600)

    press(page, "Release")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    assert berth.now(job)["state"] == "active"
    press(page, "Release")
    press(dialog, "Release")
    expect(page.locator(".heading .badge")).to_have_text("released")


def test_draining_previews_what_moves_and_can_be_undone(berth, page):
    berth.node("a", cpu=4)
    movable = berth.reserve({"cpu": 1}, name="movable", start=at(600), duration=60)
    berth.reserve({"cpu": 1}, name="pinned", start=at(600), duration=60, nodes=["a"])
    berth.node("b", cpu=4)
    page.goto(f"{berth.url}/#/nodes/a")
    dialog = page.get_by_role("dialog")

    press(page, "Drain")
    expect(dialog.get_by_role("listitem")).to_have_text(
        [re.compile("pinned.*no room"), re.compile("movable.*moves")]
    )
    assert berth.read("nodes/a")["state"] == "ready"
    press(dialog, "Drain")
    expect(page.locator(".heading .badge")).to_have_text("draining")
    assert berth.now(movable)["placements"][0]["node"] == "b"

    press(page, "Return to service")
    press(dialog, "Return to service")
    expect(page.locator(".heading .badge")).to_have_text("ready")


def test_editing_a_quota_keeps_the_rest_of_the_tenant(berth, page):
    berth.node("a", cpu=4, memory="64Gi", gpu=8)
    limits = {"weight": 3, "quotas": {"default": {"gpu": 2, "memory": "1536Mi"}}}
    berth.put("/v1/tenants/vision", json=limits).raise_for_status()
    page.goto(f"{berth.url}/#/tenants")
    dialog = page.get_by_role("dialog")

    press(page, "Edit the quota of vision in default")
    dialog.get_by_label("CPU").fill("plenty")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("cpu")
    dialog.get_by_label("CPU").fill("3")
    dialog.get_by_label("GPU").fill("")
    press(dialog, "Save")
    expect(page.locator("main")).to_contain_text("0 of 3")
    tenant = berth.read("tenants/vision")
    assert (tenant["weight"], tenant["quotas"]) == (3, {"default": {"cpu": 3, "memory": 1.5 * GI}})


def test_will_it_fit_says_why_not_and_when_and_then_books(berth, page):
    berth.node("gpu-01", cpu=8, gpu=4)
    berth.reserve({"gpu": 3}, duration="2h")
    page.goto(f"{berth.url}/#/fit?when_full=reject")
    verdict = page.locator(".verdict h2")

    for cards, answer in (
        ("1", "It fits now"),
        ("16", "It can never fit in this pool"),
        ("2", "It does not fit then"),
    ):
        page.get_by_label("GPU", exact=True).fill(cards)
        expect(verdict).to_have_text(answer)
    expect(page.locator(".facts")).to_contain_text("gpu-01, short of 1 GPU")
    press(page, "Try the earliest start")
    expect(page.locator(".verdict")).to_contain_text("1 Mar, 11:00 GMT+9, for 1h")
    page.get_by_label("Start").first.fill("2027-03-02T09:00")
    page.reload()
    expect(page.locator(".verdict")).to_contain_text("2 Mar, 09:00 GMT+9")
    assert len(berth.read("reservations")["items"]) == 1

    press(page, "Book it")
    expect(page.locator(".heading .badge")).to_have_text("scheduled")
    booked = berth.read("reservations")["items"][1]
    assert (booked["start"], booked["groups"][0]["resources"]) == (at(86_400), {"gpu": 2})


def test_a_dropped_workflow_is_planned_booked_and_cancelled(berth, page):
    berth.node("a", cpu=4)
    page.goto(f"{berth.url}/#/fit")
    drop = """(bench, text) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([text], "workflow"));
      bench.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    tasks = [{"id": "a", "needs": ["b"], "duration": 1}, {"id": "b", "needs": ["a"], "duration": 1}]
    page.locator(".bench").evaluate(drop, json.dumps({"tasks": tasks}))
    expect(page.get_by_role("alert")).to_contain_text("cycle")

    page.locator(".bench").evaluate(drop, ARGO)
    page.get_by_label("Default duration").fill("10m")
    expect(page.locator(".verdict")).to_contain_text("1 task, holding at most 1 CPU")
    expect(page.get_by_role("img", name="A graph of 1 task")).to_be_visible()
    assert berth.read("dags")["items"] == []

    press(page, "Book it")
    press(page, "Cancel")
    press(page.get_by_role("dialog"), "Cancel the DAG")
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
