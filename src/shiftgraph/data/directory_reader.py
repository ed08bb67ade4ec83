"""Converts an `ImageTree` to a `SourceTable`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shiftgraph.data.dataframes import Columns
from shiftgraph.data.directory_names import are_domain_names, get_split_type
from shiftgraph.data.directory_scan import PathParts
from shiftgraph.data.image_tree import UNNAMED_LEVEL, ImageTree, get_level_names
from shiftgraph.data.layout import CLASS, DOMAIN, GROUP, SKIP, SPLIT, Layout, apply_layout
from shiftgraph.data.layout_inference import (
    build_ambiguous_layout_error,
    has_split_directories,
    infer_layout,
    list_plausible_layouts,
)
from shiftgraph.data.metadata_files import join_metadata, read_detections, read_metadata_tables
from shiftgraph.data.names import normalise_name
from shiftgraph.data.options import ReadContext
from shiftgraph.data.source_table import SourceTable, complete_columns
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import to_absolute_path

# For each directory that holds images, its name for each layout role.
_Assignments = Mapping[PathParts, Mapping[str, str]]

_TOOL_DIRECTORY = re.compile(r"\.(git|ipynb|cache|trash|thumb|tmp|venv|dvc|spotlight|apple)", re.I)
_EXCLUDED_SPLIT_BY_PURPOSE = {"learn": "held out", "score": "training"}


def read_directory(tree: ImageTree, context: ReadContext) -> SourceTable:
    """Read the domains, labels and groups of `tree` from its directory names and metadata files."""
    _warn_of_hidden_directories(tree)
    metadata = read_metadata_tables(tree, context)
    if context.layout is None and not context.requires_labels:
        assignments = _match_known_names(tree, context)
    else:
        layout = context.layout or _choose_layout(tree, metadata, context)
        assignments = apply_layout(layout, tree.directory_counts)
        _warn_of_empty_classes(tree, layout)

    names = [assignments[directories] for directories in tree.directories]
    columns: dict[str, Sequence[str | None]] = {"path": tree.paths}
    for column, role in (("domain", DOMAIN), ("label", CLASS), ("group", GROUP)):
        columns[column] = [name_by_role.get(role) for name_by_role in names]
    excluded_splits = _find_excluded_splits(tree, assignments, context)
    used_names = [
        roles for roles in assignments.values() if roles.get(SPLIT) not in excluded_splits
    ]
    source = SourceTable(tree.root, complete_columns(columns), _describe(tree, used_names))
    excluded_paths = {
        os.path.normpath(path)
        for path, name_by_role in zip(tree.paths, names, strict=True)
        if name_by_role.get(SPLIT) in excluded_splits
    }
    if metadata:
        source = join_metadata(source, metadata)
    if excluded_splits:
        source.columns = _drop_paths(source.columns, excluded_paths)
        source.description += f", without {format_list(sorted(excluded_splits))}"
    source.detections = read_detections(tree, context)
    if source.detections:
        source.description += ", with MegaDetector's boxes"
    source.location = to_absolute_path(tree.root).rstrip("/")
    return source


def _choose_layout(tree: ImageTree, metadata: list[SourceTable], context: ReadContext) -> Layout:
    """Infer the layout, which has no class level if `metadata` supplies the labels."""
    if not any(table.columns["label"].any() for table in metadata):
        listed_domains = {name for table in metadata for name in table.columns["domain"] if name}
        vocabulary = replace(
            context.vocabulary, domains=context.vocabulary.domains | listed_domains
        )
        return infer_layout(tree, replace(context, vocabulary=vocabulary))

    if has_split_directories(tree, context):
        raise build_ambiguous_layout_error(tree, [(SPLIT,), (SKIP,), (DOMAIN,)])
    top_names = {levels[0] for levels in tree.level_counts if levels} - {UNNAMED_LEVEL}
    has_domains = (
        context.top_level == "domains"
        or tree.depth > 1
        or top_names & context.vocabulary.domains
        or are_domain_names(top_names)
    )
    layout = (DOMAIN,) if has_domains else (SKIP,)
    # Metadata that omits most images must not discard labels that their directories may give.
    listed_paths = {os.path.normpath(path) for table in metadata for path in table.columns["path"]}
    alternatives = [
        candidate for candidate in list_plausible_layouts(tree, context) if CLASS in candidate
    ]
    if alternatives:
        assignments = apply_layout(alternatives[0], tree.directory_counts)
        omitted_count = sum(
            CLASS in assignments[directories] and os.path.normpath(path) not in listed_paths
            for path, directories in zip(tree.paths, tree.directories, strict=True)
        )
        if 2 * omitted_count >= len(tree.paths):
            question = build_ambiguous_layout_error(tree, [*alternatives, layout])
            question.question = (
                f"{metadata[0].name} labels only some of the images in {tree.root}. A layout with "
                "a class level ignores it, and one without takes the labels from it."
            )
            raise question
    return layout


def _match_known_names(tree: ImageTree, context: ReadContext) -> _Assignments:
    """Take as domain and class the first directories, at any depth, with names of the model."""
    known = context.vocabulary
    domain_by_key = {normalise_name(name): name for name in known.domains if not context.top_level}
    class_by_key = {normalise_name(name): name for name in known.classes}
    assignments, unknown_top_names = {}, set()
    for directories in tree.directory_counts:
        levels = get_level_names(directories)
        names = [name for name in levels if name != UNNAMED_LEVEL]
        name_by_role = {}
        if context.top_level == "domains" and names:
            name_by_role[DOMAIN] = names.pop(0)
        for key in map(normalise_name, names):
            if key in domain_by_key and DOMAIN not in name_by_role:
                name_by_role[DOMAIN] = domain_by_key[key]
            elif key in class_by_key and context.purpose == "count" and UNNAMED_LEVEL not in levels:
                name_by_role.setdefault(CLASS, class_by_key[key])
        if names and DOMAIN not in name_by_role and normalise_name(names[0]) not in class_by_key:
            unknown_top_names.add(names[0])
        assignments[directories] = name_by_role
    if unknown_top_names and len(domain_by_key) > 1 and not known.domain_is_given:
        logger.warning(
            "The model has no site called %s, so each image's site is inferred.",
            format_list(sorted(unknown_top_names)),
        )
    return assignments


def _find_excluded_splits(
    tree: ImageTree, assignments: _Assignments, context: ReadContext
) -> set[str]:
    """Return the splits that must not be used: held-out ones to train, training ones to score."""
    excluded_type = _EXCLUDED_SPLIT_BY_PURPOSE.get(context.purpose)
    splits = {name_by_role.get(SPLIT) for name_by_role in assignments.values()}
    excluded = {name for name in splits if name and excluded_type}
    excluded = {name for name in excluded if get_split_type(name) == excluded_type}
    if excluded == splits:
        raise ShiftgraphError(
            f"{tree.root} has only {excluded_type} splits ({format_list(sorted(excluded))}). To "
            "use them anyway, write _ in place of split in `layout=`."
        )
    return excluded


def _drop_paths(columns: Columns, normalised_paths: set[str]) -> Columns:
    is_kept = np.array([os.path.normpath(path) not in normalised_paths for path in columns["path"]])
    return {name: values[is_kept] for name, values in columns.items()}


def _describe(tree: ImageTree, names: list[Mapping[str, str]]) -> str:
    """Return a description such as "SITE/CLASS/image (not counting 2 other files)"."""
    roles = max((list(name_by_role) for name_by_role in names), key=len)
    levels = ["SITE" if role == DOMAIN else role.upper() for role in roles]
    description = "/".join([*levels, "image"]) if levels else "a directory of images"
    if CLASS in roles and DOMAIN not in roles:  # They could be sites, so the user should see them.
        classes = {name_by_role[CLASS] for name_by_role in names if CLASS in name_by_role}
        description += f" with the classes {format_list(sorted(classes))}"
    other_count = len(tree.listing.files) - len(tree.paths) - tree.mask_count
    counts = {"mask": tree.mask_count, "other file": other_count}
    if ignored := [format_count(count, noun) for noun, count in counts.items() if count]:
        description += f" (not counting {' and '.join(ignored)})"
    return description


def _warn_of_hidden_directories(tree: ImageTree) -> None:
    hidden = tree.listing.hidden_directories
    if hidden := [path for path in hidden if not _TOOL_DIRECTORY.match(os.path.basename(path))]:
        logger.warning(
            "Not looking in %s. To use a hidden directory, rename it.", format_list(hidden)
        )


def _warn_of_empty_classes(tree: ImageTree, layout: Layout) -> None:
    if CLASS not in layout or tree.mask_count:
        return
    depth = layout.index(CLASS) + 1
    used_levels = {levels[:depth] for levels in tree.level_counts}
    empty_directories = [
        "/".join(directories)
        for directories in tree.listing.directories
        if len(levels := get_level_names(directories)) == depth
        and levels not in used_levels
        and UNNAMED_LEVEL not in levels
    ]
    if empty_directories:
        logger.warning(
            "In %s there are no images in %s.", tree.root, format_list(empty_directories)
        )
