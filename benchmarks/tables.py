"""The Markdown tables that benchmarks print."""

from collections.abc import Iterable, Sequence
from itertools import chain

Row = Sequence[object]


def print_table(title: str, header: Sequence[str], rows: Iterable[Row]) -> None:
    """Each row is printed as soon as it has been measured. A float gets two decimals."""
    print(f"\n### {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
