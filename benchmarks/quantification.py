"""The error of `count`, beside counting labels: python benchmarks/quantification.py DATA"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from field_models import (
    LABELLING_CASES,
    fit_case,
    iterate_splits,
    predict_with_truth,
    select_test_samples,
)
from harness import Metrics, Table, run_parts

import shiftgraph as sg
from shiftgraph.benchmark.group_split import GroupSplit

DIRICHLET_CONCENTRATIONS = (1, 0.3)  # one skewed sample of each site is drawn for each
REVIEWED_FRACTION = 0.2


def draw_test_sets(test: pd.DataFrame, seed: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the test samples, and subsets without groups that have skewed class priors."""
    yield "unchanged", test
    rng = np.random.default_rng(seed)
    for concentration in DIRICHLET_CONCENTRATIONS:
        parts = []
        for _, samples in test.groupby("domain"):
            cells = [cell for _, cell in samples.groupby("label")]
            prevalence = rng.dirichlet(np.full(len(cells), concentration))
            for cell, fraction in zip(cells, prevalence / prevalence.max(), strict=True):
                parts.append(cell.sample(frac=fraction, random_state=rng))
        yield "skewed", pd.concat(parts).assign(group=None)


def compute_prevalence(samples: pd.DataFrame, labels: np.ndarray) -> pd.Series:
    """Return the prevalence of `labels` by site and label, with each group counted once."""
    groups = samples["group"].fillna(samples["path"])
    weights = 1 / groups.groupby([samples["domain"], groups]).transform("size")
    totals = weights.groupby(
        [samples["domain"], pd.Series(labels, samples.index, name="label")]
    ).sum()
    return totals / totals.groupby("domain").transform("sum")


def score_test_set(model: sg.Model, samples: pd.DataFrame) -> Metrics:
    """Return errors as the total variation distance over the classes, averaged over sites."""
    predictions = predict_with_truth(model, samples)
    confidence = predictions["confidence"].to_numpy()
    is_reviewed = confidence < np.quantile(confidence, REVIEWED_FRACTION)
    counts, reviewed_counts = (
        model.count(samples.assign(label=labels)).set_index(["domain", "label"])
        for labels in (None, samples["label"].where(is_reviewed, None))
    )
    counts = counts.drop(index="unknown", level="label", errors="ignore")
    reviewed_labels = np.where(is_reviewed, samples["label"], predictions["label"])
    estimates = {
        "count": counts["share"],
        "counting label": compute_prevalence(samples, predictions["label"].to_numpy()),
        "count after review": reviewed_counts["share"],
        "counting after review": compute_prevalence(samples, reviewed_labels),
    }
    true_prevalence = compute_prevalence(samples, samples["label"].to_numpy()).reindex(
        counts.index, fill_value=0
    )
    metrics = {}
    for name, prevalence in estimates.items():
        errors = (prevalence.reindex(counts.index, fill_value=0) - true_prevalence).abs()
        metrics[name] = errors.groupby("domain").sum().mean() / 2
    present = counts[true_prevalence > 0]
    metrics["interval covers"] = (
        true_prevalence[true_prevalence > 0].between(present["low"], present["high"]).mean()
    )
    metrics["interval width"] = (present["high"] - present["low"]).mean()
    return metrics


def score_split(dataset: str, split: GroupSplit) -> Iterator[dict[str, object]]:
    for case in LABELLING_CASES:
        model = fit_case(split, case)
        for class_prior, samples in draw_test_sets(select_test_samples(split, model), split.seed):
            yield {
                "case": f"{case}, {class_prior}",
                "dataset": dataset,
                **score_test_set(model, samples),
            }


def measure_errors(data_directory: Path) -> Table:
    """The mean over data sets for each case, and then each data set."""
    records = pd.DataFrame(
        record for pair in iterate_splits(data_directory) for record in score_split(*pair)
    )
    by_dataset = 100 * records.groupby(["case", "dataset"], sort=False).mean()
    excess = (by_dataset["count"] - by_dataset["counting label"]).groupby("case", sort=False).max()
    means = by_dataset.groupby("case", sort=False).mean().assign(**{"worst excess": excess})
    by_dataset.index = by_dataset.index.map(": ".join)
    return means.round(2).to_dict("index") | by_dataset.round(2).to_dict("index")


if __name__ == "__main__":
    run_parts("quantification", errors=measure_errors)
