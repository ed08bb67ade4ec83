"""Images -> embeddings: from the cache where possible, and otherwise by encoding."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_columns, to_object_array
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import (
    FLOAT_PRECISION,
    INT8_PRECISION,
    get_encoder_id,
    stack_embeddings,
    validate_same_encoder,
)
from shiftgraph.encoding import cpu_backend
from shiftgraph.encoding.cache import EmbeddingCache
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.work_items import WorkItem
from shiftgraph.imaging.loading import ImageSource, get_image_sources
from shiftgraph.utils.device_types import CPU
from shiftgraph.utils.progress import create_progress_bar

Backend = Callable[[list[ImageSource], Encoder, EmbeddingCache | None], Generator[list[WorkItem]]]


class EmbeddingResult(NamedTuple):
    """One image's result. Exactly one of `embedding` and `error` is set."""

    embedding: np.ndarray | None
    error: str | None  # why the image cannot be read
    digest: str | None  # the file's SHA-256


def embed_images(
    images: list[ImageSource], encoder: Encoder, use_cache: bool = True
) -> list[EmbeddingResult]:
    """Return a result for each image, in order. Exact duplicates share one result."""
    if not images:
        return []
    cache = EmbeddingCache(encoder.encoder_id.fingerprint, encoder.uses_int8)
    embed_batches = select_backend(encoder.device)
    results: list[EmbeddingResult] = []
    result_by_digest: dict[str, EmbeddingResult] = {}
    with (
        cache.open_buffered_writer() as write_to_cache,
        create_progress_bar(len(images), "Encoding", "images") as progress_bar,
        closing(embed_batches(images, encoder, cache if use_cache else None)) as batches,
    ):
        for batch in batches:
            for item in batch:
                result = EmbeddingResult(item.embedding, item.error, item.digest)
                if item.digest in result_by_digest:
                    result = result_by_digest[item.digest]
                elif item.digest:
                    result_by_digest[item.digest] = result
                    if use_cache and item.is_decoded and item.embedding is not None:
                        write_to_cache(item.digest, item.embedding)
                results.append(result)
            progress_bar.update(len(batch))
    return results


def select_backend(device: str) -> Backend:
    """Return the function that batches images for `device`."""
    if device == CPU:
        return cpu_backend.embed_batches
    from shiftgraph.encoding.pytorch import gpu_backend

    return gpu_backend.embed_batches


def embed_table(
    table: pd.DataFrame,
    encoder: Encoder,
    embed: Callable[[list[ImageSource], Encoder], list[EmbeddingResult]] = embed_images,
) -> EmbeddedSamples:
    """Return every row of a sample table, encoding with `embed` those that have no embedding.

    An unreadable image gets an `error` and an embedding of zeros.

    Raises:
        ShiftgraphError: The table holds embeddings from another encoder.
    """
    table_id = get_encoder_id(table)
    validate_same_encoder(table_id, encoder.encoder_id)
    encoder_id = encoder.encoder_id.with_precisions(table_id.precisions)
    columns = to_columns(table) | {"error": np.full(len(table), None)}
    embeddings = columns["embedding"]
    columns["is_precomputed"] = np.where(pd.notna(embeddings), True, np.array(None))
    if len(missing_indices := np.flatnonzero(pd.isna(embeddings))):
        encoder_id = encoder_id.merge_precisions([encoder.output_id])
        if embed is not embed_images and encoder.config.is_dinov2 and encoder.allows_int8:
            # A cluster's workers may have CPUs or GPUs.
            encoder_id = encoder_id.with_precisions(FLOAT_PRECISION | INT8_PRECISION)
        images = get_image_sources(columns)
        results = embed([images[index] for index in missing_indices], encoder)
        for index, result in zip(missing_indices, results, strict=True):
            embeddings[index], columns["error"][index], columns["digest"][index] = result
    is_unreadable = pd.notna(columns["error"])
    if is_unreadable.any():
        feature_count = 1 if is_unreadable.all() else np.size(embeddings[~is_unreadable][0])
        zeros = np.zeros((is_unreadable.sum(), feature_count), np.float32)
        embeddings[is_unreadable] = to_object_array(zeros)
    matrix = stack_embeddings(embeddings, table.index)
    return EmbeddedSamples.from_columns(columns, matrix, encoder_id)
