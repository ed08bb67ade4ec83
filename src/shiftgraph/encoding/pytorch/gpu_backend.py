"""Encoding on a GPU: every CPU core decodes images while the network runs on large batches.

JPEGs are decoded by Pillow, as on a CPU. Another decoder rounds differently, which alone can move
an embedding far: see docs/gpu.md.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from math import ceil
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch

from shiftgraph.encoding.cache import EmbeddingCache
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch.resizing import select_resize_function
from shiftgraph.encoding.work_items import WorkItem, decode_items, encode_items, look_up_images
from shiftgraph.imaging.loading import ImageSource, choose_reader_count
from shiftgraph.utils import parallel
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import is_url
from shiftgraph.utils.torch_devices import translate_gpu_errors
from shiftgraph.utils.torch_threads import map_with_thread_limit

_PIXELS_PER_BATCH = 256 * 224**2
_MIN_CHUNKS_PER_BATCH = 8  # a chunk is what one worker decodes at a time
_MIN_CHUNKS_PER_WORKER = 16  # so that the workers finish at about the same time
_MIN_IMAGES_FOR_PROCESSES = 1000  # fewer are decoded before processes would have started


class _DecodedItems(NamedTuple):
    items: list[WorkItem]
    pixels: np.ndarray  # one row for each item that `is_decoded`


def embed_batches(
    images: list[ImageSource], encoder: Encoder, cache: EmbeddingCache | None
) -> Generator[list[WorkItem]]:
    """Yield a finished item for each of `images`, in order and in batches."""
    image_size = encoder.config.image_size
    batch_size = ceil(_PIXELS_PER_BATCH / image_size**2)
    max_chunk_size = ceil(batch_size / _MIN_CHUNKS_PER_BATCH)
    pin_memory = encoder.device.startswith("cuda")
    network_lock = Lock()

    def prepare_encoder(batch: _DecodedItems) -> _DecodedItems:
        if len(batch.pixels):
            encoder.prepare()  # in the caller's thread, because each thread has its own current GPU
        return batch

    def encode_batch(batch: _DecodedItems) -> list[WorkItem]:
        with network_lock:
            return encode_items(batch.items, batch.pixels, encoder.encode)

    # The network runs in other threads, so that this one can collate batches and write the cache.
    thread_count = 2 if len(images) > batch_size else 1
    with closing(_decode_chunks(images, image_size, cache, max_chunk_size)) as chunks:
        batches = map(prepare_encoder, _collate(chunks, min(batch_size, len(images)), pin_memory))
        with closing(parallel.map_in_threads(encode_batch, batches, thread_count)) as results:
            yield from results


def _decode_chunks(
    images: list[ImageSource], image_size: int, cache: EmbeddingCache | None, max_chunk_size: int
) -> Generator[tuple[list[WorkItem], np.ndarray]]:
    """Yield items and their pixels, which are valid only until the next chunk is requested."""
    worker_count = min(parallel.count_cpu_cores(), len(images))
    chunk_size = min(max_chunk_size, ceil(len(images) / (worker_count * _MIN_CHUNKS_PER_WORKER)))
    chunk_starts = range(0, len(images), chunk_size)
    resize = select_resize_function()

    def decode_chunk(start: int) -> tuple[list[WorkItem], np.ndarray]:
        items = list(look_up_images(images[start : start + chunk_size], cache))
        return items, decode_items(items, image_size, resize)

    if _should_use_processes(images):
        logger.info("Reading the images in %d processes.", worker_count)
        chunk_bytes = chunk_size * image_size**2 * 3
        yield from parallel.map_in_processes(decode_chunk, chunk_starts, worker_count, chunk_bytes)
    else:
        thread_count = choose_reader_count(images, worker_count)
        yield from map_with_thread_limit(decode_chunk, chunk_starts, thread_count)


def _should_use_processes(images: list[ImageSource]) -> bool:
    """Return whether to decode in forked processes, which the GIL does not limit."""
    if len(images) < _MIN_IMAGES_FOR_PROCESSES:
        return False
    # An open connection or file object cannot be shared between processes.
    are_local = all(isinstance(image, str | bytes) and not is_url(image) for image in images)
    fallback_reason = (
        parallel.get_fork_unavailable_reason() if are_local else "they are not all local files"
    )
    if fallback_reason:
        logger.info(
            "Reading the images in threads, which is slower than processes: %s.", fallback_reason
        )
    return not fallback_reason


def _collate(
    chunks: Iterable[tuple[list[WorkItem], np.ndarray]], batch_size: int, pin_memory: bool
) -> Iterator[_DecodedItems]:
    """Join consecutive chunks into batches of at most `batch_size` items."""
    items: list[WorkItem] = []
    buffer, row_count = np.empty(0), 0
    for chunk_items, chunk_pixels in chunks:
        if len(items) + len(chunk_items) > batch_size:
            yield _DecodedItems(items, buffer[:row_count])
            items, row_count = [], 0
        items += chunk_items
        if len(chunk_pixels):
            if row_count == 0:
                buffer = _allocate_pixels((batch_size, *chunk_pixels.shape[1:]), pin_memory)
            buffer[row_count : row_count + len(chunk_pixels)] = chunk_pixels
            row_count += len(chunk_pixels)
    yield _DecodedItems(items, buffer[:row_count])


@translate_gpu_errors()
def _allocate_pixels(shape: tuple[int, ...], pin_memory: bool) -> np.ndarray:
    return torch.empty(shape, dtype=torch.uint8, pin_memory=pin_memory).numpy()
