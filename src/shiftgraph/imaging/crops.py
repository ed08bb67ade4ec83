"""A crop of an image, written as a path with a media fragment: `frame.jpg#xywh=percent:x,y,w,h`.

The syntax is that of W3C Media Fragments URI 1.0, with fractional percentages. Since a crop is a
path, it can be listed in a table, cached, labelled and previewed like any image file.
"""

import math
import re
from typing import NamedTuple

from PIL import Image

_FRAGMENT_START = "#xywh=percent:"
_FRAGMENT_VALUES = re.compile(",".join([r"(\d{1,3}(?:\.\d+)?)"] * 4))


class Box(NamedTuple):
    """A rectangle in fractions of the upright image's size, from its top left corner."""

    left: float
    top: float
    width: float
    height: float


class CroppedFile(bytes):
    """The content of an image file, of which only `box` is to be decoded."""

    box: Box


def format_crop_path(path: str, box: Box) -> str:
    """Return the path of a crop. `box` is clipped to the image, and rounded to 0.01%."""
    left, top = (min(max(value, 0), 1) for value in (box.left, box.top))
    width = max(min(box.left + box.width, 1) - left, 0)
    height = max(min(box.top + box.height, 1) - top, 0)
    percentages = (f"{round(100 * value, 2):g}" for value in (left, top, width, height))
    return f"{path}{_FRAGMENT_START}{','.join(percentages)}"


def parse_crop_path(path: str) -> tuple[str, Box | None]:
    """Invert `format_crop_path`. The box is None for an ordinary path."""
    file_path, separator, values = path.rpartition(_FRAGMENT_START)
    if not separator or not (match := _FRAGMENT_VALUES.fullmatch(values)):
        return path, None
    return file_path, Box(*(float(percentage) / 100 for percentage in match.groups()))


def get_file_path(path: str) -> str:
    """Return `path` without its crop fragment, if it has one."""
    return parse_crop_path(path)[0] if _FRAGMENT_START in path else path


def crop_image(image: Image.Image, box: Box) -> Image.Image:
    """Return the pixels that `box` overlaps, which are at least one."""

    def get_pixel_range(start: float, length: float, size: int) -> tuple[int, int]:
        # Rounding first keeps floating-point error from adding a pixel.
        first = min(math.floor(round(start * size, 6)), size - 1)
        return first, min(max(math.ceil(round((start + length) * size, 6)), first + 1), size)

    left, right = get_pixel_range(box.left, box.width, image.width)
    top, bottom = get_pixel_range(box.top, box.height, image.height)
    return image.crop((left, top, right, bottom))
