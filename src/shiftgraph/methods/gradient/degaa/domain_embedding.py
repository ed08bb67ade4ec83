"""The domain embedding: a prototypical network with domains as its classes, and Eq. 1."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from shiftgraph.methods.gradient.layers import compute_means_by_key

# Samples of each domain in an episode, as in the authors' code.
SUPPORT_SIZE = 12
QUERY_SIZE = 52


class DomainEmbedding(nn.Module):
    """The network G, and each domain's mean of its outputs."""

    domain_means: Tensor

    def __init__(self, feature_count: int, width: int, domain_count: int) -> None:
        super().__init__()
        self.embedding_network = nn.Sequential(
            nn.Linear(feature_count, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.register_buffer("domain_means", torch.zeros(domain_count, width))

    def embed_samples(self, features: Tensor) -> Tensor:
        """Return G(x), after scaling each sample to unit mean square, whatever the encoder."""
        return self.embedding_network(normalize(features, dim=-1) * features.shape[-1] ** 0.5)

    def update_domain_means(self, features: Tensor, domain_indices: Tensor) -> None:
        """Store each domain's kernel mean embedding (Eq. 1). Every domain must have a sample."""
        embeddings = self.embed_samples(features.to(self.domain_means.device))
        self.domain_means.copy_(compute_means_by_key(embeddings.cpu(), domain_indices))

    def forward(self, features: Tensor, domain_indices: Tensor) -> Tensor:
        """Return the mean of each sample's domain, or its own G(x) where the index is -1."""
        is_missing = domain_indices[:, None] < 0
        return torch.where(
            is_missing, self.embed_samples(features), self.domain_means[domain_indices]
        )


def compute_episode_loss(embeddings: Tensor) -> Tensor:
    """Return the loss of classifying each query by its distance to the support means.

    `embeddings` has shape (n_domains, SUPPORT_SIZE + QUERY_SIZE, width).
    """
    prototypes = embeddings[:, :SUPPORT_SIZE].mean(1)
    queries = embeddings[:, SUPPORT_SIZE:].flatten(0, 1)
    squared_distances = (queries[:, None] - prototypes).square().sum(2)
    domain_indices = torch.arange(len(embeddings), device=embeddings.device)
    return cross_entropy(-squared_distances, domain_indices.repeat_interleave(QUERY_SIZE))
