"""Optimistic concurrency for model directories: a save must not undo another update."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class VersionHistory:
    """The saved versions of one training state, and of the states that it was derived from.

    Models that differ only in their policy or settings share one history.

    Attributes:
        parent: The history of the model that this one is an update of.
        versions: The versions under which this training state was loaded or saved.
        directories: Where any model with the same first ancestor was loaded from or saved to.
            All those histories share this set.
        source_directory: Where the first ancestor was loaded from, if it was.
    """

    parent: "VersionHistory | None" = None
    versions: set[str] = field(default_factory=set)
    directories: set[Path] = field(default_factory=set)
    source_directory: Path | None = None

    def create_child(self) -> "VersionHistory":
        return VersionHistory(self, set(), self.directories, self.source_directory)

    def record(self, directory: Path, version: str) -> None:
        """Note that this training state was loaded from or saved to `directory`."""
        self.directories.add(directory.resolve())
        self.versions.add(version)

    def get_replaceable_versions(self, directory: Path) -> set[str] | None:
        """Return the versions that a save may replace in `directory`, or None for any."""
        if directory.resolve() not in self.directories:
            return None
        versions, ancestor = set(self.versions), self.parent
        while ancestor is not None:
            versions |= ancestor.versions
            ancestor = ancestor.parent
        return versions
