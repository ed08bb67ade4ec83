import pytest
import torch

from shiftgraph.methods.gradient.batch_sampler import BatchSampler
from shiftgraph.methods.gradient.dataset import TensorDataset
from shiftgraph.utils.rng import create_generator


@pytest.fixture
def make_sampler():
    """Return a factory of a `BatchSampler` over `SyntheticSamples`, with names in sorted order."""

    def make(samples):
        classes = sorted({label for label in samples.y if label is not None})
        domains = sorted(set(samples.domain))
        dataset = TensorDataset(
            features=torch.tensor(samples.x, dtype=torch.float32),
            class_indices=torch.tensor([-1 if y is None else classes.index(y) for y in samples.y]),
            domain_indices=torch.tensor([domains.index(name) for name in samples.domain]),
            class_count=len(classes),
            domain_count=len(domains),
        )
        return BatchSampler(dataset, create_generator())

    return make
