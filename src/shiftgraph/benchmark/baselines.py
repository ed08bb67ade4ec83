"""The methods that a benchmark compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from shiftgraph.benchmark.studies import STUDIES
from shiftgraph.data.names import UNKNOWN
from shiftgraph.errors import build_not_found_error
from shiftgraph.methods.registry import create_method

UNIT_LOGISTIC = "unit-logistic"


class UnitLogistic(BaseEstimator):
    """Logistic regression on centred, L2-normalised features, pooled over all domains.

    Args:
        C: The inverse strength of the L2 penalty.
        min_probability: A sample whose highest probability is lower is predicted "unknown".
    """

    def __init__(self, C: float = 100, min_probability: float = 0.5) -> None:
        self.C, self.min_probability = C, min_probability

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Fit to features of shape (n_samples, n_features) and their class names."""
        self.mean_ = X.mean(axis=0)
        self.regression_ = LogisticRegression(C=self.C, max_iter=200)
        self.classes_ = self.regression_.fit(normalize(X - self.mean_), y).classes_
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes)."""
        return self.regression_.predict_proba(normalize(X - self.mean_))

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return a class name or "unknown" for each sample."""
        probabilities = self.predict_proba(X)
        is_rejected = probabilities.max(axis=1) < self.min_probability
        return np.where(is_rejected, UNKNOWN, self.classes_[probabilities.argmax(axis=1)])


@dataclass(frozen=True)
class MethodConfig:
    """A method's name, import path or instance, and the settings to apply to it."""

    method: Any
    settings: Mapping[str, Any]

    @property
    def name(self) -> str:
        """The label of its results, such as "degaa layers=0"."""
        assignments = (f"{key}={value}" for key, value in self.settings.items())
        return " ".join([str(self.method), *assignments])

    def create_method(self, seed: int) -> Any:
        """Return a new, unfitted estimator."""
        method: Any = UnitLogistic() if self.method == UNIT_LOGISTIC else self.method
        return create_method(method, self.settings, seed)


def build_method_configs(
    methods: Sequence[Any], study: str | None, settings: Mapping[str, Any]
) -> list[MethodConfig]:
    """Return `methods` and then the variants of `study`, each with `settings`.

    Raises:
        ShiftgraphError: A method, a setting or the study does not exist.
    """
    configs = [MethodConfig(method, settings) for method in methods]
    if study is not None:
        if study not in STUDIES:
            raise build_not_found_error("study", study, STUDIES)
        configs += [MethodConfig(study, {**settings, **variant}) for variant in STUDIES[study]]
    for config in configs:
        config.create_method(seed=0)  # Raises for an invalid name before any image is encoded.
    return configs
