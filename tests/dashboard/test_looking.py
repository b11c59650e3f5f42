"""What the dashboard shows, and how it keeps up."""

import re

import pytest
from playwright.sync_api import expect

from examples.lively import populate
from tests.dashboard.steps import names_in, press
from tests.harness import at

HOSTILE = "<img src=x onerror=alert(1)> \"' & ?#%20"
SECTIONS = ("", "timeline", "nodes", "pools", "reservations", "series", "dags", "kinds", "banks", "tenants")
SECTIONS += ("tokens", "usage", "shares", "fit")


@pytest.mark.long
def test_empty_pages_show_a_first_command_and_fill_in_live(berth, page):
    for section, route in (
        ("reservations", "reservations"),
        ("dags", "dags"),
        ("banks", "slice-banks"),
        ("", "nodes"),
    ):
        page.goto(f"{berth.url}/#/{section}")
        expect(page.locator("pre")).to_contain_text(f"{berth.url}/v1/{route}")
    expect(page.locator(".connection")).to_have_text("Live")

    berth.node("gpu-01", cpu=8, gpu=4)
    expect(page.get_by_role("img", name="4 of 4 cards free")).to_be_visible()
    expect(page.get_by_text("All is well")).to_be_visible()
    expect(page.locator(".forecast")).to_contain_text("No GPU is booked")
    berth.reserve({"gpu": 3})
    expect(page.locator(".meter").first).to_have_text(re.compile("1 of 4 free.*75%"))


def test_every_page_shows_the_lively_cluster(berth, page, clock):
    populate(berth)
    clock.go_to(2 * 3600)
    page.goto(berth.url)
    expect(page.locator(".side .card").first).to_contain_text(re.compile("h100-04.*asr-pretrain.*epyc-07"))
    expect(page.locator(".side")).to_contain_text("detector-full-run")
    expect(page.locator(".tile")).to_have_count(48)

    page.get_by_role("link", name="variant-calling").click()
    page.get_by_role("button", name="align-s3").click()
    expect(page.locator(".drawer")).to_contain_text("runningcritical path")
    page.reload()
    expect(page.locator(".drawer")).to_contain_text("align-s3")
    berth.post(
        f"/v1/dags/{berth.read('dags')['items'][0]['id']}/tasks/align-s3/report", json={"status": "succeeded"}
    )
    expect(page.locator(".drawer")).to_contain_text("succeeded")

    for key, text in (
        ("t", "24 nodes"),
        ("n", "48 nodes"),
        ("r", "in the queue"),
        ("b", "27 of 32 slices"),
        ("e", "of 16"),
    ):
        page.keyboard.type(f"g{key}")
        expect(page.locator("main")).to_contain_text(text)
    page.get_by_role("button", name="Dark theme").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


@pytest.mark.long
def test_the_timeline_opens_what_is_clicked_and_shares_its_zoom(berth, page):
    berth.node("a", cpu=4)
    berth.reserve({"cpu": 4}, name="long-job", duration="2d")
    page.goto(f"{berth.url}/#/timeline")
    chart = page.locator("berth-timeline canvas[style]")
    chart.hover(position={"x": 600, "y": 58})
    expect(page.locator(".tooltip")).to_contain_text(re.compile(r"long-job.*1 Mar, 09:00 GMT\+9, for 2d"))

    page.locator("berth-timeline").press("+")
    expect(page).to_have_url(re.compile("from=.*to="))
    page.reload()
    expect(page.get_by_role("button", name="2d")).to_have_attribute("aria-pressed", "false")
    chart.click(position={"x": 600, "y": 58})
    expect(page.get_by_role("heading", level=1)).to_have_text("long-job")


