import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from shiftgraph.imaging import decoding

from .image_files import (
    GREY,
    GREY_12_BIT,
    RGB,
    assert_same_pixels,
    get_error_message,
    save_with_pillow,
    write_tiff,
)

GREY_16_BIT = GREY * np.uint16(4) + np.uint16(3000)
CHANNELS = RGB.transpose(2, 0, 1) * np.uint16(16)
EXACT = 0.01


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
def test_tiff_decodes_with_any_byte_order_compression_and_dtype(
    tmp_path, byte_order, compression, dtype
):
    options = {"byteorder": byte_order, "compression": compression, "predictor": bool(compression)}
    assert_same_pixels(write_tiff(tmp_path, GREY_16_BIT.astype(dtype), **options), GREY, EXACT)


@pytest.mark.parametrize(
    ("compression", "options"),
    [("webp", {"lossless": True}), ("png", {}), ("jpeg2000", {"reversible": True}), ("jpeg", {})],
)
@pytest.mark.parametrize("tile", [None, (32, 32)])
def test_tiff_decodes_image_codecs(tmp_path, compression, options, tile):
    path = write_tiff(tmp_path, RGB, compression=compression, compressionargs=options, tile=tile)
    assert_same_pixels(path, RGB)


def test_tiff_opened_or_loaded_by_pillow_gives_same_pixels(tmp_path):
    path = write_tiff(tmp_path, GREY_16_BIT.astype("i2"), byteorder=">", compression="zlib")
    assert_same_pixels(Image.open(path), GREY, EXACT)
    image = Image.open(write_tiff(tmp_path, GREY_16_BIT))
    image.load()
    assert_same_pixels(image, GREY, EXACT)


def encode_minimal_tiff(values, photometric=1):
    """Encode one strip with only the required tags."""
    data = values.tobytes()
    tags = {256: 64, 257: 48, 258: 8 * values.itemsize, 262: photometric, 273: 8, 277: 1, 278: 48}
    tags |= {279: len(data), 339: " uif".index(values.dtype.kind)}
    entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    return header + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def test_tiff_decodes_signed_high_depth_and_inverted_samples():
    assert_same_pixels(encode_minimal_tiff((GREY.astype(int) - 128).astype(np.int8)), GREY)
    assert_same_pixels(encode_minimal_tiff(GREY * np.uint32(0x01010101)), GREY)
    assert_same_pixels(encode_minimal_tiff(GREY / 255), GREY)
    assert_same_pixels(encode_minimal_tiff((255 - GREY) * np.uint16(257), photometric=0), GREY)


def test_max_sample_value_sets_range(tmp_path):
    path = save_with_pillow(tmp_path / "a.tif", GREY * np.uint16(8), tiffinfo={281: 4095})
    assert_same_pixels(path, GREY // 2)


def test_max_sample_value_equal_to_dtype_maximum_is_ignored(tmp_path):
    assert_same_pixels(
        save_with_pillow(tmp_path / "a.tif", GREY_12_BIT, tiffinfo={281: 65535}), GREY
    )


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (CHANNELS, {"photometric": "rgb", "planarconfig": "separate"}),
        (CHANNELS, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (CHANNELS, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}),
        (RGB / np.float32(255), {"photometric": "rgb"}),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.dstack([RGB, 0 * GREY + 255]) * np.uint16(257), {"extrasamples": ["assocalpha"]}),
        (np.dstack([RGB, 0 * GREY]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
    ],
)
def test_three_bands_become_rgb_however_stored(tmp_path, values, options):
    assert_same_pixels(write_tiff(tmp_path, values, **options), RGB, EXACT)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (CHANNELS[:2], {"imagej": True, "metadata": {"axes": "CYX"}}),
        (RGB[..., :2], {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
)
def test_two_bands_become_red_and_green(tmp_path, values, options):
    assert_same_pixels(write_tiff(tmp_path, values, **options), RGB * np.uint8([1, 1, 0]), EXACT)


def test_more_than_three_bands_are_rejected(tmp_path):
    values = np.dstack([RGB, GREY])
    path = write_tiff(tmp_path, values, photometric="minisblack", planarconfig="contig")
    assert "4 bands" in get_error_message(path)


@pytest.mark.parametrize("has_one_page_header", [False, True])
def test_stack_of_slices_is_rejected(tmp_path, has_one_page_header):
    options = {"imagej": True, "metadata": {"axes": "ZYX"}, "truncate": has_one_page_header}
    assert "3 pages" in get_error_message(write_tiff(tmp_path, CHANNELS, **options))


def test_no_data_value_is_excluded_from_range(tmp_path):
    values = np.where(GREY < 60, -9999, GREY_16_BIT.astype("f4"))
    values[20:30, 20:30] = 3000
    expected = np.where(values > 0, (values - 3000) / 4, 0).astype(np.uint8)
    path = write_tiff(tmp_path, values, extratags=[(42113, "s", 0, "-9999")])
    assert_same_pixels(path, expected, EXACT)


@pytest.mark.parametrize("is_flagged", [0, 1])
@pytest.mark.parametrize("strides", [(1, 4), (4, 1), (1, 2, 4)])
def test_thumbnails_and_pyramid_levels_are_not_frames(tmp_path, strides, is_flagged):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for stride in strides:
            writer.write(RGB[::stride, ::stride], subfiletype=is_flagged * (stride > 1))
    assert_same_pixels(tmp_path / "a.tif", RGB, EXACT)


def test_pyramid_over_pixel_limit_uses_smaller_level(tmp_path, monkeypatch):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(RGB.repeat(2, 0).repeat(2, 1), subifds=2)
        writer.write(RGB, subfiletype=1)
        writer.write(RGB[::2, ::2], subfiletype=1)
    monkeypatch.setattr(decoding, "MAX_PIXELS", GREY.size)
    assert_same_pixels(tmp_path / "a.tif", RGB, EXACT)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_truncated_tiff_is_reported_as_damaged(tmp_path, compression):
    path = write_tiff(tmp_path, GREY_16_BIT, compression=compression, rowsperstrip=8)
    assert "damaged or incomplete" in get_error_message(path.read_bytes()[:-40])
