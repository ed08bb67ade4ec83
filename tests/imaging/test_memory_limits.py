"""A file cannot take much more memory than its header declares."""

import io
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from pydicom import uid

from shiftgraph.imaging.decoding import decode_image, open_image, resize_bicubic
from shiftgraph.imaging.loading import load_pixels

from .image_files import (
    GREY_12_BIT,
    encode_png,
    get_error_message,
    write_dicom,
    write_encapsulated_dicom,
    write_tiff,
)

MEGABYTE = 2**20
DEFLATED = uid.DeflatedExplicitVRLittleEndian


def measure_peak_bytes(function):
    """Return the result of `function`, and the peak of its Python and NumPy allocations."""
    function()  # Imports the decoders.
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_open_image_reports_decoded_size_without_decoding():
    header_only = encode_png(9000, 7000, 16, b"\0")
    encoded = open_image(io.BytesIO(header_only), 32)
    assert (encoded.width, encoded.height) == (9000, 7000)
    assert 9000 * 7000 * 6 <= encoded.decoded_bytes <= encoded.peak_memory_bytes


@pytest.mark.parametrize("image_format", ["tiff", "dicom"])
def test_peak_memory_estimate_bounds_allocations(tmp_path, image_format):
    values = np.random.default_rng(0).integers(1000, 4000, (1200, 1000, 3), np.uint16)
    values[5, 5] = 65535  # A hot pixel takes the most expensive path.
    if image_format == "tiff":
        path = write_tiff(tmp_path, values, compression="zlib")
    else:
        values = values[..., 0].copy()
        path = write_dicom(tmp_path, values, bits=16, RescaleSlope=2, RescaleIntercept=0)
    encoded = open_image(io.BytesIO(path.read_bytes()), 32)
    _, peak_bytes = measure_peak_bytes(lambda: decode_image(encoded, 32, resize_bicubic))
    assert encoded.decoded_bytes == pytest.approx(values.nbytes, rel=0.01)  # Strips are padded.
    assert peak_bytes < encoded.peak_memory_bytes


@pytest.mark.parametrize(
    "element", ["ICCProfile", "DataSetTrailingPadding"], ids=["before", "after"]
)
def test_deflated_dicom_with_large_extra_element_is_rejected(tmp_path, element):
    path = write_dicom(tmp_path, GREY_12_BIT, syntax=DEFLATED, **{element: bytes(60 * MEGABYTE)})
    message, peak_bytes = measure_peak_bytes(lambda: get_error_message(path))
    assert "expands to over 4 MB more than its pixels" in message
    assert peak_bytes < 20 * MEGABYTE


def test_deflated_dicom_with_large_pixel_data_is_accepted(tmp_path):
    values = GREY_12_BIT.repeat(32, 0).repeat(32, 1)
    assert values.nbytes > 5 * MEGABYTE
    assert load_pixels(str(write_dicom(tmp_path, values, syntax=DEFLATED)), 8).shape == (8, 8, 3)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode),
        (uid.JPEGExtended12Bit, imagecodecs.jpeg8_encode),
    ],
)
def test_dicom_frame_larger_than_header_is_rejected(tmp_path, syntax, encode):
    codestream = encode(np.zeros((600, 600), np.uint16))
    path = write_encapsulated_dicom(tmp_path, GREY_12_BIT, syntax, codestream)
    assert "larger than its header says" in get_error_message(path)


@pytest.mark.parametrize(
    ("compression", "encode"),
    [
        ("zlib", lambda values: zlib.compress(values.tobytes())),
        ("png", imagecodecs.png_encode),
        ("jpeg", imagecodecs.jpeg8_encode),
    ],
)
def test_tiff_tile_larger_than_tags_is_not_inflated(tmp_path, compression, encode):
    oversized_tile = bytes(encode(np.zeros((3000, 3000), np.uint16)))
    layout = {"shape": (16, 16), "dtype": "u2", "tile": (16, 16), "compression": compression}
    content = write_tiff(tmp_path, iter([oversized_tile]), **layout).read_bytes()
    _, peak_bytes = measure_peak_bytes(lambda: get_error_message(content))
    assert peak_bytes < 4 * MEGABYTE


def test_tiff_with_tiles_far_larger_than_image_is_rejected(tmp_path):
    path = write_tiff(tmp_path, GREY_12_BIT, tile=(64, 64), compression="zlib")
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name in ("TileWidth", "TileLength"):
            tiff.pages[0].tags[name].overwrite(32768)
    assert "tiles are far larger" in get_error_message(path)
