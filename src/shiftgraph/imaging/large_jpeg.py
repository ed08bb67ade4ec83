"""Opens a JPEG with more pixels than Pillow allows, such as a 200-megapixel phone's.

Pillow's limit is a process-wide setting, so it is left unchanged. Its decoder has no limit.
"""

import io
import math
import struct

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from shiftgraph.imaging.codestreams import FrameHeader
from shiftgraph.imaging.encoded_image import (
    PILLOW_BYTES_PER_PIXEL,
    EncodedImage,
    estimate_pillow_memory,
)

_DECODER_REDUCTIONS = (8, 4, 2)
_BYTES_PER_COEFFICIENT = 2


def exceeds_pillow_limit(header: FrameHeader) -> bool:
    """Return whether `Image.open` would warn about or reject a JPEG with this `header`."""
    limit = Image.MAX_IMAGE_PIXELS
    return limit is not None and header.height * header.width > limit


def estimate_coefficient_memory(sample_count: int) -> int:
    """Return the bytes that a progressive or multi-scan JPEG buffers, even at a reduced size."""
    return sample_count * _BYTES_PER_COEFFICIENT


def open_large_jpeg(content: bytes, header: FrameHeader, min_side: int) -> EncodedImage:
    """Open `content` to be decoded at the size that `Image.draft` would choose for `min_side`."""
    shorter_side = min(header.width, header.height)
    reduction = next(
        (factor for factor in _DECODER_REDUCTIONS if shorter_side // min_side >= factor), 1
    )
    width, height = math.ceil(header.width / reduction), math.ceil(header.height / reduction)

    def decode() -> Image.Image:
        # Pillow parses the mode and the EXIF from a copy that claims to be 1 x 1.
        start, end = header.size_offset, header.size_offset + 4
        metadata = JpegImageFile(
            io.BytesIO(content[:start] + struct.pack(">HH", 1, 1) + content[end:])
        )
        colour_modes = metadata.tile[0].args
        assert isinstance(colour_modes, tuple)
        decoder_arguments = (*colour_modes, reduction, 0)
        image = Image.frombytes(metadata.mode, (width, height), content, "jpeg", decoder_arguments)
        image.info = metadata.info
        return image

    memory = estimate_pillow_memory(width * height) + estimate_coefficient_memory(
        header.sample_count
    )
    decoded_bytes = width * height * PILLOW_BYTES_PER_PIXEL
    return EncodedImage(header.width, header.height, decoded_bytes, memory, decode)
