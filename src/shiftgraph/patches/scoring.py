"""Patch anomaly scores: the distance to normal patches, plus the similarity to known defects.

The distance is PatchCore's (Roth et al., CVPR 2022) on DINOv2 tokens, as in AnomalyDINO (Damm et
al., WACV 2025). `onnx_export.patch_graph` builds the same formula.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.patches.settings import PatchSettings

_MIN_DEVIATION = 1e-6


class MemoryBank:
    """The coresets of one domain's normal images, shape (n_images, n_patches, n_features)."""

    def __init__(self, coresets: np.ndarray) -> None:
        self.image_count = len(coresets)
        # Images vary fastest, so that the minimum over an image's patches is over whole rows.
        self.patches = np.concatenate(coresets.swapaxes(0, 1), dtype=np.float32)
        self.half_squared_norms = np.vecdot(self.patches, self.patches) / 2

    def compute_image_distances(self, tokens: np.ndarray) -> np.ndarray:
        """Return each token's distance to each image's nearest patch, (n_tokens, n_images)."""
        similarities = tokens @ self.patches.T
        similarities -= self.half_squared_norms
        best = similarities.reshape(len(tokens), -1, self.image_count).max(axis=1)
        return np.sqrt((np.vecdot(tokens, tokens)[:, None] - 2 * best).clip(0))


def average_nearest(image_distances: np.ndarray, neighbour_count: int) -> np.ndarray:
    """Return the mean of each row's `neighbour_count` smallest values."""
    return np.sort(image_distances, axis=1)[:, :neighbour_count].mean(axis=1)


def compute_held_out_distances(
    bank: MemoryBank, coresets: np.ndarray, group_ids: np.ndarray, settings: PatchSettings
) -> np.ndarray:
    """Return the distances of the bank's own patches by leave-one-group-out cross-validation.

    An image's group is left out, unless too few images would remain. So are its nearest images,
    which may show the same object again. The result has shape (n_images, n_patches).
    """
    excluded_count = int(settings.similar_image_fraction * len(coresets))
    distances = np.empty(coresets.shape[:2], np.float32)
    for index, coreset in enumerate(coresets):
        is_reference = group_ids != group_ids[index]
        if is_reference.sum() < settings.neighbour_count + excluded_count:
            is_reference = np.arange(len(coresets)) != index
        image_distances = bank.compute_image_distances(coreset.astype(np.float32))[:, is_reference]
        references = np.argsort(image_distances.mean(axis=0))[excluded_count:]
        distances[index] = average_nearest(image_distances[:, references], settings.neighbour_count)
    return distances


@dataclass(frozen=True, eq=False)
class DefectSignatures(SavedArrays):
    """The most anomalous patch of each labelled defect, and a linear detector of it.

    Attributes:
        patches: Shape (n_signatures, n_features), like `weights`.
        weights: Regularised discriminants of one patch against all normal ones (Hariharan et al.,
            ECCV 2012), scaled to the units of the distance.
        biases: Shape (n_signatures,).
        class_masks: Each one's class, one-hot, (n_signatures, n_classes). Zero for "unknown".
    """

    patches: np.ndarray = saved_array("signature_patches")
    weights: np.ndarray = saved_array("signature_weights")
    biases: np.ndarray = saved_array("signature_biases")
    class_masks: np.ndarray = saved_array("signature_classes")

    @classmethod
    def fit(
        cls,
        patches: np.ndarray,
        class_masks: np.ndarray,
        normal_coresets: list[np.ndarray],
        distance_deviation: float,
        settings: PatchSettings,
    ) -> Self:
        """`distance_deviation` is the standard deviation of normal patches' distances."""
        if not len(patches):
            return cls(patches, patches, np.empty(0, np.float32), class_masks)
        blocks = (coreset.astype(np.float32) for coreset in normal_coresets)
        second_moment = sum(block.T @ block / len(block) for block in blocks) / len(normal_coresets)
        mean = np.mean([coreset.mean(axis=0, dtype=float) for coreset in normal_coresets], axis=0)
        covariance = second_moment - np.outer(mean, mean)
        ridge = max(settings.signature_shrinkage * np.diag(covariance).mean(), _MIN_DEVIATION)
        directions = np.linalg.solve(covariance + ridge * np.eye(len(mean)), (patches - mean).T).T
        deviations = np.sqrt(np.vecdot(directions @ covariance, directions).clip(_MIN_DEVIATION))
        weights = (
            directions * (settings.signature_weight * distance_deviation / deviations)[:, None]
        )
        biases = -weights @ mean
        return cls(patches, weights.astype(np.float32), biases.astype(np.float32), class_masks)

    def compute_scores(self, tokens: np.ndarray) -> np.ndarray:
        """Return the highest response of any signature to each token, or 0 if there is none."""
        if not len(self.patches):
            return np.zeros(tokens.shape[:-1], np.float32)
        return (tokens @ self.weights.T + self.biases).max(axis=-1)

    def match_class(self, token: np.ndarray, normal_distance: float) -> np.ndarray:
        """Return the class mask of the nearest signature, or zeros if normal patches are nearer."""
        distances = np.linalg.norm(self.patches - token, axis=1)
        if not len(distances) or distances.min() >= normal_distance:
            return np.zeros(self.class_masks.shape[1], np.float32)
        return self.class_masks[distances.argmin()]
