"""Which regions of an image account for its whole-image prediction, in arbitrary units."""

from collections.abc import Callable

import numpy as np

from shiftgraph.encoding.encoder import Encoder
from shiftgraph.utils.array_math import normalise_l2

_NEIGHBOUR_COUNT = 5
_OCCLUSION_GRID_SIDE = 6


def attribute_to_patches(
    encoder: Encoder, pixels: np.ndarray, exemplars: np.ndarray, is_in_class: np.ndarray | None
) -> np.ndarray:
    """Return a class activation map (Zhou et al., CVPR 2016) from one forward pass of DINOv2.

    Each final patch token is projected on a direction between class tokens. The method's own
    weights are not used: whitening amplifies directions in which patch tokens are only noise.

    Args:
        encoder: A DINOv2 encoder.
        pixels: Its input, uint8 of shape (image_size, image_size, 3).
        exemplars: Embeddings of labelled samples, shape (n_exemplars, n_features).
        is_in_class: The direction leads from the other exemplars to the nearest of these. If None,
            it leads from the nearest exemplars to the image, and so shows what is unusual.
    """
    embedding, _, final_patches = encoder.encode_patches(pixels)
    token_size = final_patches.shape[-1]
    query, references = (
        normalise_l2(embedding[:token_size]),
        normalise_l2(exemplars[:, :token_size]),
    )

    def average_nearest(candidates: np.ndarray) -> np.ndarray:
        return candidates[np.argsort(-candidates @ query)[:_NEIGHBOUR_COUNT]].mean(axis=0)

    if is_in_class is None:
        direction = query - average_nearest(references)
    else:
        direction = average_nearest(references[is_in_class]) - references[~is_in_class].mean(axis=0)
    return normalise_l2(final_patches) @ direction


def attribute_by_occlusion(
    encoder: Encoder, pixels: np.ndarray, score: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the fall of `score`, a function of embeddings, when each cell of a grid is hidden.

    A cell is filled with the image's median colour (Zeiler and Fergus, ECCV 2014). This works with
    any encoder and method, and takes a forward pass for each cell.
    """
    side = _OCCLUSION_GRID_SIDE
    cell_positions = np.arange(len(pixels)) * side // len(pixels)
    cell_indices = cell_positions[:, None] * side + cell_positions
    is_occluded = cell_indices == np.arange(-1, side**2)[:, None, None]  # the first has no cell
    fill_colour = np.median(pixels, axis=(0, 1)).astype(np.uint8)
    scores = score(encoder.encode(np.where(is_occluded[..., None], fill_colour, pixels)))
    return (scores[0] - scores[1:]).reshape(side, side)
