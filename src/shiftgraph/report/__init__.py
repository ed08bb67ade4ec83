"""The report: one self-contained HTML page about a model's accuracy on some data."""

import os
from pathlib import Path
from typing import Unpack

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftgraph.data.loading import validate_and_merge_samples
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.quality_levels import LEVEL_DESCRIPTIONS
from shiftgraph.model.embedding import embed_samples, warn_unreadable
from shiftgraph.model.explanation import load_example_paths
from shiftgraph.model.model import Model
from shiftgraph.report.context import build_context, build_header
from shiftgraph.report.image_cards import CardFactory
from shiftgraph.utils.atomic_write import validate_output_file, write_atomically
from shiftgraph.utils.formatting import format_count, format_whole_percent, round_interval_outwards
from shiftgraph.utils.input_guard import protect_inputs

__all__ = ["write_report"]


def write_report(
    model: Model,
    data: Data,
    file: str | os.PathLike[str],
    *,
    name: str | None = None,
    thumbnails: bool = True,
    examples: Data | None = None,
    domain: str | None = None,
    folders: str | None = None,
    **options: Unpack[ReadOptions],
) -> None:
    """Write a page with the model's accuracy on `data`, its errors and any drift.

    Args:
        model: A model of any method.
        data: Images, with or without labels.
        file: The page's path, which ends in .html.
        name: What the page calls the model.
        thumbnails: Whether the page contains small copies of images.
        examples: The training data, in which to find the similar images that the page shows.
        domain, folders, options: As for `Model.evaluate`.

    Raises:
        ShiftgraphError: `file` cannot be written, or no image of `data` can be read.
    """
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise ShiftgraphError(f"The report is a web page. End {file} in .html.")
    if isinstance(options.get("images"), bool):  # Ignoring False would disclose the images.
        raise ShiftgraphError(
            "`images=` is the directory of a table's images. To leave out the thumbnails, pass "
            "`thumbnails=False`."
        )
    validate_output_file(file)
    options = model.resolve_options(options)
    with protect_inputs(file):
        table = model.load_table(data, domain, folders, **options)
        table = validate_and_merge_samples(table, options)
        example_paths = load_example_paths(model.training_state, examples)
    samples = embed_samples(table, model.encoder, model.encoder_id)
    warn_unreadable(samples)
    if not samples.readable.any():
        raise ShiftgraphError("No image could be read, so there is nothing to report on.")

    card_factory = CardFactory(thumbnails)
    context = build_context(
        model, samples, domain, options["groups_per_site"], card_factory, example_paths
    )
    html = (
        create_environment()
        .get_template("report.html")
        .render(context, header=build_header(model, name, data), has_images=card_factory.has_images)
    )
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(html.encode("utf-8", "replace"))


def create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": format_count,
        "format_number": "{:,.0f}".format,
        "format_percent": format_whole_percent,
    }
    environment.globals |= {
        "LEVEL_DESCRIPTIONS": LEVEL_DESCRIPTIONS,
        "round_interval_outwards": round_interval_outwards,
    }
    return environment
