"""Images -> patch tokens, through a cache of bounded size."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from typing import TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.encoding.cache import EmbeddingCache
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.imaging.loading import compute_digest, load_pixels, read_file_bytes
from shiftgraph.patches.settings import PatchSettings
from shiftgraph.utils.parallel import get_compute_thread_count, map_in_threads
from shiftgraph.utils.progress import track_progress

Result = TypeVar("Result")

TOKEN_DTYPE = np.dtype("<f2")
MAX_CACHE_BYTES = 500 * 10**6


def find_samples_with_images(samples: EmbeddedSamples) -> np.ndarray:
    """Return the mask of the samples whose embedding came from an image that can be read again."""
    has_source = pd.notna(samples.path) | pd.notna(samples.image)
    return has_source & samples.readable & pd.isna(samples.is_precomputed)


def compute_tokens(encoder: Encoder, pixels: np.ndarray, settings: PatchSettings) -> np.ndarray:
    """Return the tokens of `pixels`, float16 of shape (grid_height, grid_width, n_features).

    They are averaged with those of the image turned by 180 degrees, which reduces the noise that
    depends on a patch's position. The image's mean token is subtracted, which removes most of the
    effect of exposure.
    """
    upright = encoder.encode_tokens(pixels, settings.block_count)
    rotated = encoder.encode_tokens(np.ascontiguousarray(pixels[::-1, ::-1]), settings.block_count)
    tokens = (upright + rotated[::-1, ::-1]) / 2
    return (tokens - tokens.mean(axis=(0, 1))).astype(TOKEN_DTYPE)


def map_tokens(
    function: Callable[[int, np.ndarray], Result],
    samples: EmbeddedSamples,
    indices: np.ndarray,
    encoder: Encoder,
    settings: PatchSettings,
) -> Iterator[Result | str]:
    """Yield `function(index, tokens)` for each of `indices` into `samples`, computed in threads.

    The tokens are those of `compute_tokens`, in float32. Those of files are cached, and those of
    decoded pixels never are. An image that can no longer be read yields its error message.
    """
    description = f"{encoder.encoder_id.fingerprint} {settings.patch_count} {settings.block_count}"
    fingerprint = hashlib.sha256(description.encode()).hexdigest()
    cache = EmbeddingCache(fingerprint, encoder.allows_int8, TOKEN_DTYPE, MAX_CACHE_BYTES)

    def process_sample(index: int) -> Result | str:
        image = samples.image[index]
        source = read_file_bytes(samples.path[index]) if image is None else image
        if isinstance(source, str):
            return source
        digest = compute_digest(source)
        if digest and (entry := cache.get([digest]).get(digest)) is not None:
            tokens = entry[2:].reshape(int(entry[0]), int(entry[1]), -1)
        else:
            pixels = load_pixels(source, encoder.config.image_size, settings.resize_to_grid)
            if isinstance(pixels, str):
                return pixels
            tokens = compute_tokens(encoder, pixels, settings)
            if digest:  # an entry starts with the grid's shape
                cache.put({digest: np.concatenate([tokens.shape[:2], tokens.ravel()])})
        return function(index, tokens.astype(np.float32))

    worker_count = max(min(get_compute_thread_count(), len(indices)), 1)
    with (
        threadpool_limits(1, "blas") if worker_count > 1 else nullcontext(),
        closing(map_in_threads(process_sample, indices, worker_count)) as results,
    ):
        yield from track_progress(results, len(indices), "Inspecting patches", "images")
