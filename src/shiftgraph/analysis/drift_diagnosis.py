"""The tests that classify one window of images as covariate shift, novelty or prior shift."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from shiftgraph.analysis.drift_reference import DriftReference
from shiftgraph.data.names import UNKNOWN
from shiftgraph.stats.proportions import Proportion
from shiftgraph.stats.two_sample_test import TwoSampleTestResult
from shiftgraph.utils.formatting import format_count, format_list

# Public values, which mean: no drift, prior shift, novelty, covariate shift, and too little data.
DriftStatus = Literal["steady", "mix", "new", "pictures", "unsure"]

MIN_SAMPLE_COUNT = 20  # on each side of the test. With fewer, no change is significant
RECENT_WINDOW_SIZE = 50  # a shift that is too small to detect in this many images is not reported

# The rank-sum test has a false positive in 1% of streams of 1,000 images. The other tests have
# about as many in total.
_RANK_SUM_SIGNIFICANCE = 0.01 * RECENT_WINDOW_SIZE / 1000
_SIGNIFICANCE = _RANK_SUM_SIGNIFICANCE / 10
_MIN_SHIFTED_FRACTION = 0.75  # of outliers, from which the whole window counts as shifted
_ONSET_SIZE = 10  # the latest images, which are all outliers when a shift has just begun
_MAX_INLIER_RANK = 0.6  # the mean rank of the other images is 0.5 without a shift
_MAX_LISTED_CLASSES = 3


class Diagnosis(NamedTuple):
    status: DriftStatus
    message: str  # begins in lower case, to follow the name of the site


@dataclass(frozen=True)
class SampleWindow:
    """Recent samples of one domain.

    Attributes:
        features: Shape (n_samples, n_features).
        labels: The predicted labels, shape (n_samples,).
        group_indices: Equal within a group, shape (n_samples,).
        is_chronological: Whether the samples are in order of time, oldest first.
        tolerance: The minimum effect size. See `ReferenceSet.run_test`.
    """

    features: np.ndarray
    labels: np.ndarray
    group_indices: np.ndarray
    is_chronological: bool = False
    tolerance: float = 0.0

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return replace(
            self,
            features=self.features[selection],
            labels=self.labels[selection],
            group_indices=self.group_indices[selection],
        )


def diagnose_drift(reference: DriftReference, window: SampleWindow) -> Diagnosis:
    """Return the most severe difference between `window` and `reference`."""
    if len(window) < MIN_SAMPLE_COUNT:
        message = f"it takes {MIN_SAMPLE_COUNT} images to detect drift. So far: {len(window)}."
        return Diagnosis("unsure", message)
    if len(reference) < MIN_SAMPLE_COUNT:
        return Diagnosis(
            "unsure",
            f"drift cannot be detected: the model keeps {format_count(len(reference), 'image')} to "
            f"compare with, and needs {MIN_SAMPLE_COUNT}. Fit the default method with more images "
            "from there.",
        )
    test = reference.reference_set.run_test(window.features, window.group_indices, window.tolerance)
    cluster_sizes = np.bincount(test.cluster_indices)
    if test.is_distant[test.cluster_indices == cluster_sizes.argmax()].sum() > len(window) / 2:
        return Diagnosis(
            "pictures",
            "the pictures have changed: most are the same, and unlike any that the model saw. "
            "Check whether the light is off, the lens is covered or the camera is stuck.",
        )

    # Images of a class that the reference lacks always differ from it, so a shift must also be
    # significant without them.
    is_absent_class = np.isin(window.labels, reference.absent_classes)
    shift = _test_feature_shift(reference, window, test)
    if shift and is_absent_class.all():
        shift = None
    elif shift and is_absent_class.any():
        remaining = window[~is_absent_class]
        retest = reference.reference_set.run_test(
            remaining.features, remaining.group_indices, window.tolerance
        )
        shift = _test_feature_shift(reference, remaining, retest, int(is_absent_class.sum()))
    if shift:
        return shift

    if is_absent_class.mean() > 0.5:
        classes = pd.Series(window.labels[is_absent_class]).value_counts().index
        return Diagnosis(
            "mix",
            f"the class mix has changed: {is_absent_class.mean():.0%} of the images are "
            f"{format_list(classes, _MAX_LISTED_CLASSES)}, which the model saw only at other "
            "sites. Look at a few. If they are correct, give them to `adapt`; if not, check the "
            "camera.",
        )
    if np.count_nonzero(cluster_sizes) < MIN_SAMPLE_COUNT / 2:
        message = "the images are too similar to each other to detect drift. Send more varied ones."
        return Diagnosis("unsure", message)
    return _test_prior_shift(reference, window, test.cluster_indices) or Diagnosis(
        "steady", f"the {len(window)} images checked are like those that the model saw."
    )


def _test_feature_shift(
    reference: DriftReference,
    window: SampleWindow,
    test: TwoSampleTestResult,
    absent_class_count: int = 0,
) -> Diagnosis | None:
    """Return whether all or some of the images differ from the reference, or None if none do.

    `absent_class_count` images were removed from `window` for being predicted as a class that the
    reference lacks. Misclassified images of that class remain, and look like outliers.
    """
    is_unknown = window.labels == UNKNOWN
    expected_unknown_rate = reference.compute_unknown_rate(test.class_prior)
    unknown_rate = Proportion.from_samples(is_unknown, test.cluster_indices)
    has_more_unknowns = unknown_rate.compute_p_value(expected_unknown_rate) < _SIGNIFICANCE
    has_higher_ranks = test.compute_rank_sum_p_value(RECENT_WINDOW_SIZE) < _RANK_SUM_SIGNIFICANCE
    if not (has_higher_ranks or has_more_unknowns or test.compute_tail_p_value() < _SIGNIFICANCE):
        return None

    is_outlier = test.is_outlier | (is_unknown & has_more_unknowns)
    outlier_rate = is_outlier.mean()
    has_ended = is_outlier[-RECENT_WINDOW_SIZE // 2 :].mean() < outlier_rate / 2
    if window.is_chronological and has_ended:
        return None
    has_recent_onset = is_outlier[-_ONSET_SIZE:].sum() >= _ONSET_SIZE - 1
    unknown_text = f"{is_unknown.mean():.0%} are `unknown`"
    if expected_unknown_rate.sample_size >= MIN_SAMPLE_COUNT:
        unknown_text += f" (usually {expected_unknown_rate.value:.0%})"
    if (
        outlier_rate >= _MIN_SHIFTED_FRACTION
        or (window.is_chronological and has_recent_onset)
        or (has_higher_ranks and test.ranks[~is_outlier].mean() > _MAX_INLIER_RANK)
    ):
        return Diagnosis(
            "pictures",
            "the pictures have changed: they have drifted from those that the model saw, and "
            f"{unknown_text}. Its measured accuracy no longer holds there. Check the light, the "
            "focus and the camera. If the change will stay, label some new images and give them "
            "to `adapt`.",
        )
    if absent_class_count > is_outlier.sum() / 4 and is_unknown[is_outlier].mean() < 0.5:
        return Diagnosis(
            "mix",
            f"the class mix has changed: about {outlier_rate:.0%} of the images are new there. "
            f"They may be {format_list(reference.absent_classes, _MAX_LISTED_CLASSES)}, which the "
            "model saw only at other sites. Label some and give them to `adapt`.",
        )
    return Diagnosis(
        "new",
        f"something new has appeared: about {outlier_rate:.0%} of the images are unlike those that "
        f"the model saw, and the rest are as usual; {unknown_text}. Look at the recent images. If "
        "they show a new class, label some and give them to `adapt`.",
    )


def _test_prior_shift(
    reference: DriftReference, window: SampleWindow, cluster_indices: np.ndarray
) -> Diagnosis | None:
    """Report the predicted label whose rate has risen most significantly, if any has."""
    expected_rates = {name: reference.compute_label_rate(name) for name in pd.unique(window.labels)}
    p_values = {
        name: Proportion.from_samples(window.labels == name, cluster_indices).compute_p_value(rate)
        for name, rate in expected_rates.items()
    }
    # After `adapt`, unlabelled images are in the reference even if they are still `unknown`, so
    # the two-sample test does not detect more of them.
    unknown_rate = np.mean(window.labels == UNKNOWN)
    if p_values.get(UNKNOWN, 1) < _SIGNIFICANCE and unknown_rate > 0.5:
        return Diagnosis(
            "new",
            f"something unlabelled is now common: {unknown_rate:.0%} of the images are `unknown`, "
            f"against {expected_rates[UNKNOWN].value:.0%} of those that the model saw. Look at the "
            "recent images. If they are as they should be, label some and give them to `adapt`.",
        )
    name = min(p_values, key=p_values.__getitem__)
    if p_values[name] >= _SIGNIFICANCE / len(p_values):  # Bonferroni's correction
        return None
    return Diagnosis(
        "mix",
        f"the class mix has changed: {np.mean(window.labels == name):.0%} of the images are "
        f"{name}, against {expected_rates[name].value:.0%} of those that the model saw. The "
        "pictures look as they did. Check that you expect this.",
    )
