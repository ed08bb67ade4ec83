"""Label events: the changes that a user can make, from which the current labels are replayed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shiftgraph.utils.formatting import format_count

# How a label came about. It decides whether the model may be evaluated against the label.
LabelSource = Literal[
    "manual",  # The user chose it, and it differs from any suggestion.
    "accepted",  # The user accepted the model's suggestion.
    "cluster",  # The user labelled a cluster of similar images at once.
    "confirmed",  # It was reported as a label issue, and the user kept it.
    "blind_test",  # The image was drawn at random, and shown without a suggestion.
    "undecidable",  # As "blind_test", but the user could not tell the class.
]


@dataclass(frozen=True)
class LabelRecord:
    """The label that one event gives one image.

    Attributes:
        content_key: The SHA-256 of the image's file, so that the label follows a moved file.
        label: A class, "unknown", or None to remove the label.
        source: How the label came about.
        path: The file's path at the time. It only speeds up finding the file again.
        file_size: In bytes, for the same purpose.
    """

    content_key: str
    label: str | None
    source: LabelSource
    path: str | None = None
    file_size: int | None = None


@dataclass(frozen=True)
class LabelEvent:
    """Sets or removes the labels of one or more images, as one step that can be undone."""

    records: tuple[LabelRecord, ...]

    @cached_property
    def class_names(self) -> list[str]:
        """The distinct labels that the event assigns, in order."""
        return list(dict.fromkeys(record.label for record in self.records if record.label))

    def describe(self) -> str:
        sources = {record.source for record in self.records}
        labels = {record.label for record in self.records}
        record_count = len(self.records)
        if sources == {"undecidable"}:
            return f"Left {format_count(record_count, 'image')} out of the blind test"
        if sources == {"confirmed"}:
            return f"Kept {format_count(record_count, 'label')}"
        if labels == {None}:
            return f"Removed {format_count(record_count, 'label')}"
        class_suffix = f" “{labels.pop()}”" if len(labels) == 1 else ""
        return f"Labelled {format_count(record_count, 'image')}{class_suffix}"


@dataclass(frozen=True)
class RenameEvent:
    """Renames a class. If `new_name` is already a class, the two are merged."""

    old_name: str
    new_name: str

    @property
    def class_names(self) -> list[str]:
        """The labels that the event assigns."""
        return [self.new_name]

    def describe(self) -> str:
        return f"Changed the class “{self.old_name}” to “{self.new_name}”"


Event = LabelEvent | RenameEvent
