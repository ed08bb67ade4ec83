"""`Method`: the estimator interface, which is scikit-learn's plus a domain for each sample.

scikit-learn is imported inside functions, so that predicting with a saved model never loads it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from shiftgraph.data.names import AUTO, UNKNOWN
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.dataset import UNLABELLED_INDEX, TrainingContext, TrainingSet
from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.methods.inference import (
    BATCH_SIZE,
    Predictor,
    add_prefix,
    build_predictor,
    select_by_prefix,
    to_inference_precision,
)
from shiftgraph.methods.input_parsing import index_samples, parse_labels, parse_names
from shiftgraph.methods.limits import validate_grid_size
from shiftgraph.methods.network import Network, NetworkOutput
from shiftgraph.methods.out_of_fold import OutOfFoldPredictions
from shiftgraph.methods.predictions import NO_CLUSTER, Predictions
from shiftgraph.methods.settings import integer_setting, validate_settings
from shiftgraph.methods.sklearn_protocol import SklearnClassifier
from shiftgraph.methods.training_state import SampleIndex, TrainingState
from shiftgraph.methods.training_state.serialization import state_from_arrays, state_to_arrays
from shiftgraph.utils.array_math import compute_softmax
from shiftgraph.utils.formatting import format_list

# Receives a batch's output and domain indices, and returns arrays with one row for each sample.
_OutputReader = Callable[[NetworkOutput, np.ndarray], tuple[np.ndarray, ...]]


@dataclass(kw_only=True, eq=False, repr=False)
class Method(SklearnClassifier):
    """A scikit-learn classifier that also takes each sample's domain, and may predict "unknown".

    A subclass declares its settings as dataclass fields, and implements `_fit_network` and
    `_load_network`.

    Attributes:
        seed: Seeds `TrainingSet.rng`.
        classes_: The sorted class names, after `fit`.
        domains_: The sorted domain names.
        predictor_: The fitted network and domain classifier.
        training_state_: What the method keeps of its training samples.
    """

    seed: int = integer_setting(0, high=2**32 - 1)
    # 1 never rejects. A method that can predict "unknown" declares this as a setting.
    unknown_threshold = 1.0
    # For settings that older model files lack, the values that reproduce those models.
    legacy_settings: ClassVar[dict[str, Any]] = {}

    def _fit_network(self, training_set: TrainingSet) -> Network:
        """Return a network fitted to `training_set`."""
        raise NotImplementedError

    def _load_network(self, arrays: Mapping[str, np.ndarray]) -> Network:
        """Return the network whose `to_arrays` gave `arrays`."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        domain: Any = None,
        groups: Any = None,
        context: TrainingContext | None = None,
    ) -> Self:
        """Fit the method to features.

        Args:
            X: Shape (n_samples, n_features).
            y: Each sample's class, or "unknown". None, NaN and "" mark unlabelled samples.
            domain: Each sample's domain, or one name for all.
            groups: Each sample's patient, lot or burst. A group is never split between folds.
            context: How `shiftgraph.fit` passes file digests, an encoder to tune and a checkpoint.

        Returns:
            This method, fitted.

        Raises:
            ShiftgraphError: A setting or an argument is invalid, or there are too few classes.
        """
        from sklearn.utils.validation import validate_data

        validate_settings(self)
        context = context or TrainingContext()
        labels = parse_labels(y)
        features = validate_data(self, X, dtype=np.float32, order="C")
        index = index_samples(features, labels, domain, groups, context.digests)
        self._set_vocabularies(index.classes.astype(labels.dtype), index.domains)
        # A numeric array cannot hold "unknown", and scikit-learn's metrics reject mixed types.
        self.can_predict_unknown_ = labels.dtype.kind in "OU" or bool(pd.isna(labels).any())
        self.validate_run(
            fine_tune=context.backbone is not None,
            has_unlabelled=bool((index.label_indices == UNLABELLED_INDEX).any()),
        )
        rng = np.random.default_rng(self.seed)
        self._fit_samples(TrainingSet.from_index(index, features, context=context, rng=rng), index)
        return self

    def _fit_samples(self, training_set: TrainingSet, index: SampleIndex) -> None:
        """Set `training_state_` and `predictor_`. `index` has the records of `training_set`."""
        self.training_state_ = TrainingState.from_index(index, features=None)
        network = self._fit_network(training_set)
        self._set_predictor(build_predictor(network, training_set, self.unknown_threshold))

    def adapt(self, X: Any, y: Any, domain: Any = None, groups: Any = None) -> Self:
        """Raise `ShiftgraphError`. Only an `IncrementalMethod` can add samples after `fit`."""
        raise self.build_unsupported_error("adapt")

    def build_unsupported_error(self, operation: str) -> ShiftgraphError:
        """Return the error for an `operation`, such as "forget", that the method lacks."""
        return ShiftgraphError(
            f"{type(self).__name__} cannot {operation}. Fit it again on all the images that it "
            "should know, or use the default method, which can."
        )

    def validate_run(self, fine_tune: bool, has_unlabelled: bool) -> None:
        """Raise `ShiftgraphError`, before any encoding, if the method cannot run this way."""

    def validate_classes(self, classes: Any) -> None:
        """Raise `ShiftgraphError` if `classes` are too few for the method."""
        if len(classes) < 2:
            description = f"only 1 class ({classes[0]})" if len(classes) else "no class"
            raise ShiftgraphError(
                f"The labels name {description}, and a classifier needs at least two. Put images "
                "in SITE/CLASS directories, or fill a table's 'label' column."
            )

    def held_out(self) -> OutOfFoldPredictions | None:
        """Return out-of-fold predictions for the labelled training samples, or None."""
        return None

    def find_near_duplicates(self, X: Any, y: Any, *, strict: bool = False) -> np.ndarray:
        """Return which samples are near-duplicates of a training sample of their class in `y`.

        With `strict`, the criteria are not relaxed where near-duplicates are common. A method that
        stores no training samples finds none.
        """
        return np.zeros(len(X), bool)

    def get_paper_metrics(self) -> dict[str, float]:
        """Return the diagnostics that the method's paper reports for a fitted model, by name."""
        return {}

    def predict(self, X: Any, domain: Any = None) -> np.ndarray:
        """Return class names or "unknown". A missing `domain` is inferred for each sample."""
        return self.predict_details(X, domain).label

    def predict_proba(self, X: Any, domain: Any = None) -> np.ndarray:
        """Return probabilities over `classes_`, given that each sample is of a known class."""
        return self._run_batches(X, domain, lambda output, _: (compute_softmax(output.logits),))[0]

    def unknown_score(self, X: Any, domain: Any = None) -> np.ndarray:
        """Return novelty scores from 0 to 1. Higher means less like any known class."""
        return self._run_batches(X, domain, lambda output, _: (output.unknown_score,))[0]

    def transform(self, X: Any, domain: Any = None) -> np.ndarray:
        """Return the samples in the feature space in which the method compares them."""
        return self._run_batches(X, domain, lambda output, _: (output.features,))[0]

    def fit_transform(self, X: Any, y: Any, domain: Any = None, groups: Any = None) -> np.ndarray:
        """Call `fit`, and then `transform` on the same samples."""
        return self.fit(X, y, domain, groups).transform(X, domain)

    def score(self, X: Any, y: Any, sample_weight: Any = None, domain: Any = None) -> float:
        """Return the accuracy of `predict` on the samples that have a label in `y`."""
        from sklearn.utils.validation import check_consistent_length

        predictions = self.predict(X, domain)
        y_true = parse_names(y, len(y), "y")
        y_predicted = parse_names(predictions, len(predictions), "y")
        check_consistent_length(y_true, y_predicted, sample_weight)
        is_labelled = y_true != ""
        if not is_labelled.any():
            raise ShiftgraphError("No row has a label to score against. Give some in y.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labelled]
        return float(np.average((y_true == y_predicted)[is_labelled], weights=weights))

    def predict_details(
        self,
        X: Any,
        domain: Any = None,
        probabilities: bool = False,
        rule: DecisionRule | None = None,
    ) -> Predictions:
        """Return each sample's label with its confidence, novelty score, domain and cluster.

        Args:
            X: Shape (n_samples, n_features).
            domain: Each sample's domain, or one name for all. None and "auto" infer it.
            probabilities: Whether to include the class probabilities.
            rule: A policy's decision rule, in place of the method's own.
        """
        decision_rule = rule or DecisionRule(self.effective_unknown_threshold)

        def read_output(output: NetworkOutput, domain_indices: np.ndarray) -> tuple:
            decision = decision_rule.decide(output, domain_indices)
            clusters = np.full(len(domain_indices), NO_CLUSTER)
            if decision.is_unknown.any():
                rejected_features = output.features[decision.is_unknown]
                clusters[decision.is_unknown] = self.predictor_.assign_clusters(rejected_features)
            return (
                decision.top_class_indices,
                decision.confidence,
                output.unknown_score,
                domain_indices,
                clusters,
                decision.needs_review,
                decision.probabilities if probabilities else decision.probabilities[:, :0],
            )

        top_classes, confidence, unknown_score, domains, clusters, needs_review, by_class = (
            self._run_batches(X, domain, read_output)
        )
        labels = closest = self.classes_[top_classes]
        if decision_rule.unknown_threshold < 1:
            labels = np.where(clusters != NO_CLUSTER, UNKNOWN, closest.astype(object))
        return Predictions(
            label=labels,
            closest=closest,
            confidence=confidence,
            unknown_score=unknown_score,
            domain=self.domains_[domains],
            cluster=clusters,
            review=needs_review,
            probabilities=by_class if probabilities else None,
        )

    @property
    def effective_unknown_threshold(self) -> float:
        """The `unknown_score` above which the label is "unknown". 1 means never."""
        self._validate_fitted()
        validate_settings(self, "unknown_threshold")  # `set_params` may change it after `fit`.
        return self.unknown_threshold if self.can_predict_unknown_ else 1

    def encode_domains(self, domain: Any, sample_count: int) -> np.ndarray:
        """Return each sample's index in `domains_`, or -1 where `domain` is missing or "auto".

        Raises:
            ShiftgraphError: A name is not in `domains_`.
        """
        names = parse_names(domain, sample_count, "domain")
        indices = {"": -1, AUTO: -1} | {name: index for index, name in enumerate(self.domains_)}
        if unknown_names := set(names) - indices.keys():
            hint = (
                f"The model knows {format_list(self.domains_)}. Add a new site with `adapt`, or "
                'use `domain="auto"` to infer the site from each image.'
            )
            raise build_not_found_error("domain", min(unknown_names), self.domains_, hint)
        return np.fromiter(map(indices.get, names), np.int64)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays that, with the settings and vocabularies, are the fitted method."""
        training_state = state_to_arrays(self.training_state_, self.classes_, self.domains_)
        return self.predictor_.to_arrays() | add_prefix("evidence.", training_state)

    def set_state(
        self, arrays: Mapping[str, np.ndarray], classes: list[str], domains: list[str]
    ) -> Self:
        """Restore a fitted method from the result of `get_state`, and return it.

        Raises:
            LookupError, ValueError: An array is missing or does not match the vocabularies.
        """
        self.classes_, self.domains_ = np.array(classes, object), np.array(domains, object)
        self.n_features_in_ = len(arrays["router.centre"])
        self.can_predict_unknown_ = True
        training_state = select_by_prefix("evidence.", arrays)
        self.training_state_ = state_from_arrays(training_state, classes, domains)
        self._set_predictor(Predictor.from_arrays(arrays, self._load_network))
        probabilities = self.predict_proba(
            np.zeros((1, self.n_features_in_), np.float32), domains[-1]
        )
        if probabilities.shape[1] != len(classes):
            raise ValueError("the class names do not match the arrays")
        return self

    def _set_predictor(self, predictor: Predictor) -> None:
        self.predictor_ = predictor.map_arrays(to_inference_precision)

    def _set_vocabularies(self, classes: np.ndarray, domains: np.ndarray) -> None:
        self.validate_classes(classes)
        validate_grid_size(len(classes), len(domains))
        self.classes_, self.domains_ = classes, domains

    def _run_batches(self, X: Any, domain: Any, read_output: _OutputReader) -> list[np.ndarray]:
        """Run the predictor in batches, and return the arrays from `read_output` in input order."""
        features = self._validate_features(X)
        domain_indices = self.encode_domains(domain, len(features))
        order = np.argsort(domain_indices, kind="stable")  # A batch of few domains is faster.
        results: list[np.ndarray] = []
        for start in range(0, len(order), BATCH_SIZE):
            batch = order[start : start + BATCH_SIZE]
            output, batch_domains = self.predictor_.forward(
                features[batch].astype(np.float64), domain_indices[batch]
            )
            arrays = read_output(output, batch_domains)
            if not results:
                results = [
                    np.empty((len(order), *array.shape[1:]), array.dtype) for array in arrays
                ]
            for result, array in zip(results, arrays, strict=True):
                result[batch] = array
        return results

    def _validate_features(self, X: Any) -> np.ndarray:
        """Return `X` as a finite float32 matrix with the fitted number of features."""
        self._validate_fitted()
        # scikit-learn's validation takes as long as predicting a sample, so valid input skips it.
        is_float32 = type(X) is np.ndarray and X.dtype == np.float32
        if is_float32 and X.size and X.shape[1:] == (self.n_features_in_,) and np.isfinite(X).all():
            return X
        from sklearn.utils.validation import validate_data

        return validate_data(self, X, dtype=np.float32, reset=False)

    def _validate_fitted(self) -> None:
        if "predictor_" not in vars(self):
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self, "predictor_")
