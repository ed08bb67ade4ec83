import numpy as np
import pytest
from numpy.testing import assert_allclose

from shiftgraph.stats.linear_algebra import invert_cholesky_factor


@pytest.mark.parametrize("size", [1, 64, 65, 301])
def test_invert_cholesky_factor_equals_direct_inverse(size):
    factor = np.random.default_rng(0).normal(size=(size, size))
    matrix = factor @ factor.T + 0.01 * np.eye(size)
    expected = np.linalg.inv(np.linalg.cholesky(matrix))
    assert_allclose(invert_cholesky_factor(matrix), expected, atol=1e-7)
