"""Loads any form of DATA as the sample table, whose columns `source_table.COLUMNS` lists."""

import logging
import os
from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from shiftgraph.data.column_inference import parse_column_roles
from shiftgraph.data.dataframes import Columns, build_object_frame, to_object_series
from shiftgraph.data.detections import apply_detections, label_empty_frames
from shiftgraph.data.duplicates import compute_file_ids, merge_duplicate_paths
from shiftgraph.data.embeddings import CUSTOM_FEATURES, set_encoder_id, validate_same_encoder
from shiftgraph.data.extra_columns import set_extra_columns
from shiftgraph.data.groups import group_augmented_copies, qualify_groups_by_domain
from shiftgraph.data.label_parsing import handle_invalid_labels
from shiftgraph.data.layout import parse_layout
from shiftgraph.data.names import (
    AUTO,
    DEFAULT_DOMAIN,
    UNKNOWN,
    Vocabulary,
    canonicalise_names,
    clean_name,
    merge_spelling_variants,
    validate_no_name_collisions,
)
from shiftgraph.data.options import Purpose, ReadContext, ReadOptions
from shiftgraph.data.source_table import COLUMNS, SourceTable
from shiftgraph.data.sources import Data, read_sources
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.imaging.crops import get_file_path
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.input_guard import register_inputs
from shiftgraph.utils.progress import logger


def load_samples(
    data: Data,
    *,
    folders: str | None = None,
    known: Vocabulary | None = None,
    purpose: Purpose = "learn",
    **options: Unpack[ReadOptions],
) -> pd.DataFrame:
    """Return the sample table of `data`: one row for each input, in input order.

    Args:
        data: Directories, tables, exports, DataFrames or images, or a list of them.
        folders: Whether the top directories are "classes" or "domains", where that is ambiguous.
            `layout` overrides it.
        known: A model's names. They resolve ambiguities, and set the spelling of matching names.
        purpose: What the samples are for.
        options: See `ReadOptions`.

    Raises:
        AmbiguousInputError: `data` has several plausible interpretations.
        ShiftgraphError: `data` or an option is invalid.
    """
    context = _build_context(folders, known, purpose, options)
    sources = read_sources(data, context)
    known_encoders = (source.encoder_id for source in sources if source.encoder_id.fingerprint)
    encoder_id = next(known_encoders, CUSTOM_FEATURES).merge_precisions(known_encoders)
    for source in sources:
        validate_same_encoder(source.encoder_id, encoder_id)

    columns, extra_frames = _concatenate(sources)
    register_inputs(get_file_path(path) for path in columns["path"] if path)
    group_augmented_copies(columns["path"], columns["group"])
    detections = [output for source in sources for output in source.detections]
    columns = apply_detections(columns, detections, options.get("detection_threshold"))
    for name in ("label", "domain"):
        columns[name] = merge_spelling_variants(columns[name])
    if known is not None:
        columns["label"] = canonicalise_names(columns["label"], known.classes)
        columns["domain"] = canonicalise_names(columns["domain"], known.domains)

    table = set_encoder_id(build_object_frame(columns), encoder_id)
    set_extra_columns(table, extra_frames)
    if logger.isEnabledFor(logging.INFO):
        descriptions = "; ".join(f"{source.name} as {source.description}" for source in sources)
        logger.info("Read %s: %s.", descriptions, _summarise(table, context, len(sources)))
    return table


