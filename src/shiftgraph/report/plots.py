"""The data of the ROC curves and the reliability diagram."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.classification_metrics import get_ranking_scores
from shiftgraph.evaluation.metrics import assign_confidence_bins
from shiftgraph.evaluation.quality_levels import MIN_GROUP_COUNT
from shiftgraph.evaluation.results import ClassMetrics
from shiftgraph.stats.intervals import IntervalEstimate, compute_proportion_interval

# The Okabe-Ito palette, which readers with colour blindness can distinguish.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_DASH_ARRAYS = ("none", "4 1.5", "0.3 1.5")  # For a page printed in greyscale.


@dataclass(frozen=True)
class RocCurve:
    """An SVG polyline. `points` are in percent, with the origin at the top left."""

    name: str
    colour: str
    dash_array: str
    points: str


@dataclass(frozen=True)
class ReliabilityBin:
    mean_confidence: float
    accuracy: IntervalEstimate  # Of `closest`.
    image_count: int


def compute_roc_curves(
    scoring_table: pd.DataFrame, probabilities: np.ndarray | None, class_metrics: list[ClassMetrics]
) -> list[RocCurve]:
    """Return the one-against-rest curves of the classes with the lowest AUC, one per colour.

    Args:
        scoring_table: From `mark_observed_cells`.
        probabilities: Shape (n_samples, n_classes).
        class_metrics: The `classes` of the evaluation of that table.
    """
    ranked_classes = sorted(
        (metrics["auc"], class_index, metrics["class"])
        for class_index, metrics in enumerate(class_metrics)
        if metrics["auc"] is not None and metrics["groups"] >= MIN_GROUP_COUNT
    )
    curves = []
    for rank, (_, class_index, name) in enumerate(ranked_classes[: len(COLOURS)]):
        scores = get_ranking_scores(scoring_table, probabilities, class_index, name)
        false_positive_rates, recalls, _ = roc_curve(scoring_table["truth"] == name, scores)
        points = zip(100 * false_positive_rates, 100 * (1 - recalls), strict=True)
        distinct_points = dict.fromkeys(f"{x:.1f},{y:.1f}" for x, y in points)
        dash_array = _DASH_ARRAYS[rank % len(_DASH_ARRAYS)]
        curves.append(RocCurve(name, COLOURS[rank], dash_array, " ".join(distinct_points)))
    return curves


def compute_reliability_bins(scoring_table: pd.DataFrame) -> list[ReliabilityBin]:
    """Return the accuracy in each confidence bin that has enough groups of known classes."""
    known = scoring_table[scoring_table["truth"] != UNKNOWN]
    bins = []
    for _, samples in known.groupby(assign_confidence_bins(known)):
        if samples["group"].nunique() >= MIN_GROUP_COUNT:
            is_correct = (samples["closest"] == samples["truth"]).to_numpy()
            accuracy = compute_proportion_interval(is_correct, samples["group"].to_numpy())
            assert accuracy is not None
            bins.append(ReliabilityBin(float(samples["confidence"].mean()), accuracy, len(samples)))
    return bins
