"""`ImageTree`: the images below a directory, before any directory level has a meaning."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from shiftgraph.data.directory_names import is_camera_directory, is_wrapper_directory
from shiftgraph.data.directory_scan import DirectoryListing, PathParts, scan_directory
from shiftgraph.data.masks import find_masks
from shiftgraph.data.names import clean_name, is_unlabelled
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import choose_reader_count, is_image_file
from shiftgraph.utils.parallel import map_in_threads
from shiftgraph.utils.remote_storage import join_path

# Stands for a level whose directory names nothing: `unlabelled`, or a camera's own directory.
UNNAMED_LEVEL = "/"


@dataclass
class ImageTree:
    """The image files below `root`, without segmentation masks.

    Attributes:
        listing: All files, including those that are not images.
        paths: The path of each image.
        directories: The directory names between `root` and each image.
        mask_count: The number of masks that were excluded.
    """

    root: str
    listing: DirectoryListing
    paths: list[str]
    directories: list[PathParts]
    mask_count: int

    @classmethod
    def scan(cls, root: str) -> "ImageTree":
        """List `root`. Raises `ShiftgraphError` if it holds no images."""
        listing = scan_directory(root)
        paths = [path for path, _ in listing.files]
        is_image = map_in_threads(is_image_file, paths, choose_reader_count([root], 1))
        files = [file for file, selected in zip(listing.files, is_image, strict=True) if selected]
        if not files:
            example = join_path(root, "SITE/CLASS/image.jpg")
            raise ShiftgraphError(
                f"There are no images in {root}. Expected {example}; "
                "for a table, pass the path of the file itself."
            )
        masks = find_masks(files)
        files = [(path, parts) for path, parts in files if path not in masks]
        directories = [parts[:-1] for _, parts in files]
        return cls(root, listing, [path for path, _ in files], directories, len(masks))

    @cached_property
    def directory_counts(self) -> Counter[PathParts]:
        """The number of images directly in each directory."""
        return Counter(self.directories)

    @cached_property
    def level_counts(self) -> Counter[PathParts]:
        """The number of images for each result of `get_level_names`."""
        counts: Counter[PathParts] = Counter()
        for directories, image_count in self.directory_counts.items():
            counts[get_level_names(directories)] += image_count
        return counts

    @property
    def depth(self) -> int:
        """The largest number of levels above an image."""
        return max(map(len, self.level_counts))


def get_level_names(directories: PathParts) -> PathParts:
    """Return the cleaned names of the directories that could be a domain, a class or a group.

    Wrapper directories are skipped. The result ends with `UNNAMED_LEVEL` at the first directory
    that is a camera's or means "unlabelled", since nothing below it is evidence of the layout.
    """
    levels: list[str] = []
    for directory in directories:
        name = clean_name(directory) or directory
        if is_camera_directory(name) or is_unlabelled(name):
            return (*levels, UNNAMED_LEVEL)
        if not is_wrapper_directory(name):
            levels.append(name)
    return tuple(levels)
