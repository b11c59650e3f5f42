"""Looking after nodes and pools."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import button, complete, drop, fill, names_in, press
from tests.harness import at
from tests.steps import node_states


def test_a_rack_is_drained_after_a_preview_and_some_of_it_returned(berth, page):
    for name in ("big-39", "big-4"):
        berth.node(name, {"rack": "r1"}, cpu=4)
    berth.reserve({"cpu": 1}, name="running")
    movable = berth.reserve({"cpu": 1}, name="movable", start=at(600), duration=60)
    berth.reserve({"cpu": 1}, name="pinned", start=at(600), duration=60, selector={"rack": "r1"})
    berth.node("other", {"rack": "r10"}, cpu=4)
    page.goto(f"{berth.url}/#/nodes?search=rack=r1")
    dialog = page.get_by_role("dialog")
    expect(names_in(page)).to_have_text(["big-4", "big-39"])

    page.get_by_label("Select all 2").check()
    button(page.get_by_role("group", name="Selected nodes"), "Drain").dblclick()
    fates = [re.compile(text) for text in ("pinned.*no room", "movable.*moves", "running.*active")]
    expect(dialog.get_by_role("listitem")).to_have_text(fates)
    berth.reserve({"cpu": 1}, name="latecomer", start=at(600), duration=60, nodes=["big-4"])
    press(dialog, "Drain")
    expect(dialog).to_contain_text(re.compile("The answer has changed.*latecomer"))
    assert set(node_states(berth).values()) == {"ready"}
    press(dialog, "Drain")
    expect(page.locator("tbody .badge")).to_have_text(["draining"] * 2)
    assert berth.now(movable)["placements"][0]["node"] == "other"

    page.get_by_role("searchbox").fill("")
    page.get_by_label("Select big-39").uncheck()
    page.get_by_label("Select other").check()
    press(page.get_by_role("group", name="Selected nodes"), "Return to service")
    press(dialog, "Return to service")
    expect(dialog).to_have_count(0)
    assert node_states(berth) == {"big-39": "draining", "big-4": "ready", "other": "ready"}


@pytest.mark.long
def test_maintenance_lists_all_that_is_in_its_way_and_takes_the_first_free_window(berth, page):
    for name in "ab":
        berth.node(name, cpu=16)
    requests = [{"resources": {"cpu": 1}, "duration": "3h"}] * 25
    berth.post("/v1/reservations/batch", json={"requests": requests}).raise_for_status()
    page.goto(f"{berth.url}/#/nodes")
    dialog = page.get_by_role("dialog")
    page.get_by_label("Select all 2").check()
    press(page, "Book maintenance")
    expect(dialog.get_by_role("listitem")).to_have_count(25)
    expect(dialog.get_by_role("alert")).to_contain_text("Other work has these nodes then.")
    fill(dialog, {"Name": "firmware"})
    dialog.get_by_role("link").first.click()
    expect(dialog).to_have_count(0)
    page.go_back()
    expect(dialog.get_by_label("Name")).to_have_value("firmware")
    fill(dialog, {"If work is in the way": "Book the first free window"})
    expect(dialog).to_contain_text(re.compile(r"2 nodes: Mon,? 1 Mar, 12:00 GMT\+9, for 2h"))
    press(dialog, "Book it")
    expect(page.get_by_role("heading", level=1)).to_have_text("firmware")
    (booked,) = berth.read("reservations", name="firmware")["items"]
    assert (booked["start"], [one["node"] for one in booked["placements"]]) == (at(3 * 3600), ["a", "b"])


@pytest.mark.long
def test_a_node_shows_its_cards_its_holders_and_what_its_loss_did(berth, page):
    cards = [{"island": f"nv{card // 2}", "model": "A100"} for card in range(4)]
    berth.put("/v1/nodes/a", json={"capacity": {"cpu": 8}, "gpus": cards}).raise_for_status()
    berth.reserve({"gpu": 0.5}, name="notebook")
    berth.reserve({"cpu": 1}, name="tomorrow", start=at(86_400), duration=60)
    tasks = [{"id": "fit"}, {"id": "plot", "needs": ["fit"]}]
    defaults = {"resources": {"cpu": 3}, "duration": "1h", "retry": {"max_retries": 1}}
    dag = berth.post("/v1/dags", json={"name": "etl", "tasks": tasks, "defaults": defaults}).json()
    berth.post(f"/v1/dags/{dag['id']}/tasks/fit/report", json={"status": "started"}).raise_for_status()
    page.goto(f"{berth.url}/#/nodes/a")
    expect(page.locator(".gpus")).to_have_count(2)
    expect(page.locator(".gpu", has_text="notebook")).to_contain_text("50%")
    expect(names_in(page)).to_have_text(
        [re.compile(text) for text in ("etl . fit", "notebook", "plot", "tomorrow")]
    )
    complete(page, "Take out card 3", {"Reason": "ECC errors"}, "Take out")
    expect(page.locator(".gpu").last).to_contain_text(re.compile("unusable.*ECC errors"))
    expect(page.locator("section", has_text="History")).to_contain_text("GPU 3 unusable")

    berth.node("b", cpu=8)
    berth.patch("/v1/nodes/a", json={"state": "down"}).raise_for_status()
    loss = page.locator("section", has_text="What its loss did")
    expect(loss).to_contain_text(
        re.compile("notebook.*still lacks room.*tomorrow.*moved.*recovered.*fit.*was retried")
    )
    expect(page.locator("main")).not_to_contain_text("free")
    loss.get_by_role("link", name="tomorrow").click()
    expect(page.locator("section", has_text="History")).to_contain_text("because of a")
    page.go_back()
    loss.get_by_role("link", name="notebook").click()
    expect(page.locator(".notice")).to_contain_text("Its members on a are lost")
    complete(page, "Release", {}, "Release")
    page.go_back()
    expect(loss.get_by_role("listitem").first).to_have_text(re.compile("notebook.*lost its room.*released"))


@pytest.mark.long
def test_an_inventory_is_dropped_and_a_pools_policy_set(berth, page):
    berth.node("old", cpu=4)
    page.goto(f"{berth.url}/#/pools")
    page.locator("nav").get_by_role("link", name="Nodes").click()
    dialog = page.get_by_role("dialog")
    drop(page.locator("tbody"), "NodeName=n[1-3] CPUs=8 RealMemory=64000\n")
    fill(dialog, {"Nodes that the file lacks": "Drain them"})
    expect(dialog.locator(".facts")).to_have_text(
        "New3 nodes: n1, n2, n3Not in the file1 node: oldTo be drained1 node: old"
    )
    press(dialog, "Import")
    expect(page.locator(".toasts")).to_have_text("Imported: 3 new nodes, 0 changed nodes, 1 node drained.")
    expect(page.locator("tbody .badge")).to_have_text(["ready"] * 3 + ["draining"])

    button(page, "Drain").first.click()
    expect(dialog).to_have_count(1)
    page.go_back()
    expect(dialog).to_have_count(0)

    policy = {"Longest duration": "3d", "Queue order": "Smallest first", "Patience": "24h"}
    policy |= {"Half-life": "2d", "Charge by": "cpu=0.5"}
    complete(page, "Edit policy of default", policy, "Save")
    complete(page, "Add a pool", {"Name": "batch", "Shared resources": "license=2"}, "Add")
    batch, default = berth.read("pools")["items"]
    queue = {"order": "smallest", "patience": 86_400, "half_life": 172_800, "weights": {"cpu": 0.5}}
    assert (default["max_duration"], default["queue"]) == (259_200, queue)
    assert batch["shared"] == {"license": 2}


@pytest.mark.long
def test_only_the_nodes_in_sight_are_drained_and_one_that_is_down_stays_down(berth, page):
    for name, rack in (("dead", "r1"), ("well", "r1"), ("hidden", "r2")):
        berth.node(name, {"rack": rack}, cpu=4)
    berth.patch("/v1/nodes/dead", json={"state": "down"}).raise_for_status()
    page.goto(f"{berth.url}/#/nodes")
    dialog, selection = page.get_by_role("dialog"), page.get_by_role("group", name="Selected nodes")
    page.get_by_label("Select all 3").check()
    page.get_by_role("searchbox").fill("rack=r1")
    for action, state in (("Drain", "draining"), ("Return to service", "ready")):
        press(selection, action)
        expect(dialog).to_contain_text(re.compile("1 node: well.*'dead' is down, and stays down"))
        press(dialog, action)
        expect(page.locator("tbody .badge")).to_have_text(["down", state])
        assert node_states(berth) == {"dead": "down", "well": state, "hidden": "ready"}


@pytest.mark.long
def test_taking_out_a_card_tells_who_takes_another_and_a_held_faulty_card_shows(berth, page):
    berth.node("a", gpu=2)
    running = berth.reserve({"gpu": 1}, name="running", duration="1h")
    (card,) = running["placements"][0]["gpu_indexes"]
    later = berth.reserve({"gpu": 1}, name="later", start=at(7200), duration="1h")
    assert later["placements"][0]["gpu_indexes"] == [card]
    page.goto(f"{berth.url}/#/nodes/a")
    dialog = page.get_by_role("dialog")
    press(page, f"Take out card {card}")
    expect(dialog.locator(".answer p")).to_contain_text("1 booking would stay, on other cards.")
    expect(dialog).not_to_contain_text("other nodes")
    press(dialog, "Take out")
    expect(page.locator(".gpu.unusable")).to_contain_text(re.compile("unusable100%.*running"))
    expect(page.locator(".meter")).to_contain_text("50%")
