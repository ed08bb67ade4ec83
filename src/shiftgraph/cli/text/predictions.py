"""Summaries of the tables that `predict`, `count` and `label-issues` write."""

import pandas as pd

from shiftgraph.data.names import UNKNOWN
from shiftgraph.utils.formatting import format_count, format_percent, format_table

_MAX_PRINTED_ROWS = 60


def describe_predictions(
    predictions: pd.DataFrame, by_group: bool, output: str | None, sort_directory: str | None
) -> str:
    counts = [
        f"{(predictions['label'] == UNKNOWN).sum():,} unknown",
        f"{predictions['error'].notna().sum():,} unreadable",
    ]
    if "review" in predictions:
        counts.insert(0, f"{predictions['review'].sum():,} for review")
    row_count = format_count(len(predictions), "group" if by_group else "row")
    subject = f"Wrote {output}, {row_count}" if output else row_count
    copies_note = f" Copies are in {sort_directory}." if sort_directory else ""
    return f"{subject}: {', '.join(counts)}.{copies_note}"


def describe_prevalences(prevalences: pd.DataFrame, output: str) -> str:
    if len(prevalences) > _MAX_PRINTED_ROWS:
        return f"Wrote {output}."
    header = ["site", "class", "prevalence, %", "95% confidence interval", "images"]
    rows = [
        (
            row.domain,
            row.label,
            format_percent(row.share),
            f"{format_percent(row.low)} to {format_percent(row.high)}",
            f"{row.images:,}",
        )
        for row in prevalences.itertuples()
    ]
    return f"{format_table(header, rows, left_column_count=2)}\n\nWrote {output}."


def describe_label_issues(issues: pd.DataFrame, output: str | None) -> str:
    ranking = f"{format_count(len(issues), 'label')}, likeliest wrong first"
    subject = f"Wrote {output}, {ranking}" if output else ranking
    return (
        f"{subject}: {(issues['chance'] > 0.5).sum():,} more likely wrong than right. "
        "`chance` is that probability, and `suggested` the likeliest other class."
    )
