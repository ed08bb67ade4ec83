"""Synthetic images on which a faster form of a network is compared with the exact one."""

import numpy as np

from shiftgraph.imaging.decoding import convert_image


def create_probe_images(image_size: int, image_count: int) -> np.ndarray:
    """Return uint8 (image_count, image_size, image_size, 3): a flat colour, then finer noise.

    Image i is a random grid of i + 1 colours a side, enlarged. Smooth images show rounding most.
    """
    rng = np.random.default_rng(0)
    grids = (rng.integers(0, 256, (side, side, 3), np.uint8) for side in range(1, image_count + 1))
    return np.stack([convert_image(grid, image_size) for grid in grids])
