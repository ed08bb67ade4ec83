"""JPEG previews for the report and the workbench."""

import io

import numpy as np
from PIL import Image

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import ImageSource, load_pixels
from shiftgraph.imaging.overlays import draw_overlay

_MIN_FULL_CHROMA_QUALITY = 90


def encode_jpeg_preview(
    source: ImageSource, max_side: int, quality: int = 92, heatmap: np.ndarray | None = None
) -> bytes:
    """Return a new JPEG of `source` that keeps its aspect ratio and fits in `max_side` pixels.

    The image is decoded as for the encoder, so any supported format can be shown, and none of the
    file's own bytes or metadata reach the result. A `heatmap` is drawn over it.

    Raises:
        ShiftgraphError: The image cannot be read.
    """

    def shrink(image: Image.Image, _size: int) -> np.ndarray:
        scale = min(max_side / max(image.size), 1)
        width, height = (max(round(side * scale), 1) for side in image.size)
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2))

    # The size only bounds the reduced-size decoding of a JPEG, which keeps three times as much.
    pixels = load_pixels(source, max(max_side // 2, 1), shrink)
    if isinstance(pixels, str):
        raise ShiftgraphError(f"{pixels[0].upper()}{pixels[1:]}.")
    if heatmap is not None:
        pixels = draw_overlay(pixels, heatmap)
    jpeg = io.BytesIO()
    subsampling = "4:4:4" if quality >= _MIN_FULL_CHROMA_QUALITY else "4:2:0"
    Image.fromarray(pixels).save(
        jpeg, "JPEG", quality=quality, subsampling=subsampling, optimize=True
    )
    return jpeg.getvalue()