@pytest.mark.long
def test_updates_leave_focus_typed_text_and_scroll_alone(berth, page):
    nodes = [{"name": f"node-{number:03}", "capacity": {"cpu": 4}} for number in range(200)]
    berth.post("/v1/nodes", json={"nodes": nodes}).raise_for_status()
    page.goto(berth.url)
    expect(page.get_by_role("img", name="A map of 200 nodes")).to_be_visible()
    search = page.get_by_role("searchbox")
    search.press_sequentially("node-19")
    berth.node("node-19x", cpu=4)
    expect(page.locator(".tile")).to_have_count(11)
    expect(search).to_be_focused()
    expect(search).to_have_value("node-19")

    page.goto(f"{berth.url}/#/timeline")
    expect(page.locator("berth-timeline canvas[style]")).to_be_visible()
    page.locator("berth-timeline").evaluate("chart => { chart.scrollTop = 5200; }")
    berth.node("one-more", cpu=4)
    expect(page.locator(".heading")).to_contain_text("202 nodes")
    page.locator("berth-timeline canvas").click(position={"x": 40, "y": 58})
    expect(page.get_by_role("heading", level=1)).to_have_text("node-099")  # node-19x sorts before it


def test_it_says_when_it_is_disconnected_and_then_catches_up(berth, page):
    berth.node("before", cpu=1)
    page.route("**/v1/events/stream*", lambda route: route.abort())
    page.goto(f"{berth.url}/#/nodes")
    expect(page.get_by_role("alert")).to_contain_text("Disconnected")
    expect(page.get_by_role("link", name="before")).to_be_visible()

    berth.node("meanwhile", cpu=1)
    page.unroute("**/v1/events/stream*")
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.long
def test_the_stream_resumes_after_its_last_event_and_a_hidden_tab_hangs_up(berth, page):
    def is_stream(request):
        return "/v1/events/stream" in request.url

    def hide(hidden):
        page.evaluate(
            """value => {
              Object.defineProperty(document, "hidden", { value, configurable: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    berth.node("first", cpu=1)
    page.route("**/v1/events/stream*", lambda route: route.fulfill(body="id: 1\ndata: {}\n\n"), times=1)
    with page.expect_response(lambda reply: reply.request.headers.get("last-event-id") == "1"):
        page.goto(f"{berth.url}/#/nodes")
    expect(page.locator(".connection")).to_have_text("Live")

    with page.expect_event("requestfailed", is_stream):
        hide(True)
    berth.node("meanwhile", cpu=1)
    hide(False)
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()


def test_hostile_names_stay_text(berth, page):
    def create(route, **body):
        return (
            berth.request("PUT" if "/" in route else "POST", f"/v1/{route}", json=body)
            .raise_for_status()
            .json()
        )

    escaped = "".join(f"%{byte:02X}" for byte in HOSTILE.encode())
    create(f"pools/{escaped}")
    create(f"tenants/{escaped}", quotas={HOSTILE: {HOSTILE: 9}})
    create(
        f"nodes/{escaped}",
        pool=HOSTILE,
        capacity={"cpu": 9, HOSTILE: 9, "constructor": 1},
        labels={"rack": HOSTILE},
    )
    owner = {"pool": HOSTILE, "tenant": HOSTILE}
    booked = create("reservations", name=HOSTILE, labels={HOSTILE: HOSTILE}, resources={HOSTILE: 1}, **owner)
    dag = create(
        "dags", name=HOSTILE, tasks=[{"id": HOSTILE, "duration": 60, "resources": {"cpu": 1}}], **owner
    )
    create(f"slice-banks/{escaped}", block={"cpu": 2}, slice={"cpu": 1}, **owner)
    create("tokens", role="viewer", name=HOSTILE, user=HOSTILE, tenant=HOSTILE)
    recurrence = {"first": "2027-03-02T09:00", "rrule": "FREQ=DAILY;COUNT=1"}
    create(
        "series",
        reservation={"name": HOSTILE, "resources": {"cpu": 1}, "duration": 60, **owner},
        **recurrence,
    )

    lists = [section for section in SECTIONS if section not in ("kinds", "shares")]
    for route in (*lists, f"banks/{escaped}", f"reservations/{booked['id']}", f"dags/{dag['id']}", "nodes"):
        page.goto(f"{berth.url}/#/{route}")
        expect(page.locator("main[aria-busy=false]")).to_contain_text(HOSTILE)
        expect(page.locator("main img")).to_have_count(0)
        expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined|native code"))
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)


@pytest.mark.long
def test_a_list_is_searched_sorted_and_found_again_as_it_was_left(berth, page):
    berth.node("a", cpu=99)
    requests = [{"name": f"Big-{number}", "resources": {"cpu": 1}} for number in range(60)]
    results = berth.post("/v1/reservations/batch", json={"requests": requests}).json()["results"]
    finished = berth.release(results[7]["reservation"])
    page.goto(f"{berth.url}/#/reservations")
    expect(page.locator(".pager")).to_contain_text("50 of 59 reservations")
    press(page, "Name")
    expect(names_in(page).nth(4)).to_have_text("Big-4")
    link = page.get_by_role("link", name="Big-45")
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Big-45")
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top > 0

    for search in ("bIG-7", finished["id"]):
        page.get_by_role("searchbox").fill("nothing like it")
        expect(names_in(page)).to_have_count(0)
        page.get_by_role("searchbox").fill(search)
        expect(names_in(page)).to_have_text(["Big-7"])


@pytest.mark.long
def test_the_overview_rounds_nothing_away_and_its_forecast_is_read_by_key_and_touch(berth, page, phone):
    nodes = [{"name": f"n{number}", "capacity": {"gpu": 8}} for number in range(30)]
    berth.post("/v1/nodes", json={"nodes": nodes}).raise_for_status()
    berth.reserve({"gpu": 0.5})
    berth.reserve({"gpu": 8}, count=15, start=at(36 * 3600 + 600))
    page.goto(berth.url)
    expect(page.locator(".use")).to_contain_text(
        re.compile("239.5 of 240 free.*GPU peaks at 50%, Tue,? 2 Mar, 21:10")
    )
    page.locator("berth-forecast canvas[style]").wait_for()
    page.locator("berth-forecast").press("End")
    expect(page.locator(".tooltip")).to_contain_text("GPU 50%")

    phone.route("**/v1/events/stream*", lambda route: route.abort())
    phone.goto(berth.url)
    phone.locator("berth-forecast canvas[style]").tap(position={"x": 60, "y": 40})
    expect(phone.locator(".tooltip")).to_contain_text("GPU <1%")
    expect(phone.get_by_role("alert")).to_contain_text("Disconnected")
    phone.locator("nav").get_by_role("link", name="Timeline").tap()
    date = phone.get_by_label("Go to a date")
    date.press_sequentially("0410202")
    expect(date).to_have_value("0202-04-10")
    assert "from=" not in phone.url
    phone.keyboard.type("7\n")
    expect(phone).to_have_url(re.compile("from=2027-04-10T04"))


@pytest.mark.long
def test_outside_jobs_bridges_exit_codes_and_forecasts_are_shown(berth, page):
    berth.node("a", cpu=8)
    job = berth.reserve({"cpu": 1}, name="train", labels={"slurm/job": "90210"})
    berth.reserve({"cpu": 1}, name="etl", labels={"kubernetes/namespace": "ml", "kubernetes/job": "etl"})
    berth.delete(f"/v1/reservations/{job['id']}?exit_code=137").raise_for_status()
    tasks = [{"id": "only", "duration": 60, "resources": {"cpu": 1}}]
    berth.post("/v1/dags", json={"tasks": tasks, "plan": "forecast"}).raise_for_status()
    trouble = {"scheduler": "slurm", "trouble": "squeue failed."}
    berth.put("/v1/pools/default/bridge", json=trouble).raise_for_status()
    page.goto(berth.url)
    expect(page.locator("section", has_text="Bridges")).to_contain_text("squeue failed.out of step")
    page.keyboard.type("gd")
    expect(page.locator("tbody .badge")).to_have_text(["scheduled", "forecast"])
    page.keyboard.type("gr")
    expect(page.locator("tbody")).to_contain_text("Kubernetes Job ml/etl")
    page.get_by_role("searchbox").fill("90210")
    expect(page.locator("tbody")).to_contain_text(re.compile("Slurm job 90210.*exit 137"))
