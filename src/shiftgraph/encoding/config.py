"""Everything except the weights that determines an encoder's embeddings."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from shiftgraph.encoding.dinov2 import DIMENSIONS_BY_ARCHITECTURE
from shiftgraph.imaging.decoding import COMPARABLE_SINCE, PREPROCESSING_VERSION

TEXTURE_SUFFIX = "+texture"  # of an encoder's name
TEXTURE_WEIGHT_PREFIX = "transformer."  # of the saved weights' names
MIN_TEXTURE_VARIANCE = 1e-12  # keeps the gradient finite for a blank image

# Attribute -> key in model.json. The keys are also hashed into the fingerprint, so changing one
# would invalidate every embeddings file, .site file and cache.
_SAVED_KEYS = {
    "architecture": "architecture",
    "arguments": "arguments",
    "image_size": "image_size",
    "mean": "mean",
    "std": "std",
    "preprocessing_version": "preprocessing",
    "texture": "texture",
    "allow_int8": "allow_int8",
}
_FINGERPRINT_KEYS = ("architecture", "arguments", "image_size", "mean", "std")


@dataclass(frozen=True)
class EncoderConfig:
    """An encoder's architecture and preprocessing.

    Attributes:
        architecture: The name of a registered timm model.
        arguments: Keyword arguments of that model's constructor.
        image_size: The side, in pixels, of the square that every image is resized to.
        mean: Each channel's mean, on a scale of 0 to 1.
        std: Each channel's standard deviation, on the same scale.
        preprocessing_version: The version of image decoding when the encoder was created.
        texture: Whether the embedding also has each feature's standard deviation over the patches.
        allow_int8: Whether a CPU may use int8 matrix products. It is False for models saved before
            int8 existed, so that an upgrade does not change their predictions.
    """

    architecture: str
    arguments: dict[str, Any]
    image_size: int
    mean: list[float]
    std: list[float]
    preprocessing_version: int = PREPROCESSING_VERSION
    texture: bool = False
    allow_int8: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the saved form."""
        return {key: getattr(self, attribute) for attribute, key in _SAVED_KEYS.items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Read the saved form. A key that an earlier release did not write gets its default."""
        return cls(**{name: saved[key] for name, key in _SAVED_KEYS.items() if key in saved})

    @property
    def is_dinov2(self) -> bool:
        """Whether this is an unmodified DINOv2, which runs without timm and PyTorch."""
        is_unmodified = self.arguments == {"img_size": self.image_size}
        return self.architecture in DIMENSIONS_BY_ARCHITECTURE and is_unmodified

    def compute_fingerprint(self, weights_sha256: str) -> str:
        """Return the hash that is equal for encoders whose embeddings may be combined.

        It excludes the precision, and preprocessing changes that only correct misread files.
        """
        saved = self.to_dict()
        fields = {key: saved[key] for key in _FINGERPRINT_KEYS}
        fields["preprocessing"] = COMPARABLE_SINCE
        if self.texture:  # absent when False, as in the releases that had no such option
            fields["texture"] = True
        description = json.dumps([fields, weights_sha256], sort_keys=True)
        return hashlib.sha256(description.encode()).hexdigest()


def count_texture_blocks(block_count: int) -> int:
    """Return the number of transformer blocks after which the texture is read from the patches.

    The last blocks discard the fine detail that separates cells, lesions and defects, and the
    first ones carry more of the domain. Two thirds of the depth lies between the two.
    """
    return 2 * block_count // 3
