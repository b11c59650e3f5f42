"""What "Will it fit?" says, and that it books what it said."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import button, drop, fill, lose_the_next_reply, names_in, on_next_change, press
from tests.harness import at

ARGO = """\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: greet}
spec:
  entrypoint: hello
  templates:
    - name: hello
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
      container: {image: busybox, resources: {requests: {cpu: 1}}}
"""


def reservations(berth):
    return berth.read("reservations")["items"]


def unfold(page, title):
    page.locator("summary", has_text=title).click()


def test_it_says_why_not_and_when_and_a_link_means_the_same_in_another_zone(berth, page, phone):
    berth.node("gpu-01", cpu=8, gpu=4)
    berth.reserve({"gpu": 3}, name="hog", duration="2h")
    page.goto(f"{berth.url}/#/fit?when_full=reject")
    for cards, answer in (
        ("1", "It fits now"),
        ("16", "It can never fit in this pool"),
        ("2", "It does not fit then"),
    ):
        fill(page, {"GPU": cards})
        expect(page.locator(".verdict h2")).to_have_text(answer)
    expect(page.locator(".facts")).to_contain_text("gpu-01, short of 1 GPU")
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"for a start at Mon,? 1 Mar, 11:00 GMT\+9"))
    press(page, "Try the earliest start")
    expect(page.locator(".verdict")).to_contain_text("1 Mar, 11:00 GMT+9, for 1h")
    expect(page.get_by_role("link", name="hog")).to_be_visible()
    fill(page, {"Start": "2027-03-02T09:00", "End": "2027-03-02T12:00"})
    expect(page.locator(".verdict")).to_contain_text("2 Mar, 09:00 GMT+9, for 3h")

    phone.goto(f"{page.url}&exclusive=yes")
    expect(phone.locator(".verdict")).to_contain_text("1 Mar, 19:00 GMT-5, for 3h")
    expect(phone.get_by_label("Whole nodes")).to_be_visible()
    expect(button(phone, "Book it")).to_be_in_viewport()
    expect(phone.locator("nav [aria-current]")).to_be_in_viewport(ratio=0.9)
    button(phone, "Book it").tap()
    expect(phone.locator(".heading .badge")).to_have_text("scheduled")
    assert [(one["start"], one["end"]) for one in reservations(berth)[1:]] == [(at(86_400), at(97_200))]


@pytest.mark.long
def test_what_was_shown_is_booked_or_the_user_is_asked_again(berth, page):
    berth.node("a", cpu=4)
    page.goto(f"{berth.url}/#/fit?cpu=4&name=mine")
    expect(page.locator(".verdict h2")).to_have_text("It fits now")
    berth.reserve({"cpu": 4}, duration="3d")
    press(page, "Book it")
    expect(page.get_by_role("alert")).to_contain_text("The answer has changed")
    expect(page.locator(".verdict h2")).to_have_text("It fits in 3d")

    on_next_change(
        page, lambda route: (berth.reserve({"cpu": 4}, duration="1d", when_full="later"), route.fallback())
    )
    press(page, "Book it")
    expect(page.locator(".verdict h2")).to_have_text("It fits in 4d")
    assert len(reservations(berth)) == 2

    lose_the_next_reply(page)
    press(page, "Book it")
    expect(page.get_by_text("No reply came")).to_be_visible()
    press(page, "Book it")
    expect(page.get_by_role("heading", level=1)).to_have_text("mine")
    assert [one["start"] for one in reservations(berth)[2:]] == [at(4 * 86_400)]


@pytest.mark.long
def test_a_half_typed_start_and_a_bare_number_are_faults_of_their_fields(berth, new_page):
    berth.node("a", cpu=4)
    page = new_page(locale="en-US")
    page.goto(f"{berth.url}/#/fit?cpu=1")
    start, duration = (page.get_by_label(label, exact=True) for label in ("Start", "Duration"))
    expect(button(page, "Book it")).to_be_enabled()
    start.press_sequentially("03022027\t09")
    expect(start).to_have_accessible_description(re.compile("Complete the date and the time"))
    expect(button(page, "Book it")).to_have_count(0)
    start.fill("2027-03-02T09:00")
    duration.fill("8")
    expect(duration).to_have_accessible_description("Give a unit, such as 8h or 8m.")
    duration.fill("8 hours")
    expect(page.locator(".verdict")).to_contain_text("for 8h")


@pytest.mark.long
def test_evicting_names_the_victims_and_a_quota_is_named_with_its_figures(berth, page):
    berth.node("a", gpu=4)
    berth.put("/v1/tenants/vision", json={"quotas": {"default": {"gpu": 2}}}).raise_for_status()
    victim = berth.reserve({"gpu": 4}, name="sweep", preemptible=True)
    page.goto(f"{berth.url}/#/fit?gpu=3&when_full=preempt&tenant=vision")
    expect(page.locator(".bench")).to_contain_text(re.compile("over the quota.*2 of 2.*GPU quota of vision"))
    fill(page, {"GPU": "2"})
    expect(page.locator(".verdict h2")).to_have_text("It fits now, by evicting 1 reservation")
    press(page, "Book it")
    expect(page.get_by_role("dialog").get_by_role("link", name="sweep")).to_be_visible()
    press(page.get_by_role("dialog"), "Book it")
    expect(page.locator("main")).to_contain_text("What it evicted")
    assert berth.now(victim)["state"] == "preempted"


@pytest.mark.long
def test_ranges_alternatives_and_cards(berth, page):
    berth.node("a", {"model": "A100", "rack": "r1"}, gpu=4)
    page.goto(f"{berth.url}/#/fit?gpu=1&count=6")
    unfold(page, "Take less")
    fill(page, {"Fewest": "2"})
    expect(page.locator(".verdict h2")).to_have_text("It fits now, with 4 of 6 members")
    unfold(page, "Cards")
    press(page, "Add an alternative")
    fill(page, {"Fewest": "", "Members": "1", "Models": "H100", "Resources": "gpu=2", "For how long": "3h"})
    expect(page.locator(".verdict")).to_contain_text(re.compile("as alternative 1.*for 3h · 2 GPU"))
    press(page, "Book it")
    expect(page.locator("main")).to_contain_text("Alternative 1")


def test_a_weekly_class_is_booked_shared_and_ended(berth, new_page):
    berth.node("a", gpu=8)
    berth.put("/v1/tenants/students", json={}).raise_for_status()
    berth.reserve({"gpu": 8}, name="deadline-run", start=at(8 * 86_400), duration="1d")
    page = new_page(timezone_id="Europe/Berlin")
    page.goto(f"{berth.url}/#/fit?gpu=8&name=class")
    unfold(page, "Repeat")
    unfold(page, "Sharing")
    fill(page, {"Start": "2027-03-02T09:00", "How often": "Every week", "Times": "5", "Open to": "students"})
    expect(page.get_by_role("link", name="deadline-run")).to_be_visible()
    fill(page, {"If one is full": "Skip that one"})
    expect(page.locator(".verdict h2")).to_have_text("4 of 5 occurrences would fit")
    press(page, "Book it")
    expect(names_in(page)).to_have_count(4)
    assert reservations(berth)[-1]["start"] == "2027-03-30T07:00:00.000Z"
    series = page.url

    page.get_by_role("link", name="Book inside").click()
    expect(page.get_by_label("Tenant")).to_have_value("students")
    fill(page, {"GPU": "1", "Name": "exercise"})
    press(page, "Book it")
    page.get_by_role("link", name="Its parent").click()
    expect(page.locator("section", has_text="Inside").get_by_role("link", name="exercise")).to_be_visible()
    page.get_by_role("link", name="Its series").click()
    expect(page).to_have_url(series)
    press(page, "End the series")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(re.compile("exercise.*students"))
    press(page.get_by_role("dialog"), "End the series")
    expect(page.locator(".heading .badge")).to_have_text("released")
    assert [one["name"] for one in reservations(berth) if one["state"] == "scheduled"] == ["deadline-run"]


@pytest.mark.long
def test_a_dag_file_keeps_its_own_settings_and_each_file_starts_afresh(berth, page, tmp_path):
    berth.put("/v1/pools/batch", json={}).raise_for_status()
    berth.put("/v1/tenants/vision", json={}).raise_for_status()
    berth.node("a", cpu=4, gpu=1)
    berth.node("b", pool="batch", cpu=4)
    file, dag = (
        tmp_path / "dag.json",
        {"pool": "batch", "tenant": "vision", "labels": {"workflow": "etl"}},
    )

    def choose(tasks):
        file.write_text(json.dumps(dag | {"tasks": tasks, "defaults": {"resources": {"cpu": 4}}}))
        page.locator("input[type=file]").set_input_files(file)

    page.goto(f"{berth.url}/#/fit?mode=workflow")
    choose([{"id": f"t{number}"} for number in range(20)])
    expect(page.get_by_role("alert").get_by_role("listitem")).to_have_count(1)
    fill(page, {"Pool": "default", "Start": "2027-03-09T09:00"})
    choose([{"id": "only", "duration": "1h"}])
    expect(page.locator(".verdict h2")).to_have_text("It fits, and would end in 1h")
    expect(page.locator(".bench")).to_contain_text("a scheduler must start them. If none does for 15m")

    on_next_change(
        page, lambda route: (berth.reserve({"cpu": 4}, pool="batch", duration="1d"), route.fallback())
    )
    press(page, "Book it")
    expect(page.locator(".verdict h2")).to_have_text("It fits, and would end in 1d 1h")
    press(page, "Book it")
    expect(page.locator(".heading .badge")).to_have_text("scheduled")
    (booked,) = berth.read("dags", state="scheduled")["items"]
    assert (booked["pool"], booked["tenant"], booked["start"]) == ("batch", "vision", at(86_400))


def test_a_dropped_workflow_is_planned_with_its_warnings_booked_and_cancelled(berth, page):
    berth.node("a", cpu=4)
    page.goto(f"{berth.url}/#/fit")
    tasks = [{"id": "a", "needs": ["b"], "duration": 1}, {"id": "b", "needs": ["a"], "duration": 1}]
    drop(page.locator(".bench"), {"tasks": tasks})
    expect(page.get_by_role("alert")).to_contain_text("cycle")

    drop(page.locator(".bench"), ARGO)
    fill(page, {"Default duration": "10m"})
    expect(page.locator(".verdict")).to_contain_text("1 task, holding at most 1 CPU")
    expect(page.locator(".notice")).to_contain_text(re.compile("affinity", re.IGNORECASE))
    expect(page.get_by_role("img", name="A graph of 1 task")).to_be_visible()
    assert berth.read("dags")["items"] == []

    press(page, "Book it")
    press(page, "Cancel")
    press(page.get_by_role("dialog"), "Cancel the DAG")
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    expect(page.locator(".figures")).to_have_text(
        re.compile(r"StartNeverCancellednowMon[^A-Z]*Mar[^A-Z]*GMT\+9$")
    )


@pytest.mark.long
def test_the_request_is_booked_as_typed_with_its_deadline_and_its_least_size(berth, page):
    berth.node("a", cpu=4)
    berth.reserve({"cpu": 4}, duration="2h")
    page.goto(f"{berth.url}/#/fit?cpu=1&count=6&min_count=2&name=mine&deadline={at(86_400)}")
    with page.expect_request(lambda request: "expect=" in request.url and "dry_run" not in request.url):
        press(page, "Book it")
    expect(page.get_by_role("heading", level=1)).to_have_text("mine")
    booked = reservations(berth)[-1]
    assert (booked["deadline"], booked["min_count"], booked["end"]) == (at(86_400), 2, at(3 * 3600))


@pytest.mark.long
def test_an_end_is_never_passed_and_faults_use_the_forms_words(berth, page):
    berth.node("a", cpu=4)
    berth.reserve({"cpu": 4}, duration="2h")
    page.goto(f"{berth.url}/#/fit?cpu=1")
    fill(page, {"End": "2027-03-01T12:00"})
    expect(page.locator(".verdict h2")).to_have_text("It cannot meet the deadline")
    fill(page, {"Duration": "1h"})
    expect(page.locator(".verdict")).to_contain_text("11:00 GMT+9, for 1h")
    fill(page, {"End": "", "Duration": "1d2h30m"})
    expect(page.locator(".verdict")).to_contain_text("for 1d 2h 30m")

    page.goto(f"{berth.url}/#/fit?cpu=1&when_full=reject&deadline={at(86_400)}")
    expect(page.get_by_role("alert")).to_contain_text(
        "Deadline: a deadline needs “If it is full” to be “Book it for later” or “Wait in the queue”"
    )


@pytest.mark.long
def test_a_link_to_a_series_keeps_its_zone_and_a_stray_exception_is_its_fields_fault(berth, page, phone):
    berth.node("a", cpu=4)
    phone.goto(f"{berth.url}/#/fit?cpu=1&repeat=FREQ%3DWEEKLY&times=3")
    fill(phone, {"Start": "2027-03-02T09:00", "Except on": "2027-03-10"})
    expect(phone.get_by_label("Except on")).to_have_attribute("aria-invalid", "true")
    fill(phone, {"Except on": "2027-03-09"})
    phone.wait_for_url(lambda url: "2027-03-09" in url)
    page.goto(phone.url)
    press(page, "Book it")
    expect(page.locator(".facts")).to_contain_text("by the clocks of America/New_York")
    assert [one["start"][:16] for one in reservations(berth)] == ["2027-03-02T14:00", "2027-03-16T13:00"]


@pytest.mark.long
def test_an_answer_that_is_left_on_the_screen_is_renewed_and_says_when_it_changes(berth, page, clock):
    berth.node("a", cpu=4)
    page.clock.install()
    page.goto(f"{berth.url}/#/fit?cpu=4")
    expect(page.locator(".verdict")).to_contain_text("09:00 GMT+9, for 1h")
    clock.go_to(60)
    page.clock.fast_forward(26_000)
    expect(page.locator(".verdict")).to_contain_text("09:01 GMT+9, for 1h")
    expect(page.get_by_role("alert")).to_have_count(0)
    berth.reserve({"cpu": 4}, duration="3d")
    page.clock.fast_forward(26_000)
    expect(page.get_by_text("The answer has changed")).to_be_visible()
