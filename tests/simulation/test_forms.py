"""The audit of ranges, alternatives, `near` and `every_node` can fail."""

import re

import pytest
from msgspec.structs import replace

from app.records.requests import Request
from app.records.reservations import Reservation
from app.scheduler.gang import domains
from app.service.reservations import every_node, flexible
from tests.simulation.driver import findings


def only_the_minimum_is_taken(monkeypatch):
    monkeypatch.setattr(flexible, "most_members", lambda _ledger, _gang, hold, *_: hold)


def the_window_is_not_lengthened(monkeypatch):
    monkeypatch.setattr(flexible, "free_until", lambda _ledger, hold, _: hold.window.end_ms)


def alternatives_are_tried_from_the_last(monkeypatch):
    choices = Request.choices
    monkeypatch.setattr(Request, "choices", lambda *arguments: choices(*arguments)[::-1])


def members_are_numbered_anew(monkeypatch):
    monkeypatch.setattr(
        Reservation, "numbered", lambda reservation, _: replace(reservation, member_numbers=())
    )


def near_is_ignored(monkeypatch):
    monkeypatch.setattr(domains, "nearest", lambda _group, _room, scores: scores < float("inf"))


def a_node_is_left_out(monkeypatch):
    on_each_node = every_node._on_each_node

    def on_fewer(*given):
        group = on_each_node(*given)
        return replace(group, count=max(group.count - 1, 1))

    monkeypatch.setattr(every_node, "_on_each_node", on_fewer)


@pytest.mark.long
@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (only_the_minimum_is_taken, "more members fit"),
        (the_window_is_not_lengthened, "a longer window fits"),
        (alternatives_are_tried_from_the_last, "an earlier alternative fits"),
        (members_are_numbered_anew, "promise moved|renumbered"),
        (near_is_ignored, "one rack has room"),
        (a_node_is_left_out, "not on every node"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, finding):
    plant(monkeypatch)
    assert any(re.search(finding, found) for found in findings(range(1, 12)))
