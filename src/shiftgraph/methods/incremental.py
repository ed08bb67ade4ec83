"""`IncrementalMethod`: a pure function of its training state, so it can add and delete samples."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shiftgraph.methods.base import Method
from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.inference import Predictor
from shiftgraph.methods.input_parsing import index_samples, parse_labels
from shiftgraph.methods.limits import validate_feature_count
from shiftgraph.methods.settings import validate_settings
from shiftgraph.methods.training_state import SampleIndex, TrainingState
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes
from shiftgraph.methods.training_state.upsert import upsert_samples


@dataclass(kw_only=True, eq=False, repr=False)
class IncrementalMethod(Method):
    """A method that supports `adapt`. It implements `_fit_predictor` in place of `_fit_network`."""

    def _fit_predictor(self) -> Predictor:
        """Return a predictor that depends only on the settings and `training_state_`."""
        raise NotImplementedError

    def _fine_tune_encoder(self, training_set: TrainingSet) -> TrainingSet:
        """Fine-tune the context's backbone, and return the samples with their new embeddings."""
        raise NotImplementedError

    def _fit_samples(self, training_set: TrainingSet, index: SampleIndex) -> None:
        validate_feature_count(self.n_features_in_)
        context = training_set.context
        if context.backbone is not None:
            training_set = self._fine_tune_encoder(training_set)
            index = replace(
                index,
                embedding_hashes=compute_embedding_hashes(training_set.features),
                seen_by_encoder=training_set.seen_by_encoder,
            )
        self.training_state_ = TrainingState.from_index(
            index, training_set.features, context.domain_classes
        )
        self._set_predictor(self._fit_predictor())

    def adapt(self, X: Any, y: Any, domain: Any = None, groups: Any = None) -> Self:
        """Return a new method that is also fitted to these samples. The old ones are not needed.

        The arguments are those of `fit`. A new label or domain for a known sample replaces the old.
        """
        features = self._validate_features(X)
        salt = self.training_state_.index.salt
        index = index_samples(features, parse_labels(y), domain, groups, salt=salt)
        training_state, _ = upsert_samples(self.training_state_, index, features)
        return self.fit_from_state(training_state)

    def fit_from_state(self, training_state: TrainingState) -> Self:
        """Return a new method with the same settings, fitted to exactly `training_state`."""
        validate_settings(self)
        validate_feature_count(training_state.feature_count)
        fitted = copy(self)
        classes = training_state.index.classes
        if all(isinstance(name, str) for name in classes):
            fitted.can_predict_unknown_ = True
        else:
            classes = _restore_numeric_dtype(classes, self.classes_.dtype)
        fitted._set_vocabularies(classes, training_state.index.domains)
        fitted.training_state_ = training_state
        fitted.n_features_in_ = training_state.feature_count
        fitted._set_predictor(fitted._fit_predictor())
        return fitted


def _restore_numeric_dtype(classes: np.ndarray, original_dtype: np.dtype) -> np.ndarray:
    """Convert an object array of numbers to `original_dtype`, or to a wider one if they need it."""
    numbers = np.array(classes.tolist())
    converted = numbers.astype(original_dtype)
    return converted if np.array_equal(converted, numbers) else numbers
