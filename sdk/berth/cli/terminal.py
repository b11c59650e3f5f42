"""All that commands print. Text is escaped here, and none of it is ever read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from berth.cli.exits import CommandError
from berth.replies import Document

Reply = TypeVar("Reply")
Piece = str | tuple[str, str]
"""Text, or text and its style."""
Row = Mapping[str, Piece]
"""Cells by their headings."""
Facts = Mapping[str, Piece | list[str] | None]
"""Values by their labels. A list takes a line an item."""

_GAP = "  "
_CUT = ".."
_JSON = "--json lists them all"
STATE_STYLES = {
    **dict.fromkeys(("ready", "active", "succeeded"), "green"),
    **dict.fromkeys(("scheduled", "running"), "cyan"),
    **dict.fromkeys(("queued", "draining"), "yellow"),
    **dict.fromkeys(("down", "failed", "preempted"), "red"),
    **dict.fromkeys(("released", "expired", "cancelled", "skipped"), "dim"),
}


def escaped(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def fitted(text: str, width: int) -> str:
    """Escaped, and padded or cut to exactly that many cells."""
    text = escaped(text)
    return (
        set_cell_size(text, width)
        if cell_len(text) <= width
        else set_cell_size(text, width - len(_CUT)) + _CUT
    )


def state(name: str, **troubles: object) -> Piece:
    """A state in its colour, with the name of each trouble that holds."""
    if named := [trouble for trouble, holds in troubles.items() if holds]:
        return ",".join([name, *named]), "red"
    return name, STATE_STYLES.get(name, "")


def write(lines: Iterable[Sequence[Piece]], *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(_rendered(lines), crop=False)


def say(*pieces: Piece) -> None:
    write([pieces])


def say_id(booking: Document) -> None:
    """All that `--quiet` prints. A dry run has no id."""
    if booking["id"]:
        say(booking["id"])


def note(*pieces: Piece) -> None:
    """What is no part of the result goes to stderr."""
    write([pieces], stderr=True)


def show_error(error: CommandError) -> None:
    heading: list[Piece] = [(f"{error.heading}: ", "bold red"), str(error)]
    write([heading, *([_GAP, line] for line in error.notes)], stderr=True)


def show(reply: Reply, as_json: bool, render: Callable[[Reply], None] | str) -> None:
    if as_json:
        write_json(reply)
    elif isinstance(render, str):
        say(render)
    else:
        render(reply)
    note_warnings(reply)


def show_list(items: Sequence[Reply], as_json: bool, row: Callable[[Reply], Row], empty: str = "") -> None:
    show(items, as_json, lambda _: tabulate(map(row, items), empty))


def warn(text: str) -> None:
    note(("Warning: ", "bold yellow"), text)


def note_warnings(reply: object) -> None:
    for warning in reply.get("warnings") or () if isinstance(reply, dict) else ():
        warn(warning)


def write_json(reply: object, indent: int | None = 2) -> None:
    print(json.dumps(reply, indent=indent), flush=True)


def write_csv(text: str) -> None:
    """Exactly as it is, and in UTF-8, unless a terminal would obey its control characters."""
    if sys.stdout.isatty():
        write([line] for line in text.splitlines())
    else:
        sys.stdout.buffer.write(text.encode())


def tabulate(rows: Iterable[Row], empty: str = "") -> None:
    listed = list(rows)
    table(list(listed[0]) if listed else [], (list(row.values()) for row in listed), empty)


def excerpt(
    headings: Sequence[str], rows: Sequence[Sequence[Piece]], most: int | None, hint: str = _JSON
) -> None:
    """The first rows of a table, if it has any, after an empty line. `hint` says how to see the rest."""
    if rows:
        say()
        table(headings, rows[:most])
        say_more(rows, most, hint)


def say_more(rows: Sequence[object], most: int | None, hint: str) -> None:
    if most is not None and len(rows) > most:
        say((f"and {len(rows) - most:,} more; {hint}", "dim"))


def table(headings: Sequence[str], rows: Iterable[Sequence[Piece]], empty: str = "") -> None:
    """A line a row, so that it can be piped. As `ps` does, it cuts lines at a terminal's edge.

    Rich's own tables wrap their cells, and take seconds over a few thousand nodes.
    """
    body = [[(escaped(text) or "-", style) for text, style in map(_styled, row)] for row in rows]
    if not body:
        note(empty)
        return
    lines = [[(escaped(heading), "bold") for heading in headings], *body]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    console = Console()
    edge = console.width if console.file.isatty() else sys.maxsize
    write(list(_aligned(line, widths, edge)) for line in lines)


def _aligned(cells: list[tuple[str, str]], widths: list[int], room: int) -> Iterator[Piece]:
    for column, ((text, style), width) in enumerate(zip(cells, widths, strict=True), 1):
        if column == len(cells) or room < width + len(_GAP) + len(_CUT):
            yield (text if cell_len(text) <= room else fitted(text, room)), style
            return
        yield fitted(text, width) + _GAP, style
        room -= width + len(_GAP)


def details(facts: Facts) -> None:
    write(lay_out_details(facts))


def lay_out_details(facts: Facts) -> list[list[Piece]]:
    """One object, a fact a line. Those that are empty are left out."""
    stated = {label: value for label, value in facts.items() if value}
    width = max(map(len, stated), default=0)
    return [
        [(("" if position else label).ljust(width) + _GAP, "bold"), item]
        for label, value in stated.items()
        for position, item in enumerate(value if isinstance(value, list) else [value])
    ]


@contextmanager
def screen(*, enabled: bool) -> Iterator[Callable[[Iterable[Sequence[Piece]]], None] | None]:
    """Yields a way to redraw some lines in place, or None if stdout is no terminal."""
    console = Console()
    if not (enabled and console.file.isatty() and console.is_interactive):
        yield None
        return
    from rich.live import Live

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda lines: live.update(_rendered(lines), refresh=True)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner and a clock on stderr, if that is a terminal. Yields a way to change the message."""
    console = Console(stderr=True)
    if not (console.file.isatty() and console.is_interactive):
        yield lambda _: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(escaped(message))
        yield lambda text: display.update(task, description=fitted(text, max(console.width - 11, 4)))


def _rendered(lines: Iterable[Sequence[Piece]]) -> Segments:
    segments = []
    for line in lines:
        for text, style in map(_styled, line):
            segments.append(Segment(escaped(text), Style.parse(style) if style else None))
        segments.append(Segment.line())
    return Segments(segments)


def _styled(piece: Piece) -> tuple[str, str]:
    return (piece, "") if isinstance(piece, str) else piece
