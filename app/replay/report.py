"""What a replay found, as the tables that the terminal and the page both show, and as JSON."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from app.replay.figures import Column, Waits
from app.replay.model import Caveats
from berth import units

_WAITS = {
    "mean_wait": "Mean wait",
    "median_wait": "Median wait",
    "p95_wait": "95th percentile",
    "longest_wait": "Longest wait",
}


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


class Report(NamedTuple):
    source: str
    changes: list[str]
    """The options that make the change, as they were typed."""
    columns: list[Column]
    """The baseline, the change, or both in that order."""
    logged: Waits
    caveats: Caveats

    def to_json(self) -> dict[str, Any]:
        """The last scenario's figures are at the top."""
        *others, last = self.columns
        return {
            **last.figures,
            "baseline": others[0].figures if others else None,
            "logged": self.logged,
            "left_out": dict(self.caveats.left_out),
            "notes": self.caveats.notes,
        }

    @property
    def resources(self) -> list[str]:
        return sorted(
            {name for column in self.columns for name in column.figures["use"]}, key=units.resource_order
        )

    def summary(self) -> Table:
        figures = [column.figures for column in self.columns]
        logged: list[Mapping[str, Any]] = [self.logged] if self.logged["jobs"] else []

        def row(label: str, read: Callable[[Any], float | None], show: Callable[[Any], str]) -> list[str]:
            values = [read(each) for each in (*logged, *figures)]
            cells = ["" if value is None else show(value) for value in values]
            return [label, *cells, *([_difference(*values[-2:])] if len(figures) > 1 else [])]

        def field(label: str, key: str, show: Callable[[Any], str] = "{:,}".format) -> list[str]:
            return row(label, lambda each: each.get(key), show)

        def by_resource(name: str) -> Iterator[list[str]]:
            yield row(
                f"Capacity: {name}", lambda f: f.get("capacity", {}).get(name), partial(units.amount, name)
            )
            yield row(f"Use: {name}", lambda f: f.get("use", {}).get(name), "{:.1%}".format)

        rows = [
            field("Jobs that ran", "jobs"),
            field("Never ran", "never_ran"),
            *([field("Cut short", "cut_short")] if any(each["cut_short"] for each in figures) else []),
            *(field(label, key, units.duration) for key, label in _WAITS.items()),
            field("Mean slowdown", "slowdown", "{:,.1f}".format),
            field("Span", "span", units.duration),
            field("Nodes", "nodes"),
            *(each for name in self.resources for each in by_resource(name)),
        ]
        names = [*(["As logged"] if logged else []), *(column.name for column in self.columns)]
        return Table(["Figure", *names, *(["Difference"] if len(figures) > 1 else [])], rows)

    def by(self, who: Literal["tenants", "users"]) -> Table:
        """The busiest first. A cell has each scenario's figure in turn."""
        sides = [column.figures[who] for column in self.columns]
        shows: dict[str, Callable[[Any], str]] = {
            "jobs": "{:,}".format,
            **dict.fromkeys(_WAITS, units.duration),
            "slowdown": "{:,.1f}".format,
        }

        def cell(name: str, key: str) -> str:
            values = (dict(each[name])[key] for each in sides)
            return " > ".join(dict.fromkeys("-" if value is None else shows[key](value) for value in values))

        names = sorted(sides[0], key=lambda name: -sides[0][name]["jobs"] - sides[0][name]["never_ran"])
        rows = [[name, *(cell(name, key) for key in shows)] for name in names]
        return Table([who[:-1].capitalize(), "Jobs", *_WAITS.values(), "Slowdown"], rows)

    def never_ran(self) -> list[str]:
        return [
            f"{column.name}: {units.count(cause['jobs'], 'job')} ({cause['cause']}), "
            f"such as {', '.join(cause['ids'][:3])}. {cause['detail']}"
            for column in self.columns
            for cause in column.figures["never_ran_causes"]
        ]

    def unknown(self) -> list[str]:
        left_out = [f"{reason} ({jobs:,})" for reason, jobs in self.caveats.left_out.most_common()]
        return [
            *([f"Jobs that are left out: {'; '.join(left_out)}."] if left_out else []),
            *self.caveats.notes,
        ]


def _difference(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+.1%}" if before and after is not None and after != before else ""
