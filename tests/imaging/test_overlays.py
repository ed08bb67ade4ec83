import numpy as np

from shiftgraph.imaging.overlays import draw_overlay

GREY = np.full((40, 80, 3), 128, np.uint8)


def test_overlay_is_transparent_far_below_the_threshold():
    np.testing.assert_array_equal(draw_overlay(GREY, np.array([[0.0, 0.7]])), GREY)


def test_overlay_stretches_the_heatmap_over_the_whole_image():
    heatmap = np.zeros((4, 4))
    heatmap[0, 3] = 2
    rows, columns = np.nonzero((draw_overlay(GREY, heatmap) != GREY).any(axis=2))
    assert (rows.min(), columns.max()) == (0, 79)
    assert rows.max() < 15
    assert columns.min() > 50
