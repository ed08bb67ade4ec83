"""Saves uploaded images for labelling, as DIRECTORY/SITE/unlabelled/HASH.EXTENSION."""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from shiftgraph.data.directory_names import are_split_names
from shiftgraph.data.image_tree import get_level_names
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.decoding import EXTENSIONS
from shiftgraph.server.request_parsing import UploadedFile
from shiftgraph.utils.atomic_write import validate_output_directory, write_atomically
from shiftgraph.utils.file_names import sanitise_file_name
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import is_url

_MEGABYTE = 10**6
_HASH_LENGTH = 16
_UNLABELLED_DIRECTORY = "unlabelled"
_RESCAN_SECONDS = 10  # A full directory is measured again, since someone may have emptied it.
_EXTENSION_BY_SIGNATURE = {
    b"\xff\xd8": ".jpg",
    b"\x89P": ".png",
    b"BM": ".bmp",
    b"II": ".tif",
    b"MM": ".tif",
    b"GI": ".gif",
    b"RI": ".webp",
}


class ImageCapture:
    """Stops saving at `max_megabytes`. It never deletes a file, which may have been labelled."""

    def __init__(self, directory: str | os.PathLike[str], max_megabytes: float) -> None:
        if is_url(directory):
            raise ShiftgraphError(f"`keep=` must be a local directory, not {directory}.")
        self._directory = Path(directory).expanduser()
        validate_output_directory(self._directory)
        self._max_bytes = max_megabytes * _MEGABYTE
        self._is_failing = False
        self._measure_directory()

    def save_file(self, domain: str, file: UploadedFile) -> None:
        """Save `file` once. A failure is logged and not raised, so that the request succeeds."""
        name = sha256(file.content).hexdigest()[:_HASH_LENGTH] + _choose_extension(file)
        path = self._directory / _get_directory_name(domain) / _UNLABELLED_DIRECTORY / name
        try:
            if path.exists():
                return
            self._validate_free_space(len(file.content))
            with write_atomically(path, remove_abandoned=False) as temporary_path:
                temporary_path.write_bytes(file.content)
        except (ShiftgraphError, OSError) as error:
            if not self._is_failing:
                logger.warning("Images are not being kept. %s", error)
            self._is_failing = True
        else:
            self.total_bytes += len(file.content)
            self._is_failing = False

    def _validate_free_space(self, byte_count: int) -> None:
        is_stale = time.monotonic() - self._measurement_time > _RESCAN_SECONDS
        if self.total_bytes + byte_count > self._max_bytes and is_stale:
            self._measure_directory()
        if self.total_bytes + byte_count > self._max_bytes:
            raise ShiftgraphError(
                f"{self._directory} has reached {self._max_bytes / _MEGABYTE:,g} MB. Move some "
                "images out, or raise `keep_megabytes=`."
            )

    def _measure_directory(self) -> None:
        total_bytes = 0
        for path in self._directory.glob(f"*/{_UNLABELLED_DIRECTORY}/*"):
            with suppress(FileNotFoundError):
                total_bytes += path.stat().st_size
        self.total_bytes: int = total_bytes
        self._measurement_time: float = time.monotonic()


def _get_directory_name(domain: str) -> str:
    """Return a portable directory name that the data loader reads back as `domain`.

    An unsafe character becomes its full-width form, which name matching treats as equal.
    """
    name = sanitise_file_name(domain, _convert_to_full_width)
    # The loader skips names such as "images" and "DCIM", and reads "test" as a data split.
    if get_level_names((name,)) != (name,) or are_split_names([name]):
        name = _convert_to_full_width(name[0]) + name[1:]
    return name


def _convert_to_full_width(character: str) -> str:
    if character < "!":  # A control character or a space has no full-width form.
        return "_"
    return chr(ord(character) - ord("!") + ord("\N{FULLWIDTH EXCLAMATION MARK}"))


def _choose_extension(file: UploadedFile) -> str:
    """Return an extension for image viewers, or "". The data loader needs none."""
    client_extension = os.path.splitext(file.name or "")[1].lower()
    fallback = client_extension if client_extension in EXTENSIONS else ""
    return _EXTENSION_BY_SIGNATURE.get(file.content[:2], fallback)
