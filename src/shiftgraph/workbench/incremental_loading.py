"""Embeds the data set in small batches, so that the page is usable within seconds of a start."""

import time
from collections.abc import Callable, Collection
from threading import Event

import numpy as np
import pandas as pd

from shiftgraph.data.groups import compute_group_indices
from shiftgraph.workbench.label_store import LabelStore

_FIRST_BATCH_SIZE = 32
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 1024
_MAX_BATCH_GROWTH = 2
_TARGET_BATCH_SECONDS = 1.5
_PRIORITY_LABEL_COUNT = 256  # Initial labels that are embedded first: enough for a first model.


def restore_labels(store: LabelStore, stop_event: Event) -> None:
    """Match the saved labels to files. Only files with a record's path or size are hashed."""
    dataset = store.dataset

    def identify_matches(get_value: Callable[[int], object], values: Collection[object]) -> None:
        for index in range(len(dataset) if values else 0):
            if stop_event.is_set():
                return
            if store.state.arrays.content_keys[index] is None and get_value(index) in values:
                store.identify_images([index])

    paths = {record.path for record in store.find_orphaned_records()}
    identify_matches(dataset.paths.__getitem__, paths)
    file_sizes = {record.file_size for record in store.find_orphaned_records()}
    identify_matches(dataset.read_file_size, file_sizes)


def embed_dataset(
    store: LabelStore,
    stop_event: Event,
    on_batch: Callable[[], object] = lambda: None,
    keep_groups_together: bool = False,
) -> None:
    """Embed every image in random order, so that the embedded part is a representative sample.

    Args:
        store: Its data set is embedded. The images that the user has labelled go first.
        stop_event: Ends the loop after the current batch.
        on_batch: Called after each batch.
        keep_groups_together: Shuffle whole groups, so that each can be reviewed early.
    """
    dataset = store.dataset
    queue = np.random.default_rng(0).permutation(len(dataset))
    if keep_groups_together:
        queue = queue[np.argsort(compute_group_indices(dataset.groups[queue]), kind="stable")]
    priority_indices = queue[pd.notna(dataset.initial_labels[queue])][:_PRIORITY_LABEL_COUNT]
    queue = pd.unique(np.concatenate([priority_indices, queue]))

    batch_size = _FIRST_BATCH_SIZE
    while not stop_event.is_set() and not dataset.is_processed.all():
        start_time = time.monotonic()
        queue = queue[~dataset.is_processed[queue]]
        next_indices = np.concatenate([store.find_images_awaiting_embedding(), queue[:batch_size]])
        batch_indices = pd.unique(next_indices)[:batch_size]
        content_keys = dataset.embed_images(batch_indices)
        with store.lock:
            store.state.set_content_keys(batch_indices.tolist(), content_keys)
            dataset.mark_processed(batch_indices)
        on_batch()
        batch_size = _adjust_batch_size(batch_size, time.monotonic() - start_time)


def _adjust_batch_size(batch_size: int, elapsed_seconds: float) -> int:
    """Return the size at which a batch should take `_TARGET_BATCH_SECONDS`."""
    min_seconds = _TARGET_BATCH_SECONDS / _MAX_BATCH_GROWTH
    scale = _TARGET_BATCH_SECONDS / max(elapsed_seconds, min_seconds)
    return int(np.clip(batch_size * scale, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE))
