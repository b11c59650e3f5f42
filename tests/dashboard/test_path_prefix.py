"""The dashboard and /docs on PostgreSQL, behind a proxy with a path prefix, and across restarts."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.dashboard import proxy
from tests.dashboard.steps import complete, fill, names_in, press, sign_in
from tests.harness import ADMIN_TOKEN, Berth, at


@pytest.fixture
def database_url(cluster):
    return cluster.new_database()


def test_an_admin_goes_from_nothing_to_a_booking_and_carries_on_after_a_restart(secured, page):
    with proxy.serving(secured) as front:
        page.goto(f"{front.url}/")
        sign_in(page, ADMIN_TOKEN)
        expect(page.locator("pre")).to_contain_text(f"{front.url}/v1/nodes")
        press(page, "Import an inventory")
        inventory = {"name": "nodes.csv", "mimeType": "text/csv", "buffer": b"name,cpu,gpu\ngpu-01,8,4\n"}
        page.locator("input[type=file]").set_input_files(inventory)
        press(page.get_by_role("dialog"), "Import")
        expect(page.get_by_role("img", name="4 of 4 cards free")).to_be_visible()
        page.get_by_role("link", name="Will it fit?").click()
        fill(page, {"GPU": "2", "Name": "First"})
        press(page, "Book it")
        expect(page.get_by_role("heading", level=1)).to_have_text("First")

        secured.restart(60)
        secured.reserve({"gpu": 1}, name="second")
        complete(page, "Extend", {"Extend by": "2"}, "Extend")
        assert secured.read("reservations")["items"][0]["end"] == at(3 * 3600)
        page.get_by_role("link", name="Reservations").first.click()
        expect(page.locator(".connection")).to_have_text("Live")
        press(page, "End")
        expect(names_in(page)).to_have_text(["First", "second"])
        expect(page.get_by_role("link", name="API docs")).to_have_js_property("href", f"{front.url}/docs")
        page.close()


@pytest.mark.long
def test_live_means_live_on_a_ledger_that_was_replaced(berth, page, clock, tmp_path):
    with closing(Berth(f"sqlite:///{tmp_path / 'fresh.db'}", clock)) as fresh, proxy.serving(berth) as front:
        page.add_init_script("setInterval = () => {}")  # so that only an event can make it load again
        page.goto(f"{front.url}/#/nodes")
        expect(page.locator(".connection")).to_have_text("Live")
        nodes = [{"name": f"old-{number}", "capacity": {"cpu": 1}} for number in range(9)]
        berth.post("/v1/nodes", json={"nodes": nodes}).raise_for_status()
        expect(names_in(page)).to_have_count(9)

        front.berth = fresh
        berth.restart()
        expect(page.get_by_text("No nodes yet")).to_be_visible()
        fresh.node("new", cpu=1)
        expect(names_in(page)).to_have_text(["new"])
        page.close()


@pytest.mark.long
def test_the_docs_page_books_twice_and_lists_both_as_it_is_prefilled(berth, page):
    def execute(operation):
        page.goto(f"{front.url}/docs#/Reservations/{operation}")
        page.reload()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        return page.locator(".live-responses-table")

    berth.node("a", cpu=8, memory="64Gi")
    with proxy.serving(berth) as front:
        for _ in range(2):
            expect(execute("create_reservation")).to_contain_text('"state": "active"')
        ids = [booked["id"] for booked in berth.read("reservations")["items"]]
        assert len(ids) == 2
        expect(execute("list_reservations")).to_contain_text(re.compile(".*".join(ids), re.DOTALL))
        expect(page.locator(".request-url pre")).to_contain_text(f"{front.url}/v1/reservations")
