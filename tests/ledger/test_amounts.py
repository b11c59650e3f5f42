from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.ledger.amounts import BUILT_IN, CARD, check_capacity, check_request, parse_amount, to_number, to_text
from tests.lengths import sized

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=sized(60, 300))
RESOURCES = st.sampled_from([*BUILT_IN, "fpga"])
ROLES = st.sampled_from(["request", "capacity", "limit"])
QUANTITIES = st.builds(
    "{}{}".format, st.text("0123456789.,eE+-", max_size=8), st.text("kKmMGTPEiBb/s n", max_size=3)
)


@pytest.mark.parametrize(
    ("resource", "value", "units"),
    [
        ("cpu", "500m", 500),
        ("cpu", 0.1, 100),
        ("cpu", ".5", 500),
        ("cpu", "1.", 1000),
        ("memory", "16Gi", 16 * 2**30),
        ("memory", "16GiB", 16 * 2**30),
        ("memory", " 16 GB ", 16 * 10**9),
        ("memory", "2097152000m", 2 * 2**20),
        ("gpu", "0.5", CARD // 2),
        ("membw_read", "40G", 40_000),
        ("membw_read", "40 GB/s", 40_000),
        ("fpga", "1E3", 1000),
    ],
)
def test_amounts_are_read_exactly(resource, value, units):
    assert parse_amount(resource, value, "request") == units


def test_requests_round_up_and_capacity_rounds_down():
    assert parse_amount("cpu", "1500u", "request") == 2
    assert parse_amount("cpu", "1500u", "capacity") == 1


@pytest.mark.parametrize(
    ("resource", "value", "advice"),
    [
        ("memory", "16g", "16G .* or 16Gi"),
        ("cpu", "1,500", "1500 or 1.500"),
        ("memory", 4096, "4096Mi"),
        ("memory", "400m", "400Mi"),
        ("memory", "1M", "under 1Mi$"),
        ("gpu", 1.5, "whole cards"),
        ("cpu", -1, "negative"),
        ("cpu", float("nan"), "finite"),
        ("cpu", True, "give a number"),
        ("fpga", "1E", "largest"),
        ("fpga", 2**53 + 1, "largest"),
        ("gpu_memory", "2Ti", "largest"),
        ("CPU", 1, "'cpu'"),
        ("membw", 1, "membw_read"),
    ],
)
def test_a_bad_amount_is_refused_with_advice(resource, value, advice):
    with pytest.raises(ValueError, match=advice):
        parse_amount(resource, value, "request")


def test_amounts_that_exclude_or_need_each_other_are_checked():
    with pytest.raises(ValueError, match="not both"):
        check_request({"gpu": 1, "gpu_memory": 2**30})
    with pytest.raises(ValueError, match="or neither"):
        check_capacity({"membw_read": 1}, max_gpus=8)
    with pytest.raises(ValueError, match="at most 8 GPUs"):
        check_capacity({"gpu": 9 * CARD}, max_gpus=8)


def test_sentences_use_readable_units():
    assert to_text("memory", 3 * 2**29) == "1.5Gi"
    assert to_text("membw_read", 40_000) == "40G"
    assert to_text("gpu", CARD // 4) == "0.25"


@seeded
@given(RESOURCES, QUANTITIES | st.text() | st.floats() | st.integers() | st.lists(st.none()), ROLES)
def test_any_value_is_refused_or_within_bounds(resource, value, role):
    with suppress(ValueError):
        units = parse_amount(resource, value, role)
        assert type(units) is int
        assert 0 <= units <= 2**53


@seeded
@given(RESOURCES, st.integers(2**20, 2**40))
def test_what_is_read_can_be_sent_back(resource, units):
    assert parse_amount(resource, to_number(resource, units), "limit") == units
