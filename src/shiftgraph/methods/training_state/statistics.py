"""Sufficient statistics of one domain's labelled samples, with update and downdate."""

from dataclasses import dataclass

import numpy as np

from shiftgraph.methods.training_state.exemplars import ExemplarLimits
from shiftgraph.methods.training_state.vocabulary import build_vocabulary, encode_names
from shiftgraph.utils.indexing import mean_by_index

_BLOCK_SIZE = 8192  # samples


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Per-class counts and means, and the pooled within-class scatter matrix.

    Attributes:
        labels: Object array of class names, shape (n_classes,).
        counts: Shape (n_classes,), int64.
        means: Shape (n_classes, n_features), float32.
        scatter_factor: F such that F.T @ F is the scatter matrix, float32. It has `n_features`
            columns, and no more rows than `degrees_of_freedom`.
    """

    labels: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    scatter_factor: np.ndarray

    @classmethod
    def create_empty(cls, feature_count: int) -> "SufficientStatistics":
        no_rows = np.empty((0, feature_count), np.float32)
        return cls(np.empty(0, object), np.empty(0, np.int64), no_rows, no_rows)

    @classmethod
    def from_samples(cls, features: np.ndarray, labels: np.ndarray) -> "SufficientStatistics":
        """Summarise `features` of shape (n_samples, n_features), whose class names are `labels`."""
        return cls.create_empty(features.shape[1]).add(features, labels)

    @property
    def feature_count(self) -> int:
        return self.means.shape[1]

    @property
    def class_counts(self) -> dict[str, int]:
        return dict(zip(self.labels, self.counts.tolist(), strict=True))

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.counts.sum()) - len(self.counts)

    @property
    def total_variance(self) -> float:
        """The expected squared distance of a sample from its class mean."""
        scatter_trace = np.square(self.scatter_factor, dtype=np.float64).sum()
        return float(scatter_trace) / max(self.degrees_of_freedom, 1)

    def compute_scatter(self) -> np.ndarray:
        """Return the within-class scatter matrix, shape (n_features, n_features), float64."""
        factor = self.scatter_factor.astype(np.float64)
        return factor.T @ factor

    def add(self, features: np.ndarray, labels: np.ndarray) -> "SufficientStatistics":
        """Return the statistics with these samples too. `labels` are class names."""
        return self._update(features, labels, sign=1)

    def subtract(self, features: np.ndarray, labels: np.ndarray) -> "SufficientStatistics":
        """Return the statistics without these samples, which must have been added."""
        return self._update(features, labels, sign=-1)

    def merge_classes(self, new_labels: np.ndarray) -> "SufficientStatistics":
        """Return the statistics with `new_labels` for `labels`, pooling classes of equal name."""
        labels = build_vocabulary(new_labels)
        class_indices = encode_names(new_labels, labels)
        counts = np.bincount(class_indices, self.counts).astype(np.int64)
        sums = np.zeros((len(labels), self.feature_count))
        np.add.at(sums, class_indices, self.means * self.counts[:, None])
        means = sums / counts[:, None]
        factor = self.scatter_factor
        if len(labels) < len(self.labels):
            between = (self.means - means[class_indices]) * np.sqrt(self.counts)[:, None]
            scatter = self.compute_scatter() + between.T @ between
            factor = factorise_scatter(scatter, int(counts.sum()) - len(counts))
        return SufficientStatistics(labels, counts, means.astype(np.float32), factor)

    def pool(self, other: "SufficientStatistics") -> "SufficientStatistics":
        """Return the statistics of the samples of both."""
        both = SufficientStatistics(
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.scatter_factor, other.scatter_factor]),
        )
        return both.merge_classes(both.labels)

    def generate_synthetic_samples(
        self, limits: ExemplarLimits | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return features and labels with exactly these class means and the same covariance.

        They are a seeded draw of Gaussian samples conditional on the statistics: the scatter
        factor under a random rotation. Their number is bounded by `limits`, as for exemplars.
        """
        counts = np.minimum(self.counts, (limits or ExemplarLimits()).get_cell_limit(self.counts))
        class_indices = np.repeat(np.arange(len(counts)), counts)
        degrees_of_freedom = len(class_indices) - len(counts)
        scale = (degrees_of_freedom / max(self.degrees_of_freedom, 1)) ** 0.5
        factor = self.scatter_factor[:degrees_of_freedom] * scale

        noise = np.random.default_rng(0).standard_normal((len(class_indices), len(factor)))
        noise -= mean_by_index(noise, class_indices, len(counts))[class_indices]
        rotation = np.linalg.qr(noise).Q.astype(np.float32)
        return self.means[class_indices] + rotation @ factor, self.labels[class_indices]

    def _update(
        self, features: np.ndarray, labels: np.ndarray, sign: int
    ) -> "SufficientStatistics":
        """Apply the pairwise update of Chan, Golub and LeVeque (1979), with signed counts."""
        all_labels = build_vocabulary(self.labels, labels)
        old_counts = np.zeros(len(all_labels), np.int64)
        old_means = np.zeros((len(all_labels), self.feature_count))
        old_indices = encode_names(self.labels, all_labels)
        old_counts[old_indices], old_means[old_indices] = self.counts, self.means

        class_indices = encode_names(labels, all_labels)
        batch_counts = np.bincount(class_indices, minlength=len(all_labels))
        batch_means = mean_by_index(features, class_indices, len(all_labels))
        batch_scatter = _compute_scatter(features, class_indices, batch_means)

        counts = old_counts + sign * batch_counts
        remains = counts > 0
        mean_differences = (batch_means - old_means)[remains]
        batch_fractions = (sign * batch_counts[remains] / counts[remains])[:, None]
        means = old_means[remains] + batch_fractions * mean_differences
        weighted_differences = old_counts[remains, None] * batch_fractions * mean_differences
        between_scatter = weighted_differences.T @ mean_differences
        scatter = self.compute_scatter() + sign * batch_scatter + between_scatter

        counts = counts[remains]
        factor = factorise_scatter(scatter, int(counts.sum()) - len(counts))
        return SufficientStatistics(all_labels[remains], counts, means.astype(np.float32), factor)


def factorise_scatter(scatter: np.ndarray, rank: int) -> np.ndarray:
    """Return the `rank` leading eigenvectors as rows, each scaled by the root of its eigenvalue.

    Unlike the centred samples, which are also a factor, these rows depend on `scatter` alone.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(scatter.astype(np.float64))
    # Rounding decides the sign that LAPACK returns, so make each largest component positive.
    largest_components = eigenvectors[np.abs(eigenvectors).argmax(0), np.arange(len(scatter))]
    factor = (eigenvectors * np.sign(largest_components) * np.sqrt(eigenvalues.clip(0))).T
    return np.ascontiguousarray(factor[::-1][:rank], np.float32)


def _compute_scatter(
    features: np.ndarray, class_indices: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Return the float64 sum of the outer products of each sample's offset from its class mean."""
    scatter, means = np.zeros((features.shape[1],) * 2), means.astype(np.float32)
    for start in range(0, len(features), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        offsets = features[block] - means[class_indices[block]]
        scatter += offsets.T @ offsets
    return scatter
