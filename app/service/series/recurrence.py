"""The starts that a recurrence rule stands for. dateutil walks the zone's clock, and zoneinfo reads it."""

import calendar
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from dateutil.rrule import rrulestr  # type: ignore[import-untyped]

from app.errors import Finding, InvalidRequestError, quoted, suggestion
from app.ledger.times import SECOND, format_instant
from app.records.series import Recurrence

MOST_OCCURRENCES = 1_000
_DAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_DAY = f"(?:{'|'.join(_DAYS)})"
_PATTERNS = {
    "FREQ": "YEARLY|MONTHLY|WEEKLY|DAILY|HOURLY|MINUTELY|SECONDLY",
    "COUNT": r"0*[1-9]\d{0,8}",
    "INTERVAL": r"0*[1-9]\d{0,8}",
    "UNTIL": r"\d{4}-?\d\d-?\d\d(?:T\d\d:?\d\d(?::?\d\d)?Z?)?",
    "WKST": _DAY,
    "BYDAY": rf"(?:(?:[+-]?(?:0?[1-9]|[1-4]\d|5[0-3]))?{_DAY}(?:,(?!$)|$))+",
}
_RANGES = {
    "BYSECOND": range(60),
    "BYMINUTE": range(60),
    "BYHOUR": range(24),
    "BYMONTH": range(1, 13),
    "BYMONTHDAY": range(-31, 32),
    "BYWEEKNO": range(-53, 54),
    "BYYEARDAY": range(-366, 367),
    "BYSETPOS": range(-366, 367),
}
_FREQUENCIES_OF = {
    "BYMONTHDAY": ("YEARLY", "MONTHLY", "DAILY", "HOURLY"),
    "BYYEARDAY": ("YEARLY", "HOURLY"),
    "BYWEEKNO": ("YEARLY",),
}


def zone_named(name: str) -> str:
    """An IANA zone's name, in its own letter case. Raises ValueError with what to change."""
    if (known := _zones().get(name.strip().casefold())) is None:
        near = suggestion(name, _zones()) or "; give an IANA name, such as 'Europe/Berlin'"
        raise ValueError(f"there is no time zone {quoted(name)}{near}")
    return known


def on_the_clock(text: str, zone: str) -> date | datetime:
    """A date, or a time on the zone's clock. One with an offset is converted."""
    try:
        if not re.search("[T ]", text := text.strip().upper()):
            return date.fromisoformat(text)
        moment = datetime.fromisoformat(text).replace(microsecond=0)
        return (moment.astimezone(ZoneInfo(zone)) if moment.tzinfo else moment).replace(tzinfo=None, fold=0)
    except (ValueError, OverflowError):
        raise ValueError(f"{quoted(text)} is not a date; write '2027-03-02' or '2027-03-02T09:00'") from None


def starts(recurrence: Recurrence, earliest_ms: int, horizon_ms: int) -> list[int]:
    """In order. A time that the clocks skip is read at the offset before, and one that they repeat once."""
    zone, first = ZoneInfo(recurrence.timezone), datetime.fromisoformat(recurrence.first)
    parts, excepted = _read_rule(recurrence.rrule), set(recurrence.excepted)
    until_ms = _until_ms(parts.pop("UNTIL"), recurrence.timezone) if "UNTIL" in parts else None
    last_year = datetime.fromtimestamp(horizon_ms / SECOND, zone).year
    if not last_year - 400 < first.year <= last_year:
        raise _beyond("first", horizon_ms) if first.year > last_year else _past(first)
    count = int(parts.pop("COUNT", 0))
    found: dict[int, None] = {}
    met = _spellings(first)  # RFC 5545 has people leave out a first that is no date of the rule
    dates = 0
    for moment in islice(_walk(parts, first, last_year), count or None):
        start_ms = _instant_ms(moment, zone)
        if until_ms is not None and start_ms > until_ms:
            break
        dates += 1
        is_excepted = not excepted.isdisjoint(_spellings(moment))
        met |= excepted & _spellings(moment)
        if start_ms > horizon_ms:
            raise _beyond("rrule", horizon_ms)
        if start_ms < earliest_ms and (dates > MOST_OCCURRENCES or not is_excepted):
            raise _past(moment)
        if not is_excepted:
            found[start_ms] = None
        if len(found) > MOST_OCCURRENCES:
            raise _fault(f"a series has at most {MOST_OCCURRENCES:,} occurrences; end it sooner")
    if not dates:
        raise _fault(f"this rule yields no date from {recurrence.first} on")
    if dates < count:
        raise _beyond("rrule", horizon_ms)
    if idle := [(at, text) for at, text in enumerate(recurrence.excepted) if text not in met]:
        advice = "is no occurrence of this rule; correct it or remove it"
        raise InvalidRequestError([Finding(f"except.{at}", f"{text} {advice}") for at, text in idle])
    if not found:
        raise InvalidRequestError.at("except", "this leaves out every date of the rule")
    return sorted(found)


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}