def load_training_samples(
    data: Data,
    *,
    domain: str | None = None,
    folders: str | None = None,
    known: Vocabulary | None = None,
    purpose: Purpose = "learn",
    **options: Unpack[ReadOptions],
) -> pd.DataFrame:
    """Return the sample table with one row for each file, valid labels and a domain in every row.

    Rows without a domain get `domain`. Failing that, they get `DEFAULT_DOMAIN` if there is one
    source and no model, and otherwise the name of their source. The added boolean column
    `domain_inferred` marks these two fallbacks. The other arguments are those of `load_samples`.
    """
    if known is not None and domain is not None:
        known = replace(known, domain_is_given=True)
    table = load_samples(data, folders=folders, known=known, purpose=purpose, **options)
    table = label_empty_frames(validate_and_merge_samples(table, options))

    fallback_domain = clean_name(domain)
    table["domain_inferred"] = table["domain"].isna() & (fallback_domain is None)
    if fallback_domain is None and known is None and table["source"].nunique(dropna=False) == 1:
        fallback_domain = DEFAULT_DOMAIN
    table["domain"] = to_object_series(
        row_domain or fallback_domain or source or DEFAULT_DOMAIN
        for row_domain, source in zip(
            table["domain"].tolist(), table["source"].tolist(), strict=True
        )
    )
    domains = set(table["domain"].tolist())
    if AUTO in domains:
        raise ShiftgraphError(f"A site cannot be called '{AUTO}', which is reserved. Rename it.")
    validate_no_name_collisions("site", domains | (known.domains if known else set()))
    validate_no_name_collisions("class", table["label"].dropna().tolist())
    return qualify_groups_by_domain(table) if options.get("groups_per_site") else table


def validate_and_merge_samples(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return one row for each file of a sample table, with at most one valid label."""
    ignore_odd_labels = options.get("ignore_odd_labels", False)
    return merge_duplicate_paths(handle_invalid_labels(table, ignore_odd_labels), ignore_odd_labels)


def _build_context(
    folders: str | None, known: Vocabulary | None, purpose: Purpose, options: ReadOptions
) -> ReadContext:
    for name in options.keys() - ReadOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{name}'")
    if folders not in (None, "classes", "domains"):
        raise build_not_found_error("kind of folders", folders, ["classes", "domains"])
    layout, image_directory = options.get("layout"), options.get("images")
    return ReadContext(
        purpose=purpose,
        vocabulary=known or Vocabulary(),
        is_standalone=known is None,
        top_level=folders if layout is None else None,
        layout=None if layout is None else parse_layout(layout),
        columns=parse_column_roles(options.get("columns") or {}),
        image_directory=None if image_directory is None else os.path.expanduser(image_directory),
    )


def _concatenate(sources: list[SourceTable]) -> tuple[Columns, list[pd.DataFrame]]:
    """Return the joined columns and extra columns, with `source_row` counted across sources."""
    extra_frames, row_offset = [], 0
    for source in sources:
        if row_offset:
            source.columns["source_row"] += row_offset
        if (extra := source.extra_columns) is not None and len(extra.columns):
            extra_frames.append(extra.set_axis(extra.index + row_offset))
        row_offset += source.row_count
    if len(sources) == 1:
        return dict(sources[0].columns), extra_frames
    columns = {
        name: np.concatenate([source.columns[name] for source in sources]) for name in COLUMNS
    }
    return columns, extra_frames


def _summarise(table: pd.DataFrame, context: ReadContext, source_count: int) -> str:
    names = table[["domain", "label", "group"]]
    # Several tables, or one row for each annotator, may describe the same file.
    if context.requires_labels and (source_count > 1 or not table["path"].dropna().is_unique):
        file_ids = compute_file_ids(table)
        names = names.groupby(file_ids.fillna(-1 - table.index.to_series())).first()
    domain_count, group_count = names["domain"].nunique(), names["group"].nunique()
    phrases = [
        format_count(len(names), "row" if table["embedding"].notna().any() else "image"),
        format_count(domain_count, "site") if domain_count else "no site given",
    ]
    if context.requires_labels:
        phrases.append(format_count(len(set(names["label"].dropna()) - {UNKNOWN}), "class"))
        if group_count:
            phrases.append(format_count(group_count, "group"))
        phrases.append(f"{names['label'].isna().sum():,} unlabelled")
    if empty_count := table["no_detection"].notna().sum():
        phrases.append(f"{empty_count:,} without a detection")
    return ", ".join(phrases)
