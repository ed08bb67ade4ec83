"""Converts samples of any numeric type to uint8."""

import numpy as np

from shiftgraph.errors import ShiftgraphError

ValueRange = tuple[float, float]

# The fraction of the pixels at each end of the range: about one column of a small image.
_MAX_DEFECTIVE_FRACTION = 0.02
_MIN_DEFECT_GAP = 0.2  # The empty interval between defects and the rest, relative to their range.
_MIN_OBJECT_PIXELS = 5  # Outliers that fill this much of a 3 x 3 window are an object.
_NEGATIVE_TRANSITION = 0.25  # See `_compute_display_range`.
_CHUNK_SAMPLE_COUNT = 2**20


def convert_to_uint8(values: np.ndarray, declared_range: ValueRange | None = None) -> np.ndarray:
    """Scale `values` of shape (height, width) or (height, width, channels) linearly to 0..255.

    The nominal range maps to 0..255: `declared_range`, or else 0..1 for floats and 0..255 for whole
    numbers. Values well outside it are scaled by their own minimum and maximum, with a continuous
    transition between the two. Hot and dead pixels do not count towards the range. NaN is black.

    Raises:
        ShiftgraphError: No value is finite.
    """
    if values.dtype == np.uint8 and declared_range is None:
        return values
    if values.dtype == bool:
        values = values.view(np.uint8)
    is_float = values.dtype.kind == "f"
    is_valid = np.isfinite(values) if is_float else np.broadcast_to(True, values.shape)
    samples = values[is_valid] if is_float else values.ravel()
    if not samples.size:
        raise ShiftgraphError("the image holds no finite values; export it again")

    low, high = _get_range(samples)
    nominal_range = declared_range or _choose_nominal_range(samples, high)
    if low < np.float32(nominal_range[0]) or high > np.float32(nominal_range[1]):
        is_defective = _find_defective_pixels(values, samples, is_valid)
        if is_defective is not None:
            samples = values[is_valid & ~is_defective]
            low, high = _get_range(samples)
            nominal_range = declared_range or _choose_nominal_range(samples, high)
    return scale_to_uint8(values, *_compute_display_range((low, high), nominal_range))


def scale_to_uint8(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255, clipping beyond them. NaN becomes 0."""
    gain = 255 / ((white - black) or 1)
    result = np.empty(values.shape, np.uint8)
    # Chunks bound the size of the floating-point temporaries.
    chunk_row_count = max(_CHUNK_SAMPLE_COUNT * len(values) // max(values.size, 1), 1)
    for start in range(0, len(values), chunk_row_count):
        rows = slice(start, start + chunk_row_count)
        chunk = np.nan_to_num(values[rows].astype(np.float32), copy=False, nan=black)
        result[rows] = np.rint((chunk.clip(min(black, white), max(black, white)) - black) * gain)
    return result


def _get_range(samples: np.ndarray) -> ValueRange:
    return float(np.float32(samples.min())), float(np.float32(samples.max()))


def _choose_nominal_range(samples: np.ndarray, high: float) -> ValueRange:
    is_integer = samples.dtype.kind != "f"
    if is_integer or (high > 1 and np.array_equal(samples, samples.round())):
        return 0, 255
    return 0, 1


def _compute_display_range(actual: ValueRange, nominal: ValueRange) -> ValueRange:
    """Interpolate from the `nominal` range to the `actual` one, as the latter exceeds the former.

    The transition is complete when the maximum exceeds the nominal range by that range's width, or
    when `_NEGATIVE_TRANSITION` of the actual range lies below the nominal one, as in signed data.
    """
    (low, high), (nominal_low, nominal_high) = actual, map(float, nominal)
    excess_above = max(high - nominal_high, 0) / ((nominal_high - nominal_low) or 1)
    excess_below = max(nominal_low - low, 0) / (_NEGATIVE_TRANSITION * (high - low) or 1)
    weight = min(excess_above + excess_below, 1)
    black = (1 - weight) * min(nominal_low, low) + weight * low
    white = (1 - weight) * max(nominal_high, high) + weight * high
    return black, white


def _find_defective_pixels(
    values: np.ndarray, samples: np.ndarray, is_valid: np.ndarray
) -> np.ndarray | None:
    """Return a mask of the hot and dead pixels, or None if there are none.

    A defect is separated from the bulk of the values by a gap, and from most of its neighbours. A
    small bright object is beyond a gap too, but so are its neighbours.

    Args:
        values: The image.
        samples: Its finite values.
        is_valid: The mask of its finite values.
    """
    inlier_range = _find_inlier_range(samples)
    if inlier_range is None:
        return None
    is_outlier = is_valid & ((values < inlier_range[0]) | (values > inlier_range[1]))
    if not is_outlier.any():
        return None
    from scipy.ndimage import correlate  # Slow to import, and rarely needed.

    window = np.ones((3, 3, 1)[: values.ndim])
    outlier_counts = correlate(is_outlier.view(np.uint8), window, mode="constant")
    return is_outlier & (outlier_counts < _MIN_OBJECT_PIXELS)


def _find_inlier_range(samples: np.ndarray) -> ValueRange | None:
    """Return the range up to the first gap in each tail, or None if the bulk is constant.

    On a constant background, isolated dots are the image's content.
    """
    ordered = np.sort(samples)
    tail_length = int(_MAX_DEFECTIVE_FRACTION * len(ordered)) + 1
    lower_tail = ordered[:tail_length].astype(np.float64)
    upper_tail = ordered[-tail_length:].astype(np.float64)
    if lower_tail[-1] == upper_tail[0]:
        return None
    low = -_find_last_before_gap(-lower_tail[::-1], -upper_tail[0])
    return low, _find_last_before_gap(upper_tail, lower_tail[-1])


def _find_last_before_gap(ascending_tail: np.ndarray, opposite_end: float) -> float:
    min_gaps = _MIN_DEFECT_GAP * (ascending_tail[:-1] - opposite_end)
    gap_indices = np.flatnonzero(np.diff(ascending_tail) > min_gaps)
    return ascending_tail[gap_indices[0] if len(gap_indices) else -1]
