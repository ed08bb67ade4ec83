"""Drift monitoring over each domain's latest embeddings, which are held only in memory."""

from collections import deque
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from shiftgraph.analysis.drift import (
    MAX_WINDOW_SIZE,
    Drift,
    detect_stream_drift,
    get_drift_tolerance,
    get_reference_domain,
)
from shiftgraph.analysis.drift_reference import DriftReference
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import EncoderId
from shiftgraph.model.model import Model
from shiftgraph.utils.progress import logger


@dataclass
class _DomainWindow:
    """A domain's latest embeddings, and the current model's last result for them."""

    embeddings: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=MAX_WINDOW_SIZE))
    unchecked_count: int = 0
    reference: DriftReference | None = None
    result: Drift | None = None


class DriftMonitor:
    """Any thread may call `add_embedding`. Only one thread may call the other methods."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lock = Lock()
        self._windows: dict[str | None, _DomainWindow] = {}

    def add_embedding(self, model: Model, domain: str | None, embedding: np.ndarray) -> None:
        """Record an embedding from `model`, unless the current model has another encoder."""
        with self._lock:
            if model is self._model or self._has_same_encoder(model):
                reference_domain = get_reference_domain(model.method, domain)
                window = self._windows.setdefault(reference_domain, _DomainWindow())
                window.embeddings.append(embedding.copy())  # A view would keep its whole batch.
                window.unchecked_count += 1

    def set_model(self, model: Model) -> None:
        """Check against `model` from now on. The embeddings are kept if its encoder is the same."""
        with self._lock:
            if not self._has_same_encoder(model):
                self._windows.clear()
            if model is not self._model:
                self._windows = {
                    domain: _DomainWindow(window.embeddings)
                    for domain, window in self._windows.items()
                }
            self._model = model

    def check_domains(self, min_new_images: int = 1) -> list[Drift]:
        """Return a result for each domain that has sent images, and log changes of its alarm.

        A domain with fewer than `min_new_images` since its last check keeps its last result.
        """
        with self._lock:
            windows = {domain: self._windows.get(domain) for domain in (*self._model.domains, None)}
        return [
            self._check_domain(domain, window, min_new_images)
            for domain, window in windows.items()
            if window is not None
        ]

    def _check_domain(
        self, domain: str | None, window: _DomainWindow, min_new_images: int
    ) -> Drift:
        with self._lock:
            if window.result is not None and window.unchecked_count < min_new_images:
                return window.result
            features = np.stack(window.embeddings)
            window.unchecked_count = 0
        if window.reference is None:
            window.reference = DriftReference(self._model.method, domain)
        samples = EmbeddedSamples.from_arrays(features, self._model.encoder_id)
        labels = self._model.predict_samples(samples, domain).label
        tolerance = get_drift_tolerance(self._model.encoder_id, _get_serving_id(self._model))
        result = detect_stream_drift(window.reference, features, labels, tolerance)
        _log_alarm_change(window.result, result)
        window.result = result
        return result

    def _has_same_encoder(self, model: Model) -> bool:
        new, current = _get_serving_id(model), _get_serving_id(self._model)
        return (new.fingerprint, new.precisions) == (current.fingerprint, current.precisions)


def _get_serving_id(model: Model) -> EncoderId:
    return model.encoder_id if model.encoder is None else model.encoder.output_id


def _log_alarm_change(previous: Drift | None, current: Drift) -> None:
    if current.alarm and (previous is None or previous.status != current.status):
        logger.warning("%s", current.message)
    elif previous is not None and previous.alarm and not current.alarm:
        logger.info("%s", current.message)
