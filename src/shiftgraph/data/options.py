"""The caller's options for reading DATA, and the context that the readers share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from shiftgraph.data.names import Vocabulary

# What the caller does with the samples:
#   learn    trains on the labels, so only training splits are read
#   score    measures a model against the labels, so only held-out splits are read
#   inspect  counts the labels of all splits
#   label    lets a person edit the labels, so unverified predictions are read as unlabelled
#   count    uses labels where they are certain, and never asks about them
#   predict  uses no labels
Purpose = Literal["learn", "score", "inspect", "label", "count", "predict"]


class ReadOptions(TypedDict, total=False):
    """Keyword arguments of every call that takes DATA.

    Attributes:
        layout: The meaning of each directory level, such as "domain/class" or "class/group".
            The levels are domain, class, group, split, and `_` to skip one.
        columns: A table's header for "path", "domain", "label" or "group", or None for no column.
        images: The directory that holds the files which a table lists.
        groups_per_site: Equal group names at two sites are different groups.
        ignore_odd_labels: Read multiple labels, -1 and error cells as unlabelled, not as errors.
        detection_threshold: The minimum confidence of a MegaDetector box.
    """

    layout: str | None
    columns: Mapping[str, str | None] | None
    images: str | os.PathLike[str] | None
    groups_per_site: bool
    ignore_odd_labels: bool
    detection_threshold: float | None


@dataclass(frozen=True)
class ReadContext:
    """The validated options of one call.

    Attributes:
        vocabulary: The names of the model and of the sources that have been read so far.
        is_standalone: There is no model and no other source to take names from.
        top_level: The `folders` option: "classes", "domains" or None.
        layout: The parsed `layout` option.
        columns: Role -> header, from the `columns` option.
        image_directory: The `images` option.
    """

    purpose: Purpose = "learn"
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    is_standalone: bool = False
    top_level: str | None = None
    layout: tuple[str, ...] | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    image_directory: str | None = None

    @property
    def requires_labels(self) -> bool:
        """Whether an ambiguous label or group would change the result, and so is an error."""
        return self.purpose not in ("count", "predict")
