"""The output of `inspect`, for a data set, a model or a .site file."""

import pandas as pd

from shiftgraph.cli.messages import translate_message
from shiftgraph.cli.text.layout import (
    EMPTY_CELL,
    MAX_GRID_COLUMNS,
    format_grid,
    format_section,
    join_paragraphs,
)
from shiftgraph.cli.text.models import MAX_LISTED_NAMES, describe_model, describe_site_file
from shiftgraph.data.inspection import DataSummary
from shiftgraph.methods.registry import get_method_name
from shiftgraph.model.inspection import ModelInspection
from shiftgraph.model.site_statistics import SiteStatistics
from shiftgraph.utils.formatting import format_count, format_list

_MAX_LISTED_MISSING_CLASSES = 40


def describe_inspection(inspection: DataSummary | ModelInspection | SiteStatistics) -> str:
    if isinstance(inspection, DataSummary):
        return _describe_data(inspection)
    if isinstance(inspection, ModelInspection):
        return _describe_model_contents(inspection)
    return describe_site_file(inspection)


def _describe_data(summary: DataSummary) -> str:
    missing_lines = []
    if len(summary.counts.columns) <= MAX_GRID_COLUMNS:
        missing_lines = [
            f"{domain}: {format_list(class_names, _MAX_LISTED_MISSING_CLASSES)}"
            for domain, class_names in summary.missing.items()
            if class_names
        ]
    unreadable_lines = [f"{row.path}: {row.error}" for row in summary.unreadable.itertuples()]
    duplicate_lines = [" = ".join(map(str, copies["path"])) for copies in summary.duplicates]
    return join_paragraphs(
        _format_counts(summary.counts),
        format_section("Missing (no labelled image)", missing_lines),
        format_section(f"Unreadable ({len(unreadable_lines):,})", unreadable_lines),
        format_section(
            f"Duplicates across sites or labels ({len(duplicate_lines):,})", duplicate_lines
        ),
        format_section("Warnings", list(map(translate_message, summary.worries))),
    )


def _describe_model_contents(inspection: ModelInspection) -> str:
    model = inspection.model
    embedding_count = sum(inspection.embeddings.values())
    privacy_lines = [
        f"It holds the embeddings of {format_count(embedding_count, 'image')} and hashes of "
        f"{inspection.hashed:,}, and no image, file name or group name."
    ]
    if embedding_count:
        privacy_lines.append(
            "An embedding can show roughly what its image looks like: protect it like the image."
        )
    if inspection.shared:
        shared_domains = format_list(inspection.shared, MAX_LISTED_NAMES)
        privacy_lines.append(f"From .site files, as statistics only: {shared_domains}.")
    lacks_encoder = model.encoder is None and model.encoder_id.fingerprint
    encoder_note = ", not included" if lacks_encoder else ""
    method_name = get_method_name(model.method)
    return join_paragraphs(
        f"Model {model.version}: {method_name} on {model.encoder_id}{encoder_note}.",
        f"It has {describe_model(model)}",
        f"Training images:\n{_format_counts(inspection.counts)}",
        "\n".join(privacy_lines),
    )


def _format_counts(counts: pd.DataFrame) -> str:
    return format_grid(counts.map(lambda count: f"{count:,}" if count else EMPTY_CELL))
