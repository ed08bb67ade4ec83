"""Infers the layout of a directory tree: lists the plausible ones, and accepts only a single one.

Evidence that selects a layout must rest on more than one file, so that a stray file can cause a
question but not a different interpretation.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from shiftgraph.data.ambiguity import AmbiguousInputError, Interpretation
from shiftgraph.data.directory_names import (
    are_domain_names,
    are_group_names,
    are_identifiers,
    are_split_names,
    get_split_type,
    is_wrapper_directory,
)
from shiftgraph.data.directory_scan import PathParts
from shiftgraph.data.image_tree import UNNAMED_LEVEL, ImageTree
from shiftgraph.data.layout import (
    CLASS,
    DOMAIN,
    GROUP,
    SKIP,
    SPLIT,
    Layout,
    apply_layout,
    format_layout,
)
from shiftgraph.data.names import SPLITS, UNKNOWN, normalise_name
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.remote_storage import join_path

_NORMAL_CLASS = "good"  # The only training class of MVTec AD, and of data sets that follow it.


@dataclass
class _Levels:
    """Statistics of a tree's directory names. `counts` is `ImageTree.level_counts`."""

    counts: Counter[PathParts]

    def get_names(self, depth: int) -> set[str]:
        """Return the distinct directory names at `depth`, where the top level is 0."""
        return {levels[depth] for levels in self.counts if len(levels) > depth} - {UNNAMED_LEVEL}

    def drop_top_level(self) -> "_Levels":
        """Return the statistics of the union of the top directories' contents."""
        counts: Counter[PathParts] = Counter()
        for levels, image_count in self.counts.items():
            counts[levels[1:]] += image_count
        return _Levels(counts)

    @cached_property
    def is_nested(self) -> bool:
        """Whether any top directory has a subdirectory."""
        return any(len(levels) > 1 for levels in self.counts)

    @cached_property
    def is_mostly_nested(self) -> bool:
        """Whether the top directories that have subdirectories keep most images in them."""
        nested = {levels: count for levels, count in self.counts.items() if len(levels) > 1}
        direct = {levels: count for levels, count in self.counts.items() if len(levels) == 1}
        direct.pop((UNNAMED_LEVEL,), None)
        parents = {levels[:1] for levels in nested}
        direct_count = sum(count for levels, count in direct.items() if levels in parents)
        return bool(nested) and (not direct or sum(nested.values()) > max(direct_count, 1))

    def count_by_parent(self, depth: int) -> dict[str, Counter[PathParts]]:
        """Return, for each normalised name at `depth`, its image count under each parent."""
        counts: dict[str, Counter[PathParts]] = defaultdict(Counter)
        for levels, image_count in self.counts.items():
            if len(levels) > depth:
                counts[normalise_name(levels[depth])][levels[:depth]] += image_count
        return counts

    def get_recurring_names(self, depth: int) -> set[str]:
        """Return the normalised names at `depth` that occur under several parent directories."""
        counts = self.count_by_parent(depth)
        return {name for name, parents in counts.items() if len(parents) > 1} - {UNNAMED_LEVEL}

    def is_mostly_deeper_than(self, depth: int) -> bool:
        """Return whether most images with a name at `depth` have another name below it."""
        named = {levels: n for levels, n in self.counts.items() if UNNAMED_LEVEL not in levels}
        deeper_count = sum(count for levels, count in named.items() if len(levels) > depth + 1)
        return deeper_count > sum(n for levels, n in named.items() if len(levels) == depth + 1)


def infer_layout(tree: ImageTree, context: ReadContext) -> Layout:
    """Return the only layout that is plausible for `tree`.

    Raises:
        AmbiguousInputError: Several layouts are plausible.
    """
    layouts = list_plausible_layouts(tree, context)
    if len(layouts) > 1:
        raise build_ambiguous_layout_error(tree, layouts)
    _validate_no_wrapper_as_name(tree, layouts[0])
    return layouts[0]


def list_plausible_layouts(tree: ImageTree, context: ReadContext) -> list[Layout]:
    """Return the layouts that the evidence does not rule out. There is at least one."""
    return _list_layouts(_Levels(tree.level_counts), context)


def has_split_directories(tree: ImageTree, context: ReadContext) -> bool:
    """Return whether the top directories of `tree` may be data splits."""
    return _may_be_splits(_Levels(tree.level_counts), context)


