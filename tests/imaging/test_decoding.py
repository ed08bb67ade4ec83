"""Each kind of file gives the pixels of the reference image, or a message that names the cause."""

import io
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from shiftgraph.imaging import decoding
from shiftgraph.imaging.loading import load_pixels

from .image_files import (
    GREY,
    RGB,
    X,
    assert_same_pixels,
    encode_png,
    get_error_message,
    save_with_pillow,
)


def make_rotation_exif():
    exif = Image.Exif()
    exif[Image.ExifTags.Base.Orientation] = 6
    return exif


def encode_rotated_image(image_format, mode="RGB", **options):
    blotches = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    image, file = Image.fromarray(blotches).resize((403, 301)).convert(mode), io.BytesIO()
    image.save(file, image_format, exif=make_rotation_exif(), **options)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.jpg", "a.PNG", "a.webp", "a.bmp", "a.gif", "a.tif"])
def test_load_pixels_reads_common_formats(tmp_path, name):
    options = {} if name == "a.tif" else {"quality": 95}
    assert_same_pixels(save_with_pillow(tmp_path / name, RGB, **options), RGB, tolerance=4)


def test_load_pixels_reads_heic(tmp_path):
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(tmp_path / "a.heic", quality=95)
    assert_same_pixels(tmp_path / "a.heic", RGB, tolerance=4)


def test_load_pixels_ignores_wrong_extension(tmp_path):
    assert_same_pixels(save_with_pillow(tmp_path / "a.jpg", RGB, format="PNG"), RGB)


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("P", "a.png"), ("RGBA", "a.tif")]
)
def test_load_pixels_converts_colour_modes(tmp_path, mode, name):
    image = Image.fromarray(RGB).convert(mode)
    assert_same_pixels(save_with_pillow(tmp_path / name, image), RGB, tolerance=5)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_applies_to_paths_and_pil_images(tmp_path, name):
    path = save_with_pillow(tmp_path / name, np.rot90(RGB), exif=make_rotation_exif())
    assert_same_pixels(path, RGB, tolerance=4)
    assert_same_pixels(Image.open(path), RGB, tolerance=4)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation_applies_to_16_bit_images(tmp_path, name):
    values = np.rot90(GREY) * np.uint16(257)
    assert_same_pixels(save_with_pillow(tmp_path / name, values, exif=make_rotation_exif()), GREY)


def test_transparent_pixels_become_white(tmp_path):
    rgba = np.dstack([RGB, np.uint8(255) * (X < 32)])
    expected = np.where(X[..., None] < 32, RGB, 255).astype(np.uint8)
    assert_same_pixels(save_with_pillow(tmp_path / "a.png", rgba), expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", GREY * np.uint16(257)),
        ("a.png", GREY * np.uint16(16)),
        ("a.tif", GREY * np.uint16(16) + np.uint16(20000)),
        ("a.tif", GREY / np.float32(255)),
        ("a.tif", GREY * np.float32(7.3) - 900),
    ],
)
def test_high_bit_depth_is_scaled_and_not_clipped(tmp_path, name, values):
    assert_same_pixels(save_with_pillow(tmp_path / name, values), GREY)


def encode_16_bit_png(values, colour_type):
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return encode_png(64, 48, 16, scanlines, colour_type)


def test_16_bit_grey_png_with_alpha_keeps_its_contrast():
    values = np.dstack([GREY * np.uint16(16), np.full(GREY.shape, 65535)])
    assert_same_pixels(encode_16_bit_png(values, colour_type=4), GREY)


@pytest.mark.parametrize("factor", [257, 16])
def test_16_bit_colour_png_keeps_its_contrast(factor):
    assert_same_pixels(encode_16_bit_png(RGB * np.uint16(factor), colour_type=2), RGB)


@pytest.mark.parametrize(
    "array", [RGB / 255, RGB.astype(float), RGB.astype(int), np.dstack([RGB, 0 * GREY + 255])]
)
def test_load_pixels_accepts_arrays_of_any_dtype(array):
    assert_same_pixels(array, RGB, tolerance=0.01)


def test_load_pixels_rejects_channels_first_array():
    assert "shape (3, 48, 64)" in get_error_message(RGB.transpose(2, 0, 1))


def test_reduced_size_jpeg_decoding_matches_full_size(tmp_path):
    path = save_with_pillow(tmp_path / "a.jpg", Image.fromarray(RGB).resize((1600, 1200)))
    assert_same_pixels(path, Image.open(path), tolerance=1)


def test_resize_keeps_both_ends_of_wide_image():
    strip = np.zeros((4, 4000, 3), np.uint8)
    strip[:, -200:] = 255
    assert load_pixels(strip, 32)[:, -1].min() > 200


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_multi_frame_file_is_rejected(tmp_path, name):
    frames = {"save_all": True, "append_images": [Image.fromarray(GREY[::-1])]}
    assert "2 pages" in get_error_message(save_with_pillow(tmp_path / name, GREY, **frames))


def test_unreadable_file_message_names_cause(tmp_path):
    jpeg = save_with_pillow(tmp_path / "a.jpg", RGB).read_bytes()
    assert "empty" in get_error_message(b"")
    assert "not an image" in get_error_message(b"<html>")
    assert "damaged or incomplete" in get_error_message(jpeg[:-60])
    assert "over the limit" in get_error_message(encode_png(17000, 17000, 8, b"\0"))
    assert "over the limit" in get_error_message(encode_png(90000, 90000, 8, b"\0"))
    assert "no such file" in get_error_message(tmp_path / "missing.jpg")


def test_import_leaves_pillow_limit_and_warning_filter_unchanged():
    program = (
        "import warnings; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS\n"
        "import shiftgraph.imaging.loading\n"
        "assert Image.MAX_IMAGE_PIXELS == limit\n"
        "assert not [f for f in warnings.filters if f[2] is Image.DecompressionBombWarning]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100_000, 1000], ids=["pillow warns", "pillow raises"])
@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("JPEG", "RGB", {"progressive": True}),
        ("PNG", "RGB", {}),
        *(("TIFF", mode, {"compression": "tiff_lzw"}) for mode in ("RGB", "RGBA", "L", "1")),
    ],
)
def test_pixels_do_not_depend_on_pillow_limit(image_format, mode, options, limit, monkeypatch):
    content = encode_rotated_image(image_format, mode, **options)
    expected_by_size = {size: load_pixels(content, size) for size in (8, 32, 128)}
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    for size, expected in expected_by_size.items():
        assert expected.shape == (size, size, 3)
        np.testing.assert_array_equal(load_pixels(content, size), expected)


def test_pixel_limit_messages_name_remedy(monkeypatch):
    jpeg, webp, avif = map(encode_rotated_image, ("JPEG", "WEBP", "AVIF"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200_000)
    assert "save it as a JPEG" in get_error_message(avif)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert "save it as a JPEG" in get_error_message(webp)
    assert "damaged or incomplete" in get_error_message(jpeg[:-900])
    monkeypatch.setattr(decoding, "MAX_PIXELS", 2000)
    assert "over the limit of 2,000 pixels" in get_error_message(jpeg)
