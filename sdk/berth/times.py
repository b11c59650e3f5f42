"""Durations that the client itself must count. Those that it only passes on are the service's to judge."""

import re
from datetime import UTC, datetime, timedelta

from berth.errors import InvalidArgument

Duration = float | str | timedelta
"""Seconds, `1h30m`, `PT90M` or a timedelta."""
Instant = str | datetime
"""RFC 3339 with an offset, or an aware datetime."""

_UNITS = {
    "w": 604_800,
    "d": 86_400,
    "h": 3_600,
    "ms": 1e-3,
    "m": 60,
    "s": 1,
    "us": 1e-6,
    "µs": 1e-6,
    "ns": 1e-9,
}
_NUMBER = r"(?>[0-9]+\.?[0-9]*|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})\s*({'|'.join(_UNITS)})\s*")
_ISO = re.compile("p(?:#w)?(?:#d)?(?:t(?:#h)?(?:#m)?(?:#s)?)?".replace("#", _NUMBER))
_LONGEST_SECONDS = 100 * 366 * _UNITS["d"]


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        total = _parse(duration.strip())
    else:
        total = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 <= total <= _LONGEST_SECONDS:
        raise InvalidArgument("a duration is from zero to 100 years")
    return total


def _parse(text: str) -> float:
    if re.fullmatch(f"-?{_NUMBER}", text):
        return float(text)
    parts = re.sub("[pt]", "", text.lower()) if _ISO.fullmatch(text.lower()) else text
    if not parts or _PART.sub("", parts):
        raise InvalidArgument(
            f"{text[:64]!r} is not a duration; write seconds (90), Go style ('1h30m', '2d') or ISO 8601 "
            "('PT90M'), without months or years, whose length varies"
        )
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(parts))


def from_now(text: str) -> str:
    """`now`, `+2h` and `-7d` count from this machine's clock. Any other instant stays as it is."""
    if not (text == "now" or text.startswith(("+", "-"))):
        return text
    offset_seconds = 0 if text == "now" else seconds(text[1:]) * (-1 if text[0] == "-" else 1)
    moment = datetime.now(UTC) + timedelta(seconds=offset_seconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