def build_ambiguous_layout_error(tree: ImageTree, layouts: list[Layout]) -> AmbiguousInputError:
    """Return the error that shows each of `layouts` with the counts that it gives."""
    is_one_level = tree.depth == 1 and layouts == [(CLASS,), (DOMAIN,)]
    interpretations = []
    for layout in layouts:
        layout = _skip_wrappers_explicitly(layout, tree)
        options = {"layout": format_layout(layout)}
        if is_one_level:  # Unlike `layout`, `folders` leaves the other sources' trees alone.
            options = {"folders": "classes" if layout == (CLASS,) else "domains"}
        interpretations.append(Interpretation(options, _summarise_layout(tree, layout)))
    if any(SPLIT in layout for layout in layouts):
        question = (
            f"{tree.root} seems to be divided into data splits. Pass one split's directory, such "
            f"as {_find_training_split(tree)}, or a layout. With a split level, training reads "
            "only the training split, and evaluation only the others."
        )
    else:
        question = (
            f"The directories in {tree.root} can be read in several ways, and `layout=` can "
            "describe any other."
        )
    return AmbiguousInputError(question, interpretations)


def _list_layouts(levels: _Levels, context: ReadContext) -> list[Layout]:
    if not levels.get_names(0):
        return [()]
    if _is_anomaly_detection_layout(levels) and context.top_level is None:
        return [(SPLIT, CLASS)]
    if _may_be_splits(levels, context):
        inner_context = replace(context, top_level=None, is_standalone=True)
        inner_layouts = _list_layouts(levels.drop_top_level(), inner_context)
        as_names: list[Layout] = [(DOMAIN, CLASS)] if levels.is_nested else [(DOMAIN,), (CLASS,)]
        if levels.is_nested and not are_split_names(levels.get_names(0)):
            as_names += _list_layouts_below_class(levels, context)  # `train` may be a class.
        return [(role, *inner) for role in (SPLIT, SKIP) for inner in inner_layouts] + as_names
    top_roles = _list_top_roles(levels, context)
    return [
        *(_list_layouts_below_class(levels, context) if CLASS in top_roles else []),
        *(_list_layouts_below_domain(levels, context) if DOMAIN in top_roles else []),
    ]


def _is_anomaly_detection_layout(levels: _Levels) -> bool:
    """Return whether the tree is train/good and test/CLASS, as in MVTec AD."""
    cells = {tuple(map(str.casefold, names)) for names in levels.counts if names}
    training_cells = {cell for cell in cells if cell[0] != "test"}
    return training_cells == {("train", _NORMAL_CLASS)} and ("test", _NORMAL_CLASS) in cells


def _may_be_splits(levels: _Levels, context: ReadContext) -> bool:
    if context.top_level == "domains":
        return False
    known = context.vocabulary
    names = levels.get_names(0) - known.domains - (set() if levels.is_nested else known.classes)
    # A class may be called `train`, but a site hardly is.
    is_domain_level = levels.is_mostly_nested and context.top_level is None
    return are_split_names(names) or (
        is_domain_level and any(name.casefold() in SPLITS for name in names)
    )


def _list_top_roles(levels: _Levels, context: ReadContext) -> list[str]:
    """Return whether the top directories are plausibly classes, domains, or either."""
    known, names = context.vocabulary, levels.get_names(0)
    matches_domain = _matches_any(names, known.domains)
    matches_class = _matches_any(names, {UNKNOWN, *known.classes})
    if context.top_level is not None:
        # `folders` applies to every source, so it does not override one that is clearly domains.
        has_domains = levels.is_nested and (
            names & known.domains or (not context.is_standalone and _has_recurring_classes(levels))
        )
        return [DOMAIN if context.top_level == "domains" or has_domains else CLASS]
    if matches_domain and not matches_class:
        return [DOMAIN]

    if levels.is_nested:
        has_known_classes = _matches_any(levels.get_names(1), known.classes)
        if matches_class and not matches_domain and not has_known_classes:
            return [CLASS]
        if levels.is_mostly_nested and (has_known_classes or _has_domain_structure(levels)):
            return [DOMAIN]
        return [CLASS, DOMAIN]

    if known.domain_is_given or (matches_class and not matches_domain):
        return [DOMAIN if matches_domain else CLASS]
    # CLASS/image is torchvision's convention. But data to be labelled is as likely SITE/image.
    is_conventional = context.purpose != "label" or (UNNAMED_LEVEL,) in levels.counts
    if context.is_standalone and is_conventional and not are_domain_names(names):
        return [CLASS]
    return [CLASS, DOMAIN]


def _has_domain_structure(levels: _Levels) -> bool:
    """Return whether a nested tree is DOMAIN/CLASS, as opposed to CLASS/GROUP."""
    top_names, second_names = levels.get_names(0), levels.get_names(1)
    if are_domain_names(top_names) or _has_recurring_classes(levels):
        return True
    if are_identifiers(second_names):
        return False
    unlabelled_count = sum(levels.count_by_parent(1)[UNNAMED_LEVEL].values())
    return len(top_names) == 1 or _is_significant(unlabelled_count, levels)


