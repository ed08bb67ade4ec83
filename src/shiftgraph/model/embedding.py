"""`embed`, the choice of an encoder for some data, and the handling of unreadable images."""

import os
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_columns, to_object_series
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import (
    CUSTOM_FEATURES,
    EncoderId,
    add_encoder_column,
    get_encoder_id,
    stack_embeddings,
    validate_same_encoder,
    write_embeddings,
)
from shiftgraph.data.formats.files import PARQUET_SUFFIXES
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import DEFAULT_DOMAIN
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.defaults import DEFAULT_ENCODER
from shiftgraph.encoding.config import TEXTURE_SUFFIX
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pipeline import embed_images, embed_table
from shiftgraph.encoding.ray_backend import embed_on_ray
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.decoding import FILE_NOT_FOUND_MESSAGE
from shiftgraph.utils.atomic_write import validate_output_file
from shiftgraph.utils.devices import resolve_device
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.input_guard import protect_inputs
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import to_absolute_path

EncoderLike = str | os.PathLike[str] | Encoder | None

# The only encoders that a file from someone else may cause to be downloaded: one repository.
_DEFAULT_ENCODER_NAMES = (DEFAULT_ENCODER, DEFAULT_ENCODER.removesuffix(TEXTURE_SUFFIX))
_MAX_LISTED_UNREADABLE = 20
_MAX_LISTED_DUPLICATES = 5


