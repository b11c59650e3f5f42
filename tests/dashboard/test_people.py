"""Tenants, tokens, signing in and out, and usage."""

import re

import pytest
from playwright.sync_api import expect

from tests import harness
from tests.dashboard.steps import (
    button,
    complete,
    fill,
    lose_the_next_reply,
    names_in,
    on_next_change,
    press,
    sign_in,
)
from tests.harness import ADMIN_TOKEN, GI, at


def test_a_tree_of_tenants_is_built_and_shows_borrowing_budgets_and_warnings(berth, page):
    berth.node("a", cpu=8, gpu=8)
    page.goto(f"{berth.url}/#/tenants")
    dialog = page.get_by_role("dialog")
    complete(page, "Add a tenant", {"Name": "physics"}, "Add")
    expect(button(page, "Settings of physics")).to_be_visible()
    complete(page, "Add a tenant", {"Name": "astro", "Parent": "physics"}, "Add")
    expect(page.locator(".branch h2")).to_have_text(["physics", "astro", "default"])
    press(page, "Add a tenant")
    fill(dialog, {"Name": "astro"})
    press(dialog, "Add")
    expect(dialog.get_by_role("alert")).to_contain_text("already a tenant")
    assert berth.read("tenants/astro")["parent"] == "physics"
    fill(dialog, {"Name": "physics/astro"})
    press(dialog, "Add")
    expect(dialog.get_by_role("alert")).to_contain_text("no slash")
    press(dialog, "Back")

    press(page, "Edit limits of astro in default")
    dialog.locator("summary", has_text="Budget").click()
    fill(dialog, {"GPU": "2", "GPU hours a month": "100", "Memory": "1Gi"})
    press(dialog, "Save")
    expect(dialog.locator(".notice")).to_contain_text("memory")
    press(dialog, "Close")
    berth.reserve({"gpu": 4}, tenant="astro", preemptible=True, duration="10h")
    astro = page.locator(".branch").nth(1)
    expect(astro).to_contain_text(re.compile("4 borrowed0 of 2.*60 h left of 100 h this month"))
    expect(astro).not_to_contain_text("over quota")
    berth.put("/v1/tenants/physics", json={"quotas": {"default": {"cpu": 6}}}).raise_for_status()
    expect(astro).to_contain_text("Within the quota of physics: 6 CPU")

    complete(page, "Settings of physics", {}, "Save")
    expect(page.locator(".toasts")).to_contain_text("Nothing was changed.")


@pytest.mark.long
def test_two_admins_edit_one_tenant(berth, page):
    def set_quota(**quota):
        berth.put("/v1/tenants/vision", json={"weight": 3, "quotas": {"default": quota}}).raise_for_status()

    berth.node("a", cpu=4, memory="64Gi", gpu=8)
    set_quota(gpu=2, memory="1536Mi")
    page.goto(f"{berth.url}/#/tenants")
    dialog = page.get_by_role("dialog")
    press(page, "Edit limits of vision in default")
    fill(dialog, {"CPU": "plenty"})
    press(dialog, "Save")
    expect(dialog.get_by_label("CPU", exact=True)).to_have_attribute("aria-invalid", "true")

    on_next_change(page, lambda route: (set_quota(gpu=6, memory="2Gi"), route.fallback()))
    fill(dialog, {"CPU": "3", "GPU": ""})
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text(
        "Someone else has just set this to 6, and you to nothing"
    )
    press(dialog, "Save")
    expect(page.locator("main")).to_contain_text("0 of 3")
    tenant = berth.read("tenants/vision")
    assert (tenant["weight"], tenant["quotas"]) == (3, {"default": {"cpu": 3, "memory": 2 * GI}})


