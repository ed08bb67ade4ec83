"""Lists, counts, percentages and tables as plain text."""

import math
from collections.abc import Iterable, Sequence


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Join the first `max_items` items with commas, and append the number of omitted items."""
    # Backticks mark parameter names in messages, so an item that contains one is quoted.
    texts = [f"'{text}'" if "`" in text else text for text in map(str, items)]
    suffix = f" and {len(texts) - max_items} more" if len(texts) > max_items else ""
    return ", ".join(texts[:max_items]) + suffix


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`, such as "1,200 images"."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural_suffix}"


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage with one decimal and no % sign, or "-" for None."""
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_whole_percent(fraction: float) -> str:
    """Return `fraction` as a whole percentage that is "0%" or "100%" only for exactly 0 or 1."""
    return f"{fraction if fraction in (0, 1) else min(max(fraction, 0.01), 0.99):.0%}"


def format_exact_percent(fraction: float) -> str:
    """Return a `fraction` that the user gave as a percentage with all its digits: "99.5%"."""
    return f"{100 * fraction:g}%"


def round_interval_outwards(low: float, high: float) -> tuple[int, int]:
    """Return the narrowest interval of whole percentages that contains `low` and `high`."""
    return math.floor(round(100 * low, 6)), math.ceil(round(100 * high, 6))


def format_percent_range(low: float, high: float) -> str:
    """Return an interval of fractions, rounded outwards, such as "46% to 86%"."""
    return "{}% to {}%".format(*round_interval_outwards(low, high))


def format_percent_with_interval(fraction: float, low: float, high: float) -> str:
    """Return `fraction` and its interval, such as "65% (46% to 86%)"."""
    return f"{format_whole_percent(fraction)} ({format_percent_range(low, high)})"


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], left_column_count: int = 1
) -> str:
    """Return a Markdown table with padded cells, which is also readable in a terminal.

    The first `left_column_count` columns are left-aligned, and the others right-aligned.
    """
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    separator = [
        "-" * (width - 1) + ("-" if index < left_column_count else ":")
        for index, width in enumerate(widths)
    ]

    def format_row(row: list[str]) -> str:
        padded_cells = (
            cell.ljust(widths[index]) if index < left_column_count else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        return f"| {' | '.join(padded_cells)} |"

    return "\n".join(map(format_row, [cells[0], separator, *cells[1:]]))
