"""`berth replay`: what the waits would have been with other nodes or another policy."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from app.replay.options import Baseline, Change
from berth.cli import options, terminal
from berth.cli.connection import connected
from berth.cli.exits import bad_input
from berth.cli.groups import Group
from berth.cli.options import option
from berth.client import Client

if TYPE_CHECKING:
    from app.replay.report import Report

_MOST_SHOWN = 20
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 10


@connected
def replay(
    client: Client,
    baseline: Annotated[Baseline, Group(Baseline)],
    change: Annotated[Change, Group(Change)],
    compare: Annotated[
        bool | None, options.flag("Whether to run the baseline too: yes, unless --json alone is given.")
    ] = None,
    html: Annotated[Path | None, option("FILE", "Also write a page with charts.", "--html")] = None,
    as_json: options.Json = False,
) -> None:
    """Run past jobs through Berth's engine in simulated time, as they were and with a change."""
    from app.replay import page
    from app.replay.study import study

    if html and (html.is_dir() or not html.parent.is_dir()):
        raise bad_input(f"Cannot write {html}: give a file in a folder that exists.")
    with _progress() as on_progress:
        report = study(
            client, baseline, change, bool(html or not as_json) if compare is None else compare, on_progress
        )
    terminal.show(report.to_json(), as_json, lambda _: _describe(report))
    if html:
        try:
            html.write_text(page.render(report), encoding="utf-8", errors="replace")
        except OSError as error:
            raise bad_input(f"Cannot write {html}: {error.strerror}.") from None


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """In place on a terminal; in a log, a line now and then."""
    is_terminal, shown_at = sys.stderr.isatty(), time.monotonic()
    with terminal.progress("Reading") as redraw:

        def show(message: str) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= (_REDRAW_SECONDS if is_terminal else _LOG_SECONDS):
                shown_at = time.monotonic()
                (redraw if is_terminal else terminal.note)(message)

        yield show


def _describe(report: "Report") -> None:
    terminal.details({"Replay of": report.source, "The change": " ".join(report.changes)})
    summary = report.summary()
    for headings, rows in (summary, report.by("tenants"), report.by("users")):
        if len(rows) > 1:
            most = None if rows is summary.rows else _MOST_SHOWN
            terminal.excerpt(list(map(str.upper, headings)), rows, most, "--json and --html list them all")
    for title, lines in (("What never ran", report.never_ran()), ("What this cannot know", report.unknown())):
        terminal.write([[], [(title, "bold")], *(["- ", line] for line in lines)] if lines else [])
