"""Group-by operations on arrays: the indices of each key, and segment sums and means."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

# Rows that are converted to float64 at a time, which bounds the temporary memory.
_CHUNK_SIZE = 1024


def group_indices(keys: np.ndarray, mask: np.ndarray | None = None) -> dict[Any, np.ndarray]:
    """Return the ascending indices at which each distinct key occurs.

    Args:
        keys: Shape (n,). Integer keys are returned in ascending order. Object keys are returned in
            order of first occurrence, and None is skipped.
        mask: Shape (n,). If given, only the indices where it is true are included.
    """
    indices = np.arange(len(keys)) if mask is None else np.flatnonzero(mask)
    codes, distinct_keys = pd.factorize(keys[indices], sort=keys.dtype != object)
    indices, codes = indices[codes >= 0], codes[codes >= 0]
    sorted_indices = indices[np.argsort(codes, kind="stable")]
    sizes = np.bincount(codes, minlength=len(distinct_keys))
    ends = sizes.cumsum()
    return {
        key: sorted_indices[start:end]
        for key, start, end in zip(distinct_keys.tolist(), ends - sizes, ends, strict=True)
    }


def apply_by_key(
    function: Callable[[np.ndarray, int], np.ndarray], values: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Call `function(rows, key)` on each key's rows of `values`, and restore the row order.

    With no rows, `function` is called once with key 0, so that the result has its shape.
    """
    if len(keys) == 0 or (keys == keys[0]).all():
        return function(values, int(keys[0]) if len(keys) else 0)
    groups = group_indices(keys)
    grouped = np.concatenate([function(values[indices], key) for key, indices in groups.items()])
    result = np.empty_like(grouped)
    result[np.concatenate(list(groups.values()))] = grouped
    return result


def sum_by_index(
    values: np.ndarray, indices: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the segment sums of the rows of `values`, accumulated in float64.

    Args:
        values: Shape (n,) or (n, feature_count).
        indices: Each row's segment, in [0, count). Shape (n,).
        count: The number of segments. An empty segment sums to zero.
        weights: A factor for each row, shape (n,). The default is 1.

    Returns:
        Shape (count,) or (count, feature_count).
    """
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    if values.ndim == 1:
        return np.bincount(indices, values * weights, minlength=count).astype(np.float64)
    sums = np.zeros((count, values.shape[1]))
    order = np.argsort(indices, kind="stable")
    for start in range(0, len(order), _CHUNK_SIZE):
        chunk = order[start : start + _CHUNK_SIZE]
        segments, first_rows = np.unique(indices[chunk], return_index=True)
        row_pointers = np.append(first_rows, len(chunk))
        indicator = csr_array((weights[chunk], np.arange(len(chunk)), row_pointers))
        sums[segments] += indicator @ values[chunk]
    return sums


def mean_by_index(
    values: np.ndarray, indices: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the segment means in float64. The arguments are those of `sum_by_index`.

    A segment whose weights sum to zero is not divided, so the mean of an empty segment is zero.
    """
    totals = np.bincount(indices, weights, minlength=count)
    divisors = np.where(totals == 0, 1, totals)
    means = sum_by_index(values, indices, count, weights)
    means /= divisors if values.ndim == 1 else divisors[:, None]
    return means
