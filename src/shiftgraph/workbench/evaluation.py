"""Accuracy on the test sample by grouped cross-validation, and a two-point learning curve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import Literal

import numpy as np
import pandas as pd

from shiftgraph.evaluation.quality_levels import MIN_GROUP_COUNT, get_quality_level
from shiftgraph.evaluation.splits import find_independent_groups
from shiftgraph.methods.predictions import Predictions
from shiftgraph.model.cross_validation import predict_with_fold_models
from shiftgraph.model.leakage import exclude_leaked_samples
from shiftgraph.model.model import Model
from shiftgraph.stats.intervals import IntervalEstimate, compute_wilson_interval
from shiftgraph.stats.sample_size import compute_clustered_variance, compute_kish_sample_size
from shiftgraph.workbench.blind_test import select_test_sample
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.label_state import LabelArrays
from shiftgraph.workbench.label_store import Snapshot
from shiftgraph.workbench.training import train_model

Trend = Literal["improving", "plateau", "inconclusive"]

_MAX_FOLD_COUNT = 5
# The learning curve has a plateau if doubling the labels gained less accuracy than
# `_NEGLIGIBLE_GAIN`, and the upper confidence bound of that gain is below `_SUBSTANTIAL_GAIN`.
_NEGLIGIBLE_GAIN = 0.02
_SUBSTANTIAL_GAIN = 0.05
_ONE_SIDED_90_PERCENT_Z = 1.28


@dataclass(frozen=True)
class Score:
    """The weighted fraction of some test images that are predicted correctly."""

    interval: IntervalEstimate
    correct_count: int
    image_count: int
    level: str  # A key of `LEVEL_DESCRIPTIONS`.


@dataclass(frozen=True)
class LearningCurve:
    """Accuracy with the earlier half of the labels and with all, on the same test images.

    It scores the top-1 known class, because which few images are called "unknown" is mostly noise.
    """

    half_label_count: int
    full_label_count: int
    half_accuracy: float
    full_accuracy: float
    half_width: float  # Of the confidence interval of the difference.
    trend: Trend


@dataclass(frozen=True)
class Evaluation:
    """The result of cross-validation on the test sample.

    Attributes:
        accuracy: Over all test images.
        cell_recalls: By domain and class.
        class_recalls: By class.
        errors: The out-of-fold prediction of each misclassified test image, by image index.
        event_id: The latest event at the time. The class names are as of that event.
        blind_test_count: The test images that come from blind tests.
        excluded_count: The images whose test label was undecidable or was since replaced.
        coverage: The fraction of all images that the test sample represents.
    """

    accuracy: Score
    cell_recalls: dict[tuple[str, str], Score]
    class_recalls: dict[str, Score]
    errors: dict[int, str | None]
    event_id: int
    blind_test_count: int
    excluded_count: int
    coverage: float
    learning_curve: LearningCurve | None = None


class Evaluator:
    """Predicts each test image with a model that was trained without that image's group."""

    def __init__(
        self,
        dataset: ImageDataset,
        snapshot: Snapshot,
        base_model: Model | None = None,
        before_fit: Callable[[], object] = lambda: None,
    ) -> None:
        """`before_fit` is called before each fold. It can wait for other work, or raise to stop."""
        self._dataset = dataset
        self._snapshot = snapshot
        self._arrays = snapshot.arrays
        self._base_model = base_model
        self._before_fit = before_fit
        self._is_usable = snapshot.is_usable
        self._labelled_indices = np.flatnonzero(self._is_usable & self._arrays.is_labelled)

        is_testable = self._is_usable & ~dataset.has_detector_label & ~self._find_leaked_images()
        self.test_indices, self._weights = select_test_sample(
            self._arrays, dataset.domain_indices, is_testable
        )
        self._ground_truth = self._arrays.ground_truth[self.test_indices]
        self._group_ids = np.full(len(dataset), -1)
        if len(self.test_indices):
            labelled_samples = dataset.get_samples(self._labelled_indices)
            self._group_ids[self._labelled_indices] = find_independent_groups(labelled_samples)
        self._test_group_ids = self._group_ids[self.test_indices]

    def evaluate(self) -> Evaluation:
        """Cross-validate with all labels. The test sample must not be empty."""
        arrays = self._arrays
        predictions = self._predict_out_of_fold(arrays)
        is_correct = predictions.label == self._ground_truth
        self._is_top_class_correct = predictions.closest == self._ground_truth

        cells = pd.DataFrame(
            {"domain": self._dataset.domains[self.test_indices], "label": self._ground_truth},
            dtype=object,
        )

        def compute_recalls(by: str | list[str]) -> dict:
            positions_by_key = cells.groupby(by).indices
            return {
                key: self._compute_score(is_correct, positions)
                for key, positions in positions_by_key.items()
            }

        had_test_label = arrays.is_blind_tested | (arrays.has_initial_label & arrays.is_labelled)
        is_excluded = self._is_usable & had_test_label & pd.isna(arrays.ground_truth)
        error_indices = self.test_indices[~is_correct].tolist()
        return Evaluation(
            accuracy=self._compute_score(is_correct, np.arange(len(is_correct))),
            cell_recalls=compute_recalls(["domain", "label"]),
            class_recalls=compute_recalls("label"),
            errors=dict(zip(error_indices, predictions.label[~is_correct], strict=True)),
            event_id=self._snapshot.event_id,
            blind_test_count=int(arrays.is_blind_tested[self.test_indices].sum()),
            excluded_count=int(is_excluded.sum()),
            coverage=float(
                self._weights.sum() / (self._is_usable & ~self._dataset.has_detector_label).sum()
            ),
        )

    def add_learning_curve(self, evaluation: Evaluation) -> Evaluation:
        """Cross-validate again with the earlier half of the labels. Call `evaluate` first."""
        arrays, indices = self._arrays, self._labelled_indices
        # Initial labels have no event, so they come first, in random order.
        oldest_first = indices[np.lexsort((arrays.sort_keys[indices], arrays.event_ids[indices]))]
        half_label_count = len(oldest_first) // 2
        earlier_labels = arrays.labels.copy()
        earlier_labels[oldest_first[half_label_count:]] = None
        predictions = self._predict_out_of_fold(replace(arrays, labels=earlier_labels))
        was_correct = predictions.closest == self._ground_truth

        weights = self._weights / self._weights.sum()
        differences = self._is_top_class_correct.astype(float) - was_correct
        gain = float(weights @ differences)
        variance = compute_clustered_variance(weights * (differences - gain), self._test_group_ids)
        # One pseudo-observation keeps the variance positive if no prediction changed.
        variance += compute_kish_sample_size(weights, self._test_group_ids) ** -2
        half_width = _ONE_SIDED_90_PERCENT_Z * sqrt(variance)
        full_accuracy = float(weights @ self._is_top_class_correct)
        learning_curve = LearningCurve(
            half_label_count=half_label_count,
            full_label_count=len(oldest_first),
            half_accuracy=full_accuracy - gain,
            full_accuracy=full_accuracy,
            half_width=half_width,
            trend=_classify_trend(gain, half_width, evaluation.coverage),
        )
        return replace(evaluation, learning_curve=learning_curve)

    def _find_leaked_images(self) -> np.ndarray:
        """Return the mask of labelled images that the base model's training overlaps."""
        is_leaked = np.zeros(len(self._dataset), bool)
        if self._base_model is not None and len(self._labelled_indices):
            samples = self._dataset.get_samples(self._labelled_indices, self._arrays.labels)
            is_independent, _ = exclude_leaked_samples(self._base_model, samples, False)
            is_leaked[self._labelled_indices] = ~is_independent
        return is_leaked

    def _predict_out_of_fold(self, arrays: LabelArrays) -> Predictions:
        """Return the predictions of the test images by models that learn `arrays.labels`."""

        def fit_fold(is_held_out: np.ndarray) -> Model | None:
            self._before_fit()
            training_indices = np.flatnonzero(self._is_usable & ~is_held_out)
            return train_model(self._dataset, arrays, training_indices, self._base_model)

        fold_models = (
            (model, np.flatnonzero(is_held_out[self.test_indices]))
            for is_held_out in self._create_fold_masks()
            if (model := fit_fold(is_held_out)) is not None
        )
        return predict_with_fold_models(self._dataset.get_samples(self.test_indices), fold_models)

    def _create_fold_masks(self) -> list[np.ndarray]:
        """Return each fold's held-out images, in the fewest folds that keep 80% of the labels."""
        group_ids = np.random.default_rng(0).permutation(np.unique(self._test_group_ids))
        tested_fraction = np.isin(self._group_ids[self._labelled_indices], group_ids).mean()
        fold_count = min(ceil(_MAX_FOLD_COUNT * tested_fraction), len(group_ids))
        data_group_ids = pd.factorize(self._dataset.groups)[0]
        masks = []
        for fold_group_ids in np.array_split(group_ids, fold_count):
            is_held_out = np.isin(self._group_ids, fold_group_ids)
            # A group's unlabelled images are held out too, because the method learns from them.
            shares_group = np.isin(data_group_ids, data_group_ids[is_held_out])
            masks.append(is_held_out | (shares_group & (data_group_ids >= 0)))
        return masks

    def _compute_score(self, is_correct: np.ndarray, positions: np.ndarray) -> Score:
        """Score the test images at `positions`. A group counts as one independent sample."""
        weights = self._weights[positions]
        sample_size = compute_kish_sample_size(weights, self._test_group_ids[positions])
        accuracy = float(np.average(is_correct[positions], weights=weights))
        interval = compute_wilson_interval(accuracy, sample_size)
        has_enough_samples = round(sample_size) >= MIN_GROUP_COUNT
        level = get_quality_level(interval) if has_enough_samples else "untested"
        return Score(interval, int(is_correct[positions].sum()), len(positions), level)


def _classify_trend(gain: float, half_width: float, coverage: float) -> Trend:
    is_gain_small = gain < _NEGLIGIBLE_GAIN and gain + half_width < _SUBSTANTIAL_GAIN
    # Images that the test sample does not represent could hide a gain of their own fraction.
    if is_gain_small and 1 - coverage < _SUBSTANTIAL_GAIN:
        return "plateau"
    return "improving" if gain > half_width else "inconclusive"
