"""The constants of a patch detector. A model saves its own, and updates keep to them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.dinov2 import DIMENSIONS_BY_ARCHITECTURE, PATCH_SIZE

_RESOLUTION_FACTOR = 1.25  # of the encoder's image size
_RELATIVE_DEPTH = 0.75  # earlier blocks respond to harmless texture, and later ones lose detail
_MIN_GRID_SIDE = 2


@dataclass(frozen=True)
class PatchSettings:
    """How patches are computed, stored and compared.

    Attributes:
        patch_count: The approximate number of patches that an image is resized to.
        block_count: The number of transformer blocks after which the tokens are read.
        patches_per_image: The size of the coreset that is stored of an image.
        normal_images_per_domain: The most images of the normal class that are stored.
        min_normal_images: A domain with fewer is judged by the method alone.
        defect_images_per_class: The most images of any other label that are stored.
        neighbour_count: A patch is compared with its best match in each of this many images, so
            that one near-duplicate or mislabelled image cannot make it normal.
        similar_image_fraction: The fraction of a bank that cross-validation leaves out with each
            image, since they may show the same part.
        signature_weight: The weight of the similarity to a signature, relative to the distance.
        signature_shrinkage: Added to the patch covariance, as a fraction of its mean variance.
        distance_rate_share: The fraction of the false-unknown rate that distances may use.
        signature_rate_share: The fraction that distances plus signatures may use.
        whole_image_rate_share: The fraction that the method's own score may use.
    """

    patch_count: int
    block_count: int
    patches_per_image: int = 96
    normal_images_per_domain: int = 128
    min_normal_images: int = 8
    defect_images_per_class: int = 32
    neighbour_count: int = 5
    similar_image_fraction: float = 0.05
    signature_weight: float = 1.0
    signature_shrinkage: float = 5.0
    distance_rate_share: float = 0.75
    signature_rate_share: float = 0.15
    whole_image_rate_share: float = 0.1

    @classmethod
    def from_encoder_config(cls, config: EncoderConfig) -> Self:
        """Return the defaults for a DINOv2 encoder."""
        depth = DIMENSIONS_BY_ARCHITECTURE[config.architecture].block_count
        return cls(
            patch_count=round(_RESOLUTION_FACTOR * config.image_size / PATCH_SIZE) ** 2,
            block_count=round(_RELATIVE_DEPTH * depth),
        )

    def resize_to_grid(self, image: Image.Image, _size: int = 0) -> np.ndarray:
        """A `Resize` to about `patch_count` whole patches that nearly keeps the aspect ratio.

        Resizing its result again changes nothing.
        """
        aspect_ratio = max(image.size) / min(image.size)
        short_side = max(round(math.sqrt(self.patch_count / aspect_ratio)), _MIN_GRID_SIDE)
        long_side = round(self.patch_count / short_side)
        grid = (long_side, short_side) if image.width > image.height else (short_side, long_side)
        size = grid[0] * PATCH_SIZE, grid[1] * PATCH_SIZE
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC))
