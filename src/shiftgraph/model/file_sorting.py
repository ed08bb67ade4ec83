"""Copies images into one directory for each predicted label. Nothing is moved or overwritten."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import pandas as pd

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.crops import get_file_path
from shiftgraph.imaging.loading import read_file_bytes
from shiftgraph.methods.predictions import Predictions
from shiftgraph.utils.atomic_write import PathOrUrl, build_write_error, validate_output_directory
from shiftgraph.utils.file_names import compute_short_hash, percent_encode, sanitise_file_name
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import is_url

REVIEW_DIRECTORY_NAME = "review"
_MAX_EXTENSION_LENGTH = 10


def validate_sort_directory(directory: PathOrUrl, table: pd.DataFrame) -> Path:
    """Return `directory` resolved, or raise if the images of `table` cannot be copied into it."""
    if is_url(directory):
        raise ShiftgraphError(f"`sort_into=` must be a local directory, not {directory}.")
    resolved_directory = Path(directory).expanduser().resolve()
    validate_output_directory(resolved_directory)
    is_in_memory = table["image"].notna()
    has_file_bytes = table["image"].map(lambda image: isinstance(image, bytes))
    if (~has_file_bytes & (is_in_memory | table["path"].isna())).any():
        raise ShiftgraphError(
            "`sort_into=` copies files, and some rows have none. Give image files."
        )
    for parent in {os.path.dirname(path) for path in table["path"][~is_in_memory]}:
        if not is_url(parent) and Path(parent).resolve().is_relative_to(resolved_directory):
            raise ShiftgraphError(
                f"{directory} contains some of the input images. Choose another directory for "
                "`sort_into=`."
            )
    return resolved_directory


def choose_subdirectories(
    predictions: Predictions, other_labels: Sequence[Sequence[str]] | None = None
) -> list[Path | None]:
    """Return each prediction's relative directory: LABEL or review/LABEL, or None without a label.

    A group with `other_labels` goes to review/LABEL+OTHER, so that the name shows every finding.
    """
    subdirectories: list[Path | None] = []
    for index, label in enumerate(predictions.label):
        if label is None:
            subdirectories.append(None)
            continue
        name = sanitise_file_name("+".join([label, *(other_labels[index] if other_labels else ())]))
        if predictions.review is not None and name.casefold() == REVIEW_DIRECTORY_NAME:
            name = percent_encode(name[0]) + name[1:]
        needs_review = predictions.review is not None and predictions.review[index]
        subdirectories.append(Path(REVIEW_DIRECTORY_NAME, name) if needs_review else Path(name))
    return subdirectories


def copy_images(
    directory: Path,
    subdirectories: Sequence[Path | None],
    paths: Sequence[str | None],
    file_contents: Sequence[bytes | None],
) -> None:
    """Copy each image into its subdirectory of `directory`. An identical earlier copy is reused.

    Args:
        directory: From `validate_sort_directory`.
        subdirectories: For each image. None skips it.
        paths: Each image's file, or None. For a crop, the whole file is copied.
        file_contents: The bytes of each image that is held in memory, otherwise None.
    """
    if directory.exists() and any(directory.iterdir()):
        logger.warning("%s is not empty. Its files stay, even if their labels changed.", directory)
    source_by_copy: dict[Path, str] = {}
    images = zip(subdirectories, paths, file_contents, strict=True)
    for row_number, (subdirectory, path, content) in enumerate(images, start=1):
        if subdirectory is None:
            continue
        target_directory = directory / subdirectory
        source = get_file_path(path) if path else f"image-{row_number}"
        try:
            _create_directory(target_directory)
            _copy_image(source, content, target_directory, source_by_copy)
        except OSError as error:
            raise build_write_error(Path(error.filename or target_directory), error) from error


def _create_directory(directory: Path) -> None:
    if directory.resolve() != directory:
        raise ShiftgraphError(
            f"{directory} is a link to another directory, and will not be written to. Choose an "
            "empty directory for `sort_into=`."
        )
    directory.mkdir(parents=True, exist_ok=True)


def _copy_image(
    source: str, in_memory_content: bytes | None, directory: Path, source_by_copy: dict[Path, str]
) -> None:
    """Write `source` under its first free name. `source_by_copy` records this run's copies."""
    content = read_file_bytes(source) if in_memory_content is None else in_memory_content
    if isinstance(content, str):
        raise ShiftgraphError(f"Could not copy {source}: {content}. `sort_into=` needs the images.")
    for name in _generate_candidate_names(source):
        copy_path = directory / name
        if source_by_copy.setdefault(copy_path, source) != source:
            continue
        if not os.path.lexists(copy_path):
            _write_new_file(copy_path, content)
            if in_memory_content is None and not is_url(source):
                # The modification time is often the capture time. Some mounts cannot set it.
                with suppress(PermissionError):
                    os.utime(copy_path, (os.path.getatime(source), os.path.getmtime(source)))
            return
        if not copy_path.is_symlink() and read_file_bytes(str(copy_path)) == content:
            return


def _generate_candidate_names(source: str) -> Iterator[str]:
    """Yield the file's own name, and then an endless series with a hash before the extension."""
    source_path = PureWindowsPath(source)  # Splits at either kind of slash.
    stem = sanitise_file_name(source_path.stem)
    extension = sanitise_file_name(source_path.suffix[1:])[:_MAX_EXTENSION_LENGTH]
    suffix = f".{extension}" if extension else ""
    yield f"{stem}{suffix}"
    for attempt in itertools.count():
        yield f"{stem}-{compute_short_hash(f'{source}{attempt}')}{suffix}"


def _write_new_file(path: Path, content: bytes) -> None:
    file = path.open("xb")  # Fails if the file exists.
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