def test_a_token_is_issued_used_by_its_person_and_revoked(secured, page, phone):
    secured.node("a", cpu=4)
    secured.member("vision")
    for user in ("ada", "bob"):
        secured.reserve({"cpu": 1}, name=f"of-{user}", tenant="vision", user=user)
    secured.reserve({"cpu": 2}, name="theirs", duration="1h")
    harness.expect(secured.ask({"cpu": 1}, duration="1h", when_full="queue"), 202)
    page.goto(f"{secured.url}/#/tokens")
    page.get_by_label("Token").fill(ADMIN_TOKEN)
    button(page, "Sign in").dblclick()
    press(page, "Issue a token")
    fill(page.get_by_role("dialog"), {"Tenant": "vision", "User": "ada", "Expires in": "90d"})
    lose_the_next_reply(page)
    press(page, "Issue")
    expect(page.get_by_role("alert")).to_contain_text("No reply came")
    press(page, "Issue")
    token = page.locator(".secret").inner_text()
    press(page, "Close")
    assert len(secured.read("tokens", user="ada")["items"]) == 1
    expect(page.locator(".sidebar")).to_have_count(1)

    phone.goto(f"{secured.url}/#/reservations")
    sign_in(phone, token)
    expect(names_in(phone)).to_have_text(["of-bob", "of-ada"])
    expect(button(phone, "Release")).to_have_count(1)
    phone.get_by_label("Mine").check()
    expect(names_in(phone)).to_have_text(["of-ada"])
    phone.get_by_role("link", name="Overview").tap()
    expect(phone.locator("section", has_text="Queue")).to_contain_text("1 of other tenants")
    phone.goto(f"{secured.url}/#/fit?cpu=2")
    expect(phone.locator(".bench")).to_contain_text("Another tenant's reservation")

    button(page.locator("tr", has_text="ada"), "Revoke").click()
    press(page.get_by_role("dialog"), "Revoke")
    expect(phone.get_by_role("alert")).to_contain_text("revoked")


@pytest.mark.long
def test_a_viewer_only_looks_and_signing_out_clears_every_tab(secured, page):
    secured.node("a", cpu=8, gpu=1)
    secured.member("vision").reserve({"cpu": 1}, name="ours", start=at(60), duration=60)
    secured.reserve({"cpu": 1}, name="theirs")
    viewer = harness.expect(secured.post("/v1/tokens", json={"tenant": "vision", "role": "viewer"}), 201)
    page.goto(f"{secured.url}/#/reservations")
    sign_in(page, "not-a-token")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    sign_in(page, viewer["token"])
    expect(names_in(page)).to_have_text(["ours"])
    for route in ("reservations", "nodes", "nodes/a", "pools", "tenants"):
        page.goto(f"{secured.url}/#/{route}")
        expect(page.locator("h1")).to_have_text(re.compile(f"^{route.split('/')[-1]}$", re.IGNORECASE))
        expect(page.locator("main :is(.button, [type=checkbox])")).to_have_count(0)
    expect(page.get_by_role("link", name=re.compile("Will it fit|Tokens"))).to_have_count(0)

    other = page.context.new_page()
    other.goto(f"{secured.url}/#/reservations")
    sign_in(other, ADMIN_TOKEN)
    expect(names_in(other)).to_have_count(2)
    press(page, "Sign out")
    expect(other.get_by_role("alert")).to_have_text("You signed out in another tab.")
    expect(page.get_by_label("Token")).to_be_visible()


def test_usage_by_person_as_a_chart_a_table_and_a_file(berth, phone, clock):
    berth.node("a", gpu=8)
    for user, cards in (("ada", 3), ("bob", 1)):
        berth.reserve({"gpu": cards}, user=user, duration="30h")
    clock.go_to(40 * 3600)
    phone.goto(f"{berth.url}/#/usage?from=2027-03-01")
    press(phone, "Person")
    expect(phone.locator("tbody tr")).to_have_text(["ada90 h75%", "bob30 h25%"])
    phone.locator("berth-columns").tap(position={"x": 280, "y": 100})
    expect(phone.locator(".tooltip")).to_have_text("2 Mar: 24 hada 18 hbob 6 h")
    with phone.expect_download() as download:
        press(phone, "Download CSV")
    rows = [line.split(",") for line in download.value.path().read_text().splitlines()[1:]]
    assert [(row[2], float(row[-2])) for row in rows] == [("ada", 72), ("ada", 18), ("bob", 24), ("bob", 6)]