def _read_rule(text: str) -> dict[str, str]:
    """dateutil takes more than RFC 5545 does, and loops or fails on some of it."""
    parts: dict[str, str] = {}
    for part in filter(None, "".join(text.split()).upper().removeprefix("RRULE:").split(";")):
        name, _, value = part.partition("=")
        if name not in _PATTERNS and name not in _RANGES:
            hint = suggestion(name, (known.lower() for known in (*_PATTERNS, *_RANGES)))
            raise _fault(f"a rule has no part {quoted(name)}{hint or '; write FREQ=WEEKLY;COUNT=14'}")
        if name in parts:
            raise _fault(f"give {name} once")
        if not _is_value(name, value):
            raise _fault(f"{quoted(value)} is not a value of {name}")
        parts[name] = value
    if "FREQ" not in parts:
        raise _fault("give a FREQ, such as FREQ=WEEKLY")
    if ("COUNT" in parts) == ("UNTIL" in parts):
        raise _fault("give either COUNT or UNTIL, so that the series ends")
    lists_minutes = any("," in parts.get(name, "") for name in ("BYMINUTE", "BYSECOND"))
    if parts["FREQ"] in ("MINUTELY", "SECONDLY") or lists_minutes:
        raise _fault("a series repeats at most hourly")
    _check_combination(parts)
    if parts["FREQ"] in ("HOURLY", "DAILY") and "BYSETPOS" in parts:
        times = parts.get("BYHOUR", "").count(",") + 1 if parts["FREQ"] == "DAILY" else 1
        positions = {position for position in parts["BYSETPOS"].split(",") if abs(int(position)) <= times}
        if not positions:
            raise _fault("this rule yields no date, as no period has as many as BYSETPOS counts")
        parts["BYSETPOS"] = ",".join(positions)
    return parts


def _check_combination(parts: dict[str, str]) -> None:
    """What RFC 5545 forbids, and dateutil would give some meaning of its own."""
    frequency = parts["FREQ"]
    for name, frequencies in _FREQUENCIES_OF.items():
        if name in parts and frequency not in frequencies:
            raise _fault(f"{name} does not go with FREQ={frequency}; use FREQ={frequencies[0]}")
    if _has_numbered_day(parts) and (frequency not in ("MONTHLY", "YEARLY") or "BYWEEKNO" in parts):
        raise _fault("a numbered day, such as 1TU, needs FREQ=MONTHLY, or FREQ=YEARLY with no BYWEEKNO")
    if [name for name in parts if name.startswith("BY")] == ["BYSETPOS"]:
        raise _fault("BYSETPOS picks among the dates of another part; add one, such as BYDAY")
    weeks = {abs(int(week)) for week in parts.get("BYWEEKNO", "0").split(",")}
    if weeks & {1, 52, 53} and ("BYSETPOS" in parts or int(parts.get("INTERVAL", 1)) > 1):
        raise _fault("a week that can lie in two years goes with neither BYSETPOS nor INTERVAL; use BYMONTH")


def _has_numbered_day(parts: dict[str, str]) -> bool:
    return any(map(str.isdigit, parts.get("BYDAY", "")))


