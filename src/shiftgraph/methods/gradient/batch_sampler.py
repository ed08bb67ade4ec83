"""Random batches of training samples, from stored embeddings or through the encoder."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from shiftgraph.methods.gradient.backbone import Backbone, BatchTransform
from shiftgraph.methods.gradient.dataset import TensorDataset
from shiftgraph.utils.rng import LocalGeneratorMode

# Bounds the cost of a step, which would otherwise grow with the number of domains.
_MAX_DOMAINS_PER_STEP = 8


class Batch(NamedTuple):
    """Samples on the training device. The first axis of each tensor is the batch."""

    features: Tensor
    class_indices: Tensor
    domain_indices: Tensor


class BatchSampler:
    """Draws sample indices with replacement, and loads them as batches.

    Attributes:
        dataset: The training samples, with their embeddings from before any fine-tuning.
        generator: The source of every random draw of a training run.
        backbone: The encoder to train, or None to use the stored embeddings.
        device: Where batches are loaded.
        observed_cells: `dataset.get_observed_cells()`, on `device`.
    """

    def __init__(
        self,
        dataset: TensorDataset,
        generator: torch.Generator,
        backbone: Backbone | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.dataset = dataset
        self.generator = generator
        self.backbone = backbone
        self.device = torch.device(device)
        self.observed_cells = dataset.get_observed_cells().to(self.device)

    @cached_property
    def labelled_pools(self) -> list[Tensor]:
        """For each domain that has any, the indices of its samples of a known class."""
        return self._group_by_domain(self.dataset.has_class)

    @cached_property
    def source_pools(self) -> list[Tensor]:
        """As `labelled_pools`, including the samples that are labelled `unknown`."""
        return self._group_by_domain(~self.dataset.is_unlabelled)

    @cached_property
    def target_pools(self) -> list[Tensor]:
        """For each domain that has any, the indices of its unlabelled samples."""
        return self._group_by_domain(self.dataset.is_unlabelled)

    @cached_property
    def domain_pools(self) -> list[Tensor]:
        """For each domain, the indices of all its samples."""
        return self._group_by_domain(torch.ones(len(self.dataset), dtype=torch.bool))

    def sample_per_pool(self, pools: list[Tensor], count: int) -> Tensor:
        """Draw `count` indices from each of up to eight random pools, shape (n_pools, count)."""
        shuffled_pools = torch.randperm(len(pools), generator=self.generator)
        selected_pools = [pools[i] for i in sorted(shuffled_pools[:_MAX_DOMAINS_PER_STEP].tolist())]
        return torch.stack(
            [
                pool[torch.randint(len(pool), (count,), generator=self.generator)]
                for pool in selected_pools
            ]
        )

    def sample_across_pools(self, pools: list[Tensor], count: int) -> Tensor:
        """Draw `count` indices in all, divided evenly among the pools, shape (count,)."""
        return self.sample_per_pool(pools, count).T.flatten()[:count]

    def sample_by_cell(self, count: int) -> Tensor:
        """Draw `count` labelled samples, weighting each cell by the square root of its size."""
        indices, weights = self._cell_sampling_weights
        draws = torch.multinomial(weights, count, replacement=True, generator=self.generator)
        return indices[draws]

    def load_batch(self, indices: Tensor, transform: BatchTransform | None = None) -> Batch:
        """Return the samples at `indices`, flattened.

        `transform` acts on the pixels if there is a backbone, and otherwise on the embeddings.
        """
        indices = indices.flatten()
        class_indices = self.dataset.class_indices[indices].to(self.device)
        domain_indices = self.dataset.domain_indices[indices].to(self.device)
        if self.backbone is None:
            features = self.dataset.features[indices].to(self.device)
            features = features if transform is None else transform(features)
        else:
            with LocalGeneratorMode(self.generator):
                features = self.backbone.embed_batch(indices, transform)
        return Batch(features, class_indices, domain_indices)

    def embed_dataset(self) -> TensorDataset:
        """Return `dataset` with its embeddings under the backbone's current weights."""
        if self.backbone is None:
            return self.dataset
        return replace(self.dataset, features=self.backbone.embed_all())

    def _group_by_domain(self, mask: Tensor) -> list[Tensor]:
        indices = mask.nonzero()[:, 0]
        domain_indices = self.dataset.domain_indices[indices]
        sizes = domain_indices.unique(return_counts=True)[1]
        return list(indices[domain_indices.argsort(stable=True)].split(sizes.tolist()))

    @cached_property
    def _cell_sampling_weights(self) -> tuple[Tensor, Tensor]:
        dataset = self.dataset
        indices = dataset.has_class.nonzero()[:, 0]
        cells = (dataset.domain_indices * dataset.class_count + dataset.class_indices)[indices]
        return indices, cells.bincount()[cells] ** -0.5
