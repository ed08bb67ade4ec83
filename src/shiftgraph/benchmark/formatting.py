"""A benchmark result as a text table."""

from collections.abc import Sequence

from shiftgraph.benchmark import defects
from shiftgraph.benchmark.protocol import SplitProtocol
from shiftgraph.benchmark.protocols import PROTOCOLS
from shiftgraph.benchmark.results import BenchmarkResult, ResultRow
from shiftgraph.utils.formatting import format_count, format_percent, format_table

_NON_PERCENT_METRICS = ("assignment_entropy", "fit_seconds")


def format_result(result: BenchmarkResult) -> str:
    """Return the result of `run_benchmark` as a heading and a Markdown table."""
    rows, protocol = result["results"], PROTOCOLS.get(result["protocol"])
    training = "fine-tuned" if result["fine_tuned"] else "frozen"
    lines = [
        f"{result['protocol']}, {training} {result['encoder'] or 'features'}. "
        f"Percentages ± 95% confidence interval over {format_count(result['seeds'], 'seed')}."
    ]
    if result["test_images_given_unlabelled"]:
        lines.append("The test images were given to fit without their labels.")
    if any(row["published"] for row in rows):
        lines.append("Published results use other encoders, mostly fine-tuned ResNets.")
    if isinstance(protocol, SplitProtocol):
        table = _format_rows_by_case(rows, (*protocol.printed_metrics, *_NON_PERCENT_METRICS))
    elif result["protocol"] == defects.PROTOCOL_NAME:  # a column for each category
        table = _format_rows_by_metric([{**row, "method": row["case"]} for row in rows])
    else:
        table = _format_rows_by_metric(rows)
    return "\n".join([*lines, "", table])


def format_metric(row: ResultRow, metric_name: str) -> str:
    """Return a metric of `row` with its interval, such as "91.2 ± 0.7", or "-" if it is absent."""
    summary = row["figures"].get(metric_name)
    if summary is None:
        return "-"
    if metric_name in _NON_PERCENT_METRICS:
        return f"{summary['mean']:.2f}"
    if summary["interval"] is None:
        return format_percent(summary["mean"])
    return f"{format_percent(summary['mean'])} ± {format_percent(summary['interval'])}"


def _format_rows_by_case(rows: list[ResultRow], metric_names: Sequence[str]) -> str:
    """Return a line for each case and method, and a column for each metric that occurs."""
    metric_names = [name for name in metric_names if any(name in row["figures"] for row in rows)]
    header = ["case", "method", *metric_names]
    lines = [
        [row["case"], row["method"], *(format_metric(row, name) for name in metric_names)]
        for row in rows
    ]
    if any(row["published"] for row in rows):
        header.append("published")
        for line, row in zip(lines, rows, strict=True):
            line.append(row["published"] or "-")
    return format_table(header, lines, left_column_count=2)


def _format_rows_by_metric(rows: list[ResultRow]) -> str:
    """Return a line for each metric, and a column for each method."""
    cells_by_metric: dict[str, dict[str, str]] = {}
    for row in rows:
        for name in row["figures"]:
            cells_by_metric.setdefault(name, {})[row["method"]] = format_metric(row, name)
    methods = list(dict.fromkeys(row["method"] for row in rows))
    lines = (
        [name, *(cells.get(method, "-") for method in methods)]
        for name, cells in cells_by_metric.items()
    )
    return format_table(["", *methods], lines)
