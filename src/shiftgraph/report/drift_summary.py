"""The drift check of each site in a report, and its effect on the assessment."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftgraph.analysis.drift import Drift, detect_drift
from shiftgraph.analysis.drift_diagnosis import DriftStatus
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.evaluation.assessment_inputs import DistributionShift
from shiftgraph.evaluation.quality_levels import MIN_GROUP_COUNT
from shiftgraph.methods.base import Method
from shiftgraph.methods.predictions import Predictions

# From the most severe status to the least.
_STATUS_TITLES: dict[DriftStatus, str] = {
    "pictures": "drifted",
    "new": "something new",
    "mix": "class mix changed",
    "steady": "no drift found",
    "unsure": "not checked",
}


@dataclass(frozen=True)
class SiteDrift:
    """One site's result. `is_tested` is whether the scored images alone have the same status."""

    drift: Drift
    is_tested: bool = False

    @property
    def title(self) -> str:
        return _STATUS_TITLES[self.drift.status]


def check_sites(
    method: Method,
    samples: EmbeddedSamples,
    predictions: Predictions,
    is_scored: np.ndarray,
    tolerance: float,
) -> list[SiteDrift]:
    """Return a result for each site of `method` or of `samples`, with the alarms first.

    Args:
        method: The fitted method.
        samples: Readable images that were not labelled in training. Those without a `domain` are
            compared with all sites together, and have one result whose domain is None.
        predictions: The model's predictions for `samples`.
        is_scored: Which of `samples` the test metrics count, shape (n_samples,).
        tolerance: From `get_drift_tolerance`.
    """
    domain_indices, domains = pd.factorize(samples.domain, sort=True)
    results = []
    for domain_index in np.unique(domain_indices):  # A sample without a domain has index -1.
        domain = domains[domain_index] if domain_index >= 0 else None
        mask = domain_indices == domain_index
        results.append(
            _check_site(
                method, domain, samples[mask], predictions[mask], is_scored[mask], tolerance
            )
        )
    if (domain_indices >= 0).all():
        message = "The data has no new image from there."
        empty_domains = sorted(set(method.domains_) - set(domains))
        results += [SiteDrift(Drift(domain, 0, "unsure", message)) for domain in empty_domains]
    return sorted(results, key=lambda result: _get_severity_rank(result.drift))


def list_shifts(results: list[SiteDrift], model_domains: list[str]) -> list[DistributionShift]:
    """Return the results that found a change, as inputs of the assessment."""
    return [
        DistributionShift(
            _get_domains(result.drift, model_domains),
            result.drift.status,
            result.drift.message,
            result.is_tested,
        )
        for result in results
        if result.drift.status not in ("steady", "unsure")
    ]


def list_unchecked_domains(results: list[SiteDrift], model_domains: list[str]) -> list[str]:
    """Return the domains for which the check could not run."""
    unchecked = (result.drift for result in results if result.drift.status == "unsure")
    return sorted({domain for drift in unchecked for domain in _get_domains(drift, model_domains)})


def _check_site(
    method: Method,
    domain: str | None,
    samples: EmbeddedSamples,
    predictions: Predictions,
    is_scored: np.ndarray,
    tolerance: float,
) -> SiteDrift:
    """Check all images of one site, and the scored and unscored ones separately.

    Labelled images from before a change would otherwise dilute it, and seem to have tested it.
    """

    def check_subset(mask: np.ndarray) -> Drift:
        if domain is not None and domain not in method.domains_:
            message = "The model has no images from there to compare with."
            return Drift(domain, int(mask.sum()), "unsure", message)
        (drift,) = detect_drift(method, samples[mask], predictions[mask], tolerance=tolerance)
        return drift

    all_drift = check_subset(np.ones(len(samples), bool))
    if is_scored.all():
        return SiteDrift(all_drift, is_tested=True)
    candidates, scored_status = [all_drift], None
    if is_scored.any():
        scored_drift = check_subset(is_scored)
        candidates += [check_subset(~is_scored), scored_drift]
        scored_status = scored_drift.status
    drift = min(candidates, key=_get_severity_rank)

    # This needs fewer images than the drift check, and no stored training images.
    unknown_count, unscored_count = predictions.is_unknown[~is_scored].sum(), (~is_scored).sum()
    is_mostly_unknown = unknown_count >= MIN_GROUP_COUNT and unknown_count > unscored_count / 2
    if is_mostly_unknown and drift.status != "pictures":
        location = "Among images that name no site" if domain is None else f"At {domain}"
        message = (
            f"{location}, {unknown_count:,} of {unscored_count:,} images are `unknown`, so no "
            "estimate holds there. Look at them, and check the light and the camera."
        )
        drift = Drift(domain, len(samples), "pictures", message)
    return SiteDrift(drift, is_tested=drift.status == scored_status)


def _get_severity_rank(drift: Drift) -> int:
    return list(_STATUS_TITLES).index(drift.status)


def _get_domains(drift: Drift, model_domains: list[str]) -> list[str]:
    return model_domains if drift.domain is None else [drift.domain]
