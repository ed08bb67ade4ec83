"""The result of inference, from a method up to the `predict` table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import build_typed_frame

NO_CLUSTER = -1


@dataclass(frozen=True, eq=False)
class Predictions:
    """Predictions for some samples. Every array but `probabilities` has shape (n_samples,).

    A sample without a prediction, such as an unreadable image, has None for names and NaN for
    numbers.

    Attributes:
        label: The predicted class, or "unknown".
        closest: The top-1 known class.
        confidence: The probability of `closest`.
        unknown_score: The novelty score, from 0 to 1.
        domain: The domain that was given or inferred.
        cluster: For an "unknown" sample, its cluster index from 0. Otherwise `NO_CLUSTER`.
        review: Whether a person should check the sample. A model without a policy gives None.
        probabilities: Shape (n_samples, n_classes), or None if they were not requested.
        path: The image file. A method, which sees only features, gives None.
        error: Why the image could not be read. A method gives None.
    """

    label: np.ndarray
    closest: np.ndarray
    confidence: np.ndarray
    unknown_score: np.ndarray
    domain: np.ndarray
    cluster: np.ndarray
    review: np.ndarray | None
    probabilities: np.ndarray | None = None
    path: np.ndarray | None = None
    error: np.ndarray | None = None

    @classmethod
    def create_empty(cls, sample_count: int, class_count: int | None = None) -> Self:
        """Return a result with no prediction yet. It has probabilities if given `class_count`."""
        has_probabilities = class_count is not None
        probabilities_shape = (sample_count, class_count or 0)
        return cls(
            label=np.full(sample_count, None),
            closest=np.full(sample_count, None),
            confidence=np.full(sample_count, np.nan),
            unknown_score=np.full(sample_count, np.nan),
            domain=np.full(sample_count, None),
            cluster=np.full(sample_count, NO_CLUSTER),
            review=np.zeros(sample_count, bool),
            probabilities=np.full(probabilities_shape, np.nan) if has_probabilities else None,
        )

    @property
    def is_unknown(self) -> np.ndarray:
        return self.cluster != NO_CLUSTER

    def to_frame(self, classes: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the table that users receive, in which clusters are numbered from 1.

        Args:
            classes: The names of the probability columns, to add each as `p:CLASS`.
        """
        columns = {
            "path": self.path,
            "domain": self.domain,
            "label": self.label,
            "closest": self.closest,
            "confidence": self.confidence,
            "unknown_score": self.unknown_score,
            "cluster": pd.arrays.IntegerArray(self.cluster + 1, mask=~self.is_unknown),
            "error": self.error,
            "review": self.review,
        }
        frame = build_typed_frame(
            {name: values for name, values in columns.items() if values is not None}
        )
        if classes is None:
            return frame
        probabilities = pd.DataFrame(self.probabilities, columns=[f"p:{name}" for name in classes])
        return pd.concat([frame, probabilities], axis=1)

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Any) -> Self:
        """Select samples by a mask, indices or a slice."""
        return replace(self, **{name: array[index] for name, array in self._get_arrays().items()})

    def __setitem__(self, index: Any, source: "Predictions") -> None:
        """Copy each array that both objects have from `source` into the samples at `index`."""
        source_arrays = source._get_arrays()
        for name, array in self._get_arrays().items():
            if name in source_arrays:
                array[index] = source_arrays[name]

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}


def mask_unseen_domains(domains: np.ndarray, known_domains: Collection[str]) -> np.ndarray:
    """Return `domains` with None for those not in `known_domains`, so that they are inferred."""
    is_known = pd.Index(domains, dtype=object).isin(known_domains)
    return np.where(is_known, domains, np.array(None))
