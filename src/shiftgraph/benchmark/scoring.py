"""Fits a method on the training samples of a split, and scores it on the test samples."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from shiftgraph.benchmark.split import Split
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.cv_estimate import estimate_cv_accuracy
from shiftgraph.evaluation.metrics import compute_open_set_metrics, compute_paper_metrics
from shiftgraph.evaluation.results import Metrics
from shiftgraph.methods.base import Method
from shiftgraph.methods.registry import get_method_name
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes
from shiftgraph.model.embedding import embed_samples
from shiftgraph.model.fitting import fit_samples

_PREDICTION_COLUMNS = ("label", "closest", "confidence", "unknown_score")
_Predictor = Callable[[EmbeddedSamples], dict[str, Any]]  # returns `_PREDICTION_COLUMNS`


@dataclass(frozen=True, eq=False)
class BenchmarkData:
    """The embedded samples that every split selects from.

    Attributes:
        samples: Readable, labelled samples.
        encoder_to_tune: The encoder that each fit fine-tunes a copy of. None keeps it frozen.
    """

    samples: EmbeddedSamples
    encoder_to_tune: Encoder | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return the samples' metadata, with their `sample_index` and `embedding_hash`."""
        return self.samples.to_frame().assign(
            sample_index=np.arange(len(self.samples)),
            embedding_hash=compute_embedding_hashes(self.samples.x),
        )

    def select_samples(self, table: pd.DataFrame) -> EmbeddedSamples:
        """Return the samples of rows from `to_frame`, with the domains and labels of `table`."""
        return replace(
            self.samples[table["sample_index"].to_numpy()],
            domain=table["domain"].to_numpy(object, na_value=None),
            label=table["label"].to_numpy(object, na_value=None),
        )


@dataclass(frozen=True, eq=False)
class SplitEvaluator:
    """Fits a new estimator for each split.

    Attributes:
        create_method: Returns an unfitted `Method` or scikit-learn classifier.
        data: The samples that the splits refer to.
        transductive: `score` also gives `fit` the test samples, without their labels.
    """

    create_method: Callable[[], Any]
    data: BenchmarkData
    transductive: bool = False

    def predict(self, split: Split) -> pd.DataFrame:
        """Return a row for each test sample: `domain`, `truth` and `_PREDICTION_COLUMNS`."""
        method = self.create_method()
        if get_method_name(method) == "degaa" and split.train["label"].notna().all():
            split = split.add_unlabelled(split.train)  # DEGAA cannot train without targets.
        return _fit_and_predict(method, split, self.data)[0]

    def score(self, split: Split) -> Metrics:
        """Return `score_split` of a new estimator."""
        if self.transductive:
            split = split.add_unlabelled(split.test)
        return score_split(self.create_method(), split, self.data)


def score_split(method: Any, split: Split, data: BenchmarkData) -> Metrics:
    """Fit `method` in place, and return the papers' metrics and `fit_seconds`.

    Accuracies and H score the top-1 known class (`closest`). OS*, UNK, HOS and the false-unknown
    rate score `label`, which may be `unknown`. `compute_paper_metrics` defines them.

    Raises:
        ShiftgraphError: The split has no test sample, or fewer than two labelled classes.
    """
    predictions, fit_seconds = _fit_and_predict(method, split, data)
    labelled = split.train[split.train["label"].notna()]
    observed_cells = set(zip(labelled["domain"], labelled["label"], strict=True))
    paper_metrics = compute_paper_metrics(predictions, set(labelled["label"]), observed_cells)
    metrics = paper_metrics["label"] | paper_metrics["closest"]
    for cell_kind, error in paper_metrics["calibration_error"].items():
        metrics[f"calibration_{cell_kind}"] = error
    if isinstance(method, Method):
        metrics |= method.get_paper_metrics()
        unlabelled_count = len(split.train) - len(labelled)
        if unlabelled_count == 0:
            metrics |= _get_cv_estimates(method)
        elif unlabelled_count == len(predictions):  # The unlabelled samples are the test samples.
            metrics |= _score_pseudo_labels(method, predictions)
    return metrics | {"fit_seconds": fit_seconds}


