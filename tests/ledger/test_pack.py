"""`pack` keeps GPU capacity usable for the work that its pool has seen."""

import random

import msgspec
import numpy as np
import pytest

from app.ledger.amounts import CARD
from app.ledger.fit import fits
from app.ledger.model import Window
from app.scheduler.scoring.workload import Workload
from tests.ledger.pools import NOW, Pool, demand
from tests.lengths import sized

LATER = Window(1_000, 2_000)
NOW_AND_LATER = pytest.mark.parametrize("window", [NOW, LATER])


@pytest.mark.parametrize("taught", [False, True])
def test_work_without_gpus_stays_off_gpu_nodes_until_it_must(taught):
    pool = Pool("pack", a_gpu={"cpu": 9, "gpu": 1}, large={"cpu": 16}, small={"cpu": 8})
    if taught:
        pool.teach((demand(cpu=1, gpu=1), 10))
    assert [pool.node_for(demand(cpu=8)) for _ in range(4)] == ["small", "large", "large", "a_gpu"]


@NOW_AND_LATER
@pytest.mark.parametrize(("common", "card"), [(0.4, 1), (0.5, 0)])
def test_a_share_leaves_alone_the_gap_that_common_work_fills(common, card, window):
    pool = Pool("pack", a={"gpu": 2})
    pool.book(demand(gpu=0.6), window)
    pool.book(demand(gpu=0.5), window)
    pool.teach((demand(gpu=common), 50), (demand(gpu=1 - common), 50), (demand(gpu=0.1), 1))
    assert pool.book(demand(gpu=0.1), window) == ("a", (card,))


@pytest.mark.parametrize(("common", "card"), [(8, 1), (10, 0)])
def test_gpu_memory_is_learned_as_a_share_of_each_size_of_card(common, card):
    pool = Pool("pack", a={"gpu": 2, "gpu_memory": "20Gi"}, b={"gpu": 2, "gpu_memory": "13Gi"})
    pool.book(demand(gpu_memory="12Gi", nodes=["a"]))
    pool.book(demand(gpu_memory="10Gi", nodes=["a"]))
    pool.teach((demand(gpu_memory=f"{common}Gi"), 50), (demand(gpu_memory=f"{20 - common}Gi"), 50))
    assert pool.book(demand(gpu_memory="2Gi", nodes=["a"])) == ("a", (card,))


@NOW_AND_LATER
@pytest.mark.parametrize("resource", ["cpu", "nics"])
def test_other_work_does_not_take_what_free_cards_need(resource, window):
    pool = Pool("pack", roomy={resource: 64, "gpu": 2}, tight={resource: 16, "gpu": 2})
    pool.teach((demand(gpu=1, **{resource: 8}), 10))
    assert pool.node_for(demand(**{resource: 16}), window) == "roomy"


def test_other_work_does_not_take_the_bandwidth_that_free_cards_need():
    bus = {"membw_read": "100G", "membw_write": "100G"}
    pool = Pool("pack", roomy={"gpu": 2} | bus, tight={"gpu": 2} | bus)
    pool.book(demand(membw_write="60G", nodes=["tight"]))
    pool.teach((demand(gpu=1, membw_read="20G"), 10))
    assert pool.node_for(demand(membw_read="30G")) == "roomy"


def test_the_mix_is_read_through_the_pool_s_quantum():
    pool = Pool("pack", {"cpu": 8}, roomy={"cpu": 64, "gpu": 2}, tight={"cpu": 16, "gpu": 2})
    pool.teach((demand(gpu=1, cpu=1), 10))
    assert pool.node_for(demand(cpu=1)) == "roomy"


def test_a_single_card_does_not_break_a_set_that_larger_work_needs():
    pool = Pool("pack", four={"gpu": 4}, five={"gpu": 5})
    pool.teach((demand(gpu=4), 10), (demand(gpu=1), 10))
    assert pool.node_for(demand(gpu=1)) == "five"


