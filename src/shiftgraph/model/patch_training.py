"""Decides whether a model gets a patch detector, and keeps it in step with the training state."""

import numpy as np
import scipy

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import AUTO, canonicalise_names, clean_name
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.base import Method
from shiftgraph.methods.prototype import PrototypeGraph
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.patches.anomaly_rule import estimate_threshold
from shiftgraph.patches.detector import NO_BANK, PatchDetector
from shiftgraph.patches.exemplars import collect_exemplars
from shiftgraph.patches.normal_class import find_majority_class, find_named_normal_class
from shiftgraph.patches.settings import PatchSettings
from shiftgraph.patches.tokens import find_samples_with_images
from shiftgraph.utils.progress import logger

# A majority class is not a normal class if patches are shown to find less than this of the others.
_MIN_RECALL = 0.5
_SIGNIFICANCE_LEVEL = 0.01
_TRIAL_FALSE_POSITIVE_RATE = 0.05

NEEDS_IMAGES_WARNING = (
    "Embeddings have no patches, so small defects are not found in them. Give the images instead."
)


def validate_normal_class(normal_class: str | None, classes: list[str]) -> str | None:
    """Return `normal_class` as `classes` spell it, or raise if it is not one of them."""
    if normal_class is None or normal_class == AUTO:
        return normal_class
    (name,) = canonicalise_names([clean_name(normal_class)], classes)
    if name not in classes:
        raise build_not_found_error("class", normal_class, classes)
    return name


def fit_patch_detector(
    method: Method, encoder: Encoder | None, samples: EmbeddedSamples, normal_class: str | None
) -> PatchDetector | None:
    """Return a detector for a `method` that was fitted on `samples`, or None if they need none.

    Args:
        method, encoder, samples: The fitted model's.
        normal_class: A class, "auto" or None. See `fit`.

    Raises:
        ShiftgraphError: `normal_class` names a class, and the method or encoder has no patches.
    """
    if normal_class is None:
        return None
    if not isinstance(method, PrototypeGraph) or encoder is None or not encoder.config.is_dinov2:
        if normal_class != AUTO:
            raise ShiftgraphError("`normal_class=` needs the default method and a DINOv2 encoder.")
        return None
    state = method.training_state_
    if normal_class == AUTO:
        normal_class = find_named_normal_class(state.classes)
    is_on_trial = normal_class is None
    normal_class = normal_class or find_majority_class(state.counts)
    if normal_class is None:
        return None
    if not find_samples_with_images(samples)[samples.label == normal_class].all():
        logger.warning(NEEDS_IMAGES_WARNING)
    settings = PatchSettings.from_encoder_config(encoder.config)
    exemplars = collect_exemplars(state, normal_class, settings, {}, samples, encoder)
    if normal_class not in exemplars.records.get_label_names():
        return None
    detector = PatchDetector.fit(exemplars, normal_class, settings)
    if is_on_trial and _fails_to_detect_other_classes(detector, exemplars.records.domain_indices):
        return None
    return detector


def update_patch_detector(
    detector: PatchDetector | None,
    state: TrainingState,
    encoder: Encoder | None,
    new_samples: EmbeddedSamples | None = None,
    class_names: dict[str, str] | None = None,
) -> PatchDetector | None:
    """Return the detector of an updated `state`, or None if no normal image has patches.

    Args:
        detector: The one before the update.
        state, encoder: The updated model's.
        new_samples: What the update added.
        class_names: Old name -> new name, of the classes that it renamed.
    """
    if detector is None or encoder is None:
        return None
    if new_samples is not None:
        lacks_image = new_samples.labelled & ~find_samples_with_images(new_samples)
        if lacks_image.any():
            logger.warning(NEEDS_IMAGES_WARNING)
    normal_class = (class_names or {}).get(detector.normal_class, detector.normal_class)
    settings = detector.settings
    exemplars = collect_exemplars(
        state, normal_class, settings, detector.coresets, new_samples, encoder
    )
    if normal_class not in exemplars.records.get_label_names():
        return None
    return PatchDetector.fit(exemplars, normal_class, settings)


def _fails_to_detect_other_classes(detector: PatchDetector, domain_indices: np.ndarray) -> bool:
    """Return whether a binomial test shows that the recall of the other classes is too low."""
    scores, is_normal = detector.held_out_scores[:, 0], detector.bank_domains != NO_BANK
    found_count = tested_count = 0
    for domain_index in np.unique(domain_indices[is_normal]):
        in_domain = domain_indices == domain_index
        threshold = estimate_threshold(scores[in_domain & is_normal], _TRIAL_FALSE_POSITIVE_RATE)
        found_count += int((scores[in_domain & ~is_normal] > threshold).sum())
        tested_count += int((in_domain & ~is_normal).sum())
    return bool(scipy.special.bdtr(found_count, tested_count, _MIN_RECALL) < _SIGNIFICANCE_LEVEL)