def _is_value(name: str, value: str) -> bool:
    if name in _PATTERNS:
        return re.fullmatch(_PATTERNS[name], value, re.ASCII) is not None
    allowed = _RANGES[name]
    return all(
        re.fullmatch(r"[+-]?\d{1,3}", item, re.ASCII)
        and int(item) in allowed
        and (int(item) or not allowed[0])
        for item in value.split(",")
    )


def _walk(parts: dict[str, str], first: datetime, last_year: int) -> Iterator[datetime]:
    """The rule's dates, up to the first after `last_year`.

    dateutil seeks the next date until the year 9999, which takes minutes if there is none. So the rule is
    run in the last years before that which have the same calendar.
    """
    years = range(first.year - 1, last_year + 2)
    shift = next(
        shift
        for shift in range(9_999 - years[-1], -1, -1)
        if all(_calendar(year) == _calendar(year + shift) for year in years)
    )
    parts, begin = _for_dateutil(parts, first := first.replace(year=first.year + shift))
    rule = ";".join(f"{name}={value}" for name, value in parts.items())
    try:
        for moment in rrulestr(rule, dtstart=begin):
            if moment < first:
                continue
            if moment.year - shift > last_year:
                yield datetime(moment.year - shift, moment.month, min(moment.day, 28))
                return
            yield moment.replace(year=moment.year - shift)
    except (ValueError, IndexError):  # an hour that INTERVAL never reaches, or a ninth Monday in a month
        raise _fault("this rule yields no date") from None


def _for_dateutil(parts: dict[str, str], first: datetime) -> tuple[dict[str, str], datetime]:
    """The same rule, and where to begin it, in a form that dateutil reads as RFC 5545 does."""
    frequency = parts["FREQ"]
    names_no_day = parts.keys().isdisjoint(("BYDAY", "BYMONTHDAY", "BYYEARDAY"))
    if names_no_day and (frequency == "WEEKLY" or "BYWEEKNO" in parts):  # it would take all of a week's days
        parts = parts | {"BYDAY": _DAYS[first.weekday()]}
    if _has_numbered_day(parts):  # it would take only the days that are in both a plain and a numbered entry
        weeks = range(1, 6 if frequency == "MONTHLY" or "BYMONTH" in parts else 54)
        days = (f"{n}{day}" for day in parts["BYDAY"].split(",") for n in (weeks if day in _DAYS else [""]))
        parts = parts | {"BYDAY": ",".join(days)}
    if frequency == "WEEKLY":  # it would count the first week's BYSETPOS from the first day
        first -= timedelta(days=(first.weekday() - _DAYS.index(parts.get("WKST", "MO"))) % 7)
    return parts, first


def _calendar(year: int) -> tuple[bool, int]:
    return calendar.isleap(year), date(year, 1, 1).weekday()


def _until_ms(text: str, zone: str) -> int:
    """A date lasts to its end."""
    try:
        if text.endswith("Z"):
            return round(datetime.fromisoformat(text).timestamp()) * SECOND
        until = on_the_clock(text, zone)
        last = until if isinstance(until, datetime) else datetime.combine(until, time(23, 59, 59))
        return _instant_ms(last, ZoneInfo(zone))
    except ValueError:
        raise _fault(f"{quoted(text)} is not a value of UNTIL") from None


def _instant_ms(moment: datetime, zone: ZoneInfo) -> int:
    return round(moment.replace(tzinfo=zone).timestamp()) * SECOND


def _spellings(moment: datetime) -> set[str]:
    """How `except` can name it."""
    return {moment.isoformat(), moment.date().isoformat()}


def _fault(message: str) -> InvalidRequestError:
    return InvalidRequestError.at("rrule", message)


def _past(moment: datetime) -> InvalidRequestError:
    return InvalidRequestError.at("first", f"{moment.isoformat()} is in the past; begin with a later date")


def _beyond(loc: str, horizon_ms: int) -> InvalidRequestError:
    return InvalidRequestError.at(
        loc, f"Berth books up to {format_instant(horizon_ms)}; end the series sooner"
    )
