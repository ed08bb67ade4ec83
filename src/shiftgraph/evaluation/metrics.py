"""The evaluation of predictions against ground truth.

The functions take a table of scored samples with the columns `truth`, `domain`, `label`, `closest`
and `confidence`. `observed_cells` holds the (domain, class) pairs that had training labels.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.classification_metrics import (
    compute_accuracy,
    compute_anomaly_metrics,
    compute_class_metrics,
    compute_confusion_matrix,
    compute_review_metrics,
)
from shiftgraph.evaluation.results import CellMetrics, EvaluationResult, Metrics, PaperMetrics
from shiftgraph.evaluation.transfer_metrics import (
    compute_balanced_accuracy,
    compute_category_shift_scores,
    compute_defined_mean,
    compute_open_set_scores,
)

_CALIBRATION_BIN_COUNT = 10


def evaluate_predictions(
    samples: pd.DataFrame,
    classes: Sequence[str],
    observed_cells: Collection[tuple[str, str]],
    probabilities: np.ndarray | None = None,
) -> EvaluationResult:
    """Return every metric that docs/evaluation.md lists.

    Args:
        samples: The scored samples. Optional columns are `group` (by default every sample is
            independent), `review` and `unknown_score`.
        classes: The model's classes. Any other value of `truth` is scored as `unknown`.
        observed_cells: The (domain, class) pairs that had training labels.
        probabilities: Shape (n_samples, n_classes). The AUCs need them, and `unknown_score`.
    """
    novel_labels = samples["truth"][~samples["truth"].isin([*classes, UNKNOWN])]
    novel_label_counts = novel_labels.value_counts().sort_index()
    samples = mark_observed_cells(samples, classes, observed_cells)
    if "group" not in samples:
        samples = samples.assign(group=np.arange(len(samples)))
    known = samples[samples["truth"] != UNKNOWN]
    return {
        **compute_accuracy(samples),
        "labels_scored_as_unknown": {name: int(n) for name, n in novel_label_counts.items()},
        "observed": compute_accuracy(known[known["observed"]]),
        "missing": compute_accuracy(known[~known["observed"]]),
        "review": compute_review_metrics(samples) if "review" in samples else None,
        "anomaly": compute_anomaly_metrics(samples) if len(classes) == 1 else None,
        "classes": compute_class_metrics(samples, classes, probabilities),
        "confusion": compute_confusion_matrix(samples),
        "cells": _compute_cell_metrics(samples),
        **_compute_marked_paper_metrics(samples, len(classes)),
    }


def compute_paper_metrics(
    samples: pd.DataFrame, classes: Collection[str], observed_cells: Collection[tuple[str, str]]
) -> PaperMetrics:
    """Return only the `label`, `closest` and `calibration_error` of `evaluate_predictions`."""
    marked_samples = mark_observed_cells(samples, classes, observed_cells)
    return _compute_marked_paper_metrics(marked_samples, len(classes))


def compute_open_set_metrics(samples: pd.DataFrame, column: str) -> Metrics:
    """Return OS*, UNK, HOS and the false-unknown rate of `column`, each averaged over domains."""
    scores = compute_open_set_scores(samples["truth"], samples[column], domains=samples["domain"])
    return {
        "OS*": scores.known_recall,
        "UNK": scores.unknown_recall,
        "HOS": scores.hos,
        "false_unknown": scores.false_unknown_rate,
    }


def compute_calibration_error(
    samples: pd.DataFrame, weights: np.ndarray | None = None
) -> float | None:
    """Return the expected calibration error of `confidence` for `closest` (Guo et al., ICML 2017).

    It is None if no sample has a confidence.
    """
    if samples["confidence"].isna().all():
        return None
    weights = np.ones(len(samples)) if weights is None else weights
    gaps = weights * (samples["confidence"] - (samples["closest"] == samples["truth"]))
    return float(gaps.groupby(assign_confidence_bins(samples)).sum().abs().sum() / weights.sum())


def assign_confidence_bins(samples: pd.DataFrame) -> pd.Series:
    """Return the index of each sample's `confidence` among bins of equal width."""
    bin_positions = samples["confidence"] * _CALIBRATION_BIN_COUNT
    return np.minimum(bin_positions, _CALIBRATION_BIN_COUNT - 1).astype(int)


def mark_observed_cells(
    samples: pd.DataFrame, classes: Collection[str], observed_cells: Collection[tuple[str, str]]
) -> pd.DataFrame:
    """Replace each `truth` that is not in `classes` by `unknown`, and add the column `observed`."""
    y_true = samples["truth"].where(samples["truth"].isin(classes), UNKNOWN)
    cells = zip(samples["domain"], y_true, strict=True)
    return samples.assign(truth=y_true, observed=[cell in observed_cells for cell in cells])


def _compute_marked_paper_metrics(samples: pd.DataFrame, class_count: int) -> PaperMetrics:
    known = samples[samples["truth"] != UNKNOWN]
    # The confidence of a one-class model is always 1, so it has no calibration to measure.
    calibrated = known if class_count > 1 else known[:0]
    return {
        "label": _compute_closed_set_metrics(samples, "label")
        | compute_open_set_metrics(samples, "label"),
        "closest": _compute_closed_set_metrics(known, "closest"),
        "calibration_error": {
            "all": compute_calibration_error(calibrated),
            "observed": compute_calibration_error(calibrated[calibrated["observed"]]),
            "missing": compute_calibration_error(calibrated[~calibrated["observed"]]),
        },
    }


def _compute_closed_set_metrics(samples: pd.DataFrame, column: str) -> Metrics:
    y_true, y_pred = samples["truth"], samples[column]
    scores = compute_category_shift_scores(
        y_true, y_pred, samples["domain"], samples["observed"], balanced=False
    )
    return {
        "A_o": scores.observed_accuracy,
        "A_m": scores.missing_accuracy,
        "H": scores.h_score,
        "accuracy": compute_defined_mean(y_pred == y_true),
        "balanced_accuracy": compute_balanced_accuracy(y_true, y_pred),
    }


def _compute_cell_metrics(samples: pd.DataFrame) -> list[CellMetrics]:
    samples = samples.assign(
        is_correct=samples["label"] == samples["truth"],
        is_closest_correct=samples["closest"] == samples["truth"],
    )
    cells = samples.groupby(["domain", samples["truth"].rename("class")]).agg(
        images=("is_correct", "size"),
        groups=("group", "nunique"),
        right=("is_correct", "sum"),
        observed=("observed", "first"),
        recall=("is_correct", "mean"),
        closest_recall=("is_closest_correct", "mean"),
    )
    return [
        cell | {"closest_recall": None} if cell["class"] == UNKNOWN else cell
        for cell in cells.reset_index().to_dict("records")
    ]
