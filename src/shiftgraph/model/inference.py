"""The one inference call, which every application of a model uses."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import EncoderId
from shiftgraph.data.names import AUTO, EMPTY, canonicalise_names, clean_name
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.evaluation.results import CrossValidationEstimate
from shiftgraph.methods.base import Method
from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.methods.predictions import NO_CLUSTER, Predictions
from shiftgraph.model.patch_inference import PatchInspector


class InferenceModel(Protocol):
    """The part of `Model` that prediction and evaluation use."""

    @property
    def method(self) -> Method: ...

    @property
    def rule(self) -> DecisionRule: ...

    @property
    def encoder(self) -> Encoder | None: ...

    @property
    def encoder_id(self) -> EncoderId: ...

    @property
    def rehearsal(self) -> CrossValidationEstimate | None: ...

    @property
    def patch_inspector(self) -> PatchInspector | None: ...

    def predict_samples(
        self, samples: EmbeddedSamples, domain: str | None, probabilities: bool, /
    ) -> Predictions: ...


def run_inference(
    method: Method,
    rule: DecisionRule,
    samples: EmbeddedSamples,
    domain: str | None,
    probabilities: bool,
) -> Predictions:
    """Return a prediction for each of `samples`. An unreadable one has only its `error`.

    A frame in which a detector found nothing is `EMPTY`, whatever `method` predicts for it.

    Args:
        method: A fitted method.
        rule: The decision rule. The result has `review` only if this has a confidence threshold.
        samples: Embeddings from the encoder that `method` was fitted on.
        domain: Overrides the samples' own domains. "auto" infers each from its embedding.
        probabilities: Whether to include the class probabilities.
    """
    class_count = len(method.classes_) if probabilities else None
    predictions = Predictions.create_empty(len(samples), class_count)
    domain = clean_name(domain)
    if domain != AUTO:
        predictions.domain[:] = samples.domain if domain is None else domain

    is_readable = samples.readable
    if is_readable.any():
        # A slice avoids a copy, which takes seconds for a million embeddings.
        index: slice | np.ndarray = slice(None) if is_readable.all() else is_readable
        predictions[index] = method.predict_details(
            samples.x[index], predictions.domain[index], probabilities, rule
        )
    is_empty_frame = is_readable & pd.notna(samples.no_detection)
    if is_empty_frame.any():
        _predict_empty(predictions, is_empty_frame, method)
    review = None if rule.min_confidence is None else predictions.review
    return replace(predictions, path=samples.path, error=samples.error, review=review)


def _predict_empty(predictions: Predictions, mask: np.ndarray, method: Method) -> None:
    """Overwrite the predictions at `mask` with `EMPTY`, in the model's spelling if it has one."""
    (label,) = canonicalise_names([EMPTY], method.classes_)
    predictions.label[mask] = predictions.closest[mask] = label
    predictions.confidence[mask] = 1
    predictions.unknown_score[mask] = 0
    predictions.cluster[mask] = NO_CLUSTER
    if predictions.review is not None:
        predictions.review[mask] = False
    if predictions.probabilities is not None:
        predictions.probabilities[mask] = method.classes_ == label
