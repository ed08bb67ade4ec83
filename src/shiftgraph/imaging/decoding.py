"""Converts a file, a PIL image or an array to the square 8-bit RGB input of an encoder."""

import io
import os
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.bit_depth import convert_to_uint8
from shiftgraph.imaging.codestreams import JPEG_SIGNATURE, read_jpeg_header
from shiftgraph.imaging.dicom import is_dicom, open_dicom
from shiftgraph.imaging.encoded_image import (
    PILLOW_BYTES_PER_PIXEL,
    EncodedImage,
    build_multi_frame_error,
    estimate_pillow_memory,
)
from shiftgraph.imaging.encoded_image import ImageTooLargeError as ImageTooLargeError
from shiftgraph.imaging.large_jpeg import (
    estimate_coefficient_memory,
    exceeds_pillow_limit,
    open_large_jpeg,
)
from shiftgraph.imaging.tiff import TIFF_SIGNATURES, convert_tiff_samples, open_tiff

# Takes an upright RGB image and a size, and returns uint8 of shape (size, size, 3).
Resize = Callable[[Image.Image, int], np.ndarray]
Resized = TypeVar("Resized")

# Increment this whenever any file decodes to different pixels. Each version has its own cache.
PREPROCESSING_VERSION = 3
# Increment this too if ordinary files change. It is part of every encoder's fingerprint, so
# existing models, embeddings files and `.site` files then no longer combine with new images.
COMPARABLE_SINCE = 1

MAX_PIXELS = 250_000_000  # Above the 200-megapixel phones.
FILE_NOT_FOUND_MESSAGE = "there is no such file; correct the path or restore the file"
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif", ".dcm", ".dicom"),
)

# An allow-list, because Pillow passes some other formats to external programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_SIGNATURE_LENGTH = 132
# A JPEG decodes faster at a reduced size. Below this multiple of the target, the result differs.
_MIN_JPEG_OVERSAMPLING = 3
_HIGH_DEPTH_BYTES_PER_PIXEL = 8  # 16-bit RGBA.
# The working buffers of a high-bit-depth image, or of WebP, AVIF, HEIF or JPEG 2000.
_DECODER_COPY_COUNT = 4


