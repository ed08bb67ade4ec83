"""Opens the one image of a TIFF file, which may also hold thumbnails or a pyramid."""

import logging
import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import COMPRESSION_INFO

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.bit_depth import ValueRange, convert_to_uint8
from shiftgraph.imaging.codestreams import read_codestream_header
from shiftgraph.imaging.encoded_image import (
    EncodedImage,
    ImageTooLargeError,
    build_multi_frame_error,
    estimate_pillow_memory,
)

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_TAG_BITS_PER_SAMPLE = 258
_TAG_PHOTOMETRIC = 262
_TAG_ORIENTATION = 274
_TAG_MIN_SAMPLE_VALUE = 280
_TAG_MAX_SAMPLE_VALUE = 281
_TAG_GDAL_NO_DATA = 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _CMYK, _YCBCR = 0, 1, 2, 5, 6  # PhotometricInterpretation
_UNSPECIFIED, _PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = (0,), (1,), (2,)  # ExtraSamples
_WEBP_COMPRESSION = 50001  # Pillow lists it, but its wheels' libtiff lacks it.
_JPEG_COMPRESSIONS = {6, 7, 33007, 34892}

_MAX_TILE_PADDING_PIXELS = 4096**2
_CONVERSION_COPY_COUNT = 5  # The samples, and the sorted and masked copies of `convert_to_uint8`.

# tifffile's warnings name no file. Anything that matters is raised as an error instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(file: BinaryIO, max_level_pixels: int) -> EncodedImage:
    """Open the file's image. Of a pyramid, that is the largest level within `max_level_pixels`.

    Raises:
        ShiftgraphError: The file is a stack, or has an unsupported number of bands.
    """
    from tifffile import TiffFile

    file.seek(0)
    # Without `_multifile=False`, an OME-TIFF could name other files and have them opened.
    tiff = TiffFile(file, _multifile=False)
    pages = _select_pages(tiff, max_level_pixels)
    page = pages[0]
    if page.imagedepth > 1:
        raise build_multi_frame_error(page.imagedepth)
    band_count = sum(map(_count_bands, pages))
    if band_count > (4 if page.photometric == _CMYK else 3):
        raise ShiftgraphError(f"the image has {band_count} bands; save up to three of them")

    decoded_bytes = sum(map(_compute_decoded_bytes, pages))
    memory = _CONVERSION_COPY_COUNT * decoded_bytes + estimate_pillow_memory(_count_pixels(page))
    is_first_page = len(pages) == 1 and page.offset == tiff.pages.first.offset

    def decode() -> Image.Image:
        if is_first_page and _is_supported_by_pillow(page):
            return Image.open(file, formats=["TIFF"])
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR):
            raise ShiftgraphError("the TIFF is neither grey nor RGB; save it as one of them")
        planes = [_decode_page(page) for page in pages]
        return _build_image(planes[0] if len(planes) == 1 else np.dstack(planes), page)

    return EncodedImage(page.imagewidth, page.imagelength, decoded_bytes, memory, decode)


def convert_tiff_samples(values: np.ndarray, tags: Mapping[int, Any]) -> np.ndarray:
    """Convert `values` to uint8 by the range, no-data value and polarity that `tags` state."""
    if values.dtype != np.uint8:
        if _TAG_GDAL_NO_DATA in tags:
            is_no_data = values == float(tags[_TAG_GDAL_NO_DATA])
            values = np.where(is_no_data, np.float32(np.nan), values.astype(np.float32, copy=False))
        values = convert_to_uint8(values, _get_declared_range(tags))
    return 255 - values if tags.get(_TAG_PHOTOMETRIC) == _WHITE_IS_ZERO else values


def _select_pages(tiff: Any, max_level_pixels: int) -> list[Any]:
    """Return the page that holds the image, or one page for each of its channels."""
    pages = [page.aspage() for page in tiff.pages]
    if not pages:
        raise ValueError("no page")
    pages += [level.aspage() for page in pages for level in page.pages or ()]
    largest = max(pages, key=_count_pixels)
    frames = [page for page in pages if page is largest or not _is_auxiliary(page, largest)]
    if len(frames) > 1:
        series = tiff.series[0]
        have_same_shape = all(page.shape == largest.shape for page in frames)
        if series.axes != "CYX" or len(frames) != series.shape[0] or not have_same_shape:
            raise build_multi_frame_error(len(frames))
        return frames
    # ImageJ and MetaMorph can store a whole stack after a single page header.
    may_be_truncated = tiff.is_imagej or tiff.is_stk or tiff.is_shaped
    if may_be_truncated and (frame_count := tiff.series[0].size // max(largest.size, 1)) > 1:
        raise build_multi_frame_error(frame_count)

    if _count_pixels(largest) <= max_level_pixels:
        return [largest]
    levels = [page for page in pages if _is_downscaled(page, largest)]
    levels = [page for page in levels if _count_pixels(page) <= max_level_pixels]
    return [max(levels, key=_count_pixels, default=largest)]


def _count_bands(page: Any) -> int:
    """Count the samples of a pixel, other than alpha and the padding of RGBX."""
    is_padded = page.photometric == _RGB and page.extrasamples == _UNSPECIFIED
    return page.samplesperpixel - (_has_alpha(page) or is_padded)


def _has_alpha(page: Any) -> bool:
    return page.extrasamples in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)


