import numpy as np
import pytest

from shiftgraph.imaging.bit_depth import convert_to_uint8

from .image_files import GREY, RGB, assert_same_pixels

GREY_16_BIT = GREY * np.uint16(4) + np.uint16(3000)


def compute_largest_step(images):
    """Return the largest change of any pixel between consecutive `images`, after conversion."""
    return np.abs(np.diff([convert_to_uint8(image).astype(int) for image in images], axis=0)).max()


def test_pixels_change_little_as_maximum_passes_255():
    dim = 190 + (GREY // 4).astype(np.uint16)  # From 190 to 253.
    assert compute_largest_step([dim, dim + 4]) <= 4


@pytest.mark.parametrize(
    "images",
    [
        [GREY.astype(np.uint16) + offset for offset in range(400)],
        [GREY.astype(np.int16) // 2 - offset for offset in range(40)],
        [GREY / 510 + offset for offset in np.arange(0, 2, 1 / 255)],
    ],
    ids=["above 255", "below 0", "above 1.0"],
)
def test_pixels_are_continuous_in_brightness_offset(images):
    assert compute_largest_step(images) <= 12


def test_nominal_range_keeps_absolute_brightness():
    dark = GREY // 3
    for values in (dark.astype(np.uint16), dark.astype(float), dark / 255):
        np.testing.assert_array_equal(convert_to_uint8(values), dark)


@pytest.mark.parametrize("defect_value", [0, 65535])
@pytest.mark.parametrize("region", [np.s_[0, 0], np.s_[9:11, 9:11], np.s_[:, 30], np.s_[::9, 5::9]])
def test_defective_pixels_do_not_change_other_pixels(defect_value, region):
    values, is_intact = GREY_16_BIT.copy(), np.ones(GREY.shape, bool)
    values[region], is_intact[region] = defect_value, False
    assert np.abs(convert_to_uint8(values).astype(int) - GREY)[is_intact].max() <= 1


def test_hot_pixel_is_ignored_in_one_channel_and_among_floats():
    colour, fractions = RGB * np.uint16(16), GREY / 510
    colour[5, 5, 1] = fractions[5, 5] = 65535
    assert_same_pixels(colour, RGB, tolerance=0.5)
    assert_same_pixels(fractions, GREY // 2, tolerance=1)


def test_small_bright_objects_and_noise_keep_their_range():
    rng = np.random.default_rng(0)
    bright_object, dots = GREY_16_BIT.copy(), np.full((40, 40), 300)
    bright_object[9:12, 9:12], dots[3, 3], dots[9, 9] = 60000, 9000, 5000
    for values in (bright_object, dots, rng.normal(5000, 100, (90, 90)), rng.random((9, 9)) * 900):
        expected = (values - values.min()) / np.ptp(values) * 255
        assert np.abs(convert_to_uint8(values) - expected).max() < 0.51
