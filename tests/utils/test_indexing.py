import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from shiftgraph.utils.indexing import apply_by_key, group_indices, mean_by_index, sum_by_index


def test_group_indices_sorts_integer_keys_and_applies_mask():
    groups = group_indices(np.array([5, -1, 5, 2, -1]), np.array([1, 1, 1, 0, 1], bool))
    assert_equal(list(groups.items()), [(-1, [1, 4]), (5, [0, 2])])


def test_group_indices_skips_none():
    assert_equal(group_indices(np.array(["b", None, "a", "b"], object)), {"b": [0, 3], "a": [2]})


@pytest.mark.parametrize("row_count", [0, 5, 3000])  # The last spans several chunks.
@pytest.mark.parametrize("row_shape", [(), (3,)])
def test_sum_by_index_equals_unbuffered_addition(row_count, row_shape):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(row_count, *row_shape)), rng.normal(size=row_count)
    indices = rng.integers(7, size=row_count)
    expected = np.zeros((9, *row_shape))
    np.add.at(expected, indices, (values.T * weights).T)
    assert_allclose(sum_by_index(values, indices, 9, weights), expected, atol=1e-9)


def test_mean_by_index_gives_zero_for_empty_segment():
    assert_equal(mean_by_index(np.array([[1.0], [2.0]]), np.array([1, 1]), 2), [[0], [1.5]])


def test_apply_by_key_restores_row_order():
    values, keys = np.arange(5), np.array([3, 1, 3, 2, 1])
    assert_equal(apply_by_key(lambda rows, key: rows * key, values, keys), values * keys)
