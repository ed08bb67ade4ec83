"""Draws a heat map over an image, on the one colour scale that all heat maps share.

On that scale 1 is the decision threshold. Values well below it are transparent, so an image that
the model accepts looks clean.
"""

import numpy as np
from PIL import Image

# (value, red, green, blue, opacity). Lightness decreases along the scale, so it needs no hue.
COLOUR_STOPS = (
    (0.75, 255, 235, 60, 0.0),
    (1.0, 255, 200, 0, 0.45),
    (1.5, 240, 70, 0, 0.55),
    (2.0, 190, 0, 60, 0.6),
)


def colourise_heatmap(heatmap: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Return `heatmap` as an RGBA image of `size`, which is (width, height)."""
    resized = Image.fromarray(heatmap.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    values, *channels = np.array(COLOUR_STOPS).T
    rgba = np.dstack([np.interp(np.asarray(resized), values, channel) for channel in channels])
    return Image.fromarray(np.rint(rgba * (1, 1, 1, 255)).astype(np.uint8))


def draw_overlay(pixels: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    """Return `pixels`, uint8 of shape (height, width, 3), with `heatmap` stretched over them."""
    image = Image.fromarray(pixels).convert("RGBA")
    image.alpha_composite(colourise_heatmap(heatmap, image.size))
    return np.asarray(image.convert("RGB"))
