"""Grids and titled lists."""

import pandas as pd

from shiftgraph.utils.formatting import format_table

EMPTY_CELL = "-"
MAX_GRID_COLUMNS = 10


def format_grid(cells: pd.DataFrame) -> str:
    """Format a table of strings with classes as rows and domains as columns.

    With more than `MAX_GRID_COLUMNS` domains, each domain is one line of its non-empty cells.
    """
    if len(cells.columns) <= MAX_GRID_COLUMNS:
        return format_table(["", *cells.columns], cells.itertuples())
    lines = []
    for domain, column in cells.items():
        entries = (f"{name} {cell}" for name, cell in column.items() if cell != EMPTY_CELL)
        lines.append(f"{domain}: {', '.join(entries)}")
    return "\n".join(lines)


def format_section(title: str, lines: list[str]) -> str:
    """Return `title` above the indented `lines`, or an empty string if there are none."""
    return "\n  ".join([f"{title}:", *lines]) if lines else ""


def join_paragraphs(*paragraphs: str) -> str:
    """Join the non-empty `paragraphs` with blank lines."""
    return "\n\n".join(filter(None, paragraphs))
