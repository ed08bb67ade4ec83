"""`Predictor`: a fitted network, with the domain classifier and clusters that every method has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.network import Network, NetworkOutput, SavedArrays, saved_array
from shiftgraph.stats.cell_statistics import CellStatistics
from shiftgraph.stats.clustering import (
    KMeansParameters,
    NovelClusteringParameters,
    compute_cluster_centroids,
    compute_k_means,
)
from shiftgraph.utils.array_math import is_symbolic, normalise_l2
from shiftgraph.utils.indexing import group_indices

BATCH_SIZE = 512
_MIN_DEVIATION = 1e-12
# The samples from which `build_predictor` computes the clusters of rejected samples.
_MAX_SAMPLES_PER_CLASS = 32
_MAX_SAMPLES_WITHOUT_CLASS = 4096


@dataclass(frozen=True, eq=False)
class DomainClassifier(SavedArrays):
    """Infers a sample's domain from its nearest centroid, by the cosine of standardised features.

    Attributes:
        centre: Subtracted from the features, shape (feature_count,).
        scale: Multiplies the centred features, shape (feature_count,).
        centroids: Unit vectors, shape (n_centroids, feature_count).
        centroid_domains: The domain index of each centroid, shape (n_centroids,).
    """

    centre: np.ndarray = saved_array("centre")
    scale: np.ndarray = saved_array("scale")
    centroids: np.ndarray = saved_array("typical")
    centroid_domains: np.ndarray = saved_array("site")

    @classmethod
    def fit(
        cls, cells: CellStatistics, without_class: TrainingSet, parameters: KMeansParameters
    ) -> Self:
        """Use the means of `cells`, and each domain's k-means centroids of the other samples."""
        centroid_blocks, domain_blocks = [cells.means], [cells.domain_indices]
        for domain_index, indices in group_indices(without_class.domain_indices).items():
            domain_centroids = compute_k_means(without_class.features[indices], parameters)
            centroid_blocks.append(domain_centroids)
            domain_blocks.append(np.full(len(domain_centroids), domain_index))
        centroids = np.concatenate(centroid_blocks)
        centre = centroids.mean(axis=0, dtype=np.float64).astype(np.float32)
        deviations = centroids.std(axis=0, ddof=min(len(centroids) - 1, 1))
        # Adding the median keeps a nearly constant feature from dominating.
        deviations += np.quantile(deviations, 0.5, method="lower")
        scale = 1 / np.maximum(deviations, _MIN_DEVIATION)
        centroids -= centre
        centroids *= scale
        return cls(centre, scale, normalise_l2(centroids), np.concatenate(domain_blocks))

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return a domain index for each row of `features`."""
        similarities = ((features - self.centre) * self.scale) @ self.centroids.T
        return self.centroid_domains[similarities.argmax(axis=1)]


@dataclass(frozen=True, eq=False)
class Predictor:
    """Everything that inference reads.

    Attributes:
        cluster_centroids: Unit vectors in the space of `NetworkOutput.features`.
    """

    network: Network
    domain_classifier: DomainClassifier
    cluster_centroids: np.ndarray

    def forward(
        self, features: np.ndarray, domain_indices: np.ndarray
    ) -> tuple[NetworkOutput, np.ndarray]:
        """Return the network's output and the domain indices, inferring those that are -1."""
        domain_is_given = domain_indices >= 0
        if is_symbolic(features) or not domain_is_given.all():
            inferred_indices = self.domain_classifier.predict(features)
            domain_indices = np.where(domain_is_given, domain_indices, inferred_indices)
        return self.network.forward(features, domain_indices, domain_is_given), domain_indices

    def assign_clusters(self, network_features: np.ndarray) -> np.ndarray:
        """Return the index of the nearest cluster centroid for each row."""
        return (network_features @ self.cluster_centroids.T).argmax(axis=1)

    def map_arrays(self, function: Callable[[np.ndarray], Any]) -> "Predictor":
        """Return a copy in which `function` has been applied to each array."""
        return Predictor(
            self.network.map_arrays(function),
            self.domain_classifier.map_arrays(function),
            function(self.cluster_centroids),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under their keys in a model file, in float32."""
        arrays = {
            **add_prefix("network.", self.network.to_arrays()),
            **add_prefix("router.", self.domain_classifier.to_arrays()),
            "clusters.centres": self.cluster_centroids,
        }
        return {key: to_storage_precision(array) for key, array in arrays.items()}

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        load_network: Callable[[Mapping[str, np.ndarray]], Network],
    ) -> Self:
        """Invert `to_arrays`. `load_network` receives the network's arrays without their prefix."""
        return cls(
            load_network(select_by_prefix("network.", arrays)),
            DomainClassifier.from_arrays(select_by_prefix("router.", arrays)),
            arrays["clusters.centres"],
        )


def build_predictor(
    network: Network, training_set: TrainingSet, unknown_threshold: float
) -> Predictor:
    """Fit a domain classifier for `network`, and cluster the training samples that it rejects."""
    labelled = training_set[training_set.has_class]
    without_class = training_set[~training_set.has_class]
    domain_classifier = DomainClassifier.fit(
        labelled.compute_cell_statistics(), without_class, KMeansParameters()
    )
    inference_network = network.map_arrays(to_inference_precision)

    def run_network(samples: TrainingSet) -> list[NetworkOutput]:
        batches = (samples[i : i + BATCH_SIZE] for i in range(0, len(samples), BATCH_SIZE))
        return [
            inference_network.forward(
                batch.features.astype(np.float64), batch.domain_indices, np.ones(len(batch), bool)
            )
            for batch in batches
        ]

    known = labelled.subsample_by_class(_MAX_SAMPLES_PER_CLASS)
    known_features = np.concatenate([output.features for output in run_network(known)])
    rejected_features = [known_features[:0]]
    if unknown_threshold < 1:
        for output in run_network(without_class.subsample_by_class(_MAX_SAMPLES_WITHOUT_CLASS)):
            rejected_features.append(output.features[output.unknown_score > unknown_threshold])
    cluster_centroids = compute_cluster_centroids(
        np.concatenate(rejected_features),
        normalise_l2(known_features),
        known.class_indices,
        NovelClusteringParameters(),
    )
    return Predictor(network, domain_classifier, cluster_centroids)


def to_storage_precision(array: np.ndarray) -> np.ndarray:
    """Return `array` in C order, as float32 if it is floating-point."""
    array = np.asarray(array)
    return np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C")


def to_inference_precision(array: np.ndarray) -> np.ndarray:
    """Round a floating-point `array` as saving does, and convert it to float64.

    In float64 the order of summation, which depends on the batch size, cannot change a prediction.
    """
    array = to_storage_precision(array)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def add_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `arrays` with `prefix` before each key."""
    return {prefix + key: array for key, array in arrays.items()}


def select_by_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays whose keys start with `prefix`, without it: the inverse of `add_prefix`."""
    return {
        key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
    }
