"""Instants and durations as people write them, and as the ledger counts them: whole milliseconds."""

import math
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

from app.errors import quoted

SECOND = 1_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
FOREVER = 2**62
"""The end of an open-ended window. Far enough from int64's edge that adding a duration is safe."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_INSTANT = 253_402_300_799_999  # the end of the year 9999
_LONGEST = 100 * 366 * DAY
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_GO_UNITS: dict[str, Fraction | int] = {"w": 7 * DAY, "d": DAY, "h": HOUR, "ms": 1, "m": MINUTE, "s": SECOND}
_GO_UNITS |= {"us": Fraction(1, 1000), "µs": Fraction(1, 1000), "ns": Fraction(1, 10**6)}
_GO_PART = re.compile(rf"((?>{_NUMBER}))\s*({'|'.join(_GO_UNITS)})\s*", re.ASCII)
_ISO = re.compile("P(?:#W)?(?:#D)?(?:T(?:#H)?(?:#M)?(?:#S)?)?".replace("#", f"({_NUMBER})"), re.ASCII)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:?\d\d)?", re.ASCII)


def parse_duration(value: object) -> int:
    """Read seconds, `1h30m` or `PT90M`, rounding up. Raises ValueError with what to change."""
    exact: Fraction | int
    if isinstance(value, str) and len(value) <= 64:
        exact = _parse_duration_text(value.strip())
    elif type(value) is int:
        exact = value * SECOND
    elif type(value) is float and math.isfinite(value):
        exact = Fraction(repr(value)) * SECOND
    else:
        raise ValueError("give a duration as seconds (90), in Go style ('1h30m') or in ISO 8601 ('PT90M')")
    if exact < 0:
        raise ValueError("a duration cannot be negative")
    if exact > _LONGEST:
        raise ValueError("a duration is at most 100 years")
    return math.ceil(exact)


@lru_cache(maxsize=1024)
def _parse_duration_text(text: str) -> Fraction:
    if re.fullmatch(f"-?{_NUMBER}", text, re.ASCII):
        return Fraction(text) * SECOND
    if text and not _GO_PART.sub("", text):
        return sum(
            (Fraction(number) * _GO_UNITS[unit] for number, unit in _GO_PART.findall(text)), Fraction()
        )
    if (match := _ISO.fullmatch(text.upper())) and any(match.groups()):
        parts = zip(match.groups("0"), (7 * DAY, DAY, HOUR, MINUTE, SECOND), strict=True)
        return sum((Fraction(number) * unit for number, unit in parts), Fraction())
    raise ValueError(
        f"{quoted(text)} is not a duration; write seconds (90), Go style ('1h30m', '2d') or ISO 8601 "
        "('PT90M'), without months or years, whose length varies"
    )


def parse_instant(value: object) -> int:
    """Read an RFC 3339 instant with its offset. Raises ValueError with what to change."""
    match = _RFC_3339.fullmatch(value.strip().upper()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(
            f"{quoted(value)} is not an instant; write RFC 3339 such as '2027-03-01T09:00:00Z' "
            "(in a URL, the + of an offset is %2B)"
        )
    if not match[1]:
        raise ValueError(f"{quoted(value)} is ambiguous without an offset; add Z or one such as +01:00")
    instant_ms = (datetime.fromisoformat(match[0]) - _EPOCH) // timedelta(milliseconds=1)
    if not 0 <= instant_ms <= _LAST_INSTANT:
        raise ValueError("give an instant between the years 1970 and 9999")
    return instant_ms


@lru_cache(maxsize=4096)
def format_instant(instant_ms: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=min(instant_ms, _LAST_INSTANT))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@lru_cache(maxsize=4096)
def instant_or_none(instant_ms: int | None) -> str | None:
    """As `format_instant`, with null for what is unknown or never comes."""
    return None if instant_ms is None or instant_ms >= FOREVER else format_instant(instant_ms)


def to_seconds(duration_ms: int) -> int | float:
    return duration_ms / SECOND if duration_ms % SECOND else duration_ms // SECOND


@lru_cache(maxsize=1024)
def seconds_or_none(duration_ms: int | None) -> int | float | None:
    return None if duration_ms is None else to_seconds(duration_ms)
