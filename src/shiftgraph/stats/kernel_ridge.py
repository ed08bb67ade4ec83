"""Kernel ridge regression with closed-form leave-one-group-out predictions.

The dual form takes a kernel matrix, and is cubic in the number of samples. The primal form is
linear in it, and takes explicit features such as Nystrom's (Williams and Seeger, NeurIPS 2000).
"""

from collections.abc import Iterator

import numpy as np
import scipy
from scipy.sparse import csr_array

_MAX_BATCH_SIZE = 4096  # samples that are predicted at once, which bounds the memory


def compute_nystrom_features(
    kernel: np.ndarray, landmark_indices: np.ndarray, jitter: float
) -> np.ndarray:
    """Return features whose inner products approximate a kernel.

    Args:
        kernel: Between all samples and the landmarks, shape (n_samples, n_landmarks).
        landmark_indices: The samples that are the landmarks, shape (n_landmarks,).
        jitter: Added to the landmarks' kernel diagonal, so that duplicates do not make it singular.

    Returns:
        Shape (n_samples, n_landmarks).
    """
    return _whiten(kernel, kernel[landmark_indices], jitter)


def predict_leave_group_out(
    features: np.ndarray, targets: np.ndarray | csr_array, group_indices: np.ndarray, penalty: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Predict each sample with a ridge regression that is fitted without the sample's group.

    For the hat matrix H and the residuals r of the full fit, the residuals of a left-out group g
    are (I - H[g, g])^-1 r[g] (Hastie et al., The Elements of Statistical Learning, section 7.10).

    Args:
        features: Shape (n_samples, n_features).
        targets: Dense or sparse, shape (n_samples, n_targets).
        group_indices: Non-negative, shape (n_samples,).
        penalty: The coefficient of the squared L2 norm of the weights.

    Yields:
        Sample indices and their predictions, shape (n_indices, n_targets). Every sample is in
        exactly one batch.
    """
    hat_factor = _whiten(features, features.T @ features, penalty)  # H = hat_factor @ hat_factor.T
    rank, dtype = hat_factor.shape[1], hat_factor.dtype
    sparse_targets = csr_array(targets, dtype=dtype)
    coefficients = (sparse_targets.T @ hat_factor).T

    for member_indices in _iterate_equal_size_groups(group_indices):
        group_count, group_size = member_indices.shape
        indices = member_indices.ravel()
        batch_targets = sparse_targets[indices].toarray()
        residuals = batch_targets - hat_factor[indices] @ coefficients
        residuals = residuals.reshape(group_count, group_size, -1)
        factors = hat_factor[member_indices]
        if group_size <= rank:
            system = np.eye(group_size, dtype=dtype) - factors @ factors.mT
            residuals = np.linalg.solve(system, residuals)
        else:  # Woodbury's identity gives the same result with a smaller system.
            system = np.eye(rank, dtype=dtype) - factors.mT @ factors
            residuals += factors @ np.linalg.solve(system, factors.mT @ residuals)
        yield indices, batch_targets - residuals.reshape(len(indices), -1)


def predict_leave_group_out_dual(
    kernel: np.ndarray, targets: np.ndarray, group_indices: np.ndarray, penalty: float
) -> np.ndarray:
    """Return the predictions of `predict_leave_group_out` from the features' inner products.

    `kernel` has shape (n_samples, n_samples). `targets` and the result have shape (n_samples,).
    """
    inverse = np.linalg.inv(kernel + penalty * np.eye(len(kernel)))  # (I - H) / penalty
    coefficients = inverse @ targets
    residuals = np.empty(len(kernel))
    for indices in _iterate_equal_size_groups(group_indices):
        blocks = inverse[indices[:, :, None], indices[:, None, :]]
        residuals[indices] = np.linalg.solve(blocks, coefficients[indices][..., None])[..., 0]
    return targets - residuals


def _whiten(rows: np.ndarray, gram: np.ndarray, ridge: float) -> np.ndarray:
    """Return Z such that Z @ Z.T equals rows @ inverse(gram + ridge * I) @ rows.T."""
    identity = np.eye(len(gram))
    inverse_factor = scipy.linalg.solve_triangular(
        scipy.linalg.cholesky(gram + ridge * identity), identity
    )
    return rows @ inverse_factor.astype(rows.dtype)


def _iterate_equal_size_groups(group_indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sample indices of shape (n_groups, group_size), with one group in each row."""
    order = np.argsort(group_indices, kind="stable")
    sizes = np.bincount(group_indices)[group_indices[order]]
    for size in np.unique(sizes):
        member_indices = order[sizes == size].reshape(-1, size)
        groups_per_batch = max(1, _MAX_BATCH_SIZE // size)
        for start in range(0, len(member_indices), groups_per_batch):
            yield member_indices[start : start + groups_per_batch]
