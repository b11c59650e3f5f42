"""The committed records agree with each other, with what was asked, and with the time."""

from collections import Counter, defaultdict

from tests.simulation.auditor import cards
from tests.simulation.auditor.capacity import MILLIONTHS, has_started, held_window, holds
from tests.simulation.auditor.fitting import belongs


def check_commit(books):
    """What is cheap enough to check after every batch."""
    head, before = books.head, books.previous_head
    assert head.time_ms >= before.time_ms and head.paused_ms >= before.paused_ms, "time ran backwards"
    cursors = [event.cursor for event in books.events]
    assert cursors == list(range(before.last_event + 1, head.last_event + 1)), "events have a gap"
    for kind, _, new in books.changes.values():
        if kind == "reservation" and holds(new) and not (new.degraded and new.state == "scheduled"):
            for group in new.request.gang.groups:
                members = [placement for placement in new.placements if placement.group == group.name]
                _check_grants(new, members, group.demand, group.count)
                nodes = {member.node for member in members}
                assert group.same != "node" or len(nodes) == 1, f"split up: {new}"
                assert group.apart != "node" or len(nodes) == group.count, f"not apart: {new}"
        elif kind == "task" and holds(new):
            _check_grants(new, new.placements, new.spec.demand, new.spec.count)
    for kind, old, new in (*books.changes.values(), *books.changes_inside.values()):
        if kind in ("reservation", "task") and holds(new) and has_started(new):
            _check_start(books, old, new)
    have_nodes_changed = books.nodes != books.previous_nodes
    for booking in filter(holds, (*books.live["reservation"].values(), *books.live["task"].values())):
        if have_nodes_changed or booking.owner in books.changes:
            _check_nodes(books, booking)
        if booking.KIND == "reservation":
            _check_timing(booking, head.time_ms)


def check_totals(books):
    _check_meters(books)
    _check_banks(books)


def check_empty(books):
    for kind in ("reservation", "dag", "task", "bank", "slice", "series"):
        assert not books.live[kind], f"leaked: {books.live[kind]}"
    assert not any(books.inside.values()), f"leaked: {books.inside}"
    _check_meters(books)


def _check_grants(booking, members, demand, count):
    assert len(members) == count, f"not whole: {booking}"
    for member in members:
        granted = member.granted
        assert not demand.nodes or member.node in demand.nodes, f"on a node not asked for: {booking}"
        assert len(set(member.cards)) == -(-granted.get("gpu", 0) // MILLIONTHS), f"wrong cards: {booking}"
        enough = member.exclusive or all(granted.get(name, 0) >= units for name, units in demand.resources)
        assert enough and member.exclusive == demand.exclusive, f"granted less than asked: {booking}"


def _is_maintenance(booking, placement):
    groups = booking.request.gang.groups if booking.KIND == "reservation" else ()
    return any(group.demand.every_node for group in groups if group.name == placement.group)


def _check_start(books, old, new):
    """Nothing starts on a closed node, even while that node's bookings are still answering in turns."""
    if (old and has_started(old)) or books.is_observed(new):
        return
    changed = {event.subject for event in books.events if event.type.startswith("node.")}
    for member in (one for one in new.placements if not _is_maintenance(new, one)):
        state = books.nodes[member.node].state
        assert state == "ready" or member.node in changed, f"started on a node that is {state}: {new}"


def check_node_state(booking, placement, node):
    if node.relocating:
        return
    if _is_maintenance(booking, placement):
        assert not placement.lost, f"maintenance has lost a node: {booking}"
    elif has_started(booking):
        assert placement.lost == node.lost, f"wrong about a {node.state} node: {booking}"
    else:
        assert node.state == "ready", f"due to start on a node that is {node.state}: {booking}"


def _check_nodes(books, booking):
    for placement in booking.placements:
        node = books.nodes.get(placement.node)
        assert node and node.pool == booking.pool, f"on a node that its pool lacks: {booking}"
        check_node_state(booking, placement, node)
    is_placed_to_start = not has_started(booking) and books.has_answered(booking)
    if booking.KIND == "reservation" and is_placed_to_start:
        demands = {group.name: group.demand for group in booking.request.gang.groups}
        for member in booking.placements:
            assert belongs(demands[member.group], member.node, books), f"where it does not belong: {booking}"
    if is_placed_to_start:
        demands = {group.name: group.demand for group in booking.gang.groups}
        for member in (one for one in booking.placements if not _is_maintenance(booking, one)):
            flaw = cards.flaw(books.nodes[member.node], demands[member.group], member)
            assert not flaw, f"due to start on {flaw}: {booking}"


def _check_timing(booking, now_ms):
    start_ms, end_ms = held_window(booking)
    assert now_ms < end_ms, f"outlived its window: {booking}"
    assert booking.degraded or has_started(booking) == (start_ms <= now_ms), f"mistimed: {booking}"


def _check_meters(books):
    in_use = defaultdict(Counter)
    for booking in (*books.live["reservation"].values(), *books.live["task"].values()):
        if holds(booking) and (booking.begun if booking.KIND == "task" else booking.state == "active"):
            for placement in booking.placements:
                in_use[booking.tenant, booking.pool, booking.user].update(cards.charged(placement))
    metered = defaultdict(Counter)
    for meter in books.live["meter"].values():
        metered[meter.tenant, meter.pool, meter.user].update(meter.level)
    for account in in_use.keys() | metered.keys():
        assert metered[account] == in_use[account], f"the meter of {account} is off"


def _check_banks(books):
    slices, blocks = books.live["slice"].values(), books.live["reservation"]
    assert len({(held.block, held.index) for held in slices}) == len(slices), "a slice has two holders"
    for held in slices:
        assert held.block in blocks, f"its block is gone: {held}"
        granted = blocks[held.block].placements[0].granted
        size = books.live["bank"][held.bank].slice
        assert all((held.index + 1) * size[name] <= granted[name] for name in size), f"overbooked: {held}"
    assert {block.bank for block in blocks.values()} <= {None, *books.live["bank"]}, "leaked: a block"
