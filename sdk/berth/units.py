"""The API's plain numbers and UTC instants, as people read them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

_IN_LISTS = ("cpu", "memory", "gpu")
_BUILT_IN = (*_IN_LISTS, "gpu_memory", "membw_read", "membw_write")

_BINARY = ((2**50, "Pi"), (2**40, "Ti"), (2**30, "Gi"), (2**20, "Mi"), (2**10, "Ki"))
_DECIMAL = ((10**12, "T"), (10**9, "G"), (10**6, "M"))
_SCALES = {"memory": _BINARY, "gpu_memory": _BINARY, "membw_read": _DECIMAL, "membw_write": _DECIMAL}
_KUBERNETES_BYTES = ("ephemeral-storage", "hugepages-")
_TIME_UNITS = ((86_400, "d"), (3_600, "h"), (60, "m"), (1, "s"))


def amount(resource: str, number: float) -> str:
    scales = _BINARY if resource.startswith(_KUBERNETES_BYTES) else _SCALES.get(resource, ())
    for size, suffix in scales:
        if abs(number) >= size:
            return _decimal(number / size, 1) + suffix
    return _decimal(number, 3 if abs(number) >= 0.001 else 6)


def amounts(numbers: Mapping[str, float]) -> str:
    return " ".join(f"{name}={amount(name, numbers[name])}" for name in sorted(numbers, key=resource_order))


def resource_order(resource: str) -> tuple[int, str]:
    return (_BUILT_IN.index(resource) if resource in _BUILT_IN else len(_BUILT_IN), resource)


def free_cells(node_or_pool: Mapping[str, Mapping[str, float]]) -> dict[str, str]:
    """By heading: `12/64`, or nothing where there is no such resource."""
    free, capacity = node_or_pool["free"], node_or_pool["capacity"]
    cells = {name: f"{amount(name, free.get(name, 0))}/{amount(name, capacity[name])}" for name in capacity}
    return {f"{name.upper()} FREE": cells[name] if capacity.get(name) else "" for name in _IN_LISTS}


def duration(seconds: float | None) -> str:
    """In its two largest units: `2h5m`."""
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{_decimal(seconds, 3 if seconds < 1 else 1)}s"
    rest, parts = round(seconds), list[str]()
    for size, suffix in _TIME_UNITS:
        whole, rest = divmod(rest, size)
        if whole or parts:
            parts.append(f"{whole}{suffix}" if whole else "")
    return "".join(parts[:2])


def whole_duration(seconds: float) -> str:
    """Rounded down to its largest unit: `2h`."""
    size, suffix = next((unit for unit in _TIME_UNITS if seconds >= unit[0]), _TIME_UNITS[-1])
    return f"{int(seconds // size)}{suffix}"


def instant(text: str | None) -> str:
    """In local time, with its zone."""
    return f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M:%S %Z}" if text else ""


def pairs(labels: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(labels.items()))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ranges(numbers: Iterable[int]) -> str:
    """Such as `0-3,6`."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = ([each for _, each in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def some(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _decimal(number: float, places: int) -> str:
    return f"{number:.{places}f}".rstrip("0").rstrip(".")


def asks(reservation: Mapping[str, Any]) -> str:
    return "; ".join(map(_group, reservation["groups"]))


def _group(group: Mapping[str, Any]) -> str:
    each, most = amounts(group["resources"]) or "whole node", group["count"]
    if (least := group["min_count"] or most) < most:
        return f"{least} to {most} x {each}"
    return each if most == 1 else f"{most} x {each}"


def owner(booking: Mapping[str, Any]) -> str:
    return f"{booking['tenant']} ({booking['user']})" if booking["user"] else str(booking["tenant"])
