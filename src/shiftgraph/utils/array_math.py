"""Row-wise array functions for inference.

ONNX export calls them with symbolic arrays (`shiftgraph.onnx_export.tracing`), so they use only
operations that the tracer supports.
"""

from functools import singledispatch
from typing import Any

import numpy as np

_MIN_NORM = 1e-12


def is_symbolic(array: np.ndarray) -> bool:
    """Return whether ONNX export is tracing `array`, in which case its values cannot be read."""
    return not isinstance(array, np.ndarray)


def normalise_l2(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector on the last axis to unit length. A zero vector stays zero."""
    norms = np.sqrt(np.vecdot(vectors, vectors))
    return vectors / np.maximum(norms, _MIN_NORM)[..., None]


def normalise_l1(weights: np.ndarray) -> np.ndarray:
    """Scale non-negative `weights` to sum to 1 on the last axis. All-zero weights stay zero."""
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), _MIN_NORM)


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of `logits` on the last axis."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


@singledispatch
def find_top_k(values: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest values in each row and their column indices, in no particular order.

    `values` has shape (n, m) with m >= k, and both results have shape (n, k).
    """
    if k == 0:
        return values[:, :0], np.empty((len(values), 0), np.int64)
    indices = np.argpartition(values, -k, axis=1)[:, -k:].copy()
    return np.take_along_axis(values, indices, axis=1), indices
