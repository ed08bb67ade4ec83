"""Opens a DICOM file, with a bound on how far its compressed data may expand."""

import io
import re
import zlib
from typing import Any

import numpy as np
from PIL import Image

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.codestreams import read_codestream_header
from shiftgraph.imaging.dicom_display import convert_dicom_pixels
from shiftgraph.imaging.encoded_image import (
    EncodedImage,
    ImageTooLargeError,
    build_multi_frame_error,
)

_PREAMBLE_LENGTH = 128
_MAGIC = b"DICM"
# Without the preamble, a file starts with an element of group 2 or 8: the tag, then either an
# explicit value representation or a short implicit length. The last alternative is big-endian.
_FIRST_ELEMENT = re.compile(rb"DICM|[\x02\x08]\0.\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)
_FILE_META_GROUP = 2
_PIXEL_DATA_GROUP = 0x7FE0

_MAX_INFLATED_METADATA_BYTES = 4 * 2**20  # In addition to the size of the file itself.
_MAX_RLE_EXPANSION = 64
_CONVERSION_BYTES_PER_SAMPLE = 48  # The float64 temporaries of the rescale and the window.


def is_dicom(file_start: bytes) -> bool:
    """Return whether the first 132 bytes of a file are DICOM's, with or without the preamble."""
    return _has_preamble(file_start) or _FIRST_ELEMENT.match(file_start) is not None


def open_dicom(content: bytes) -> EncodedImage:
    """Read the header of a single-frame DICOM image.

    Raises:
        ShiftgraphError: The file holds no image or several, or no decoder is installed for it.
    """
    try:
        from pydicom import uid
    except ImportError:
        raise ShiftgraphError("reading DICOM needs the 'dicom' extra; install it") from None
    from shiftgraph.imaging.dicom_jpeg_plugin import validate_decoder_available

    content = content if _has_preamble(content) else content.removeprefix(_MAGIC)
    max_metadata_bytes = len(content) + _MAX_INFLATED_METADATA_BYTES
    header = _read_dataset(content, max_metadata_bytes, header_only=True)
    transfer_syntax = header.file_meta.TransferSyntaxUID
    validate_decoder_available(transfer_syntax)
    if "Rows" not in header:
        raise ShiftgraphError("the DICOM file holds no image; leave it out")
    if (frame_count := int(header.get("NumberOfFrames") or 1)) > 1:
        raise build_multi_frame_error(frame_count)

    sample_count = header.Rows * header.Columns * min(header.get("SamplesPerPixel") or 1, 4)
    decoded_bytes = sample_count * min(-(-header.BitsAllocated // 8), 8)
    memory = 3 * (decoded_bytes + max_metadata_bytes) + _CONVERSION_BYTES_PER_SAMPLE * sample_count
    if transfer_syntax == uid.RLELossless:
        memory += _MAX_RLE_EXPANSION * len(content)

    def decode() -> Image.Image:
        dataset = _read_dataset(content, max_metadata_bytes + decoded_bytes)
        if _get_shape(dataset) != _get_shape(header):  # An element recurs after the pixel data.
            raise ValueError("conflicting dimensions")
        return Image.fromarray(convert_dicom_pixels(_decode_frame(dataset, sample_count), dataset))

    return EncodedImage(header.Columns, header.Rows, decoded_bytes, memory, decode)


def _has_preamble(content: bytes) -> bool:
    return content[_PREAMBLE_LENGTH : _PREAMBLE_LENGTH + len(_MAGIC)] == _MAGIC


def _get_shape(dataset: Any) -> list[Any]:
    return [dataset.get(name) for name in ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated")]


def _read_dataset(content: bytes, max_inflated_bytes: int, header_only: bool = False) -> Any:
    """Parse `content`. Deflated data is inflated here, since pydicom does so without a limit."""
    from pydicom import FileMetaDataset, dcmread, uid
    from pydicom.filereader import read_dataset

    file = io.BytesIO(content)
    file.seek(_PREAMBLE_LENGTH + len(_MAGIC) if _has_preamble(content) else 0)
    file_meta = read_dataset(
        file, False, True, stop_when=lambda tag, *_: tag.group != _FILE_META_GROUP
    )
    if file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        dataset = _read_deflated_dataset(file.read(), max_inflated_bytes, header_only)
        dataset.file_meta = FileMetaDataset(file_meta)
        return dataset

    file.seek(0)
    dataset = dcmread(file, force=True, stop_before_pixels=header_only)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else explicit
        )
    return dataset


def _read_deflated_dataset(deflated: bytes, max_inflated_bytes: int, header_only: bool) -> Any:
    from pydicom.filereader import read_dataset

    inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, max_inflated_bytes + 1)
    exceeds_limit = len(inflated) > max_inflated_bytes
    reached_pixel_data = False

    def should_stop(tag: Any, *_: object) -> bool:
        nonlocal reached_pixel_data
        reached_pixel_data = tag.group == _PIXEL_DATA_GROUP
        return header_only and reached_pixel_data

    if header_only or not exceeds_limit:
        dataset = read_dataset(io.BytesIO(inflated), False, True, stop_when=should_stop)
        # The header alone may be read from a prefix, if that extends to the pixel data.
        if reached_pixel_data or not exceeds_limit:
            return dataset
    raise ImageTooLargeError(
        f"the deflated DICOM file expands to over {_MAX_INFLATED_METADATA_BYTES // 2**20} MB more "
        "than its pixels; export it uncompressed"
    )


def _decode_frame(dataset: Any, max_sample_count: int) -> np.ndarray:
    """Return the first frame's stored values, unless its codestream is larger than declared."""
    from pydicom import uid
    from pydicom.encaps import get_frame
    from pydicom.pixels import pixel_array

    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    if transfer_syntax.is_encapsulated and transfer_syntax != uid.RLELossless:
        header = read_codestream_header(get_frame(dataset.PixelData, 0, number_of_frames=1))
        if header is not None and header.sample_count > max_sample_count:
            raise ImageTooLargeError(
                "the DICOM frame is larger than its header says; export it again"
            )
    return pixel_array(dataset, index=0)
