"""Linear baselines, which pool the labelled samples of all domains and ignore the domain."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from shiftgraph.methods.base import Method
from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.network import Network, NetworkOutput, saved_array
from shiftgraph.methods.settings import float_setting
from shiftgraph.utils.array_math import normalise_l2
from shiftgraph.utils.indexing import mean_by_index

_COSINE_TEMPERATURE = 20.0  # a common scale for cosine classifiers


@dataclass(frozen=True, eq=False)
class LinearNetwork(Network):
    """An affine map from features to logits."""

    weights: np.ndarray = saved_array("weight")  # (n_classes, feature_count)
    biases: np.ndarray = saved_array("bias")  # (n_classes,)

    def forward(
        self, features: np.ndarray, domain_indices: np.ndarray, domain_is_given: np.ndarray
    ) -> NetworkOutput:
        return NetworkOutput.from_logits(features @ self.weights.T + self.biases, features)


@dataclass(frozen=True, eq=False)
class CosineNetwork(Network):
    """Logits that are scaled cosines to the class centroids."""

    centroids: np.ndarray = saved_array("means")  # unit vectors, (n_classes, feature_count)
    temperature: np.ndarray = saved_array("temperature")  # a scalar

    def forward(
        self, features: np.ndarray, domain_indices: np.ndarray, domain_is_given: np.ndarray
    ) -> NetworkOutput:
        cosines = normalise_l2(features) @ self.centroids.T
        return NetworkOutput.from_logits(self.temperature * cosines, features)


@dataclass(kw_only=True, eq=False, repr=False)
class Logistic(Method):
    """scikit-learn's multinomial logistic regression.

    Attributes:
        C: The inverse strength of the L2 penalty.
        unknown_threshold: A sample is "unknown" if 1 minus its highest probability exceeds this.
    """

    C: float = float_setting(1.0, low=1e-9)
    unknown_threshold: float = float_setting(1.0, high=1)

    def _fit_network(self, training_set: TrainingSet) -> Network:
        labelled = training_set[training_set.has_class]
        regression = LogisticRegression(C=self.C, max_iter=1000)
        regression.fit(labelled.features.astype(np.float64), labelled.class_indices)
        weights, biases = regression.coef_, regression.intercept_
        if training_set.class_count == 2:  # scikit-learn returns only the second class's log odds.
            weights = np.concatenate([np.zeros_like(weights), weights])
            biases = np.concatenate([np.zeros_like(biases), biases])
        return LinearNetwork(weights, biases)

    def _load_network(self, arrays: Mapping[str, np.ndarray]) -> Network:
        return LinearNetwork.from_arrays(arrays)


class NearestMean(Method):
    """A nearest-centroid classifier under cosine similarity."""

    def _fit_network(self, training_set: TrainingSet) -> Network:
        labelled = training_set[training_set.has_class]
        class_means = mean_by_index(
            normalise_l2(labelled.features), labelled.class_indices, labelled.class_count
        )
        return CosineNetwork(normalise_l2(class_means), np.array(_COSINE_TEMPERATURE))

    def _load_network(self, arrays: Mapping[str, np.ndarray]) -> Network:
        return CosineNetwork.from_arrays(arrays)
