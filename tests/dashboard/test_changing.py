"""Changing what is booked, and being told why it cannot be or has to wait."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import button, complete, fill, lose_the_next_reply, names_in, on_next_change, press
from tests.harness import at

HOUR = 3600


def test_extending_names_what_is_in_the_way_and_happens_once(berth, page):
    berth.node("a", cpu=4)
    job = berth.reserve({"cpu": 4}, name="job", duration="1h")
    berth.reserve({"cpu": 4}, name="next-up", start=at(5 * HOUR), duration="1h")
    page.goto(f"{berth.url}/#/reservations/{job['id']}")
    dialog = page.get_by_role("dialog")

    press(page, "Extend")
    fill(dialog, {"Extend by": "5"})
    expect(dialog.get_by_role("link", name="next-up")).to_be_visible()
    expect(dialog).to_contain_text(re.compile(r"Latest endMon,? 1 Mar, 14:00 GMT\+9"))
    fill(dialog, {"Extend by": "1.5"})
    lose_the_next_reply(page)
    press(dialog, "Extend")
    expect(dialog.get_by_role("alert")).to_contain_text("No reply came")
    press(dialog, "Extend")
    expect(dialog).to_have_count(0)
    assert berth.now(job)["end"] == at(2.5 * HOUR)
    expect(page.locator("main")).to_contain_text(re.compile("end from Mon.*10:00 GMT.9 to Mon.*11:30"))

    press(page, "Extend")
    expect(dialog).to_contain_text("12:30")
    berth.patch(f"/v1/reservations/{job['id']}", json={"end": at(4 * HOUR)}).raise_for_status()
    press(dialog, "Extend")
    expect(dialog.get_by_role("alert")).to_contain_text("The answer has changed")
    expect(dialog).to_contain_text(re.compile("It ends at .*13:00.*Would end.*14:00"))
    assert berth.now(job)["end"] == at(4 * HOUR)


@pytest.mark.long
def test_moving_shortening_resizing_and_releasing_on_a_phone(berth, phone):
    berth.node("a", cpu=8)
    job = berth.reserve({"cpu": 1}, count=2, name="job", start=at(24 * HOUR), duration="4h")
    phone.goto(f"{berth.url}/#/reservations/{job['id']}")
    complete(phone, "Move", {"New start": "2027-03-02T09:00"}, "Move")
    expect(phone.locator(".facts").first).to_contain_text("2 Mar, 13:00 GMT-5")
    complete(phone, "Shorten", {"New end": "2027-03-02T10:00"}, "Shorten")
    expect(phone.locator(".facts").first).to_contain_text("Duration1h")
    complete(phone, "Resize", {"CPU": "2", "Members": "3"}, "Resize")
    expect(phone.locator(".heading")).to_contain_text("3 × 2 CPU")  # noqa: RUF001
    button(phone, "Drop").first.tap()
    press(phone.get_by_role("dialog"), "Drop")
    expect(phone.locator("tbody tr")).to_have_count(2)
    changed = berth.now(job)
    assert (changed["start"], changed["end"]) == (at(38 * HOUR), at(39 * HOUR))
    assert [(one["member"], one["granted"]) for one in changed["placements"]] == [
        (1, {"cpu": 2}),
        (2, {"cpu": 2}),
    ]

    complete(phone, "Release", {}, "Back")
    assert berth.now(job)["state"] == "scheduled"
    complete(phone, "Release", {}, "Release")
    expect(phone.locator(".heading .badge")).to_have_text("released")


@pytest.mark.long
def test_a_slow_save_that_fails_after_its_dialog_has_closed_is_reported(berth, page):
    berth.node("a", cpu=4)
    job = berth.reserve({"cpu": 4}, name="job", duration="1h")
    page.goto(f"{berth.url}/#/reservations")
    expect(button(page, "Release")).to_be_in_viewport(ratio=1)
    held = []
    on_next_change(page, held.append)
    press(page, "Extend")
    with page.expect_request(lambda request: request.method == "PATCH" and "dry_run" not in request.url):
        press(page.get_by_role("dialog"), "Extend")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    berth.release(job)
    held[0].fallback()
    expect(page.get_by_role("alert")).to_contain_text("Extend job: The reservation is released")


@pytest.mark.long
def test_a_queued_request_names_who_it_waits_for(berth, page):
    berth.node("a", gpu=4)
    berth.reserve({"gpu": 3}, name="hog", duration="2h")
    first, second = (
        berth.ask({"gpu": cards}, name=name, duration="3h", when_full="queue").json()
        for name, cards in (("first", 4), ("second", 1))
    )
    page.goto(f"{berth.url}/#/reservations/{second['id']}")
    expect(page.locator(".facts").first).to_contain_text("Behind1 of the same user")
    page.locator("section", has_text="Why it waits").get_by_role("link", name="first").click()
    expect(page).to_have_url(re.compile(first["id"]))
    expect(page.locator("section", has_text="Why it waits")).to_contain_text(
        re.compile("short of 3 GPU.*hog")
    )


@pytest.mark.long
def test_a_late_dag_says_how_late_and_why_and_what_was_learned(berth, page, clock):
    def report(task, status):
        berth.post(f"/v1/dags/{dag['id']}/tasks/{task}/report", json={"status": status}).raise_for_status()

    berth.node("a", cpu=4)
    tasks = [{"id": "train", "kind": "training"}, {"id": "score", "needs": ["train"]}]
    defaults = {"resources": {"cpu": 4}, "duration": "1h"}
    dag = berth.post(
        "/v1/dags", json={"tasks": tasks, "defaults": defaults, "deadline": at(2.25 * HOUR)}
    ).json()
    report("train", "started")
    clock.go_to(1.5 * HOUR)
    report("train", "succeeded")
    page.goto(f"{berth.url}/#/dags/{dag['id']}")
    expect(page.locator("section", has_text="It will be 15m late")).to_contain_text("train ran over its time")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"1h Mon,? 1 Mar, 09:00 GMT\+91h 30m"))
    expect(page.locator("section", has_text="History")).to_contain_text("train succeeded")
    chart = page.locator("berth-gantt")
    chart.scroll_into_view_if_needed()
    chart.press("End")
    expect(page.locator(".tooltip")).to_contain_text(
        re.compile("score.*10:30.*First planned: Mon,? 1 Mar, 10:00")
    )
    chart.press("p")
    chart.press("Enter")
    page.locator(".drawer").get_by_role("link", name="training").click()
    expect(page.locator("tbody tr")).to_contain_text("until its third run1h 30m")


def test_a_bank_lists_its_holders_and_gives_a_slice_back(berth, page):
    berth.node("a", cpu=8)
    berth.put("/v1/slice-banks/notebooks", json={"block": {"cpu": 4}, "slice": {"cpu": 1}}).raise_for_status()
    for holder in ("job-39", "job-4"):
        berth.put(f"/v1/slice-banks/notebooks/slices/{holder}").raise_for_status()
    page.goto(f"{berth.url}/#/banks")
    page.get_by_role("link", name="notebooks").click()
    expect(names_in(page)).to_have_text(["job-4", "job-39"])
    button(page, "Release").first.click()
    press(page.get_by_role("dialog"), "Release")
    expect(names_in(page)).to_have_text(["job-39"])


@pytest.mark.long
def test_a_change_of_node_and_the_bookings_inside_are_told_first(berth, page):
    for name in "ab":
        berth.node(name, cpu=4)
    berth.put("/v1/tenants/students", json={}).raise_for_status()
    lab = berth.reserve({"cpu": 4}, name="lab", start=at(HOUR), duration="1h", open_to=["students"])
    berth.reserve({"cpu": 1}, name="a/b", tenant="students", within=lab["id"], start=at(HOUR), duration=60)
    berth.reserve({"cpu": 4}, nodes=["a"], start=at(2 * HOUR), duration="1h")
    page.goto(f"{berth.url}/#/reservations/{lab['id']}")
    dialog, heading = page.get_by_role("dialog"), page.locator(".heading")
    press(heading, "Extend")
    expect(dialog).to_contain_text(re.compile("It would leave a.*moves with it.*a/b"))
    press(dialog, "Back")
    press(heading, "Move")
    fill(dialog, {"New start": "2027-03-02T09:00"})
    expect(dialog).to_contain_text(re.compile("Tue.*moves with it.*a/b"))
    press(dialog, "Back")
    press(heading, "Release")
    dialog.get_by_role("link", name="a/b").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("a/b")


@pytest.mark.long
def test_a_dialog_in_an_outage_says_so_and_recovers_by_itself(berth, page):
    berth.node("a", cpu=4)
    berth.reserve({"cpu": 4}, duration="1h")
    page.goto(f"{berth.url}/#/reservations")
    button(page, "Extend").wait_for()
    page.route("**/v1/**", lambda route: route.abort())
    press(page, "Extend")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_have_text("Berth cannot be reached just now. Nothing was changed.")
    page.unroute("**/v1/**")
    expect(dialog).to_contain_text("Would end")
