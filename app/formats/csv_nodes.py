"""A table of nodes as a spreadsheet saves it: `name`, a column per resource, and `label.KEY` columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple, get_args

from app.errors import InvalidRequestError, quoted
from app.formats.documents import read_text
from app.formats.inventory import Inventory, collect_nodes
from app.formats.recognition import expecting
from app.formats.warnings import Warnings
from app.ledger.amounts import BUILT_IN, CPU, MEMORY, parse_amount
from app.ledger.cards import MODEL
from app.ledger.model import NodeSpec, NodeState
from app.settings import Limits

_LABEL = "label."
_FIELDS = ("name", "pool", "address", "machine_id", "state")
_NOTES = ("comment", "comments", "description", "note", "notes", "remark", "remarks")
_NONE = ("n/a", "none", "-", "\N{EN DASH}", "\N{EM DASH}")
_STATES: dict[str, NodeState] = {state: state for state in get_args(NodeState)}
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_MOST_COLUMNS = 1_024
_MOST_LINES = 1_100_000  # a spreadsheet may save all of its 2^20 rows, however empty
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}(?!\d)")


class _Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]


def read(data: bytes, limits: Limits, pool: str) -> list[NodeSpec]:
    return read_inventory(data, limits, pool).nodes


def read_inventory(data: bytes, limits: Limits, pool: str) -> Inventory:
    with expecting("csv", data):
        text = read_text(data)
        if max(map(text.count, "\r\n")) > _MOST_LINES:
            raise InvalidRequestError.at("", f"a table has at most {_MOST_LINES:,} lines")
        header = _find_header(text)
    _check_columns(header)
    name_at = header.columns.index("name")
    rows = (
        (f"line {line}", ("".join(cells[name_at : name_at + 1]), cells))
        for line, cells in _rows(text, header.separator)
        # Tables that were pasted one under another repeat their header.
        if line > header.line and not cells[0].startswith(("#", "```")) and not _repeats(header, cells)
    )
    entries = dict(islice(rows, limits.max_registration_nodes + 1))
    warnings = Warnings("node")
    return collect_nodes(entries, lambda cells: _describe(header, cells, pool, warnings), limits, warnings)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, by the line on which they start, without trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequestError.at(
            f"line {line}", f"{error}; look for a quote that is not closed"
        ) from None


def _find_header(text: str) -> _Header:
    """Of the first rows that have a `name` cell, the one that names the most known columns."""
    declared = re.match(r'"?sep=([^\w\r\n"])', text, re.IGNORECASE)
    candidates = []
    for separator in declared[1] if declared else _SEPARATORS:
        with suppress(InvalidRequestError):  # the wrong separator can make nonsense of quotes
            for line, cells in islice(_rows(text, separator), _TITLE_ROWS):
                columns = [_column(cell) for cell in cells[: _MOST_COLUMNS + 1]]
                if "name" in columns:
                    candidates.append(_Header(line, separator, columns))
    if not candidates:
        raise InvalidRequestError.at("", "no header row has a `name` column")
    return max(candidates, key=lambda header: len({*header.columns} & {*_FIELDS, *BUILT_IN}))


def _column(heading: str) -> str:
    """`GPU Memory` is gpu_memory and `LABEL.RACK` label.rack, but `hugepages-2Mi` keeps its capital."""
    known = re.sub(r"[\s_-]+", "_", heading.lower())
    if known in _FIELDS or known in BUILT_IN:
        return known
    if known in ("gpu_model", "gpu_type"):
        return _LABEL + MODEL
    if heading in (heading.upper(), heading.title(), heading.capitalize()):
        return heading.lower()
    return _LABEL + heading[len(_LABEL) :] if heading.lower().startswith(_LABEL) else heading


def _repeats(header: _Header, cells: list[str]) -> bool:
    return len(cells) == len(header.columns) and all(map(str.__eq__, map(_column, cells), header.columns))


def _check_columns(header: _Header) -> None:
    loc = f"line {header.line}"
    if len(header.columns) > _MOST_COLUMNS:
        raise InvalidRequestError.at(loc, f"a table has at most {_MOST_COLUMNS:,} columns")
    for column, count in Counter(filter(None, header.columns)).items():
        if count > 1:
            raise InvalidRequestError.at(loc, f"the column {quoted(column)} is repeated; keep one")
        if column == _LABEL:
            raise InvalidRequestError.at(loc, "a label's column needs its key, as in label.rack")
        if _is_resource(column) and re.search(r"[\s(]", column):
            raise InvalidRequestError.at(
                loc,
                f"the column {quoted(column)} is no resource's name; put units in the cells (16Gi), "
                "and write label.KEY above text",
            )


def _is_resource(column: str) -> bool:
    return column not in _FIELDS and column not in _NOTES and not column.startswith(_LABEL)


def _is_blank(column: str, cell: str) -> bool:
    """People write `n/a` or a dash for what a node lacks. Every node has cores and memory."""
    may_lack = column in ("address", "machine_id") or (_is_resource(column) and column not in (CPU, MEMORY))
    return not cell or (may_lack and cell.lower() in _NONE)


def _describe(header: _Header, cells: list[str], pool: str, warnings: Warnings) -> NodeSpec:
    pairs = zip_longest(header.columns, cells, fillvalue="")
    row = {column: cell for column, cell in pairs if not _is_blank(column, cell)}
    if "" in row:
        raise ValueError(
            f"{quoted(row[''])} stands under no heading; name its column, "
            f"or look for a {header.separator!r} inside a value"
        )
    if row["name"].lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
        raise ValueError("this looks like a row of totals; remove it")
    state = _STATES.get(row.get("state", "ready").lower())
    if state is None:
        raise ValueError(f"the state {quoted(row['state'])} is none of {', '.join(_STATES)}")
    for column in (CPU, MEMORY):
        if column in header.columns and column not in row:
            warnings.add(
                f"An empty `{column}` cell is read as none, so no request for it will fit", row["name"]
            )
    return NodeSpec(
        row["name"],
        {column: _amount(column, cell, header) for column, cell in row.items() if _is_resource(column)},
        {column.removeprefix(_LABEL): cell for column, cell in row.items() if column.startswith(_LABEL)},
        state=state,
        pool=row.get("pool", pool),
        address=row.get("address"),
        machine_id=row.get("machine_id"),
    )


def _amount(column: str, cell: str, header: _Header) -> int:
    try:
        # Where spreadsheets separate with semicolons, they group thousands with points.
        if header.separator == ";" and (match := _GROUPED_THOUSANDS.match(cell)):
            number = match[0]
            raise ValueError(f"{quoted(cell)} could mean {number.replace('.', '')} or {number}0; write one")
        return parse_amount(column, " ".join(cell.split()), "capacity")
    except ValueError as error:
        is_text = column not in BUILT_IN and not cell[0].isdigit()
        hint = f" (for a label, head the column {quoted(_LABEL + column)})" if is_text else ""
        raise ValueError(f"column {quoted(column)}: {error}{hint}") from None
