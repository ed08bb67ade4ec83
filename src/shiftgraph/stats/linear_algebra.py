"""Dense linear algebra that NumPy lacks."""

import numpy as np

_CHOLESKY_BLOCK_SIZE = 64


def invert_cholesky_factor(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of the lower Cholesky factor of a positive-definite `matrix`.

    Block recursion reduces the work to matrix products. NumPy has no triangular inverse, and
    SciPy's would start a second BLAS thread pool, which competes with NumPy's for the cores.
    """
    if len(matrix) <= _CHOLESKY_BLOCK_SIZE:
        return np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
    half = len(matrix) // 2
    inverse = np.zeros_like(matrix)
    top_inverse = invert_cholesky_factor(matrix[:half, :half])
    off_diagonal = matrix[half:, :half] @ top_inverse.T
    schur_complement = matrix[half:, half:] - off_diagonal @ off_diagonal.T
    bottom_inverse = invert_cholesky_factor(schur_complement)
    inverse[:half, :half] = top_inverse
    inverse[half:, half:] = bottom_inverse
    inverse[half:, :half] = -bottom_inverse @ (off_diagonal @ top_inverse)
    return inverse
