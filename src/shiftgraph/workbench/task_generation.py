"""Active learning: from the labels so far, the pages of images that are most worth labelling."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from shiftgraph.analysis.active_learning import (
    MAX_KERNEL_SAMPLES,
    SimilarityKernel,
    compute_acquisition_weights,
)
from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.quality_levels import MIN_GROUP_COUNT
from shiftgraph.methods.predictions import Predictions
from shiftgraph.model.model import Model
from shiftgraph.workbench.blind_test import RESERVED_FRACTION, rank_within_groups
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.label_store import Snapshot
from shiftgraph.workbench.tasks import PAGE_SIZE, Task
from shiftgraph.workbench.training import (
    Cell,
    compute_decision_ids,
    get_cell_counts,
    get_samples_to_predict,
    train_model,
)

# Tasks are generated ahead, so that the user can continue while the next ones are computed.
_PREFETCHED_PAGE_COUNT = 3
_PREFETCHED_CLUSTER_COUNT = 6
# The size of the proxy model's training set.
_MAX_PROXY_LABELLED_COUNT = 1000
_MAX_PROXY_UNLABELLED_COUNT = 400
_MAX_EXTRA_UNKNOWN_COUNT = MAX_KERNEL_SAMPLES // 10
_MIN_CLUSTER_AGREEMENT = 0.8  # The fraction of a cluster that must have one suggestion.
_MIN_UNKNOWN_CLUSTER_SIZE = 3
_MAX_IMAGES_PER_MISSING_CELL = 6
# Below this, correcting the wrong suggestions takes longer than labelling without any.
_MIN_SUGGESTION_CONFIDENCE = 0.5


def sample_candidates(
    snapshot: Snapshot, is_skipped: np.ndarray, is_predicted_unknown: np.ndarray, seed: int
) -> np.ndarray:
    """Return the indices of at most `MAX_KERNEL_SAMPLES` unlabelled images to choose tasks from."""
    arrays = snapshot.arrays
    is_reserved = arrays.sort_keys < RESERVED_FRACTION
    is_candidate = snapshot.is_usable & ~arrays.is_labelled & ~is_skipped & ~is_reserved
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(is_candidate))
    # A uniform sample of a large data set would miss a rare novel class.
    remainder = shuffled[MAX_KERNEL_SAMPLES:]
    unknown_indices = remainder[is_predicted_unknown[remainder]][:_MAX_EXTRA_UNKNOWN_COUNT]
    return np.concatenate([shuffled[: MAX_KERNEL_SAMPLES - len(unknown_indices)], unknown_indices])


class TaskGenerator:
    """Works on a sample and a small proxy model, so its time does not grow with the data set.

    In this class a position is an index into `candidates`, and an index is one into the data set.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        snapshot: Snapshot,
        candidates: np.ndarray,
        base_model: Model | None = None,
    ) -> None:
        """`candidates` is from `sample_candidates`."""
        self._dataset = dataset
        self._arrays = snapshot.arrays
        self._candidates = candidates
        self._base_model = base_model
        self._labelled_indices = np.flatnonzero(self._arrays.is_labelled & snapshot.is_embedded)
        self._labels = self._arrays.labels[self._labelled_indices]
        labelled_domains = dataset.domains[self._labelled_indices]
        self._observed_cells = set(zip(labelled_domains, self._labels, strict=True))
        if base_model is not None:
            self._observed_cells |= get_cell_counts(base_model).keys()
        self._known_classes = frozenset(label for _, label in self._observed_cells)
        self._proxy_indices = self._sample_labelled_images()

    def generate_tasks(
        self, offered_cells: Collection[Cell] = (), latest_model: Model | None = None
    ) -> list[Task]:
        """Return tasks of every active-learning kind, the best of each kind first.

        Args:
            offered_cells: Missing cells not to offer again, since a domain may lack the class.
            latest_model: The model of all labels, which may be a few labels behind.
        """
        if not len(self._candidates):
            return []
        self._reference_indices = self._proxy_indices[:_MAX_PROXY_LABELLED_COUNT]
        kernel_indices = np.concatenate([self._candidates, self._reference_indices])
        self._is_reference = np.arange(len(kernel_indices)) >= len(self._candidates)
        self._kernel = SimilarityKernel(
            self._dataset.features[kernel_indices],
            self._dataset.domain_indices[kernel_indices],
            self._is_reference,
        )

        model = self._choose_model(latest_model)
        if model is None:
            self._suggestions = np.full(len(self._candidates), None)
            pages = self._select_pages(np.ones(len(self._candidates)))
            return [*self._create_cluster_tasks(), *map(self._create_uncertain_task, pages)]

        samples = get_samples_to_predict(self._dataset, self._candidates, model)
        predictions = model.with_patch_detector(None).predict_samples(samples, None, True)
        self._suggestions = self._get_supported_suggestions(predictions)
        weights = compute_acquisition_weights(
            predictions.closest, _compute_margins(predictions), self._labels
        )
        return [
            *self._create_cluster_tasks(),
            *self._create_missing_cell_tasks(predictions, offered_cells),
            *map(self._create_uncertain_task, self._select_pages(weights)),
            *self._create_unknown_tasks(predictions),
        ]

    def _sample_labelled_images(self) -> np.ndarray:
        """Return one image of each class, then the newest labels of each cell in rotation."""
        indices = self._labelled_indices
        class_codes = pd.factorize(self._labels)[0]
        cell_codes = self._dataset.domain_indices[indices] * len(indices) + class_codes
        ages = self._arrays.sort_keys[indices] - self._arrays.event_ids[indices]
        is_newest_of_class = rank_within_groups(class_codes, ages) == 0
        order = np.lexsort((ages, rank_within_groups(cell_codes, ages), ~is_newest_of_class))
        return indices[order[: max(_MAX_PROXY_LABELLED_COUNT, is_newest_of_class.sum())]]

    def _choose_model(self, latest_model: Model | None) -> Model | None:
        """Return `latest_model` if it is recent enough, or else fit a proxy model."""
        if self._base_model is not None:
            return latest_model or self._base_model
        if latest_model is not None:
            cell_counts = get_cell_counts(latest_model)
            if (
                sum(cell_counts.values()) > _MAX_PROXY_LABELLED_COUNT
                and cell_counts.keys() == self._observed_cells
                and set(self._dataset.domains[self._candidates]) <= set(latest_model.domains)
            ):
                return latest_model
        candidate_domains = self._dataset.domain_indices[self._candidates]
        one_per_domain = self._candidates[np.unique(candidate_domains, return_index=True)[1]]
        unlabelled_indices = self._candidates[:_MAX_PROXY_UNLABELLED_COUNT]
        indices = np.concatenate([self._proxy_indices, unlabelled_indices, one_per_domain])
        return train_model(self._dataset, self._arrays, pd.unique(indices))

    def _get_supported_suggestions(self, predictions: Predictions) -> np.ndarray:
        """Return each candidate's predicted class, or None where the labels give it no basis.

        With few labels most classes are still undiscovered, and a classifier confidently assigns
        their images to the known ones. So a class is suggested only once it has `MIN_GROUP_COUNT`
        independent labels, of which a cluster is one. Its confidence is then calibrated too.
        """
        decision_ids = compute_decision_ids(self._arrays, self._labelled_indices)
        label_counts = Counter(self._labels[np.unique(decision_ids, return_index=True)[1]])
        supported_classes = {
            name for name, count in label_counts.items() if count >= MIN_GROUP_COUNT
        }
        if self._base_model is not None:
            supported_classes.update(self._base_model.classes)
        is_supported = pd.Index(predictions.label, dtype=object).isin(supported_classes - {UNKNOWN})
        is_confident = predictions.confidence >= _MIN_SUGGESTION_CONFIDENCE
        return np.where(is_supported & is_confident, predictions.label, np.array(None))

    def _create_cluster_tasks(self) -> list[Task]:
        tasks = []
        clusters = self._kernel.select_clusters(
            ~self._is_reference, _PREFETCHED_CLUSTER_COUNT, PAGE_SIZE
        )
        for positions in clusters:
            suggestion, count = Counter(self._suggestions[positions]).most_common(1)[0]
            is_agreed = count >= _MIN_CLUSTER_AGREEMENT * len(positions)
            suggestions = np.full(len(positions), suggestion if is_agreed else None, object)
            tasks.append(Task("cluster", self._candidates[positions], suggestions, is_batch=True))
        return tasks

    def _create_uncertain_task(self, positions: np.ndarray) -> Task:
        positions = self._sort_by_suggestion(positions)
        return Task(
            "uncertain",
            self._candidates[positions],
            self._suggestions[positions],
            known_classes=self._known_classes,
        )

    def _create_missing_cell_tasks(
        self, predictions: Predictions, offered_cells: Collection[Cell]
    ) -> list[Task]:
        domains = self._dataset.domains[self._candidates]
        excluded_cells = self._observed_cells | set(offered_cells)
        predicted_cells = zip(domains, predictions.closest, strict=True)
        is_missing = np.array([cell not in excluded_cells for cell in predicted_cells])
        tasks = []
        for domain, _ in Counter(domains[is_missing]).most_common(_PREFETCHED_PAGE_COUNT):
            # One correct label is what a missing cell needs most, so prefer confident predictions.
            in_domain = np.flatnonzero(is_missing & (domains == domain))
            ranks = rank_within_groups(
                predictions.closest[in_domain], -predictions.confidence[in_domain]
            )
            weights = np.zeros(len(domains))
            weights[in_domain] = (ranks < _MAX_IMAGES_PER_MISSING_CELL) / (1 + ranks)
            positions = self._sort_by_suggestion(self._select_pages(weights, page_count=1)[0])
            task = Task(
                "missing_cell",
                self._candidates[positions],
                self._suggestions[positions],
                known_classes=self._known_classes,
                missing_classes=predictions.closest[positions],
            )
            tasks.append(task)
        return tasks

    def _create_unknown_tasks(self, predictions: Predictions) -> list[Task]:
        is_unknown = self._pad_for_references(predictions.label == UNKNOWN)
        return [
            Task(
                "unknown",
                self._candidates[positions],
                np.full(len(positions), None),
                is_batch=True,
                known_classes=self._known_classes,
            )
            for positions in self._kernel.select_clusters(
                is_unknown, _PREFETCHED_PAGE_COUNT, PAGE_SIZE
            )
            if len(positions) >= _MIN_UNKNOWN_CLUSTER_SIZE
        ]

    def _select_pages(
        self, weights: np.ndarray, page_count: int = _PREFETCHED_PAGE_COUNT
    ) -> list[np.ndarray]:
        """Return pages of the positions that reduce the `weights`-weighted variance most."""
        positions = self._kernel.select_by_variance_reduction(
            self._pad_for_references(weights), page_count * PAGE_SIZE
        )
        starts = range(0, len(positions), PAGE_SIZE)
        return [positions[start : start + PAGE_SIZE] for start in starts]

    def _sort_by_suggestion(self, positions: np.ndarray) -> np.ndarray:
        """Put images with one suggestion together, so that a wrong one is easy to notice."""
        suggestion_codes = pd.factorize(self._suggestions[positions], sort=True)[0]
        return positions[np.argsort(suggestion_codes, kind="stable")]

    def _pad_for_references(self, values: np.ndarray) -> np.ndarray:
        """Extend an array over the candidates with zeros for the kernel's labelled images."""
        return np.pad(values, (0, len(self._reference_indices)))


def _compute_margins(predictions: Predictions) -> np.ndarray:
    """Return the gap between the top two probabilities, or `-unknown_score` for one class."""
    probabilities = predictions.probabilities
    assert probabilities is not None
    if probabilities.shape[1] < 2:
        return -predictions.unknown_score
    runner_up, top = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return top - runner_up
