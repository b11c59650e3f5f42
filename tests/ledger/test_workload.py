"""The histogram stays small, follows the work, and publishes only when there is news."""

import random

import msgspec
import pytest

from app.ledger.amounts import CARD
from app.ledger.model import Demand, Group
from app.scheduler.scoring.workload import Workload

HALF = Demand.of({"gpu": CARD // 2, "cpu": 4_096})
WHOLE = Demand.of({"gpu": CARD, "cpu": 8_192})


def after(demands, workload=None):
    workload = workload or Workload()
    for demand in demands:
        workload = workload.seeing([Group(demand)])
    return workload


def part_of_mix(workload, shape):
    return dict(workload.published()).get(shape, 0) / sum(workload.mix)


@pytest.mark.parametrize("seen", [[], [HALF]])
def test_work_without_gpus_teaches_nothing(seen):
    workload = after(seen)
    assert workload.seeing([Group(Demand.of({"cpu": 1_000}))]) is workload


@pytest.mark.parametrize("demand", [HALF, Demand.of({"gpu_memory": 10_000_000_001})])
def test_the_first_gpu_request_is_published_at_once(demand):
    assert part_of_mix(after([demand]), demand) == 1


def test_every_member_of_a_gang_counts():
    assert part_of_mix(Workload().seeing([Group(HALF, 3), Group(WHOLE, 1)]), HALF) == 0.75


def test_requests_that_differ_slightly_or_only_in_node_names_are_one_shape():
    demands = [Demand.of({"gpu": CARD, "cpu": 8_192 + step}, nodes=[f"n{step}"]) for step in range(50)]
    assert after(demands).shapes == (WHOLE,)


def test_a_steady_workload_stops_changing_the_mix():
    rng = random.Random(0)
    shapes = [Demand.of({"gpu": share * 10_000}) for share in range(1, 21)]
    settled = after(rng.choices(shapes, k=3_000))
    assert after(rng.choices(shapes, k=10_000), settled).published() == settled.published()


def test_the_mix_follows_a_change_even_after_a_long_and_varied_past():
    past = after(Demand.of({"gpu": 1 + step % 500}) for step in range(20_000))
    assert part_of_mix(after([WHOLE] * 10_000, past), WHOLE) > 0.8


def test_it_stays_small_whatever_is_asked():
    def bulky(step):
        names = [f"{step}-{number}" for number in range(step % 120)]
        return Demand.of({"gpu": 1 + step} | dict.fromkeys(names, 1), {"host": names}, nodes=names)

    workload = Workload()
    for step in range(2_000):
        workload = after([bulky(step)], workload)
        assert len(workload.shapes) <= 192
    assert max(len(msgspec.json.encode(shape)) for shape in workload.shapes) <= 512


def test_a_stored_workload_goes_on_as_if_it_had_never_left():
    rng = random.Random(1)
    shapes = [HALF, WHOLE, Demand.of({"gpu": 2 * CARD}, {"model": ["A100", "H100"]})]
    workload, later = after(rng.choices(shapes, k=100)), rng.choices(shapes[1:], k=600)
    restored = msgspec.json.decode(msgspec.json.encode(workload), type=Workload)
    assert after(later, restored) == after(later, workload)
