"""Conversion between a model's components and the manifest and parts of its directory.

The manifest, model.json, has these keys beside those of `model_store`:
    method            a name in `defaults.METHODS`, or package.module:Class
    settings          the method's `get_params()`
    classes, domains  the names that the arrays refer to by index
    origin            `EncoderId.to_dict()`
    encoder           `EncoderConfig.to_dict()`, or null
    rehearsal         the cross-validation estimate, or null
    policy            `Policy.to_dict()`, or null
    groups_per_site   whether each domain numbers its own groups; from format 3
    patches           the normal class and `PatchSettings`, or null; from format 3
    uses_crops        whether it was trained on a detector's crops; from format 3

The part "method" holds `Method.get_state()`, in which evidence.* is the training state. The part
"encoder", if there is one, holds the weights under timm's names. The part "patches", if there is
one, holds `PatchDetector.to_arrays()`. Format 3 only adds keys to
format 2, each with a default, so both are read by the same code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from shiftgraph.data.embeddings import EncoderId
from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.weights import EncoderWeights
from shiftgraph.methods.base import Method
from shiftgraph.methods.registry import get_method_name, get_saved_method_class
from shiftgraph.model.migration import migrate_format_1
from shiftgraph.model.model_store import FORMAT_KEY, ModelPart
from shiftgraph.patches.detector import PatchDetector
from shiftgraph.policy.fitting import restore_policy
from shiftgraph.policy.policy import Policy


@dataclass(frozen=True)
class ModelComponents:
    """Everything that a saved model holds. See `Model` for the attributes."""

    method: Method
    encoder: Encoder | None
    encoder_id: EncoderId
    policy: Policy | None
    cv_estimate: Any
    groups_per_site: bool
    patch_detector: PatchDetector | None = None
    uses_crops: bool = False


def serialize_model(components: ModelComponents) -> tuple[dict[str, Any], dict[str, ModelPart]]:
    """Return the manifest and the parts that `model_store.write_model` takes."""
    method, encoder, encoder_id = components.method, components.encoder, components.encoder_id
    detector = components.patch_detector
    manifest = {
        "method": get_method_name(method),
        "settings": method.get_params(),
        "classes": list(method.classes_),
        "domains": list(method.domains_),
        # An encoder's name may be a local path, which a model must not reveal.
        "origin": encoder_id.to_dict() | {"name": Path(encoder_id.name).name},
        "encoder": None if encoder is None else encoder.config.to_dict(),
        "rehearsal": components.cv_estimate,
        "policy": None if components.policy is None else components.policy.to_dict(),
        "groups_per_site": components.groups_per_site,
        "patches": None if detector is None else detector.to_dict(),
        "uses_crops": components.uses_crops,
    }
    arrays = {key: np.asarray(array, order="C") for key, array in method.get_state().items()}
    parts = {"method": ModelPart.from_content(safetensors.numpy.save(arrays))}
    if encoder is not None:
        parts["encoder"] = ModelPart(encoder.weights.content, encoder.weights.sha256)
    if detector is not None:
        parts["patches"] = ModelPart.from_content(safetensors.numpy.save(detector.to_arrays()))
    return manifest, parts


def deserialize_model(
    manifest: Mapping[str, Any], parts: Mapping[str, ModelPart], device: str | None
) -> ModelComponents:
    """Return the components of a model of any released format, with its encoder on `device`."""
    arrays = safetensors.numpy.load(parts["method"].content)
    if manifest[FORMAT_KEY] == 1:
        legacy_hashes = safetensors.numpy.load(parts["history"].content)[""]
        manifest, arrays = migrate_format_1(manifest, arrays, legacy_hashes)
    method_class = get_saved_method_class(manifest["method"])
    method = method_class(**(method_class.legacy_settings | manifest["settings"]))
    method.set_state(arrays, manifest["classes"], manifest["domains"])

    encoder_id, encoder = EncoderId.from_dict(manifest["origin"]), None
    if manifest["encoder"]:
        weights = EncoderWeights(parts["encoder"].content, parts["encoder"].checksum)
        encoder = Encoder(EncoderConfig.from_dict(manifest["encoder"]), weights, encoder_id, device)
    detector = None
    if manifest.get("patches"):
        patch_arrays = safetensors.numpy.load(parts["patches"].content)
        detector = PatchDetector.from_saved(manifest["patches"], patch_arrays)
    return ModelComponents(
        method=method,
        encoder=encoder,
        encoder_id=encoder_id,
        policy=restore_policy(manifest["policy"], method) if manifest.get("policy") else None,
        cv_estimate=manifest["rehearsal"],
        groups_per_site=manifest.get("groups_per_site", False),
        patch_detector=detector,
        uses_crops=manifest.get("uses_crops", False),
    )
