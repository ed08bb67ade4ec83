"""The harmonic-mean scores of category shift (H) and open-set recognition (HOS).

All arrays have shape (n_samples,). `y_true` is `unknown` for a sample of no known class. A score
is from 0 to 1, or None where it is undefined.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shiftgraph.data.names import UNKNOWN

_EPSILON = 1e-12  # makes the harmonic mean of two zeros zero


class CategoryShiftScores(NamedTuple):
    observed_accuracy: float | None  # A_o
    missing_accuracy: float | None  # A_m
    h_score: float | None


class OpenSetScores(NamedTuple):
    known_recall: float | None  # OS*
    unknown_recall: float | None  # UNK
    hos: float | None
    false_unknown_rate: float | None


def compute_category_shift_scores(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    domains: ArrayLike,
    is_observed: ArrayLike,
    *,
    balanced: bool,
) -> CategoryShiftScores:
    """Return the accuracy on observed and on missing cells, and their harmonic mean H.

    Each is computed per domain and then averaged (Shen et al., NeurIPS 2022). Samples of no known
    class are ignored.

    Args:
        y_true: True class names.
        y_pred: Predicted class names.
        domains: Each sample's domain.
        is_observed: Whether the sample's true class had training labels in its domain.
        balanced: Use the mean per-class recall in place of the per-image accuracy of the paper.
    """
    samples = _build_table(y_true, y_pred, domains).assign(is_observed=np.asarray(is_observed))
    samples = samples[samples["y_true"] != UNKNOWN]
    keys = ["domain", "is_observed"]
    accuracies = samples.groupby([*keys, "y_true"] if balanced else keys)["is_correct"].mean()
    by_domain = accuracies.groupby(keys).mean().unstack().reindex(columns=[True, False])
    observed, missing = by_domain.to_numpy(float).T
    return CategoryShiftScores(
        compute_defined_mean(observed),
        compute_defined_mean(missing),
        compute_defined_mean(compute_harmonic_mean(observed, missing)),
    )


def compute_open_set_scores(
    y_true: ArrayLike, y_pred: ArrayLike, *, domains: ArrayLike | None
) -> OpenSetScores:
    """Return the mean recall of the known classes, that of `unknown`, and their harmonic mean HOS.

    The definition is that of Bucci et al. (ECCV 2020).

    Args:
        y_true: True class names.
        y_pred: Predicted class names, or `unknown`.
        domains: Each sample's domain, to compute the scores per domain and average them. None
            pools all samples.
    """
    scores_by_domain = []
    for _, samples in _build_table(y_true, y_pred, domains).groupby("domain"):
        is_known, is_rejected = samples["y_true"] != UNKNOWN, samples["y_pred"] == UNKNOWN
        class_recalls = samples[is_known].groupby("y_true")["is_correct"].mean()
        scores_by_domain.append(
            (class_recalls.mean(), is_rejected[~is_known].mean(), is_rejected[is_known].mean())
        )
    known_recalls, unknown_recalls, false_unknown_rates = (
        np.array(scores_by_domain, float).reshape(-1, 3).T
    )
    return OpenSetScores(
        compute_defined_mean(known_recalls),
        compute_defined_mean(unknown_recalls),
        compute_defined_mean(compute_harmonic_mean(known_recalls, unknown_recalls)),
        compute_defined_mean(false_unknown_rates),
    )


def compute_balanced_accuracy(y_true: ArrayLike, y_pred: ArrayLike) -> float | None:
    """Return the mean recall of the classes in `y_true`."""
    samples = _build_table(y_true, y_pred, None)
    return compute_defined_mean(samples.groupby("y_true")["is_correct"].mean())


def compute_harmonic_mean(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    """Return the element-wise harmonic mean of two non-negative values."""
    return 2 * first * second / np.maximum(first + second, _EPSILON)


def compute_defined_mean(values: ArrayLike) -> float | None:
    """Return the mean of the `values` that are not NaN, or None if there are none."""
    numbers = np.asarray(values, float)
    defined = numbers[~np.isnan(numbers)]
    return float(defined.mean()) if len(defined) else None


def _build_table(y_true: ArrayLike, y_pred: ArrayLike, domains: ArrayLike | None) -> pd.DataFrame:
    samples = pd.DataFrame({"y_true": np.asarray(y_true), "y_pred": np.asarray(y_pred)})
    return samples.assign(
        domain=0 if domains is None else np.asarray(domains),
        is_correct=samples["y_true"] == samples["y_pred"],
    )
