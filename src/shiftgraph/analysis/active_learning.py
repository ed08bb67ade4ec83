"""Active learning: which samples to label next, singly or in clusters."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import rankdata
from sklearn.preprocessing import normalize

LABEL_BUDGET = 24  # the samples that a report suggests
MAX_KERNEL_SAMPLES = 1500  # a kernel's time and memory are quadratic in this number

_KERNEL_SHARPNESS = 2.0  # the kernel is exp(_KERNEL_SHARPNESS * (cosine - 1))
_NOISE_VARIANCE = 0.3  # of a label in the Gaussian process, whose prior variance is 1
_UNCERTAINTY_EXPONENT = 2.0  # the least confident sample weighs e^2 times the most confident
_DOMAIN_PSEUDO_COUNT = 20  # shrinks the offset of a small domain towards 0
_MIN_RELATIVE_SIMILARITY = 0.6  # of a cluster's member to its core, relative to the core's own


def normalise_within_domains(features: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Subtract each domain's shrunken mean from `features`, and L2-normalise the rows.

    Args:
        features: Shape (n_samples, n_features).
        domains: Names or indices, shape (n_samples,).
    """
    domain_indices = pd.factorize(domains, use_na_sentinel=False)[0]
    centred = features - features.mean(axis=0)
    sample_indices = np.arange(len(features))
    membership = csr_array((np.ones(len(features), np.float32), (domain_indices, sample_indices)))
    offsets = membership @ centred / (membership.sum(axis=1)[:, None] + _DOMAIN_PSEUDO_COUNT)
    return normalize(centred - offsets[domain_indices], copy=False)


