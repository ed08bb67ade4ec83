"""The stages that each image passes through on any device: look up, decode, encode.

A file is read once. Its bytes give its digest and, on a cache miss, its pixels.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shiftgraph.encoding.cache import EmbeddingCache
from shiftgraph.imaging.decoding import Resize, resize_bicubic
from shiftgraph.imaging.loading import ImageSource, compute_digest, load_pixels, read_file_bytes
from shiftgraph.utils.parallel import map_in_threads

# Limits on the files that are held in memory for one cache query.
_MAX_FILES_PER_LOOKUP = 256
_MAX_BYTES_PER_LOOKUP = 2**25


@dataclass
class WorkItem:
    """One image's progress. An exact duplicate of an earlier file has only its digest."""

    digest: str | None = None  # the file's SHA-256; None for pixels in memory
    source: ImageSource | None = None  # set while the image still has to be decoded
    is_decoded: bool = False  # it has a row in its batch's pixels, and then a new embedding
    embedding: np.ndarray | None = None
    error: str | None = None  # why the image cannot be read


def look_up_images(
    images: Iterable[ImageSource], cache: EmbeddingCache | None, reader_count: int = 1
) -> Iterator[WorkItem]:
    """Yield an item for each image, in order. Only those that need encoding keep a source."""
    seen_digests: set[str] = set()
    for items in _batch_for_lookup(map_in_threads(_read_image, images, reader_count)):
        cached = cache.get(item.digest for item in items if item.digest) if cache else {}
        for item in items:
            if item.digest:
                if item.digest in cached or item.digest in seen_digests:
                    item.source, item.embedding = None, cached.get(item.digest)
                seen_digests.add(item.digest)
            yield item


def decode_items(
    items: list[WorkItem], image_size: int, resize: Resize = resize_bicubic
) -> np.ndarray:
    """Decode the items that have a source, setting either `is_decoded` or `error` on each.

    Returns:
        uint8 of shape (n_decoded, image_size, image_size, 3).
    """
    pending = [(item, item.source) for item in items if item.source is not None]
    pixels = np.empty((len(pending), image_size, image_size, 3), np.uint8)
    decoded_count = 0
    for item, source in pending:
        item.source = None
        pixels_or_error = load_pixels(source, image_size, resize)
        if isinstance(pixels_or_error, str):
            item.error = pixels_or_error
        else:
            pixels[decoded_count] = pixels_or_error
            item.is_decoded = True
            decoded_count += 1
    return pixels[:decoded_count]


def encode_items(
    items: list[WorkItem], pixels: np.ndarray, encode: Callable[[np.ndarray], np.ndarray]
) -> list[WorkItem]:
    """Set the embedding of each decoded item from its row of `pixels`, and return `items`."""
    if decoded_items := [item for item in items if item.is_decoded]:
        for item, embedding in zip(decoded_items, encode(pixels), strict=True):
            item.embedding = embedding
    return items


def _read_image(image: ImageSource) -> WorkItem:
    source_or_error = read_file_bytes(image) if isinstance(image, str) else image
    if isinstance(source_or_error, str):
        return WorkItem(error=source_or_error)
    return WorkItem(compute_digest(source_or_error), source_or_error)


def _batch_for_lookup(items: Iterable[WorkItem]) -> Iterator[list[WorkItem]]:
    batch, byte_count = [], 0
    for item in items:
        batch.append(item)
        if isinstance(item.source, bytes):
            byte_count += len(item.source)
        if len(batch) == _MAX_FILES_PER_LOOKUP or byte_count >= _MAX_BYTES_PER_LOOKUP:
            yield batch
            batch, byte_count = [], 0
    yield batch
