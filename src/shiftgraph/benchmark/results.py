"""The result of a benchmark, and the aggregation of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import pandas as pd
from scipy import stats

_DECIMAL_COUNT = 5


class MetricSummary(TypedDict):
    mean: float
    interval: float | None  # half the width of the 95% confidence interval; None for one seed


class ResultRow(TypedDict):
    case: str
    method: str
    published: str | None
    figures: dict[str, MetricSummary]


class BenchmarkResult(TypedDict):
    protocol: str
    encoder: str | None
    fine_tuned: bool
    test_images_given_unlabelled: bool
    seeds: int
    threads: int
    results: list[ResultRow]


def summarise_runs(
    runs: Sequence[Mapping[str, Any]], published: Mapping[str, str]
) -> list[ResultRow]:
    """Return a row for each case and method, in order of first appearance.

    Args:
        runs: Each has `case`, `method`, `seed` and any metrics. A metric may be None.
        published: Case -> the best published result.
    """
    table = pd.DataFrame(runs).set_index(["case", "method", "seed"]).astype(float)
    return [
        {
            "case": case,
            "method": method,
            "published": published.get(case),
            "figures": {
                name: _summarise_metric(values.dropna())
                for name, values in method_runs.dropna(axis=1, how="all").items()
            },
        }
        for (case, method), method_runs in table.groupby(level=["case", "method"], sort=False)
    ]


def _summarise_metric(values: pd.Series) -> MetricSummary:
    """Return the mean of all runs, and Student's t interval from the mean of each seed."""
    seed_means = values.groupby(level="seed").mean()
    half_width = None
    if len(seed_means) > 1:
        quantile = stats.t.ppf(0.975, len(seed_means) - 1)
        half_width = round(float(quantile * seed_means.sem()), _DECIMAL_COUNT)
    return {"mean": round(float(values.mean()), _DECIMAL_COUNT), "interval": half_width}