@pytest.mark.long
def test_usage_rolls_up_keeps_a_deleted_tenant_and_saves_what_is_shown(berth, page, clock):
    berth.node("a", cpu=8, memory="64Gi")
    for name, parent in (("physics", None), ("astro", "physics"), ("gone", None)):
        berth.put(f"/v1/tenants/{name}", json={"parent": parent}).raise_for_status()
    for tenant in ("astro", "gone"):
        berth.reserve({"cpu": 1, "memory": "2Gi"}, tenant=tenant, duration="3h")
    clock.go_to(4 * 3600)
    berth.delete("/v1/tenants/gone").raise_for_status()
    page.goto(f"{berth.url}/#/usage?resource=memory")
    rows = page.locator("tbody tr")
    expect(rows).to_have_text(
        [re.compile(f"^{name}.*6 GiB·h") for name in ("astro", "gone · deleted", "physics")]
    )
    colours = rows.locator(".dot").evaluate_all("dots => dots.map(dot => getComputedStyle(dot).background)")
    assert len(set(colours)) == 3

    fill(page, {"Tenant": "gone"})
    expect(rows).to_have_count(1)
    with page.expect_download() as download:
        press(page, "Download CSV")
    (line,) = download.value.path().read_text().splitlines()[1:]
    assert line.startswith("gone,") and line.endswith(",memory,6.000000,GiB h")
    page.get_by_label("From").fill("2027-04-01")
    expect(page.locator(".empty")).to_contain_text("the wrong way round")


@pytest.mark.long
def test_someone_who_is_no_admin_starts_at_their_own_work(secured, phone):
    secured.node("a", gpu=4)
    secured.put("/v1/tenants/vision", json={"budgets": {"default": {"gpu": 100}}}).raise_for_status()
    token = secured.post("/v1/tokens", json={"tenant": "vision", "role": "scheduler", "user": "ada"}).json()
    for user, cards, hours in (("ada", 1, "1h"), ("bob", 3, "2h")):
        secured.reserve({"gpu": cards}, name=f"of-{user}", tenant="vision", user=user, duration=hours)
    secured.ask({"gpu": 2}, name="next", tenant="vision", user="ada", duration="1h", when_full="queue")
    phone.goto(secured.url)
    sign_in(phone, token["token"])
    expect(names_in(phone)).to_have_text(["of-ada", "next"])
    expect(phone.locator("section", has_text="next")).to_contain_text(re.compile("No. 1 in the queue.*in 2h"))
    expect(phone.locator("main")).to_contain_text("93 h left of 100 h")
    complete(phone, "Extend", {}, "Extend")
    expect(phone.locator("main")).to_contain_text("92 h left of 100 h")
    phone.get_by_role("link", name="Fair share").tap()
    expect(phone.locator("section", has_text="Users").locator("strong")).to_have_text(["ada", "bob"])


@pytest.mark.long
def test_a_failed_sign_in_ends_no_other_tabs_and_an_expired_token_says_so(secured, page, clock):
    token = secured.post("/v1/tokens", json={"role": "viewer", "expires_in": "1h"}).json()["token"]
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(secured.url)
        tab.get_by_label("Stay signed in").check()
    sign_in(page, token)
    expect(page.get_by_role("heading", level=1)).to_have_text("My work")
    other.get_by_label("Token").fill("not-a-token")
    with other.expect_response(lambda reply: reply.status == 401):
        press(other, "Sign in")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("My work")
    other.close()  # or it might be the first to hear, and forget the token for both
    clock.go_to(2 * 3600)
    page.keyboard.type("gn")
    expect(page.get_by_role("alert")).to_contain_text("This token has expired")
