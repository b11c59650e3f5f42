"""Which node and card each strategy prefers."""

import pytest

from tests.ledger.pools import Pool, demand


@pytest.mark.parametrize("strategy", ["pack", "best_fit", "spread", "balanced"])
def test_a_tie_goes_to_the_name_that_sorts_first(strategy):
    pool = Pool(strategy, **{name: {"cpu": 7, "memory": "13Gi", "gpu": 3} for name in "cab"})
    assert pool.node_for(demand(cpu=1, memory="1Gi", gpu=0.3)) == "a"


@pytest.mark.parametrize(("strategy", "node"), [("best_fit", "small"), ("spread", "large")])
def test_best_fit_takes_the_tightest_node_and_spread_the_emptiest(strategy, node):
    pool = Pool(strategy, large={"cpu": 64}, small={"cpu": 8}, tiny={"cpu": 2})
    assert pool.node_for(demand(cpu=4)) == node


@pytest.mark.parametrize(("strategy", "card"), [("best_fit", 1), ("spread", 2)])
def test_best_fit_takes_the_tightest_card_and_spread_the_emptiest(strategy, card):
    pool = Pool(strategy, a={"gpu": 3})
    assert [pool.book(demand(gpu=share))[1] for share in (0.6, 0.7, 0.2)] == [(0,), (1,), (card,)]


def test_best_fit_counts_what_gpu_memory_takes_of_each_size_of_card():
    pool = Pool("best_fit", large={"gpu": 1, "gpu_memory": "80Gi"}, small={"gpu": 1, "gpu_memory": "16Gi"})
    assert pool.node_for(demand(gpu_memory="12Gi")) == "small"


@pytest.mark.parametrize(("strategy", "node"), [("best_fit", "slow"), ("spread", "fast")])
def test_bandwidth_counts_as_a_share_of_each_node_s_own_bus(strategy, node):
    fast, slow = {"membw_read": "150G", "membw_write": "150G"}, {"membw_read": "40G", "membw_write": "10G"}
    pool = Pool(strategy, fast=fast, slow=slow)
    assert pool.node_for(demand(membw_read="10G", membw_write="5G")) == node


@pytest.mark.parametrize(("strategy", "node"), [("spread", "lopsided"), ("balanced", "even")])
def test_balanced_gives_up_a_little_room_for_even_use(strategy, node):
    pool = Pool(strategy, even={"cpu": 10, "memory": "10Gi"}, lopsided={"cpu": 6, "memory": "50Gi"})
    assert pool.node_for(demand(cpu=5, memory="5Gi")) == node
