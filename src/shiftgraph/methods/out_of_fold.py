"""Out-of-fold predictions: what a method predicts for labelled samples when they are held out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shiftgraph.utils.array_math import compute_softmax

# An estimate from fewer independent groups is too uncertain to report.
MIN_GROUP_COUNT = 5

# The attributes that have one row for each sample, and their keys in a model file.
_SAMPLE_KEYS = {
    "sample_indices": "row",
    "class_indices": "truth",
    "domain_indices": "domain",
    "fold_hashes": "bucket",
    "weights": "weight",
    "cell_in_train": "cell_remains",
    "logits": "logits",
    "logit_adjustment": "lean",
    "unknown_score": "unknown_score",
}


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """Predictions for labelled samples, each from a fold that excluded the sample's whole group.

    They include the effect of the unlabelled samples. Samples that a fine-tuned encoder was trained
    on are excluded, as are those of a class that no other fold has, so there may be none.

    Attributes:
        sample_indices: Indices into the method's pooled exemplars, shape (n_samples,).
        class_indices: The true classes, as indices into the method's `classes_`.
        domain_indices: Indices into the method's `domains_`.
        fold_hashes: Equal within a group and within a cluster of near-duplicates.
        weights: The number of labelled samples that each one represents.
        cell_in_train: Whether the training folds had labels of the sample's class in its domain.
        logits: Calibrated, shape (n_samples, n_classes).
        logit_adjustment: Added to `logits` to choose the top class, with the same shape.
        unknown_score: Shape (n_samples,).
        label_counts: The model's labelled samples in each cell, shape (n_domains, n_classes).
        class_prior: The class prior in the model's logits, shape (n_domains, n_classes).
        near_duplicate_count: The number of labelled samples that have a near-duplicate.
        masked: Predictions for samples whose whole cell was removed from the training folds, which
            simulate the missing cells. None if no cell is missing or none can be removed.
    """

    sample_indices: np.ndarray
    class_indices: np.ndarray
    domain_indices: np.ndarray
    fold_hashes: np.ndarray
    weights: np.ndarray
    cell_in_train: np.ndarray
    logits: np.ndarray
    logit_adjustment: np.ndarray
    unknown_score: np.ndarray
    label_counts: np.ndarray
    class_prior: np.ndarray
    near_duplicate_count: int = 0
    masked: "OutOfFoldPredictions | None" = None

    def __len__(self) -> int:
        return len(self.sample_indices)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[selection] for name in _SAMPLE_KEYS})

    @property
    def probabilities(self) -> np.ndarray:
        """The class probabilities in float64, shape (n_samples, n_classes)."""
        return compute_softmax(self.logits.astype(np.float64))

    @property
    def top_class_indices(self) -> np.ndarray:
        """The top-1 known class of each sample, shape (n_samples,)."""
        return (self.logits + self.logit_adjustment).argmax(axis=1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under their keys in a model file."""
        arrays = {
            "counts": self.label_counts,
            "mix": self.class_prior,
            "near_duplicates": np.array(self.near_duplicate_count),
        }
        for prefix, predictions in (("held_out", self), ("hidden", self.masked)):
            if predictions is not None:
                for name, key in _SAMPLE_KEYS.items():
                    arrays[f"{prefix}.{key}"] = getattr(predictions, name)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "OutOfFoldPredictions":
        """Invert `to_arrays`."""

        def read_predictions(prefix: str) -> "OutOfFoldPredictions":
            return cls(
                **{name: arrays[f"{prefix}.{key}"] for name, key in _SAMPLE_KEYS.items()},  # type: ignore[arg-type]
                label_counts=arrays["counts"],
                class_prior=arrays["mix"],
            )

        return replace(
            read_predictions("held_out"),
            near_duplicate_count=int(arrays["near_duplicates"]),
            masked=read_predictions("hidden") if "hidden.row" in arrays else None,
        )
