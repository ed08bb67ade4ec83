"""PyTorch's vectorised port of Pillow's bicubic resize, for when decoding limits throughput."""

from functools import cache

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch.nn.functional import interpolate

from shiftgraph.imaging.decoding import Resize, resize_bicubic
from shiftgraph.utils.progress import logger

# The uint8 kernel has 16-bit filter weights, so a few values round differently from Pillow's.
# A floating-point kernel changes a tenth of them, which is enough to move an embedding.
_MAX_CHANGED_FRACTION = 0.02


def resize_vectorised(image: Image.Image, size: int) -> np.ndarray:
    """Return an RGB image as uint8 of shape (size, size, 3)."""
    channels_first = _view_pixels(image)[None].permute(0, 3, 1, 2)
    resized = interpolate(channels_first, (size, size), mode="bicubic", antialias=True)
    # Copying whole channels is several times faster than copying three bytes of each pixel.
    return np.stack(list(resized.numpy()[0, :3]), axis=-1)


def _view_pixels(image: Image.Image) -> torch.Tensor:
    """Return uint8 of shape (height, width, 3 or 4), without a copy where Pillow allows it.

    Pillow stores four bytes per RGB pixel, which is also the layout that PyTorch's kernel uses.
    """
    try:
        values = torch.from_dlpack(pa.array(image).values)
    except ValueError:  # Pillow stores an image of over 16 MB in several blocks
        return torch.from_numpy(np.array(image))
    return values.view(image.height, image.width, 4)


@cache
def select_resize_function() -> Resize:
    """Return `resize_vectorised` if it matches Pillow on this machine, and otherwise Pillow's."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (75, 100, 3), np.uint8))
    changed_fraction = max(
        (resize_vectorised(noise, size) != resize_bicubic(noise, size)).mean()
        for size in (37, 128)  # one reduces the image, and one enlarges it
    )
    if changed_fraction <= _MAX_CHANGED_FRACTION:
        return resize_vectorised
    logger.warning(
        "PyTorch's resize changes %.0f%% of Pillow's pixel values, so the slower Pillow is used.",
        100 * changed_fraction,
    )
    return resize_bicubic
