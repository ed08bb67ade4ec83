"""Classification metrics with counts and 95% confidence intervals.

The functions take a table of scored samples. Its columns are `truth` (a class or `unknown`),
`label` (the prediction) and `group` (equal for samples that are not independent), and where stated
`closest`, `unknown_score` and `review`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.results import (
    AccuracyMetrics,
    AnomalyMetrics,
    ClassMetrics,
    ReviewMetrics,
)
from shiftgraph.stats.intervals import (
    IntervalEstimate,
    compute_auc_interval,
    compute_proportion_interval,
)


def compute_accuracy(samples: pd.DataFrame) -> AccuracyMetrics:
    """Return the fraction of `samples` whose `label` equals `truth`."""
    is_correct = (samples["label"] == samples["truth"]).to_numpy()
    group_ids = samples["group"].to_numpy()
    accuracy = compute_proportion_interval(is_correct, group_ids)
    return {
        "images": len(samples),
        "groups": len(np.unique(group_ids)),
        "right": int(is_correct.sum()),
        "accuracy": _get_value(accuracy),
        "accuracy_interval": _get_bounds(accuracy),
    }


def compute_class_metrics(
    samples: pd.DataFrame, classes: Sequence[str], probabilities: np.ndarray | None
) -> list[ClassMetrics]:
    """Return one-versus-rest metrics for each of `classes`, and last for `unknown`.

    `samples` needs `closest`. An AUC also needs `unknown_score`, and `probabilities` of shape
    (n_samples, n_classes).
    """
    names = pd.Index([*classes, UNKNOWN])
    y_true, y_pred = names.get_indexer(samples["truth"]), names.get_indexer(samples["label"])
    group_ids = samples["group"].to_numpy()
    known = samples[samples["truth"] != UNKNOWN]
    closest_precisions = (known["closest"] == known["truth"]).groupby(known["closest"]).mean()
    closest_precision_by_class = closest_precisions.to_dict()

    metrics: list[ClassMetrics] = []
    for class_index, name in enumerate(names):
        is_actual, is_predicted = y_true == class_index, y_pred == class_index
        recall = compute_proportion_interval(is_predicted[is_actual], group_ids[is_actual])
        specificity = compute_proportion_interval(~is_predicted[~is_actual], group_ids[~is_actual])
        precision = compute_proportion_interval(is_actual[is_predicted], group_ids[is_predicted])
        scores = get_ranking_scores(samples, probabilities, class_index, name)
        auc = None if scores is None else compute_auc_interval(is_actual, scores, group_ids)
        metrics.append(
            {
                "class": name,
                "images": int(is_actual.sum()),
                "groups": len(np.unique(group_ids[is_actual])),
                "right": int((is_actual & is_predicted).sum()),
                "false_alarms": int((is_predicted & ~is_actual).sum()),
                "recall": _get_value(recall),
                "recall_interval": _get_bounds(recall),
                "specificity": _get_value(specificity),
                "specificity_interval": _get_bounds(specificity),
                "precision": _get_value(precision),
                "precision_interval": _get_bounds(precision),
                "auc": _get_value(auc),
                "auc_interval": _get_bounds(auc),
                "closest_precision": closest_precision_by_class.get(name),
            }
        )
    return metrics


def get_ranking_scores(
    samples: pd.DataFrame, probabilities: np.ndarray | None, class_index: int, class_name: str
) -> np.ndarray | None:
    """Return the scores that rank `samples` for one class's ROC curve, or None if there are none.

    The only class of a one-class model has none, because its probability is always 1.
    """
    if probabilities is None:
        return None
    if class_name == UNKNOWN:
        return samples["unknown_score"].to_numpy()
    return probabilities[:, class_index] if probabilities.shape[1] > 1 else None


def compute_anomaly_metrics(samples: pd.DataFrame) -> AnomalyMetrics:
    """Return detection metrics for `unknown`. The AUROC needs `unknown_score`."""
    is_anomaly = (samples["truth"] == UNKNOWN).to_numpy()
    is_flagged = (samples["label"] == UNKNOWN).to_numpy()
    group_ids = samples["group"].to_numpy()
    auroc = None
    if "unknown_score" in samples:
        auroc = compute_auc_interval(is_anomaly, samples["unknown_score"].to_numpy(), group_ids)
    recall = compute_proportion_interval(is_flagged[is_anomaly], group_ids[is_anomaly])
    false_positives = compute_proportion_interval(is_flagged[~is_anomaly], group_ids[~is_anomaly])
    return {
        "anomalies": int(is_anomaly.sum()),
        "normal_images": int((~is_anomaly).sum()),
        "auroc": _get_value(auroc),
        "auroc_interval": _get_bounds(auroc),
        "recall": _get_value(recall),
        "recall_interval": _get_bounds(recall),
        "false_positive_rate": _get_value(false_positives),
        "false_positive_rate_interval": _get_bounds(false_positives),
    }


def compute_review_metrics(samples: pd.DataFrame) -> ReviewMetrics:
    """Return the fraction of `samples` marked `review`, and the accuracy of the others."""
    needs_review = samples["review"].to_numpy(bool)
    review_rate = compute_proportion_interval(needs_review, samples["group"].to_numpy())
    return {
        "images": int(needs_review.sum()),
        "share": _get_value(review_rate),
        "share_interval": _get_bounds(review_rate),
        "rest": compute_accuracy(samples[~needs_review]),
    }


def compute_confusion_matrix(samples: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Return the non-zero sample counts by true class and then by predicted class."""
    matrix: dict[str, dict[str, int]] = {}
    for (true_class, predicted_class), count in samples.groupby(["truth", "label"]).size().items():
        matrix.setdefault(true_class, {})[predicted_class] = int(count)
    return matrix


def list_most_common_errors(matrix: dict[str, dict[str, int]]) -> list[tuple[str, str, int]]:
    """Return (true class, predicted class, count) for the errors in `matrix`, largest first."""
    errors = [
        (true_class, predicted_class, count)
        for true_class, counts in matrix.items()
        for predicted_class, count in counts.items()
        if predicted_class != true_class
    ]
    return sorted(errors, key=lambda error: -error[2])


def _get_value(estimate: IntervalEstimate | None) -> float | None:
    return None if estimate is None else estimate.value


def _get_bounds(estimate: IntervalEstimate | None) -> list[float] | None:
    return None if estimate is None else [estimate.low, estimate.high]
