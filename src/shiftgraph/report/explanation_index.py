"""The output of the `explain` command: an overlay for each image, and a page that lists them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import get_image_sources
from shiftgraph.imaging.thumbnails import encode_jpeg_preview
from shiftgraph.model.embedding import embed_samples, warn_unreadable
from shiftgraph.model.explanation import Explanation, load_example_paths
from shiftgraph.model.model import Model
from shiftgraph.report import create_environment
from shiftgraph.report.explanations import create_neighbour_cards, describe_heatmap
from shiftgraph.report.image_cards import CardFactory, ImageCard
from shiftgraph.utils.atomic_write import (
    resolve_local_directory,
    validate_output_directory,
    write_atomically,
)
from shiftgraph.utils.file_names import sanitise_file_name

INDEX_NAME = "index.html"

_OVERLAY_SIZE = 768  # Pixels on the longer side.
_OVERLAY_NAME = re.compile(r"\d+-.*\.heatmap\.jpg", re.DOTALL)
_GENERATOR_TAG = b'<meta name="generator" content="shiftgraph explain">'


@dataclass(frozen=True)
class _IndexRow:
    explanation: Explanation
    name: str
    overlay_name: str | None
    heatmap_caption: str
    neighbour_cards: list[ImageCard]


def write_explanations(
    model: Model,
    data: Data,
    directory: str | os.PathLike[str],
    domain: str | None = None,
    examples: Data | None = None,
    folders: str | None = None,
    **options: Unpack[ReadOptions],
) -> Path:
    """Write the results of `Model.explain` to `directory`, and return the path of the page.

    Raises:
        ShiftgraphError: `directory` holds anything but earlier explanations, which are replaced,
            or no image can be read.
    """
    output_directory = resolve_local_directory(directory)
    earlier_overlays = _list_earlier_overlays(output_directory)
    table = model.load_table(data, domain, folders, "predict", **options)
    example_paths = load_example_paths(model.training_state, examples)
    samples = embed_samples(table, model.encoder, model.encoder_id)
    warn_unreadable(samples)
    explanations = model.explain_samples(samples, domain, example_paths)
    if all(explanation.heatmap is None for explanation in explanations):
        raise ShiftgraphError("A heat map needs a readable image file, and `data` has none.")

    output_directory.mkdir(parents=True, exist_ok=True)
    factory, rows = CardFactory(include_thumbnails=True), []
    sources, digit_count = get_image_sources(vars(samples)), len(str(len(samples)))
    for number, (explanation, source) in enumerate(zip(explanations, sources, strict=True), 1):
        name, overlay_name = explanation.path or f"row {number}", None
        if explanation.heatmap is not None:
            stem = sanitise_file_name(Path(name).stem)
            overlay_name = f"{number:0{digit_count}}-{stem}.heatmap.jpg"
            jpeg = encode_jpeg_preview(source, _OVERLAY_SIZE, heatmap=explanation.heatmap)
            with write_atomically(output_directory / overlay_name, remove_abandoned=False) as file:
                file.write_bytes(jpeg)
        cards = create_neighbour_cards(explanation.neighbours, factory)
        rows.append(
            _IndexRow(explanation, name, overlay_name, describe_heatmap(explanation), cards)
        )

    html = create_environment().get_template("explanation_index.html").render(rows=rows)
    with write_atomically(output_directory / INDEX_NAME) as file:
        file.write_bytes(html.encode("utf-8", "replace"))
    for stale_name in earlier_overlays - {row.overlay_name for row in rows}:
        (output_directory / stale_name).unlink(missing_ok=True)
    return output_directory / INDEX_NAME


def _list_earlier_overlays(directory: Path) -> set[str]:
    """Return the overlays' names, or raise if `directory` holds a file of the user's."""
    validate_output_directory(directory)
    names = {entry.name for entry in directory.iterdir()} if directory.is_dir() else set()
    overlay_names = set(filter(_OVERLAY_NAME.fullmatch, names))
    other_names = {name for name in names - overlay_names if not name.startswith(".")}
    index_file = directory / INDEX_NAME
    if index_file.is_file() and _GENERATOR_TAG in index_file.read_bytes():
        other_names.discard(INDEX_NAME)
    if other_names or directory.is_file():
        raise ShiftgraphError(f"{directory} holds other files. Choose a new or empty directory.")
    return overlay_names
