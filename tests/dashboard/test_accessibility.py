"""Every page by axe-core and on a phone, and the way by keyboard."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from examples.lively import populate
from tests.dashboard.steps import button, press, sign_in
from tests.dashboard.test_looking import SECTIONS
from tests.harness import ADMIN_TOKEN

AXE = Path(__file__).parents[2] / "build/axe/node_modules/axe-core/axe.min.js"
_SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""
_OVERFLOWING = """() => [...document.querySelectorAll("html, dialog, .scroller")]
  .filter((element) => element.scrollWidth > element.clientWidth + 1)
  .map((element) => `overflows: ${element.tagName}`)"""
_GO = """(route) => new Promise((resolve) => {
  addEventListener("hashchange", resolve, { once: true });
  location.hash = `#/${route}`;
})"""
DIALOGS = {
    "nodes/a100-03": ("Drain", "Book maintenance"),
    "tenants": ("Settings of speech", "Edit limits of speech in training"),
    "pools": ("Edit policy of training",),
    "tokens": ("Issue a token",),
}


@pytest.mark.skipif(not AXE.exists(), reason="run `make axe` first")
@pytest.mark.long
def test_no_page_has_a_serious_finding_or_overflows_a_phone(secured, new_page):
    def check(page, place):
        expect(page.locator("main[aria-busy=true], dialog .answer[aria-busy=true]")).to_have_count(0)
        expect(page.get_by_text("Checking…")).to_have_count(0)
        findings.extend(f"{place}: {one}" for one in page.evaluate(_SERIOUS) + page.evaluate(_OVERFLOWING))

    def visit(page, route):
        page.evaluate(_GO, route)
        expect(page.locator("main[aria-busy=false] h1")).to_be_visible()
        check(page, route)

    def signed_in(token, **options):
        page = new_page(**options)
        page.add_init_script(path=AXE)
        page.goto(secured.url)
        page.get_by_label("Token").wait_for()
        check(page, "signing in")
        sign_in(page, token)
        page.locator("nav").wait_for()
        return page

    populate(secured)
    long = secured.reserve({"cpu": 1}, pool="batch", name="a-very-long-name_" * 8, labels={"k": "v" * 200})
    ids = {kind: secured.read(kind)["items"][0]["id"] for kind in ("dags", "series")} | {
        "reservations": long["id"]
    }
    findings = []
    phone = signed_in(ADMIN_TOKEN, viewport={"width": 360, "height": 740})
    for route in (*SECTIONS[1:], "overview", "nodes/a100-03", "banks/notebooks", *map("/".join, ids.items())):
        visit(phone, route)
        for opener in DIALOGS.get(route, ()):
            press(phone, opener)
            check(phone, opener)
            press(phone, "Back")
    person = secured.post("/v1/tokens", json={"tenant": "vision", "role": "scheduler", "user": "ines"}).json()
    dark = signed_in(person["token"], color_scheme="dark")
    for route in ("overview", "mine", "fit?gpu=8&count=9"):
        visit(dark, route)
    assert not findings, "\n".join(findings)


def test_a_node_is_drained_by_keys_and_the_focus_keeps_its_place(berth, page):
    nodes = [{"name": f"n{number}", "capacity": {"cpu": 4}} for number in range(40)]
    berth.post("/v1/nodes", json={"nodes": nodes}).raise_for_status()
    page.goto(berth.url)
    expect(page.locator(".tile[tabindex='0']")).to_have_count(1)
    page.keyboard.type("gn")
    page.locator("tbody").wait_for()
    for key in ("/", "ArrowDown", "ArrowDown", "a", "Enter"):
        page.keyboard.press(key)
    dialog, row = page.get_by_role("dialog", name="Drain n1?"), page.locator("tbody tr").nth(1)
    expect(button(dialog, "Drain")).to_be_enabled()
    button(dialog, "Drain").press("Enter")
    expect(button(row, "Return to service")).to_be_focused()
    berth.delete("/v1/nodes/n1").raise_for_status()
    expect(page.get_by_label("Select n2", exact=True)).to_be_focused()
