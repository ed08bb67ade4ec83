"""Baselines that only a comparison needs. The skada ones need `pip install skada`.

From this directory: shiftgraph benchmark PROTOCOL DATA --method research_baselines:SkadaTransport
"""

from abc import ABC, abstractmethod
from functools import partial
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import loguniform
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.preprocessing import normalize

import shiftgraph as sg

SKADA_SOURCE, SKADA_TARGET = 1, -1  # values of skada's `sample_domain`
enable_metadata_routing = partial(config_context, enable_metadata_routing=True)


class SkadaBaseline(BaseEstimator, ABC):
    """A skada pipeline that adapts the labelled samples to the unlabelled ones."""

    @abstractmethod
    def build_pipeline(self, skada: ModuleType, is_target: np.ndarray, feature_count: int) -> Any:
        """Return an unfitted pipeline, with the best settings that we found for it."""

    def scale_features(self, X: np.ndarray) -> np.ndarray:
        return X

    # Importing skada enables metadata routing globally. The context restores the setting.
    @enable_metadata_routing()
    def fit(self, X: np.ndarray, y: np.ndarray, domain: Any = None) -> Self:
        import skada

        class_indices, self.classes_ = pd.factorize(np.asarray(y), sort=True)
        is_target = class_indices < 0
        sample_domains = np.where(is_target, SKADA_TARGET, SKADA_SOURCE)
        self.pipeline_ = self.build_pipeline(skada, is_target, X.shape[1])
        self.pipeline_.fit(self.scale_features(X), class_indices, sample_domain=sample_domains)
        return self

    @enable_metadata_routing()
    def predict_proba(self, X: np.ndarray, domain: Any = None) -> np.ndarray:
        sample_domains = np.full(len(X), SKADA_TARGET)
        return self.pipeline_.predict_proba(self.scale_features(X), sample_domain=sample_domains)

    def predict(self, X: np.ndarray, domain: Any = None) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class SkadaSubspace(SkadaBaseline):
    """Subspace alignment (Fernando et al., ICCV 2013), then logistic regression."""

    def build_pipeline(self, skada: ModuleType, is_target: np.ndarray, feature_count: int) -> Any:
        component_count = int(min(is_target.sum(), (~is_target).sum(), feature_count))
        classifier = LogisticRegression(max_iter=1000)
        return skada.SubspaceAlignment(classifier, n_components=component_count)


class SkadaTransport(SkadaBaseline):
    """Class-regularised optimal transport (Courty et al., 2017), then logistic regression."""

    def build_pipeline(self, skada: ModuleType, is_target: np.ndarray, feature_count: int) -> Any:
        classifier = LogisticRegression(C=100, max_iter=1000)
        return skada.ClassRegularizerOTMapping(classifier, reg_e=0.1, reg_cl=0.1)

    def scale_features(self, X: np.ndarray) -> np.ndarray:
        return normalize(X)


class SearchedDEGAA(BaseEstimator):
    """DEGAA with its paper's random search, scored on held-out source labels only."""

    def __init__(self, seed: int = 0, trial_count: int = 4) -> None:
        self.seed, self.trial_count = seed, trial_count

    def fit(self, X: np.ndarray, y: np.ndarray, domain: Any = None) -> Self:
        y = np.asarray(y)
        labelled_indices = np.flatnonzero(pd.notna(y))
        _, validation_indices = train_test_split(labelled_indices, random_state=self.seed)
        train_indices = np.setdiff1d(np.arange(len(y)), validation_indices)
        distributions = {
            "learning_rate": loguniform(1e-4, 3e-3),
            "target_weight": loguniform(0.3, 3),
            "layers": [1, 2, 4],
        }
        search = RandomizedSearchCV(
            sg.DEGAA(seed=self.seed),
            distributions,
            n_iter=self.trial_count,
            cv=[(train_indices, validation_indices)],
            random_state=self.seed,
        )
        self.best_estimator_ = search.fit(X, y, domain=np.asarray(domain)).best_estimator_
        self.classes_ = self.best_estimator_.classes_
        return self

    def predict_proba(self, X: np.ndarray, domain: Any = None) -> np.ndarray:
        return self.best_estimator_.predict_proba(X, domain)

    def predict(self, X: np.ndarray, domain: Any = None) -> np.ndarray:
        return self.best_estimator_.predict(X, domain)