class SimilarityKernel:
    """The similarities between samples, after their domains' offsets are removed.

    Args:
        features: Shape (n_samples, n_features), float32.
        domains: Shape (n_samples,).
        is_labelled: Shape (n_samples,). Only the other samples are selected.
    """

    def __init__(self, features: np.ndarray, domains: np.ndarray, is_labelled: np.ndarray) -> None:
        unit_features = normalise_within_domains(features, domains)
        self.is_labelled = is_labelled
        self.cosines = unit_features @ unit_features.T
        self.kernel = np.exp(_KERNEL_SHARPNESS * (self.cosines - 1))

    def select_by_variance_reduction(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of up to `count` samples to label, the most informative first.

        Each greedily minimises the weighted posterior variance of a Gaussian process (Cohn et al.,
        JAIR 1996). That favours the centres of uncertain regions, where uncertainty sampling would
        select outliers.

        Args:
            weights: The importance of each sample's variance, shape (n_samples,). A sample with
                weight 0 is not selected.
            count: The number of samples to select.
        """
        candidates = np.flatnonzero((weights > 0) & ~self.is_labelled)
        weights = weights[candidates].astype(np.float32)
        covariance = self._compute_posterior_covariance(candidates)
        variances = covariance.diagonal().copy()
        weighted_squares = weights @ covariance**2

        # Each selection subtracts an outer product from the covariance. Storing only the factors
        # of these products avoids rewriting the matrix.
        factors = np.empty((0, len(candidates)), np.float32)
        selected: list[int] = []
        for _ in range(min(count, len(candidates))):
            reductions = weighted_squares / (variances + _NOISE_VARIANCE)
            reductions[selected] = -np.inf
            best = int(reductions.argmax())
            factor = covariance[best] - factors[:, best] @ factors
            factor /= np.sqrt(variances[best] + _NOISE_VARIANCE)
            weighted_factor = weights * factor
            cross_terms = covariance @ weighted_factor - (factors @ weighted_factor) @ factors
            weighted_squares += factor * (factor * (weighted_factor @ factor) - 2 * cross_terms)
            variances -= factor**2
            factors = np.vstack([factors, factor])
            selected.append(best)
        return candidates[selected]

    def select_clusters(self, mask: np.ndarray, count: int, max_size: int) -> list[np.ndarray]:
        """Return up to `count` compact clusters of sample indices, by greedy facility location.

        The clusters lie in dense regions that are far from any labelled sample.

        Args:
            mask: The samples that may be included, shape (n_samples,).
            count: The maximum number of clusters.
            max_size: The maximum size of a cluster.
        """
        is_available = mask & ~self.is_labelled
        coverage = self.kernel[:, self.is_labelled].max(axis=1, initial=0)
        clusters: list[np.ndarray] = []
        while is_available.any() and len(clusters) < count:
            candidates = np.flatnonzero(is_available)
            coverage_gains = np.maximum(self.kernel[is_available] - coverage, 0)
            seed = candidates[(coverage_gains @ is_available.astype(np.float32)).argmax()]
            members = self._grow_cluster(seed, candidates, max_size)
            clusters.append(members)
            is_available[members] = False
            coverage = np.maximum(coverage, self.kernel[members].max(axis=0))
        return clusters

    def _compute_posterior_covariance(self, indices: np.ndarray) -> np.ndarray:
        labelled = np.flatnonzero(self.is_labelled)
        noise = _NOISE_VARIANCE * np.eye(len(labelled), dtype=np.float32)
        labelled_kernel = self.kernel[np.ix_(labelled, labelled)] + noise
        cross_kernel = self.kernel[np.ix_(labelled, indices)]
        explained = cross_kernel.T @ np.linalg.solve(labelled_kernel, cross_kernel)
        return self.kernel[np.ix_(indices, indices)] - explained

    def _grow_cluster(self, seed: int, candidates: np.ndarray, max_size: int) -> np.ndarray:
        """Return the `candidates` near the nearest neighbours of `seed`, the most central first."""
        core = candidates[np.argsort(-self.cosines[seed, candidates])[: max_size // 3]]
        similarities = self.cosines[np.ix_(core, candidates)].mean(axis=0)
        order = np.argsort(-similarities)[:max_size]
        min_similarity = _MIN_RELATIVE_SIMILARITY * similarities[order[: len(core)]].mean()
        return candidates[order[: max(1, (similarities[order] >= min_similarity).sum())]]


def compute_acquisition_weights(
    top_classes: np.ndarray, confidence: np.ndarray, labels: Iterable[str] = ()
) -> np.ndarray:
    """Return sample weights that rise with uncertainty and with the rarity of the class's labels.

    Args:
        top_classes: The predicted class names, shape (n_samples,).
        confidence: Only its ranks are used. Shape (n_samples,).
        labels: All existing labels.
    """
    label_counts = Counter(labels)
    rarity = 1 / (1 + np.array([label_counts[name] for name in top_classes]))
    return rarity * np.exp(-_UNCERTAINTY_EXPONENT * rankdata(confidence) / len(confidence))


def select_samples_to_label(
    predictions: pd.DataFrame, features: np.ndarray, observed_cells: Collection[tuple[str, str]]
) -> np.ndarray:
    """Return the sorted indices of the `LABEL_BUDGET` unlabelled samples to label first.

    Args:
        predictions: The result of `predict` for the samples.
        features: Shape (n_samples, n_features).
        observed_cells: The (domain, class) pairs that have labels. Other cells weigh more.
    """
    if len(features) <= LABEL_BUDGET:
        return np.arange(len(features))
    subset = np.random.default_rng(0).permutation(len(features))[:MAX_KERNEL_SAMPLES]
    domains = predictions["domain"].to_numpy(object)[subset]
    top_classes = predictions["closest"].to_numpy(object)[subset]
    cells = zip(domains, top_classes, strict=True)
    weights = compute_acquisition_weights(top_classes, predictions["confidence"].to_numpy()[subset])
    weights += [cell not in observed_cells for cell in cells]
    kernel = SimilarityKernel(features[subset], domains, np.zeros(len(subset), bool))
    return np.sort(subset[kernel.select_by_variance_reduction(weights, LABEL_BUDGET)])
