import io
import pickle

import numpy as np
import pytest
from PIL import Image

from shiftgraph import ShiftgraphError
from shiftgraph.imaging.crops import Box, format_crop_path, get_file_path, parse_crop_path
from shiftgraph.imaging.loading import compute_digest, load_pixels, read_file_bytes
from shiftgraph.imaging.thumbnails import encode_jpeg_preview

from .image_files import RGB, assert_same_pixels, save_with_pillow

BOX = Box(0.25, 0.5, 0.5, 0.25)
BOX_PIXELS = RGB[24:36, 16:48]


def test_crop_path_round_trips_and_clips_to_image():
    assert parse_crop_path(format_crop_path("a#b.jpg", BOX)) == ("a#b.jpg", BOX)
    assert format_crop_path("a.jpg", Box(-0.1, 0.9, 0.3, 0.5)) == "a.jpg#xywh=percent:0,90,20,10"
    assert get_file_path("a#xywh=percent:b.jpg") == "a#xywh=percent:b.jpg"


def test_crop_is_relative_to_upright_image(tmp_path):
    exif = Image.Exif()
    exif[Image.ExifTags.Base.Orientation] = 6
    path = save_with_pillow(tmp_path / "a.png", np.rot90(RGB), exif=exif)
    assert_same_pixels(format_crop_path(str(path), BOX), BOX_PIXELS, tolerance=0.01)


def test_small_crop_of_large_jpeg_keeps_resolution(tmp_path):
    frame = np.zeros((1600, 1600), np.uint8)
    frame[:, ::4] = frame[:, 1::4] = 255
    path = save_with_pillow(tmp_path / "a.jpg", frame, quality=95)
    crop_path = format_crop_path(str(path), Box(0.5, 0.5, 0.02, 0.02))
    assert_same_pixels(crop_path, frame[800:832, 800:832], tolerance=5)


def test_empty_box_gives_one_pixel(tmp_path):
    path = save_with_pillow(tmp_path / "a.png", RGB)
    assert (load_pixels(format_crop_path(str(path), Box(1, 1, 0, 0)), 4) == RGB[-1, -1]).all()


def test_crop_digest_depends_on_content_and_box_only(tmp_path):
    first, second = (str(save_with_pillow(tmp_path / name, RGB)) for name in ("a.png", "b.png"))
    digest = compute_digest(format_crop_path(first, BOX))
    content = pickle.loads(pickle.dumps(read_file_bytes(format_crop_path(second, BOX))))
    assert compute_digest(content) == digest
    assert compute_digest(first) != digest
    assert compute_digest(format_crop_path(first, BOX._replace(top=0))) != digest


@pytest.mark.parametrize(("max_side", "expected_size"), [(32, (32, 24)), (500, (64, 48))])
def test_preview_keeps_aspect_ratio_and_never_enlarges(max_side, expected_size):
    preview = Image.open(io.BytesIO(encode_jpeg_preview(RGB * np.uint16(16), max_side)))
    assert (preview.format, preview.size) == ("JPEG", expected_size)
    assert_same_pixels(preview, RGB, tolerance=3)


def test_preview_of_unreadable_image_raises():
    with pytest.raises(ShiftgraphError, match="Not an image"):
        encode_jpeg_preview(b"<html>", 32)
