"""Reads an image source: its bytes, its digest and its pixels."""

import hashlib
import io
import math
import mimetypes
import os
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from PIL import Image

from shiftgraph.imaging.crops import CroppedFile, crop_image, get_file_path, parse_crop_path
from shiftgraph.imaging.decoding import (
    EXTENSIONS,
    Resize,
    convert_image,
    decode_file,
    describe_decode_error,
    is_image,
    resize_bicubic,
)
from shiftgraph.utils.remote_storage import MAX_CONCURRENT_REQUESTS, download_bytes, is_url

# A path, which may name a crop; the content of a file; or decoded pixels.
ImageSource = str | bytes | Image.Image | np.ndarray

_MAX_FILE_BYTES = 4 * 10**9  # A file is read into memory whole.
_PROBE_BYTES = 2**17  # A JPEG's header may follow a large EXIF block.
_MIN_CROP_FRACTION = 1e-4


def get_image_sources(table: pd.DataFrame | Mapping[str, Any]) -> list[ImageSource]:
    """Return each row's in-memory `image`, or else its `path`."""
    pairs = zip(table["path"], table["image"], strict=True)
    return [path if image is None else image for path, image in pairs]


def has_image_extension(path: str) -> bool:
    """Return whether `path` ends in the extension of a supported format."""
    return get_file_path(path).lower().endswith(EXTENSIONS)


def is_image_file(path: str) -> bool:
    """Decide by the extension, or else by the first bytes: DICOM files often have no extension."""
    if has_image_extension(path):
        return True
    if is_url(path) and not (mimetypes.guess_type(path)[0] or "image").startswith("image"):
        return False  # Saves a request for a video or a document.
    try:
        with _open_file(path, _PROBE_BYTES) as file:
            return is_image(file)
    except OSError:
        return False


def read_file_start(path: str) -> bytes:
    """Return the first 128 KiB of a file, or nothing if it cannot be opened."""
    try:
        with _open_file(path, _PROBE_BYTES) as file:
            return file.read(_PROBE_BYTES)
    except OSError:
        return b""


def read_file_bytes(path: str) -> bytes | str:
    """Return the file's content, or a message that says why it cannot be read.

    Raises:
        StorageError: A remote store failed, which says nothing about this file.
    """
    file_path, box = parse_crop_path(path)
    try:
        with _open_file(file_path) as file:
            if file.seek(0, os.SEEK_END) > _MAX_FILE_BYTES:
                return "the file is over the limit of 4 GB; shrink it or cut it into tiles"
            file.seek(0)
            content = file.read()
    except OSError as error:
        return describe_decode_error(error)
    if box is not None:
        content = CroppedFile(content)
        content.box = box
    return content


def compute_digest(source: ImageSource) -> str | None:
    """Return the SHA-256 of a file, or None for decoded pixels or a file that cannot be opened.

    A crop's digest also covers its box.
    """
    content = read_file_bytes(source) if isinstance(source, str) else source
    if not isinstance(content, bytes):
        return None
    digest = hashlib.sha256(content).hexdigest()
    if isinstance(content, CroppedFile):
        box_text = ",".join(f"{value:.6f}" for value in content.box)
        return hashlib.sha256(f"{digest}#{box_text}".encode()).hexdigest()
    return digest


def load_pixels(
    source: ImageSource, size: int, resize: Resize = resize_bicubic
) -> np.ndarray | str:
    """Return uint8 RGB pixels of shape (size, size, 3), or else an error message."""
    content = read_file_bytes(source) if isinstance(source, str) else source
    if isinstance(content, str):
        return content
    try:
        if isinstance(content, CroppedFile):
            return _decode_crop(content, size, resize)
        if isinstance(content, bytes):
            return decode_file(io.BytesIO(content), size, resize)
        return convert_image(content, size, resize)
    except Exception as error:  # The decoders share no exception type.
        return describe_decode_error(error)


def choose_reader_count(sources: Iterable[object], local_count: int) -> int:
    """Return the number of threads to read `sources` with. Remote reads are latency-bound."""
    return max(local_count, MAX_CONCURRENT_REQUESTS) if any(map(is_url, sources)) else local_count


def _decode_crop(content: CroppedFile, size: int, resize: Resize) -> np.ndarray:
    box = content.box
    # The frame must be decoded at a resolution that leaves `size` pixels inside the box.
    frame_size = math.ceil(size / max(min(box.width, box.height), _MIN_CROP_FRACTION))
    return decode_file(
        io.BytesIO(content), frame_size, lambda frame, _: resize(crop_image(frame, box), size)
    )


def _open_file(path: str, first_bytes: int | None = None) -> BinaryIO:
    """Open a local file or download a remote one, optionally only its `first_bytes`."""
    if is_url(path):
        return io.BytesIO(download_bytes(path, first_bytes))
    if not os.path.isfile(path):  # Opening a named pipe would block.
        raise FileNotFoundError(path)
    return open(path, "rb")