def _fit_and_predict(method: Any, split: Split, data: BenchmarkData) -> tuple[pd.DataFrame, float]:
    """Return the predictions for `split.test`, and the seconds that fitting took."""
    if split.test.empty or split.train["label"].nunique() < 2:
        raise ShiftgraphError(
            "`data` has too few images to split. Give at least two of each class at each site."
        )
    train, test = data.select_samples(split.train), data.select_samples(split.test)
    is_domain_given = split.test["domain"].isin(split.train["domain"]) & (not split.infer_domains)
    missing_values = np.full(len(test), None)
    queries = replace(
        test, domain=np.where(is_domain_given, test.domain, missing_values), label=missing_values
    )
    fit = _fit_method if isinstance(method, Method) else _fit_sklearn_classifier
    start_time = time.perf_counter()
    predict = fit(method, train, data.encoder_to_tune)
    fit_seconds = time.perf_counter() - start_time
    columns = {"domain": test.domain, "truth": test.label, **predict(queries)}
    return pd.DataFrame(columns), fit_seconds


def _fit_method(
    method: Method, train: EmbeddedSamples, encoder_to_tune: Encoder | None
) -> _Predictor:
    model = fit_samples(train, encoder_to_tune, method, fine_tune=encoder_to_tune is not None)

    def predict(queries: EmbeddedSamples) -> dict[str, Any]:
        if model.encoder is not encoder_to_tune:  # Fine-tuning changed the embeddings.
            table = queries.to_frame().assign(embedding=None)
            queries = embed_samples(table, model.encoder, model.encoder_id)
        predictions = model.predict_samples(queries)
        return {name: getattr(predictions, name) for name in _PREDICTION_COLUMNS}

    return predict


def _fit_sklearn_classifier(
    classifier: Any, train: EmbeddedSamples, encoder_to_tune: Encoder | None
) -> _Predictor:
    """A classifier whose `fit` has no `domain` parameter receives only the labelled samples."""
    if encoder_to_tune is not None:
        raise ShiftgraphError("`fine_tune=True` needs a subclass of shiftgraph.Method.")
    accepts_domain = has_fit_parameter(classifier, "domain")
    if not accepts_domain:
        train = train[train.labelled]
    fit_arguments = {
        name: values
        for name, values in (("domain", train.domain), ("groups", train.group))
        if has_fit_parameter(classifier, name)
    }
    classifier.fit(train.x, train.label, **fit_arguments)

    def predict(queries: EmbeddedSamples) -> dict[str, Any]:
        arguments = {"domain": queries.domain} if accepts_domain else {}
        labels = classifier.predict(queries.x, **arguments)
        if not hasattr(classifier, "predict_proba"):
            return {"label": labels, "closest": labels, "confidence": np.nan, "unknown_score": 0}
        probabilities = classifier.predict_proba(queries.x, **arguments)
        confidence = probabilities.max(axis=1)
        return {
            "label": labels,
            "closest": np.asarray(classifier.classes_)[probabilities.argmax(axis=1)],
            "confidence": confidence,
            "unknown_score": 1 - confidence,
        }

    return predict


def _get_cv_estimates(method: Method) -> Metrics:
    """Return the cross-validation estimates of observed- and missing-cell recall, if any."""
    estimate = estimate_cv_accuracy(method)
    if estimate is None:
        return {}
    recalls = {"estimated_A_o": estimate["observed"], "estimated_A_m": estimate["missing"]}
    return {name: recall["recall"] if recall else None for name, recall in recalls.items()}


def _score_pseudo_labels(method: Method, predictions: pd.DataFrame) -> Metrics:
    """Return the accuracy and HOS of each round of DEGAA's pseudo-labels of the test samples."""
    y_true = predictions["truth"].where(predictions["truth"].isin(method.classes_), UNKNOWN)
    metrics: Metrics = {}
    for round_number, labels in enumerate(getattr(method, "pseudo_labels_", ()), start=1):
        if len(labels) == len(predictions):
            samples = predictions.assign(truth=y_true, label=labels)
            prefix = f"round_{round_number}"
            metrics[f"{prefix}_accuracy"] = float((labels == y_true).mean())
            metrics[f"{prefix}_HOS"] = compute_open_set_metrics(samples, "label")["HOS"]
    return metrics
