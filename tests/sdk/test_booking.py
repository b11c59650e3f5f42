"""`client.reserve`: waiting, renewing, releasing, and telling of a lost hold."""

import asyncio
import threading
from queue import SimpleQueue

import pytest

from berth import AsyncClient, Client, HoldLost
from tests.cli.faults import Proxy
from tests.harness import at
from tests.waiting import eventually


def test_it_waits_its_turn_is_renewed_and_is_released_whatever_happens(client, berth, clock):
    blocker = berth.reserve({"gpu": 2})
    booking = client.reserve(resources={"gpu": 1}, when_full="queue", ttl=4)
    assert booking.state == "queued"
    threading.Timer(0.1, berth.release, [blocker]).start()
    with pytest.raises(ZeroDivisionError), booking:
        assert (booking.state, booking.placements[0].node) == ("active", "a")
        clock.go_to(3)
        eventually(lambda: booking["expires_at"] == at(7))
        raise ZeroDivisionError
    assert booking.state == berth.now(booking)["state"] == "released"
    assert booking.loss is None


def test_a_request_that_expires_in_the_queue_never_enters(client, berth, clock):
    berth.reserve({"gpu": 2})
    booking = client.reserve(resources={"gpu": 1}, when_full="queue", queue_timeout=5)
    clock.go_to(6)
    with pytest.raises(HoldLost) as lost, booking:
        pytest.fail("the work ran")
    assert lost.value.state == "expired"


def test_a_lost_hold_is_told_by_callback_and_by_check(client, berth):
    losses = SimpleQueue()
    with client.reserve(resources={"cpu": 1}, ttl=4, on_lost=losses.put) as booking:
        booking.check()
        berth.release(booking)
        assert losses.get(timeout=30).state == "released"
        with pytest.raises(HoldLost, match="released"):
            booking.check()


def test_an_eviction_is_announced_while_the_room_is_still_held(client, berth, clock):
    client.pools.put("default", {"max_grace": "5m"})
    notices, losses = SimpleQueue(), SimpleQueue()
    callbacks = {"on_preempt": notices.put, "on_lost": losses.put}
    with client.reserve(resources={"gpu": 2}, preemptible=True, grace=50, ttl=4000, **callbacks) as booking:
        firm = client.reservations.create(resources={"gpu": 2}, when_full="preempt")
        assert notices.get(timeout=30) == booking.preempt_at == firm.start
        assert (booking["preempt_at"], booking.state, booking.loss) == (at(50), "active", None)
        assert [(each.id, each.node) for each in firm.evicts] == [(booking.id, "a")]
        clock.go_to(50)
        assert losses.get(timeout=30).state == "preempted"
    assert notices.empty()


def test_an_outage_of_a_whole_ttl_is_a_loss_if_that_was_asked_for(client, berth):
    losses = SimpleQueue()
    with (
        Proxy(berth) as proxy,
        Client(proxy.url, retry_for=0) as flaky,
        flaky.reserve(resources={"cpu": 1}, ttl=2, on_lost=losses.put, stop_when_unreachable=True),
    ):
        proxy.is_down = True
        assert "whole ttl" in str(losses.get(timeout=30))


def test_the_async_form_renews_tells_and_leaves_the_queue_when_cancelled(client, berth):
    async def hold(other, **callbacks):
        async with other.reserve(resources={"gpu": 2}, when_full="queue", ttl=4, **callbacks):
            await asyncio.Event().wait()

    async def state_of(other, state):
        while not (found := [each async for each in other.reservations.list(state=state)]):
            await asyncio.sleep(0.02)
        return found[0]

    async def use():
        async with AsyncClient(berth.url) as other, asyncio.timeout(60):
            holder = asyncio.create_task(hold(other, on_lost=lambda _: holder.cancel()))
            active = await state_of(other, "active")
            waiter = asyncio.create_task(hold(other))
            queued = await state_of(other, "queued")
            await asyncio.sleep(0.1)
            waiter.cancel()
            await asyncio.wait([waiter])
            assert berth.now(queued)["state"] == "released"
            berth.release(active)
            await asyncio.wait([holder])
            assert holder.cancelled()

    asyncio.run(use())
