"""Summarises a data set and finds its problems, without encoding any image."""

import os
from dataclasses import dataclass
from typing import Unpack

import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.imaging.loading import (
    ImageSource,
    choose_reader_count,
    compute_digest,
    get_image_sources,
    load_pixels,
    read_file_bytes,
)
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.parallel import map_in_threads
from shiftgraph.utils.progress import track_progress

UNLABELLED_ROW = "(unlabelled)"
_MIN_RELIABLE_LABEL_COUNT = 5
_CHECK_IMAGE_SIZE = 8  # The pixels are discarded, and a small target lets JPEGs decode faster.


@dataclass
class DataSummary:
    """The result of `inspect` for DATA.

    Attributes:
        counts: Readable images, with a row for each label and a column for each domain.
        missing: For each domain, the classes that it has no labels for.
        unreadable: The `path` and `error` of each image that cannot be read.
        duplicates: Each set of identical files that spans several domains or labels.
        worries: Warnings, as sentences.
    """

    counts: pd.DataFrame
    missing: dict[str, list[str]]
    unreadable: pd.DataFrame
    duplicates: list[pd.DataFrame]
    worries: list[str]


def inspect_data(
    data: Data,
    *,
    domain: str | None = None,
    folders: str | None = None,
    **options: Unpack[ReadOptions],
) -> DataSummary:
    """Count the samples, and decode every image to find the unreadable and duplicate ones."""
    table = load_training_samples(
        data, domain=domain, folders=folders, purpose="inspect", **options
    )
    table = _check_images(table)
    readable = table[table["error"].isna()]
    classes = sorted(set(table["label"].dropna()) - {UNKNOWN})
    counts = pd.crosstab(readable["label"].fillna(UNLABELLED_ROW), readable["domain"])
    other_rows = [name for name in (UNKNOWN, UNLABELLED_ROW) if name in counts.index]
    counts = counts.reindex(
        index=classes + other_rows, columns=sorted(set(table["domain"])), fill_value=0
    )
    label_counts = counts.loc[classes]
    return DataSummary(
        counts=counts,
        missing={name: list(cells.index[cells == 0]) for name, cells in label_counts.items()},
        unreadable=table.loc[table["error"].notna(), ["path", "error"]],
        duplicates=_find_conflicting_duplicates(readable),
        worries=[*_list_label_warnings(label_counts), *_list_group_warnings(table)],
    )


def _check_images(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the `digest` and `error` of each row that has no embedding."""
    table = table.assign(error=None)
    is_image = table["embedding"].isna()
    sources = get_image_sources(table[is_image])
    thread_count = choose_reader_count(sources, os.cpu_count() or 1)
    checks = map_in_threads(_check_image, sources, thread_count)
    results = list(track_progress(checks, len(sources), "Checking", "images"))
    table.loc[is_image, "digest"] = to_object_array(digest for digest, _ in results)
    table.loc[is_image, "error"] = to_object_array(error for _, error in results)
    return table


def _check_image(source: ImageSource) -> tuple[str | None, str | None]:
    """Return the image's digest, and why it cannot be decoded. Either may be None."""
    content = read_file_bytes(source) if isinstance(source, str) else source
    if isinstance(content, str):
        return None, content
    pixels = load_pixels(content, _CHECK_IMAGE_SIZE)
    return compute_digest(content), pixels if isinstance(pixels, str) else None


def _find_conflicting_duplicates(table: pd.DataFrame) -> list[pd.DataFrame]:
    duplicates = table[table["digest"].notna() & table["digest"].duplicated(keep=False)]
    return [
        copies[["path", "domain", "label"]]
        for _, copies in duplicates.groupby("digest", sort=False)
        if copies["domain"].nunique() > 1 or copies["label"].nunique() > 1
    ]


def _list_label_warnings(label_counts: pd.DataFrame) -> list[str]:
    """`label_counts` has a row for each class and a column for each domain."""
    class_totals, domains_per_class = label_counts.sum(axis=1), (label_counts > 0).sum(axis=1)
    rare_classes = class_totals.index[class_totals < _MIN_RELIABLE_LABEL_COUNT]
    unlabelled_domains = label_counts.columns[label_counts.sum() == 0]
    single_domain_classes = domains_per_class.index[domains_per_class == 1]

    warnings = []
    if not class_totals.any():
        warnings.append("No image has a label, so there is nothing to fit.")
    elif (class_totals > 0).sum() == 1:
        warnings.append("One class has labels, so a model can only predict it or `unknown`.")
    if len(rare_classes):
        warnings.append(
            f"Under {_MIN_RELIABLE_LABEL_COUNT} labelled images in all, so expect low recall: "
            f"{format_list(rare_classes)}."
        )
    if len(unlabelled_domains) and len(label_counts):
        warnings.append(
            "No labels at all, so accuracy there cannot be measured: "
            f"{format_list(unlabelled_domains)}."
        )
    if label_counts.shape[1] > 1 and len(single_domain_classes):
        warnings.append(
            f"{format_count(len(single_domain_classes), 'class')} labelled at one site only, so "
            f"the model may confuse the site with the class: {format_list(single_domain_classes)}."
        )
    return warnings


def _list_group_warnings(table: pd.DataFrame) -> list[str]:
    domains_per_group = table.groupby("group")["domain"].nunique()
    shared_groups = domains_per_group.index[domains_per_group > 1]
    if not len(shared_groups):
        return []
    return [
        f"{format_count(len(shared_groups), 'group')} found at several sites, and treated as the "
        f"same: {format_list(shared_groups)}. If each site numbers its own, pass "
        "`groups_per_site=True`."
    ]
