"""The interface of an encoder's executable form, and the choice of its precision."""

import os
from typing import NamedTuple, Protocol

import numpy as np

from shiftgraph.errors import build_not_found_error

PRECISION_VARIABLE = "SHIFTGRAPH_PRECISION"
_PRECISIONS = ("auto", "float32", "int8")


class Runtime(Protocol):
    """An encoder loaded on a device. Several threads may call `encode` at once."""

    @property
    def precision(self) -> str:
        """The number format in use, such as "int8" or "float16"."""

    @property
    def max_thread_count(self) -> int:
        """The number of CPU threads that all concurrent calls together should use."""

    def encode(self, pixels: np.ndarray, thread_count: int | None = None) -> np.ndarray:
        """See `Encoder.encode`."""


class PatchFeatures(NamedTuple):
    """One image's embedding and patch tokens, all float32 and after the final layer norm."""

    embedding: np.ndarray  # (n_embedding_features,)
    middle_patches: np.ndarray  # (grid_height, grid_width, n_features), at two thirds of the depth
    final_patches: np.ndarray  # the same shape, after the last block


def get_requested_precision() -> str:
    """Return the environment's `SHIFTGRAPH_PRECISION`: "auto", "float32" or "int8"."""
    precision = os.environ.get(PRECISION_VARIABLE, "").strip().lower() or "auto"
    if precision not in _PRECISIONS:
        raise build_not_found_error(PRECISION_VARIABLE, precision, _PRECISIONS)
    return precision
