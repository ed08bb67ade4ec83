"""A model directory that holds one complete model, whichever process writes, reads or is killed.

Each part is a file PART-CHECKSUM.safetensors, named by the first digits of its SHA-256. The
manifest, model.json, lists the checksums and is replaced last, in one atomic step.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.utils.atomic_write import (
    TEMPORARY_SUFFIX,
    validate_output_directory,
    write_atomically,
)
from shiftgraph.utils.file_lock import MARKER_SUFFIX, hold_file_lock
from shiftgraph.utils.progress import logger

FORMAT_VERSION = 3
FORMAT_KEY = "shiftgraph_format"
MANIFEST_NAME = "model.json"

_CHECKSUMS_KEY = "sha256"
_SHORT_HASH_LENGTH = 12
_LOCK_NAME = ".lock"
_LOCK_TIMEOUT_SECONDS = 600
_IGNORED_NAMES = {_LOCK_NAME, _LOCK_NAME + MARKER_SUFFIX, ".DS_Store"}
# Only format 1 has the part "history".
_PART_FILE = rf"(method|encoder|patches|history)-[0-9a-f]{{{_SHORT_HASH_LENGTH}}}\.safetensors"
_TEMPORARY_FILE = rf"\.({_PART_FILE}|{MANIFEST_NAME})\.[0-9a-f]+{TEMPORARY_SUFFIX}({_LOCK_NAME}.*)?"
_MANAGED_FILE = re.compile(f"{_PART_FILE}|{_TEMPORARY_FILE}")


@dataclass(frozen=True)
class ModelPart:
    """The content of one safetensors file, and its SHA-256 in hexadecimal."""

    content: bytes
    checksum: str

    @classmethod
    def from_content(cls, content: bytes) -> "ModelPart":
        return cls(content, hashlib.sha256(content).hexdigest())


def validate_model_directory(directory: Path) -> None:
    """Raise unless `directory` is writable, and is absent, is empty or holds a model."""
    names = {entry.name for entry in directory.iterdir()} if directory.is_dir() else set()
    managed_names = set(filter(_MANAGED_FILE.fullmatch, names))
    contains_model = MANIFEST_NAME in names and bool(managed_names or _LOCK_NAME in names)
    has_other_files = bool(names - managed_names - _IGNORED_NAMES)
    if directory.is_file() or (has_other_files and not contains_model):
        raise ShiftgraphError(
            f"{directory} exists and is not a shiftgraph model, so it will not be replaced. "
            "Choose a new or empty directory."
        )
    validate_output_directory(directory)


def read_version(directory: Path) -> str | None:
    """Return a short hash that identifies the model in `directory`, or None if it has none."""
    try:
        return _compute_version((directory / MANIFEST_NAME).read_bytes())
    except FileNotFoundError:
        return None


def write_model(
    directory: Path,
    manifest: Mapping[str, Any],
    parts: Mapping[str, ModelPart],
    replaceable_versions: Collection[str] | None = None,
) -> str:
    """Write a model, replacing any that `directory` holds, and return its version.

    Args:
        directory: See `validate_model_directory`.
        manifest: The contents of model.json, without the format version and the checksums.
        parts: By name, "method", "encoder" or "patches".
        replaceable_versions: If given, any other model in `directory` is a conflict.

    Raises:
        ShiftgraphError: On a conflict, a lock timeout or a failed write. The earlier model stays.
    """
    validate_model_directory(directory)
    checksums = {name: part.checksum for name, part in parts.items()}
    manifest = {FORMAT_KEY: FORMAT_VERSION, **manifest, _CHECKSUMS_KEY: checksums}
    contents = {_get_file_name(name, part.checksum): part.content for name, part in parts.items()}
    contents[MANIFEST_NAME] = json.dumps(manifest, indent=1, default=_to_json_value).encode()

    directory.mkdir(parents=True, exist_ok=True)
    with _lock_directory(directory):
        version = read_version(directory)
        if replaceable_versions is not None and version not in {None, *replaceable_versions}:
            raise ShiftgraphError(
                f"{directory} has changed since this model was loaded from it or saved to it, and "
                "saving would undo that change. Nothing was saved. Load the model and run the "
                "update again, or save it to another directory."
            )
        for name, content in contents.items():
            _write_if_changed(directory / name, content)
        _delete_unreferenced_files(directory, contents.keys())
    return _compute_version(contents[MANIFEST_NAME])


def read_model(directory: Path) -> tuple[dict[str, Any], dict[str, ModelPart], str]:
    """Return a model's manifest, its verified parts and its version.

    It takes no lock, so `directory` may be read-only.

    Raises:
        ShiftgraphError: If `directory` holds no model, or one of a newer format.
        OSError, ValueError, LookupError: If the model is damaged.
    """
    manifest_path = directory / MANIFEST_NAME
    if not directory.exists():
        siblings = [file.parent for file in directory.parent.glob(f"*/{MANIFEST_NAME}")]
        hint = "Make one with `shiftgraph fit DATA -o MODEL`."
        raise build_not_found_error("model", directory, siblings, hint)
    if not manifest_path.is_file():
        raise ShiftgraphError(
            f"{directory} is not a shiftgraph model: it has no {MANIFEST_NAME}. "
            "Give the directory that `shiftgraph fit -o` wrote, before any DATA."
        )
    while True:
        change_time = manifest_path.stat().st_ctime_ns
        content = manifest_path.read_bytes()
        manifest, version = json.loads(content), _compute_version(content)
        if manifest.get(FORMAT_KEY, 0) > FORMAT_VERSION:
            raise ShiftgraphError(
                f"{directory} was saved by a newer shiftgraph. Upgrade to open it."
            )
        try:
            return manifest, _read_parts(directory, manifest.pop(_CHECKSUMS_KEY)), version
        except FileNotFoundError:
            # A concurrent save deletes the old parts. If there was none, the file is lost.
            is_same_file = change_time == manifest_path.stat().st_ctime_ns
            if is_same_file and version == read_version(directory):
                raise


def delete_stale_files(directory: Path) -> bool:
    """Delete what an interrupted save left in a model directory. Return whether there was any."""

    def list_referenced_names() -> set[str]:
        checksums = json.loads((directory / MANIFEST_NAME).read_bytes())[_CHECKSUMS_KEY]
        return {_get_file_name(name, checksum) for name, checksum in checksums.items()}

    if read_version(directory) is None:
        return False
    if not _list_unreferenced_files(directory, list_referenced_names()):
        return False
    validate_output_directory(directory)
    with _lock_directory(directory):
        return _delete_unreferenced_files(directory, list_referenced_names())


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    lock_path = directory / _LOCK_NAME
    with suppress(OSError):  # It exists already, or the file system has no modes.
        lock_path.touch(exist_ok=False)
        lock_path.chmod(directory.stat().st_mode & 0o666)  # for every user who may save here
    message = f"Another program is still saving {directory}. Try again."
    with hold_file_lock(lock_path, _LOCK_TIMEOUT_SECONDS, message):
        yield


def _write_if_changed(path: Path, content: bytes) -> None:
    if path.is_file() and path.read_bytes() == content:
        return
    # A part's name changes with its content, so it takes the permissions of its predecessor.
    predecessors = path.parent.glob(path.name.partition("-")[0] + "*")
    template = (
        None if path.name == MANIFEST_NAME else next(predecessors, path.parent / MANIFEST_NAME)
    )
    with write_atomically(path, like=template) as temporary_path:
        temporary_path.write_bytes(content)


def _list_unreferenced_files(directory: Path, referenced_names: Collection[str]) -> list[Path]:
    return [
        file
        for file in directory.iterdir()
        if _MANAGED_FILE.fullmatch(file.name) and file.name not in referenced_names
    ]


def _delete_unreferenced_files(directory: Path, referenced_names: Collection[str]) -> bool:
    files = _list_unreferenced_files(directory, referenced_names)
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except PermissionError:  # Windows cannot delete a file that a reader has open.
            logger.warning("Could not delete %s, which holds an earlier model. Delete it.", file)
    return bool(files)


def _read_parts(directory: Path, checksums: Mapping[str, str]) -> dict[str, ModelPart]:
    file_names = {name: _get_file_name(name, checksum) for name, checksum in checksums.items()}
    if not all(map(_MANAGED_FILE.fullmatch, file_names.values())):
        raise ValueError(f"{MANIFEST_NAME} names other files")
    with ExitStack() as stack:
        # All are opened before any is read, since an open file outlives its deletion by a save.
        files = {
            name: stack.enter_context((directory / file_name).open("rb"))
            for name, file_name in file_names.items()
        }
        parts = {name: ModelPart.from_content(file.read()) for name, file in files.items()}
    for name, part in parts.items():
        if part.checksum != checksums[name]:
            raise ValueError(f"{file_names[name]} has changed")
    return parts


def _compute_version(manifest_content: bytes) -> str:
    return hashlib.sha256(manifest_content).hexdigest()[:_SHORT_HASH_LENGTH]


def _get_file_name(part_name: str, checksum: str) -> str:
    return f"{part_name}-{checksum[:_SHORT_HASH_LENGTH]}.safetensors"


def _to_json_value(value: Any) -> Any:
    """Convert a NumPy scalar or a path, which a method's settings may be."""
    return value.item() if isinstance(value, np.generic) else str(value)
