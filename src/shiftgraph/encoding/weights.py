"""An encoder's weights, held in their saved form so that saving a model copies nothing."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy


class EncoderWeights:
    """Immutable weights as the bytes of a safetensors file.

    Args:
        content: The file's bytes, or a function that returns them. The function is called on first
            use, so work on embeddings alone never loads the weights.
        sha256: The checksum of `content`, if the caller has already computed it.
    """

    def __init__(self, content: bytes | Callable[[], bytes], sha256: str | None = None) -> None:
        self._content, self._sha256 = content, sha256

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(serialize_arrays(arrays))

    @cached_property
    def content(self) -> bytes:
        return self._content if isinstance(self._content, bytes) else self._content()

    @cached_property
    def sha256(self) -> str:
        return self._sha256 or hashlib.sha256(self.content).hexdigest()

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """A new copy of the weights, by name."""
        return safetensors.numpy.load(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content, self.sha256)


def serialize_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of a safetensors file, whose writer requires C-contiguous arrays."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous)
