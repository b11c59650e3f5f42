from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.ledger.times import DAY, FOREVER, MINUTE, format_instant, parse_duration, parse_instant, to_seconds
from tests.lengths import sized

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=sized(60, 300))


@pytest.mark.parametrize(
    ("value", "duration_ms"),
    [
        (90, 90_000),
        (0.0001, 1),
        ("0.5", 500),
        ("1h30m", 90 * MINUTE),
        ("1h 30m", 90 * MINUTE),
        ("250ms", 250),
        ("2d", 2 * DAY),
        ("PT90M", 90 * MINUTE),
        ("P1DT1M", DAY + MINUTE),
    ],
)
def test_durations_are_read_and_round_up(value, duration_ms):
    assert parse_duration(value) == duration_ms


@pytest.mark.parametrize("value", [-1, "-1", "-1h", "", "P", "P1M", "1h30", "1y", True, None, 1e308, 10**400])
def test_a_bad_duration_is_refused(value):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(value)


def test_an_instant_is_answered_in_utc_to_the_millisecond():
    assert format_instant(parse_instant("2027-03-01T09:00:00.1239+01:00")) == "2027-03-01T08:00:00.123Z"


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("2027-03-01T09:00:00", "ambiguous"),
        ("2027-03-01T09:00:00 01:00", "%2B"),
        ("2027-02-30T09:00:00Z", "out of range"),
        ("0001-01-01T00:00:00+23:00", "1970"),
        (1_800_000_000, "RFC 3339"),
    ],
)
def test_a_bad_instant_is_refused_with_advice(value, advice):
    with pytest.raises(ValueError, match=advice):
        parse_instant(value)


@seeded
@given(st.text("0123456789.-wdhmsunPTHMSDW ", max_size=12) | st.text() | st.floats() | st.integers())
def test_any_duration_is_refused_or_within_bounds(value):
    with suppress(ValueError):
        assert 0 <= parse_duration(value) <= 36_600 * DAY


@seeded
@given(
    st.from_regex(
        r"[0-9]{4}-[01][0-9]-[0-2][0-9]T[01][0-9]:00(:[0-6]0)?(Z|[+-][0-2][0-9]:?30)", fullmatch=True
    )
)
def test_any_instant_is_refused_or_within_bounds(value):
    with suppress(ValueError):
        assert 0 <= parse_instant(value) < FOREVER


@seeded
@given(st.integers(0, 36_600 * DAY))
def test_what_is_read_can_be_sent_back(milliseconds):
    assert parse_instant(format_instant(milliseconds)) == milliseconds
    assert parse_duration(to_seconds(milliseconds)) == milliseconds
