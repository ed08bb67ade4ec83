"""Drift detection: whether a domain's recent images differ from its training images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.analysis.drift_diagnosis import (
    RECENT_WINDOW_SIZE,
    DriftStatus,
    SampleWindow,
    diagnose_drift,
)
from shiftgraph.analysis.drift_reference import DriftReference, get_drift_reference
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import EncoderId
from shiftgraph.data.groups import compute_group_indices
from shiftgraph.data.names import AUTO, DEFAULT_DOMAIN, clean_name
from shiftgraph.methods.base import Method
from shiftgraph.methods.predictions import Predictions

MAX_WINDOW_SIZE = 200  # images in one test
# Int8 moves a domain's mean embedding by 1 to 2% of its norm, in a direction that depends on the
# images. Only a part of that is along the direction that the two-sample test learns.
CROSS_PRECISION_TOLERANCE = 0.004


@dataclass(frozen=True)
class Drift:
    """The result of the drift check for one domain.

    Attributes:
        domain: None for images that name no site.
        image_count: The number of images that the result applies to.
        status: "pictures" if nearly all images differ from the training images (covariate shift),
            "new" if some do, "mix" if only the class prior does, "steady" if nothing does, and
            "unsure" if there are too few images for the test.
        message: The result and the recommended action, for users.
    """

    domain: str | None
    image_count: int
    status: DriftStatus
    message: str

    @property
    def alarm(self) -> bool:
        """Whether the measured accuracy may no longer hold in the domain."""
        return self.status in ("pictures", "new")

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in the server's /drift response."""
        return {
            "domain": self.domain,
            "images": self.image_count,
            "status": self.status,
            "alarm": self.alarm,
            "message": self.message,
        }


def get_drift_tolerance(training_id: EncoderId, serving_id: EncoderId) -> float:
    """Return the minimum effect size: 0 unless the embeddings are of more than one precision."""
    is_cross_precision = len(training_id.precisions | serving_id.precisions) > 1
    return CROSS_PRECISION_TOLERANCE if is_cross_precision else 0.0


def detect_drift(
    method: Method,
    samples: EmbeddedSamples,
    predictions: Predictions,
    domain: str | None = None,
    tolerance: float = 0.0,
) -> list[Drift]:
    """Return a result for each domain of the readable `samples`, which may be in any order.

    Args:
        method: The fitted method.
        samples: The recent images.
        predictions: The model's predictions for `samples` with this `domain`.
        domain: Overrides the samples' own domains.
        tolerance: From `get_drift_tolerance`.
    """
    override = clean_name(domain)
    sample_domains = samples.domain if override is None else np.full(len(samples), override, object)
    name_indices, names = pd.factorize(sample_domains)
    # A sample without a domain has index -1, which selects the last entry.
    reference_domains = [get_reference_domain(method, name) for name in (*names, None)]
    is_readable = samples.readable
    results = []
    for reference_domain in dict.fromkeys(reference_domains):
        is_same_reference = np.array([name == reference_domain for name in reference_domains])
        indices = np.flatnonzero(is_same_reference[name_indices] & is_readable)
        if not len(indices):
            continue
        # A random subset, because a directory is sorted by class or by time.
        subset = np.sort(np.random.default_rng(0).permutation(indices)[:MAX_WINDOW_SIZE])
        group_indices = compute_group_indices(samples.group[subset])
        window = SampleWindow(
            samples.x[subset], predictions.label[subset], group_indices, tolerance=tolerance
        )
        drift = _check_window(get_drift_reference(method, reference_domain), window)
        results.append(replace(drift, image_count=len(indices)))
    return results


def detect_stream_drift(
    reference: DriftReference, features: np.ndarray, labels: np.ndarray, tolerance: float = 0.0
) -> Drift:
    """Return the result for the latest images of one domain.

    Args:
        reference: The domain's reference distribution.
        features: Oldest first, shape (n_samples, n_features).
        labels: The predicted labels, shape (n_samples,).
        tolerance: From `get_drift_tolerance`.
    """
    window = SampleWindow(
        features, labels, np.arange(len(features)), is_chronological=True, tolerance=tolerance
    )
    window = window[-MAX_WINDOW_SIZE:]
    recent = _check_window(reference, window[-RECENT_WINDOW_SIZE:])
    if recent.alarm or len(window) <= RECENT_WINDOW_SIZE:
        return recent
    # A change in a small fraction of the images is significant only in the longer window.
    longer = _check_window(reference, window)
    if longer.status == "new" or (longer.status == "mix" and recent.status != "mix"):
        return longer
    return recent


def get_reference_domain(method: Method, domain: str | None) -> str | None:
    """Return the domain to compare images of `domain` with, or None for all domains together.

    An inferred domain is not used, because it would be wrong for some images.
    """
    if len(method.domains_) == 1:
        return str(method.domains_[0])
    return None if domain == AUTO else domain


def _check_window(reference: DriftReference, window: SampleWindow) -> Drift:
    status, message = diagnose_drift(reference, window)
    if reference.domain is None:
        message = f"Among images that name no site, {message}"
    elif reference.domain != DEFAULT_DOMAIN:
        message = f"At {reference.domain}, {message}"
    return Drift(reference.domain, len(window), status, message[0].upper() + message[1:])