def _compute_decoded_bytes(page: Any) -> int:
    """Return the size of all strips or tiles. A tile is decoded whole, even beyond the image."""
    sample_count = math.prod(page.chunks) * math.prod(page.chunked)
    max_pixel_count = 4 * _count_pixels(page) + _MAX_TILE_PADDING_PIXELS
    if page.is_tiled and sample_count > max_pixel_count * page.samplesperpixel:
        raise ImageTooLargeError("the TIFF's tiles are far larger than its image; save it again")
    return sample_count * (1 if page.dtype is None else page.dtype.itemsize)


def _decode_page(page: Any) -> np.ndarray:
    """Return the samples, with shape (height, width) or (height, width, samples)."""
    _validate_segment_sizes(page)
    values = page.asarray(maxworkers=1)
    return np.moveaxis(values, 0, -1) if page.axes == "SYX" else values


def _validate_segment_sizes(page: Any) -> None:
    """Raise if a strip or tile would decode to more than the tags say.

    tifffile bounds the output of general-purpose codecs such as zlib, but not of image codecs.
    """
    from tifffile import TIFF

    if page.compression not in TIFF.IMAGE_COMPRESSIONS:
        return
    # An encoder may pad a segment to whole blocks, or add an alpha channel.
    max_sample_count = 4 * math.prod(page.chunks) + 2**16
    segments = page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts)
    for segment in filter(None, (content for content, _ in segments)):
        if page.compression in _JPEG_COMPRESSIONS:
            header = read_codestream_header((page.jpegheader or b"") + segment)
            if header is not None and header.sample_count > max_sample_count:
                raise ImageTooLargeError("a TIFF tile is larger than its tags say; save it again")
        else:  # The codec raises if its output does not fit.
            buffer = bytearray(max_sample_count * page.dtype.itemsize)
            TIFF.DECOMPRESSORS[page.compression](segment, out=buffer)


def _build_image(values: np.ndarray, page: Any) -> Image.Image:
    tags = {code: page.tags.valueof(code) for code in page.tags.keys()}  # noqa: SIM118
    if values.dtype == bool:
        values = values.view(np.uint8) * np.uint8(255)
    bands = (
        values[..., :-1] if _has_alpha(page) else values[..., :3] if values.ndim == 3 else values
    )
    pixels = convert_tiff_samples(bands, tags)
    if pixels.shape[2:] == (2,):  # Two channels are shown as red and green, as in ImageJ.
        pixels = np.dstack([pixels, np.zeros_like(pixels[..., 0])])
    if _has_alpha(page):
        opaque_value = 1 if values.dtype.kind == "f" else 2**page.bitspersample
        alpha = values[..., -1] * np.float32(256 / opaque_value)
        pixels = np.dstack([pixels, alpha.clip(0, 255).astype(np.uint8)])
    image = Image.fromarray(pixels)
    if page.extrasamples == _PREMULTIPLIED_ALPHA:
        premultiplied_mode = image.mode[:-1] + "a"
        image = Image.frombytes(premultiplied_mode, image.size, image.tobytes()).convert(image.mode)
    image.getexif()[_TAG_ORIENTATION] = int(tags.get(_TAG_ORIENTATION, 1))
    return image


def _get_declared_range(tags: Mapping[int, Any]) -> ValueRange | None:
    """Return the range that the tags state, unless it is only that of a 16-bit or wider type."""
    bit_count = int(np.max(tags.get(_TAG_BITS_PER_SAMPLE, 16)))
    type_range = (0, 2**bit_count - 1)
    declared_range = type_range
    if _TAG_MAX_SAMPLE_VALUE in tags:
        minimum = np.min(tags.get(_TAG_MIN_SAMPLE_VALUE, 0))
        declared_range = minimum, np.max(tags[_TAG_MAX_SAMPLE_VALUE])
    return None if declared_range == type_range and bit_count >= 16 else declared_range


def _is_supported_by_pillow(page: Any) -> bool:
    """Pillow reads palettes, CMYK and fax, but corrupts high-bit-depth and signed samples."""
    if page.compression not in COMPRESSION_INFO or page.compression == _WEBP_COMPRESSION:
        return False
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return True
    if Image.MAX_IMAGE_PIXELS is not None and _count_pixels(page) > Image.MAX_IMAGE_PIXELS:
        return False
    has_grey_channels = page.photometric != _RGB and _count_bands(page) > 1
    has_padding = page.extrasamples == _UNSPECIFIED
    return page.dtype in (np.bool_, np.uint8) and not has_grey_channels and not has_padding


def _count_pixels(page: Any) -> int:
    return page.imagewidth * page.imagelength


def _is_auxiliary(page: Any, main_page: Any) -> bool:
    """Return whether `page` is a thumbnail, mask or pyramid level. Not every writer flags them."""
    is_smaller = _count_pixels(page) < _count_pixels(main_page)
    return page.is_mask or (page.is_reduced and is_smaller) or _is_downscaled(page, main_page)


def _is_downscaled(page: Any, main_page: Any) -> bool:
    scale = page.imagewidth / main_page.imagewidth
    has_same_aspect = abs(page.imagelength - scale * main_page.imagelength) <= 2
    is_at_most_half = 2 * page.imagewidth <= main_page.imagewidth + 1
    return has_same_aspect and is_at_most_half and not page.is_mask