def embed(
    data: Data,
    *,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    output: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> pd.DataFrame:
    """Encode some images once, to use the result as data in their place.

    Args:
        output: A Parquet file to write the result to as well.
        ray: The address of a Ray cluster to encode on, or "local".
        data, encoder, image_size, domain, folders, device, options: As in `fit`.

    Returns:
        A row for each readable image: `path`, `domain`, `label`, `group`, `embedding`, `digest`
        (the file's SHA-256) and `embedded_by`, which names the encoder so that the rows of two
        encoders are never mixed. With a detector's output, `no_detection` marks the empty frames.

    Raises:
        ShiftgraphError: The data cannot be read, or `output` cannot be written.
    """
    if output is not None:
        if Path(output).suffix.lower() not in PARQUET_SUFFIXES:
            raise ShiftgraphError(f"Embeddings are written as Parquet. End {output} in .parquet.")
        validate_output_file(output)
    with protect_inputs(output):
        table = load_training_samples(data, domain=domain, folders=folders, **options)
    samples, _ = embed_training_samples(table, encoder, image_size, device, ray)
    embeddings_table = _build_embeddings_table(samples)
    if output is not None:
        write_embeddings(embeddings_table, output)
    return embeddings_table


def embed_training_samples(
    table: pd.DataFrame,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> tuple[EmbeddedSamples, Encoder | None]:
    """Return the readable rows of a sample table, and the encoder of their embeddings."""
    resolved_encoder = resolve_table_encoder(table, encoder, image_size, device)
    samples = embed_samples(table, resolved_encoder, get_encoder_id(table), ray)
    return drop_unreadable(samples), resolved_encoder


def resolve_table_encoder(
    table: pd.DataFrame, encoder: EncoderLike, image_size: int | None, device: str | None = None
) -> Encoder | None:
    """Call `resolve_encoder` for a sample table, which may already hold embeddings."""
    encoder_id = get_encoder_id(table) if table["embedding"].notna().any() else None
    return resolve_encoder(encoder_id, encoder, image_size, device)


def resolve_encoder(
    encoder_id: EncoderId | None, encoder: EncoderLike, image_size: int | None, device: str | None
) -> Encoder | None:
    """Return the user's encoder, or else the one that made the embeddings, or else the default.

    An encoder that only the data names is never downloaded, unless it is the default.

    Args:
        encoder_id: The encoder of the embeddings in the data, or None if it has none.
        encoder, image_size, device: The user's choices, if any.

    Returns:
        None if the data holds embeddings whose encoder is unknown or is not on this machine.
    """
    if device is not None:
        resolve_device(device)  # an invalid name is rejected even if nothing needs encoding
    if isinstance(encoder, Encoder):
        return encoder.to_device(device)
    if encoder_id == CUSTOM_FEATURES and encoder is None:
        return None
    if encoder_id is None or encoder_id == CUSTOM_FEATURES:
        return Encoder.from_pretrained(encoder, image_size, device)
    load_encoder = partial(
        Encoder.from_pretrained,
        encoder or encoder_id.name,
        image_size or encoder_id.image_size,
        device,
        exact_size=image_size in (None, encoder_id.image_size),
        allow_download=bool(encoder) or encoder_id.name in _DEFAULT_ENCODER_NAMES,
    )
    if encoder is not None or image_size is not None:
        return load_encoder()
    try:
        original_encoder = load_encoder()
        validate_same_encoder(encoder_id, original_encoder.encoder_id)
    except ShiftgraphError as error:
        logger.warning(
            "The encoder of these embeddings, %s, is unavailable, so images cannot be encoded. %s",
            encoder_id,
            error,
        )
        return None
    return original_encoder


def embed_samples(
    table: pd.DataFrame, encoder: Encoder | None, encoder_id: EncoderId, ray: str | None = None
) -> EmbeddedSamples:
    """Return every row of a sample table, each with an embedding or else an `error`.

    Args:
        table: The sample table.
        encoder: Encodes the rows without an embedding. If None, every row must have one.
        encoder_id: If `encoder` is None, the encoder that the embeddings must come from.
        ray: The address of a Ray cluster to encode on.
    """
    if encoder is not None:
        embed_function = partial(embed_on_ray, address=ray) if ray else embed_images
        return embed_table(table, encoder, embed_function)
    table_id = get_encoder_id(table)
    validate_same_encoder(table_id, encoder_id)
    encoder_id = encoder_id.with_precisions(table_id.precisions)
    if missing_count := int(table["embedding"].isna().sum()):
        raise ShiftgraphError(
            f"{format_count(missing_count, 'row')} lack an embedding, and no encoder is known that "
            "matches the features in use. Give a table with an embedding in every row, or fit with "
            "`encoder=` to name the one that made them."
        )
    columns = to_columns(table)
    embeddings = stack_embeddings(columns["embedding"], table.index)
    return EmbeddedSamples.from_columns(columns, embeddings, encoder_id)


def drop_unreadable(samples: EmbeddedSamples) -> EmbeddedSamples:
    """Return the readable samples, and warn of the others.

    Raises:
        ShiftgraphError: A class or a site has no readable image.
    """
    readable, unreadable = samples[samples.readable], samples[~samples.readable]
    if len(unreadable):
        _validate_names_remain("class", readable.label, unreadable.label, unreadable)
        _validate_names_remain("site", readable.domain, unreadable.domain, unreadable)
    warn_unreadable(samples)
    _warn_conflicting_duplicates(readable.to_frame())
    return readable


def warn_unreadable(samples: EmbeddedSamples) -> None:
    """Log the first unreadable images with their errors, if there are any."""
    unreadable = samples[~samples.readable]
    if not len(unreadable):
        return
    listed = unreadable[:_MAX_LISTED_UNREADABLE]
    lines = [f"  {path}: {error}" for path, error in zip(listed.path, listed.error, strict=True)]
    if unlisted_count := len(unreadable) - len(listed):
        lines.append(f"  and {unlisted_count:,} more; `shiftgraph inspect` lists all")
    image_count = format_count(len(unreadable), "unreadable image")
    logger.warning("Skipped %s:\n%s", image_count, "\n".join(lines))


def _build_embeddings_table(samples: EmbeddedSamples) -> pd.DataFrame:
    table = samples.to_frame()[["path", "domain", "label", "group", "digest"]]
    table["path"] = to_object_series(path and to_absolute_path(path) for path in samples.path)
    # As with the images themselves, a domain that was not given is left for a model to infer.
    table["domain"] = to_object_series(
        None if name == DEFAULT_DOMAIN else name for name in samples.domain
    )
    table.insert(4, "embedding", to_object_series(samples.x))
    if any(samples.no_detection):
        table["no_detection"] = pd.notna(samples.no_detection)
    return add_encoder_column(table, samples.encoder_id)


def _validate_names_remain(
    category: str,
    readable_names: np.ndarray,
    unreadable_names: np.ndarray,
    unreadable: EmbeddedSamples,
) -> None:
    """Raise if a class or site name occurs only among the unreadable samples."""
    lost_names = sorted(set(unreadable_names) - {None, *readable_names})
    if not lost_names:
        return
    examples = unreadable[unreadable_names == lost_names[0]]
    path, error = examples.path[0] or "an image in memory", examples.error[0]
    message = (
        f"No image of the {category} {format_list(lost_names)} could be read. "
        f"For example {path}: {error}."
    )
    if error == FILE_NOT_FOUND_MESSAGE:
        message += " If a table's images are elsewhere, give their directory as `images=`."
    raise ShiftgraphError(message)


def _warn_conflicting_duplicates(table: pd.DataFrame) -> None:
    """Warn of identical files with different labels, as CVAT's class directories can hold."""
    labelled = table[["digest", "label", "path"]].dropna().drop_duplicates(["digest", "label"])
    conflicts = labelled[labelled["digest"].duplicated(keep=False)].groupby("digest", sort=False)
    if conflicts.ngroups:
        logger.warning(
            "Several labels are given to %s, and all are used: %s. Keep one copy of each.",
            format_count(conflicts.ngroups, "image"),
            format_list(
                (" = ".join(paths) for _, paths in conflicts["path"]), _MAX_LISTED_DUPLICATES
            ),
        )
