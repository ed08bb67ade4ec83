"""`share`: one site's labelled images to a .site file."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import AUTO, UNKNOWN, clean_name
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import SITE_SUFFIX, Data
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.limits import validate_feature_count, validate_grid_size
from shiftgraph.methods.training_state import SufficientStatistics
from shiftgraph.methods.training_state.duplicates import drop_duplicate_samples
from shiftgraph.model.embedding import EncoderLike, embed_training_samples
from shiftgraph.model.share_history import record_shared_file, validate_difference
from shiftgraph.model.site_statistics import MIN_IMAGES_PER_CLASS, SiteStatistics, serialize_site
from shiftgraph.utils.atomic_write import PathOrUrl, validate_output_file, write_atomically
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.input_guard import protect_inputs
from shiftgraph.utils.progress import logger

_MAX_LISTED_CLASSES = 20


def share(
    data: Data,
    file: PathOrUrl,
    *,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> SiteStatistics:
    """Write one site's sufficient statistics, which `fit` and `adapt` take as data.

    Args:
        data: The site's images. Only those labelled with a class are used.
        file: The path to write, ending in `.site`.
        domain: The site's name, or which site to share if `data` has several. By default it is
            the data's own, or the name of its directory or table.
        encoder, image_size, folders, device, options: As for `fit`.

    Returns:
        What was written: `.site`, and `.counts` of images by class. A class with fewer than five
        images is left out.

    Raises:
        ShiftgraphError: If the file would differ from an earlier one of the site by a few images.
    """
    if Path(file).suffix.lower() != SITE_SUFFIX:
        raise ShiftgraphError(f"A site's statistics go in a .site file. End {file} in .site.")
    validate_output_file(file)
    with protect_inputs(file):
        table = load_training_samples(data, domain=domain, folders=folders, **options)
    site, table = _select_site(table, clean_name(domain), Path(file).stem)
    table = table[table["label"].notna() & (table["label"] != UNKNOWN)]
    small_classes = _find_small_classes(table["label"])
    validate_grid_size(table["label"].nunique() - len(small_classes), 1)

    samples, _ = embed_training_samples(table, encoder, image_size, device)
    validate_feature_count(samples.x.shape[1])
    samples = drop_duplicate_samples(samples)
    labels = pd.Series(samples.label, dtype=object)
    if small_classes := _find_small_classes(labels):
        sizes = (f"{name} ({count})" for name, count in small_classes.items())
        listed = format_list(sizes, _MAX_LISTED_CLASSES)
        logger.warning("Left out, for having under %d images: %s.", MIN_IMAGES_PER_CLASS, listed)
        samples = samples[~labels.isin(small_classes).to_numpy()]

    statistics = SufficientStatistics.from_samples(samples.x, samples.label)
    contents = SiteStatistics(site, samples.encoder_id, statistics)
    validate_difference(contents, file)
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(serialize_site(contents))
    record_shared_file(contents)
    return contents


def _select_site(
    table: pd.DataFrame, requested_site: str | None, file_stem: str
) -> tuple[str, pd.DataFrame]:
    """Return the name under which to share, and that site's rows."""
    sites = sorted(set(table["domain"]))
    if requested_site is not None and requested_site not in sites:
        raise build_not_found_error("site", requested_site, sites)
    if requested_site is None and len(sites) > 1:
        raise ShiftgraphError(
            f"A .site file is of one site, and `data` has {format_list(sites)}. "
            "Choose one with `domain=`."
        )
    site = requested_site or sites[0]
    table = table[table["domain"] == site]
    if requested_site is None and table["domain_inferred"].all():
        site = table["source"].iloc[0] or clean_name(file_stem) or site
    if site == AUTO:
        raise ShiftgraphError(f"A site cannot be called '{AUTO}'. Name it with `domain=`.")
    return site, table


def _find_small_classes(labels: pd.Series) -> dict[str, int]:
    """Return the sizes of the classes that are too small to share, or raise if all are."""
    sizes = labels.value_counts().sort_index()
    if (sizes < MIN_IMAGES_PER_CLASS).all():
        raise ShiftgraphError(
            f"No class has {MIN_IMAGES_PER_CLASS} labelled images, so nothing can be shared. "
            "Label more."
        )
    return sizes[sizes < MIN_IMAGES_PER_CLASS].to_dict()
