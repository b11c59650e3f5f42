"""A report as one HTML page, which loads nothing and runs no script."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from math import floor, log10

import numpy as np

from app.ledger.arrays import Floats
from app.ledger.model import Window
from app.ledger.times import SECOND
from app.replay.figures import Column, span_of, waits_of
from app.replay.report import Report, Table
from berth import units

_WIDTH, _HEIGHT = 520, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 500, 12, 192
_BINS = 120
_TENANTS_DRAWN = 12
_WAIT_TICKS_SECONDS = (1, 60, 3_600, 86_400, 30 * 86_400, 1_000 * 86_400)
_TIME_UNITS_SECONDS = (86_400, 3_600, 60, 1)

Ticks = Sequence[tuple[float, str]]
"""Each mark's place along its axis, from 0 to 1, and its label."""


def render(report: Report) -> str:
    title = f"Replay of {report.source}"
    legend = "".join(
        f'<span class="s{at}">{escape(each.name)}</span>' for at, each in enumerate(report.columns)
    )
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>",
        f"<style>{files(__package__).joinpath('page.css').read_text(encoding='utf-8')}</style></head><body>",
        f"<h1>{escape(title)}</h1>",
        f"<p>The change: <code>{escape(' '.join(report.changes))}</code></p>" if report.changes else "",
        _table(report.summary()),
        f'<h2>Charts</h2><p class="legend">{legend}</p><div class="charts">{"".join(_charts(report))}</div>',
        f"<h2>By tenant</h2>{_table(report.by('tenants'))}",
        f"<h2>By user</h2>{_table(users)}" if (users := report.by("users")).rows else "",
        _list("What never ran", report.never_ran()),
        _list("What this replay cannot know", report.unknown()),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def _table(table: Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    head, body = line("th", table.headings), "".join(line("td", row) for row in table.rows)
    return f'<div class="wide"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _list(title: str, items: list[str]) -> str:
    return (
        f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
    )


def _charts(report: Report) -> Iterator[str]:
    spans = [span_of(column.outcome) for column in report.columns]
    span = Window(spans[0].start_ms, max(each.end_ms for each in spans))
    yield _waits_chart(report.columns)
    queued = [
        _levels(
            span,
            (
                (run.due_ms, run.end_ms or span.end_ms if run.start_ms is None else run.start_ms, 1)
                for run in column.outcome.runs
                if run.due_ms is not None and (run.end_ms or run.cause == "still_queued")
            ),
        )
        for column in report.columns
    ]
    yield _time_chart("Jobs waiting, from the first submission", span, queued, "{:,g}".format)
    for name in report.resources:
        shares = [
            _levels(
                span,
                (
                    (run.start_ms or 0, run.end_ms, run.granted[name] / column.outcome.capacity[name])
                    for run in column.outcome.runs
                    if run.granted.get(name)
                ),
            )
            for column in report.columns
        ]
        yield _time_chart(f"Use of {name}", span, shares, "{:.0%}".format, 1)
    if len(report.columns[0].figures["tenants"]) > 1:
        yield _tenants_chart(report)


def _levels(span: Window, stretches: Iterable[tuple[int, int, float]]) -> Floats:
    """The mean, in each bin of the span, of the sum of the amounts that last from a start to an end."""
    starts_ms, ends_ms, amounts = np.array([(*span, 0), *stretches], np.float64).T
    instants_ms = np.concatenate([starts_ms, ends_ms])
    order = instants_ms.argsort()
    instants_ms, levels = instants_ms[order], np.concatenate([amounts, -amounts])[order].cumsum()
    areas = np.concatenate([[0], (levels[:-1] * np.diff(instants_ms)).cumsum()])
    edges_ms = np.linspace(*span, _BINS + 1)
    means: Floats = np.diff(np.interp(edges_ms, instants_ms, areas)) / np.diff(edges_ms)
    return means


def _time_chart(
    title: str, span: Window, series: list[Floats], show: Callable[[float], str], top: float | None = None
) -> str:
    top = top or max(1, *(float(levels.max()) for levels in series))
    seconds = (span.end_ms - span.start_ms) / SECOND
    unit = next((unit for unit in _TIME_UNITS_SECONDS if seconds >= 3 * unit), 1)
    xs = [(at * unit / seconds, units.duration(at * unit)) for at in _round_marks(seconds / unit)]
    ys = [(at / top, show(at)) for at in _round_marks(top)]
    return _line_chart(title, xs, ys, [((np.arange(_BINS) + 0.5) / _BINS, levels / top) for levels in series])


def _waits_chart(columns: list[Column]) -> str:
    """Waits range from seconds to weeks, so the scale is logarithmic."""
    waits = [
        np.sort([wait_ms / SECOND for wait_ms, _ in waits_of(column.outcome.runs)]) for column in columns
    ]
    longest = max(60, *(each.max(initial=0) for each in waits))
    places = np.linspace(0, 1, _BINS + 1)
    lines = [(places, each.searchsorted(longest**places, "right") / max(len(each), 1)) for each in waits]
    xs = [(log10(at) / log10(longest), units.duration(at)) for at in _WAIT_TICKS_SECONDS if at <= longest]
    return _line_chart("Jobs that started within", xs, [(at, f"{at:.0%}") for at in _round_marks(1)], lines)


def _round_marks(top: float) -> list[float]:
    """Up to six multiples of 1, 2 or 5 times a power of ten, from zero."""
    power = 10.0 ** floor(log10(top / 5))
    step = next(power * times for times in (1, 2, 5, 10) if top / (power * times) <= 5 + 1e-9)
    return [round(step * at, 9) for at in range(floor(top / step + 1e-9) + 1)]


def _line_chart(title: str, xs: Ticks, ys: Ticks, lines: list[tuple[Floats, Floats]]) -> str:
    def x(place: float) -> str:
        return f"{_LEFT + place * (_RIGHT - _LEFT):.1f}"

    def y(place: float) -> str:
        return f"{_BOTTOM - place * (_BOTTOM - _TOP):.1f}"

    shapes = [f'<text x="{x(at)}" y="{_BOTTOM + 18}" text-anchor="middle">{label}</text>' for at, label in xs]
    for at, label in ys:
        shapes.append(f'<path class="grid" d="M{_LEFT} {y(at)}H{_RIGHT}"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{y(at)}" dy="4" text-anchor="end">{label}</text>')
    for at, line in enumerate(lines):
        points = " ".join(f"{x(across)},{y(up)}" for across, up in zip(*line, strict=True))
        shapes.append(f'<polyline class="s{at}" points="{points}"/>')
    return _figure(title, _HEIGHT, shapes)


def _tenants_chart(report: Report) -> str:
    names = [row[0] for row in report.by("tenants").rows[:_TENANTS_DRAWN]]
    means = [
        [column.figures["tenants"][name]["mean_wait"] or 0 for column in report.columns] for name in names
    ]
    longest, left, bar = max(1, *map(max, means)), 130, 11
    shapes, pitch = [], bar * len(report.columns) + 6
    for row, (name, its_means) in enumerate(zip(names, means, strict=True)):
        shapes.append(
            f'<text x="{left - 6}" y="{(row + 0.5) * pitch + 1}" text-anchor="end">{escape(name[:18])}</text>'
        )
        for at, mean in enumerate(its_means):
            top, width = row * pitch + at * bar, mean / longest * (_RIGHT - left - 40)
            shapes.append(
                f'<rect class="s{at}" x="{left}" y="{top}" width="{width:.1f}" height="{bar - 1}"/>'
            )
            shapes.append(f'<text x="{left + width + 4:.1f}" y="{top + 9}">{units.duration(mean)}</text>')
    return _figure("Mean wait of the busiest tenants", pitch * len(names), shapes)


def _figure(title: str, height: int, shapes: list[str]) -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}{''.join(shapes)}</svg></figure>"
