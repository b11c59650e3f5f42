import pytest

from app.graph.tags import apply_tags
from app.ledger.amounts import CARD
from app.ledger.model import Demand, Toleration


@pytest.mark.parametrize(
    ("resources", "tags", "expected"),
    [
        ({}, ["gpu", "gpu:4"], Demand.of({"gpu": 4 * CARD})),
        ({"gpu": 2 * CARD}, ["gpu:4"], Demand.of({"gpu": 2 * CARD})),
        ({"gpu_memory": 2**30}, ["gpu"], Demand.of({"gpu_memory": 2**30})),
        ({}, ["gpu:0"], Demand(on_gpu_node=True)),
        ({}, ["accelerator:gpu"], Demand.of({"gpu": CARD})),
        ({}, ["accelerator: tpu ", "gpu:2"], Demand.of({"gpu": 2 * CARD}, {"accelerator": ["tpu"]})),
        ({}, ["gpu:2", "accelerator:tpu"], Demand.of({"gpu": 2 * CARD})),
        ({}, ["gpu:4294967295"], Demand.of({"gpu": (2**32 - 1) * CARD})),
        ({}, ["gpu:x", "accelerator:", "gpu:4294967296", "gpu:٤", "gpu:" + "9" * 5000], Demand()),
    ],
)
def test_tags_give_gpus_and_an_accelerator(resources, tags, expected):
    assert apply_tags(Demand.of(resources), tags) == expected


def test_an_accelerator_narrows_the_selector_and_keeps_the_rest():
    demand = Demand.of({"cpu": 1}, {"accelerator": ["tpu", "fpga"], "rack": ["r1"]}, [Toleration("team")])
    narrowed = Demand.of({"cpu": 1}, {"accelerator": ["tpu"], "rack": ["r1"]}, [Toleration("team")])
    assert apply_tags(demand, ["accelerator:tpu"]) == narrowed


def test_an_accelerator_that_the_selector_rules_out_is_refused():
    with pytest.raises(ValueError, match="'tpu'"):
        apply_tags(Demand.of({}, {"accelerator": ["fpga"]}), ["accelerator:tpu"])
