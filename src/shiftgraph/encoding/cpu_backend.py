"""Batching on a CPU: each worker thread decodes a few images and then encodes them."""

from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from math import ceil

from shiftgraph.encoding.cache import EmbeddingCache
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.work_items import WorkItem, decode_items, encode_items, look_up_images
from shiftgraph.imaging.loading import ImageSource, choose_reader_count
from shiftgraph.utils.parallel import MAX_WORKERS, map_in_threads

_BATCH_SIZE = 4  # images to encode
_MAX_ITEMS_PER_BATCH = 256  # including cache hits, so that the progress bar advances


def embed_batches(
    images: list[ImageSource], encoder: Encoder, cache: EmbeddingCache | None
) -> Generator[list[WorkItem]]:
    """Yield finished items, in order. If the cache has every image, no runtime is loaded."""
    batches = _batch_items(look_up_images(images, cache, choose_reader_count(images, 1)))
    remaining_count = len(images)
    for batch in batches:
        if any(item.source is not None for item in batch):
            yield from _encode_batches(chain([batch], batches), remaining_count, encoder)
            return
        remaining_count -= len(batch)
        yield batch


def _encode_batches(
    batches: Iterable[list[WorkItem]], image_count: int, encoder: Encoder
) -> Generator[list[WorkItem]]:
    thread_count = encoder.prepare().max_thread_count
    worker_count = min(thread_count, ceil(image_count / _BATCH_SIZE), MAX_WORKERS)
    # A single worker is the caller's own thread, whose settings are left as they are.
    threads_per_worker = thread_count // worker_count if worker_count > 1 else None
    encode = partial(encoder.encode, thread_count=threads_per_worker)

    def process_batch(batch: list[WorkItem]) -> list[WorkItem]:
        return encode_items(batch, decode_items(batch, encoder.config.image_size), encode)

    return map_in_threads(process_batch, batches, worker_count)


def _batch_items(items: Iterable[WorkItem]) -> Iterator[list[WorkItem]]:
    batch, pending_count = [], 0
    for item in items:
        batch.append(item)
        pending_count += item.source is not None
        if pending_count == _BATCH_SIZE or len(batch) == _MAX_ITEMS_PER_BATCH:
            yield batch
            batch, pending_count = [], 0
    if batch:
        yield batch
