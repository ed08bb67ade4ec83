"""`EncodedImage`: an image whose header has been read, and whose pixels have not."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from shiftgraph.errors import ShiftgraphError

# Pillow stores up to 4 bytes a pixel. Rotating and compositing on white hold up to five copies,
# and resizing needs less than one more.
PILLOW_BYTES_PER_PIXEL = 4
_PILLOW_COPY_COUNT = 6


class ImageTooLargeError(ShiftgraphError):
    """The image exceeds a limit. It was rejected before its pixels were decoded."""


@dataclass(frozen=True)
class EncodedImage:
    """The size of an image according to its header, and the function that decodes it.

    Attributes:
        decoded_bytes: The size of the decoded samples.
        peak_memory_bytes: An upper bound on the memory needed to decode and resize it.
        decode: Returns the image with 8 bits a sample, not yet rotated by its EXIF orientation.
    """

    width: int
    height: int
    decoded_bytes: int
    peak_memory_bytes: int
    decode: Callable[[], Image.Image]


def estimate_pillow_memory(pixel_count: int) -> int:
    """Return the most bytes that an 8-bit image of `pixel_count` pixels takes to convert to RGB."""
    return pixel_count * PILLOW_BYTES_PER_PIXEL * _PILLOW_COPY_COUNT


def build_multi_frame_error(frame_count: int) -> ShiftgraphError:
    """Return the error for a stack. Reading only one frame would misrepresent the file."""
    return ShiftgraphError(f"the file has {frame_count} pages or frames; save each as its own file")