@pytest.mark.parametrize(("wanted", "node"), [("T4", "b"), ("A10", "a")])
def test_work_that_takes_any_model_leaves_the_one_in_demand(wanted, node):
    pool = Pool("pack", a={"gpu": 2, "model": "T4"}, b={"gpu": 2, "model": "A10"})
    pool.teach((demand({"model": [wanted]}, gpu=1), 10))
    assert pool.node_for(demand(gpu=1)) == node


def test_scarcity_follows_the_fleet_as_nodes_arrive():
    pool = Pool("pack", a={"gpu": 4, "model": "T4"}, b={"gpu": 4, "model": "A10"})
    pool.teach((demand({"model": ["T4"]}, gpu=1), 20), (demand({"model": ["A10"]}, gpu=1), 10))
    assert pool.node_for(demand(gpu=1)) == "b"
    for name in "cdef":
        pool.add(name, "T4", gpu=4)
    assert pool.node_for(demand(gpu=1)) == "a"


def test_a_mix_that_no_node_can_serve_does_no_harm():
    pool = Pool("pack", a={"cpu": 4, "gpu": 1})
    pool.teach((demand(gpu=8), 1), (demand(gpu=1, fpga=1), 1), (demand(gpu_memory="1Ti"), 1))
    assert [pool.book(demand(cpu=1, gpu=0.5)) for _ in range(3)] == [("a", (0,)), ("a", (0,)), None]


def mixed_pool(strategy, nodes):
    pool = Pool(strategy)
    for number in range(nodes):
        cards, cores, size = [(8, 96, "80Gi"), (2, 104, "16Gi"), (2, 16, "24Gi")][number % 3]
        pool.add(f"n{number:03}", f"m{number % 3}", cpu=cores, gpu=cards, gpu_memory=size)
    return pool


def mixed_work(seed, count):
    rng = random.Random(seed)
    asks = [{}, {"gpu_memory": "7Gi"}, *({"gpu": gpu} for gpu in (0.001, 0.25, 1 / 3, 0.6, 0.8, 1, 1, 1, 2))]
    selectors = [None] * 9 + [{"model": ["m1"]}]
    return [
        demand(rng.choice(selectors), cpu=rng.choice([2, 4, 12, 20]), **rng.choice(asks))
        for _ in range(count)
    ]


def fill(pool, work):
    """Book and learn, checking that only what fits nowhere is refused. Returns the cards granted."""
    ledger = pool.ledger
    for wanted in work:
        room = ledger.headroom(ledger.fleet.index.eligible(wanted), NOW)
        assert fits(room, ledger.footprint(wanted)).any() == (pool.book(wanted) is not None)
        pool.teach((wanted, 1))
    return sum(hold.total().get("gpu", 0) for hold in ledger.holds.values()) / CARD


@pytest.mark.parametrize("seed", range(sized(1, 3)))
def test_it_refuses_nothing_that_fits_and_allocates_more_than_best_fit(seed):
    work = mixed_work(seed, 500)
    assert fill(mixed_pool("pack", 60), work) > fill(mixed_pool("best_fit", 60), work)


def test_a_node_scores_the_same_alone_and_among_hundreds():
    pool = mixed_pool("pack", 330)
    fill(pool, mixed_work(0, 400))
    ledger = pool.ledger
    room = ledger.headroom(ledger.fleet.index.order, NOW)
    for wanted in (demand(cpu=4), demand(gpu=0.25), demand(cpu=2, gpu=1), demand(gpu_memory="7Gi")):
        footprint = ledger.footprint(wanted)
        alone = [ledger.strategy.rank(room.only(np.array([at])), footprint)[0] for at in range(330)]
        assert ledger.strategy.rank(room, footprint).tolist() == alone


def test_a_restarted_pool_places_as_one_that_kept_running():
    running, restarted = mixed_pool("pack", 60), mixed_pool("pack", 60)
    fill(running, mixed_work(0, 150))
    for owner, hold in running.ledger.holds.items():
        restarted.ledger.put(owner, hold)
    restarted.workload = msgspec.json.decode(msgspec.json.encode(running.workload), type=Workload)
    restarted.ledger.learn(restarted.workload)
    for pool in (running, restarted):
        fill(pool, mixed_work(1, 150))
    assert restarted.ledger.holds == running.ledger.holds