def _has_recurring_classes(levels: _Levels) -> bool:
    """Return whether second-level names recur under several top directories, as classes do."""
    names = set(map(normalise_name, levels.get_names(1)))
    recurring_names = levels.get_recurring_names(1)
    if not recurring_names or are_group_names(names):
        return False
    # A patient can have images in two classes, so a few recurring identifiers prove nothing.
    if are_identifiers(names) and 2 * len(recurring_names) < len(names):
        return False
    counts = levels.count_by_parent(1)
    supporting_count = sum(
        counts[name].total() - max(counts[name].values()) for name in recurring_names
    )
    return recurring_names == names or _is_significant(supporting_count, levels)


def _is_significant(image_count: int, levels: _Levels) -> bool:
    """Return whether `image_count` images are more than one stray file could be."""
    return image_count > 1 or image_count == max(levels.counts.values())


def _list_layouts_below_class(levels: _Levels, context: ReadContext) -> list[Layout]:
    has_groups = levels.is_mostly_deeper_than(0) and context.top_level is None
    if has_groups or levels.get_recurring_names(1):
        return [(CLASS,), (CLASS, GROUP)]
    return [(CLASS,)]


def _list_layouts_below_domain(levels: _Levels, context: ReadContext) -> list[Layout]:
    second_names, known_classes = levels.get_names(1), context.vocabulary.classes
    if not second_names:
        return [(DOMAIN,)]
    if are_split_names(second_names - known_classes):
        inner = (CLASS,) if levels.get_names(2) else ()
        return [(DOMAIN, SPLIT, *inner), (DOMAIN, SKIP, *inner), (DOMAIN, CLASS)]

    is_stated = context.top_level is not None
    has_third_level = levels.is_mostly_deeper_than(1) and not is_stated
    if has_third_level or levels.get_recurring_names(2):
        return [
            (DOMAIN, CLASS),
            (DOMAIN, CLASS, GROUP),
            (SKIP, DOMAIN, CLASS),
            (DOMAIN, SKIP, CLASS),
        ]
    are_classes = (
        is_stated or _matches_any(second_names, known_classes) or _has_recurring_classes(levels)
    )
    if not are_classes and are_identifiers(second_names):
        return [(DOMAIN, CLASS), (DOMAIN, GROUP)]
    return [(DOMAIN, CLASS)]


def _matches_any(names: Iterable[str], known_names: Iterable[str]) -> bool:
    return not set(map(normalise_name, names)).isdisjoint(map(normalise_name, known_names))


def _validate_no_wrapper_as_name(tree: ImageTree, layout: Layout) -> None:
    """Raise if a directory called `images` stands beside the names of sites or classes."""
    for directories, name_by_role in apply_layout(layout, tree.directory_counts).items():
        for role, name in name_by_role.items():
            if is_wrapper_directory(name):
                noun = "site" if role == DOMAIN else role
                raise ShiftgraphError(
                    f"In {tree.root}, '{name}' of {'/'.join(directories)} may be a {noun}, or only "
                    f'a container. Pass `layout="{format_layout(layout)}"` if it is a {noun}, or '
                    "rename it to 'unlabelled' if its images have no label."
                )


def _find_training_split(tree: ImageTree) -> str:
    """Return the path of the training split's directory, or else of another split's."""
    splits = {
        directories[: depth + 1]: get_split_type(name)
        for directories in tree.directory_counts
        for depth, name in enumerate(directories)
        if get_split_type(name)
    }
    best = min(splits, key=lambda parts: (len(parts), splits[parts] != "training", parts))
    return join_path(tree.root, "/".join(best))


def _skip_wrappers_explicitly(layout: Layout, tree: ImageTree) -> Layout:
    """Insert a `_` for each wrapper directory that a `_` of `layout` would otherwise consume."""
    explicit_layout, pending_roles = [], list(layout)
    for directory in tree.directory_counts.most_common(1)[0][0]:
        if pending_roles and not is_wrapper_directory(directory):
            explicit_layout.append(pending_roles.pop(0))
        elif pending_roles[:1] == [SKIP]:
            explicit_layout.append(SKIP)
    return (*explicit_layout, *pending_roles)


def _summarise_layout(tree: ImageTree, layout: Layout) -> str:
    """Return a summary such as "2 sites (a, b), 3 classes (x, y, z), 40 of 50 images labelled"."""
    assignments = apply_layout(layout, tree.directory_counts)
    phrases = []
    for role in layout:
        if names := sorted({roles[role] for roles in assignments.values() if role in roles}):
            phrases.append(_summarise_names("site" if role == DOMAIN else role, names))
    labelled_count = sum(
        count
        for directories, count in tree.directory_counts.items()
        if CLASS in assignments[directories]
    )
    if CLASS in layout:
        return ", ".join([*phrases, f"{labelled_count:,} of {len(tree.paths):,} images labelled"])
    return ", ".join([*phrases, format_count(len(tree.paths), "image")])


def _summarise_names(noun: str, names: Collection[str]) -> str:
    return f"{format_count(len(names), noun)} ({format_list(names, max_items=4)})"