def is_image(file: BinaryIO) -> bool:
    """Return whether the first bytes of `file` are those of a supported format."""
    signature = _read_signature(file)
    if signature.startswith((JPEG_SIGNATURE, _PNG_SIGNATURE, *TIFF_SIGNATURES)):
        return True
    if _is_heif(signature) or is_dicom(signature):
        return True
    try:
        Image.open(file, formats=_PILLOW_FORMATS)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def resize_bicubic(image: Image.Image, size: int) -> np.ndarray:
    """The default `Resize`. It changes the aspect ratio, and never crops."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def open_image(file: BinaryIO, size: int, max_pixels: int | None = None) -> EncodedImage:
    """Read only the header of `file`, so that the caller can budget memory before decoding.

    Args:
        file: The image file, which must stay open until it is decoded.
        size: The side of the square that the image will be resized to.
        max_pixels: The limit on width times height. By default, `MAX_PIXELS`.

    Raises:
        ImageTooLargeError: The image has more than `max_pixels` pixels.
        Exception: The file is invalid. `describe_decode_error` explains any such error.
    """
    if not file.seek(0, os.SEEK_END):
        raise ShiftgraphError("the file is empty; copy it again")
    signature = _read_signature(file)
    min_jpeg_side = _MIN_JPEG_OVERSAMPLING * size
    if is_dicom(signature):  # Before TIFF, because a DICOM preamble may be a TIFF header.
        encoded = open_dicom(file.read())
    elif signature.startswith(TIFF_SIGNATURES):
        encoded = open_tiff(file, MAX_PIXELS)
    else:
        content = file.read() if signature.startswith(JPEG_SIGNATURE) else b""
        jpeg_header = read_jpeg_header(content)
        if jpeg_header is not None and exceeds_pillow_limit(jpeg_header):
            encoded = open_large_jpeg(content, jpeg_header, min_jpeg_side)
        else:
            encoded = _open_with_pillow(file, signature, min_jpeg_side)
    _validate_pixel_count(encoded.width * encoded.height, max_pixels)
    return encoded


def decode_image(
    encoded: EncodedImage, size: int, resize: Callable[[Image.Image, int], Resized]
) -> Resized:
    """Return `resize` of the whole image, which is upright, in RGB and on white."""
    return resize(_convert_to_upright_rgb(encoded.decode()), size)


def decode_file(
    file: BinaryIO, size: int, resize: Resize = resize_bicubic, max_pixels: int | None = None
) -> np.ndarray:
    """Return `decode_image` of `open_image`."""
    return decode_image(open_image(file, size, max_pixels), size, resize)


def convert_image(
    image: Image.Image | np.ndarray, size: int, resize: Resize = resize_bicubic
) -> np.ndarray:
    """Like `decode_file`, for a PIL image or an array of shape (height, width[, channels])."""
    if isinstance(image, np.ndarray):
        image = _build_image_from_array(image)
    if isinstance(image, TiffImageFile) and (content := _read_undecoded_file(image)):
        return decode_file(io.BytesIO(content), size, resize)
    _validate_pixel_count(image.width * image.height)
    return resize(_convert_to_upright_rgb(_convert_to_8_bit_image(image)), size)


def describe_decode_error(error: Exception) -> str:
    """Return the cause and the remedy of any error from reading an image, in lower case."""
    if isinstance(error, ShiftgraphError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return "the image is over the limit of pixels for its format; save it as a JPEG or a PNG"
    if isinstance(error, UnidentifiedImageError):
        return "not an image, or one with unsupported bands or depth; save it as a grey or RGB PNG"
    if isinstance(error, FileNotFoundError | IsADirectoryError):
        return FILE_NOT_FOUND_MESSAGE
    if isinstance(error, PermissionError):
        return "no permission to read the file; change its permissions"
    return f"the image is damaged or incomplete ({error}); copy it again"


def _validate_pixel_count(pixel_count: int, max_pixels: int | None = None) -> None:
    max_pixels = max_pixels or MAX_PIXELS
    if pixel_count > max_pixels:
        raise ImageTooLargeError(
            f"the image is over the limit of {max_pixels:,} pixels; shrink it or cut it into tiles"
        )


def _read_signature(file: BinaryIO) -> bytes:
    file.seek(0)
    signature = file.read(_SIGNATURE_LENGTH)
    file.seek(0)
    return signature


def _is_heif(signature: bytes) -> bool:
    return signature[4:].startswith(_HEIF_BRANDS)


def _open_with_pillow(file: BinaryIO, signature: bytes, min_jpeg_side: int) -> EncodedImage:
    image = _open_pillow_image(file, signature)
    width, height = image.size
    image.draft(None, (min_jpeg_side, min_jpeg_side))

    pixel_count = image.width * image.height
    is_high_depth = _has_high_depth_mode(image) or _is_16_bit_png(image)
    decoded_bytes = pixel_count * (
        _HIGH_DEPTH_BYTES_PER_PIXEL if is_high_depth else PILLOW_BYTES_PER_PIXEL
    )
    memory = estimate_pillow_memory(pixel_count)
    if isinstance(image, JpegImageFile):
        memory += estimate_coefficient_memory(width * height * len(image.getbands()))
    elif is_high_depth or image.format not in ("PNG", "BMP", "PPM"):
        memory += _DECODER_COPY_COUNT * decoded_bytes
    return EncodedImage(
        width, height, decoded_bytes, memory, lambda: _convert_to_8_bit_image(image)
    )


def _open_pillow_image(file: BinaryIO, signature: bytes) -> Image.Image:
    file.seek(0)
    if _is_heif(signature):
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise ShiftgraphError("reading HEIC needs the 'heif' extra; install it") from None
        return HeifImageFile(file)
    if signature.startswith(_PNG_SIGNATURE):
        return PngImageFile(file)  # `Image.open` would apply Pillow's lower, process-wide limit.
    image, limit = Image.open(file, formats=_PILLOW_FORMATS), Image.MAX_IMAGE_PIXELS
    # Pillow's AVIF decoder fails at half of that limit, with an error that blames the file.
    if image.format == "AVIF" and limit is not None and image.width * image.height > limit // 2:
        raise Image.DecompressionBombError
    return image


def _read_undecoded_file(image: Image.Image) -> bytes | None:
    """Return the file of an image that Pillow has opened but not yet loaded."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.fp is None:
        return None
    image.fp.seek(0)
    return image.fp.read()


def _has_high_depth_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_16_bit_png(image: Image.Image) -> bool:
    return isinstance(image, PngImageFile) and ";16" in str(image.tile)


def _convert_to_8_bit_image(image: Image.Image) -> Image.Image:
    """Scale the samples that Pillow's own conversion would clip or truncate. Reject a stack."""
    # The further frames of a phone's JPEG or HEIC are previews and depth maps.
    frame_count = getattr(image, "n_frames", 1)
    if frame_count > 1 and image.format not in ("MPO", "HEIF"):
        raise build_multi_frame_error(frame_count)
    if _has_high_depth_mode(image):
        pixels = convert_tiff_samples(np.asarray(image), getattr(image, "tag_v2", {}))
    elif _is_16_bit_png(image) and (content := _read_undecoded_file(image)):
        pixels = _decode_16_bit_colour_png(content)
    else:
        return image
    converted = Image.fromarray(pixels)
    converted.info["exif"] = image.getexif().tobytes()
    return converted


def _decode_16_bit_colour_png(content: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of each sample, which leaves 12-bit data nearly black."""
    from imagecodecs import png_decode

    values = png_decode(content)
    if values.shape[2] == 3:
        return convert_to_uint8(values)
    alpha = (values[..., -1] >> 8).astype(np.uint8)
    return np.dstack([convert_to_uint8(values[..., :-1]), alpha])


def _convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    image.load()  # First, because Pillow applies a TIFF's orientation as it loads.
    if image.getexif().get(Image.ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _build_image_from_array(values: np.ndarray) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not values.size or not (values.ndim == 2 or values.shape[2:] in ((3,), (4,))):
        raise ShiftgraphError(
            f"the array has shape {values.shape}; pass height x width, with 1, 3 or 4 channels last"
        )
    return Image.fromarray(convert_to_uint8(values))
