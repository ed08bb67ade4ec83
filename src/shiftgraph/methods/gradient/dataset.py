"""The training samples as tensors."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from shiftgraph.methods.dataset import UNLABELLED_INDEX, TrainingSet


@dataclass(frozen=True)
class TensorDataset:
    """The arrays of a `TrainingSet` that gradient methods use, as CPU tensors.

    Attributes:
        features: Float32 embeddings, shape (n_samples, feature_count).
        class_indices: A class index, `UNLABELLED_INDEX` or `UNKNOWN_INDEX`, shape (n_samples,).
        domain_indices: Shape (n_samples,).
    """

    features: Tensor
    class_indices: Tensor
    domain_indices: Tensor
    class_count: int
    domain_count: int

    @classmethod
    def from_training_set(cls, training_set: TrainingSet) -> Self:
        return cls(
            features=torch.tensor(training_set.features, dtype=torch.float32),
            class_indices=torch.tensor(training_set.class_indices, dtype=torch.int64),
            domain_indices=torch.tensor(training_set.domain_indices, dtype=torch.int64),
            class_count=training_set.class_count,
            domain_count=training_set.domain_count,
        )

    def __len__(self) -> int:
        return len(self.class_indices)

    def __getitem__(self, selection: Tensor) -> Self:
        """Return the samples that a boolean mask or a tensor of indices selects."""
        return replace(
            self,
            features=self.features[selection],
            class_indices=self.class_indices[selection],
            domain_indices=self.domain_indices[selection],
        )

    @property
    def has_class(self) -> Tensor:
        """The mask of the samples that are labelled with a known class."""
        return self.class_indices >= 0

    @property
    def is_unlabelled(self) -> Tensor:
        """The mask of the samples with no label. Those labelled `unknown` are not among them."""
        return self.class_indices == UNLABELLED_INDEX

    def get_observed_cells(self) -> Tensor:
        """Return which cells have a labelled sample, shape (domain_count, class_count)."""
        is_observed = torch.zeros(self.domain_count, self.class_count, dtype=torch.bool)
        is_observed[self.domain_indices[self.has_class], self.class_indices[self.has_class]] = True
        return is_observed


def sample_per_key(keys: Tensor, max_count: int, generator: torch.Generator) -> Tensor:
    """Return the indices of at most `max_count` random elements of each distinct key."""
    shuffled_indices = torch.randperm(len(keys), generator=generator)
    shuffled_keys = keys[shuffled_indices]
    return torch.cat([shuffled_indices[shuffled_keys == key][:max_count] for key in keys.unique()])
