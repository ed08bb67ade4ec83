"""The output directory: the event log, and the tables and the model that are derived from it."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pandas as pd

from shiftgraph.data.csv_export import encode_csv
from shiftgraph.errors import ShiftgraphError
from shiftgraph.model.model import Model
from shiftgraph.model.model_store import MANIFEST_NAME
from shiftgraph.utils.atomic_write import (
    FileInUseError,
    PathOrUrl,
    build_write_error,
    resolve_local_directory,
    validate_output_directory,
    write_atomically,
)
from shiftgraph.utils.file_lock import hold_file_lock
from shiftgraph.utils.progress import logger
from shiftgraph.workbench.event_log import EventLog

EVENT_LOG_FILE = "workbench.sqlite"
LABELS_FILE = "labels.csv"
RESULTS_FILE = "results.csv"
MODEL_DIRECTORY = "model"
_LOCK_FILE = ".workbench.lock"


@dataclass(frozen=True)
class OutputDirectory:
    """An output directory that this process has locked."""

    path: Path
    event_log: EventLog

    @property
    def model_path(self) -> Path:
        return self.path / MODEL_DIRECTORY

    def write_table(self, file_name: str, table: pd.DataFrame) -> None:
        """Replace a CSV file. If someone else wrote or edited it, keep that under another name.

        Raises:
            ShiftgraphError: The file cannot be written, for example while Excel has it open.
        """
        path = self.path / file_name
        content = encode_csv(table)
        try:
            if path.is_file():
                existing_content = path.read_bytes()
                if existing_content == content:
                    return
                if not self.event_log.has_output_checksum(_compute_checksum(existing_content)):
                    _keep_edited_copy(path, existing_content)
            self.event_log.add_output_checksum(_compute_checksum(content))
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        except (OSError, FileInUseError) as error:
            cause = build_write_error(path, error) if isinstance(error, OSError) else error
            raise ShiftgraphError(
                f"{cause} Your labels are safe in {EVENT_LOG_FILE}, and the workbench writes "
                f"{file_name} as soon as it can, or when it next starts."
            ) from error

    def save_model(self, model: Model) -> None:
        # Each model is derived from all of the labels, so it supersedes whatever is there.
        model.save(self.model_path, overwrite=True)

    def remove_model(self) -> None:
        for path in (self.model_path / MANIFEST_NAME, *self.model_path.glob("*.safetensors")):
            path.unlink(missing_ok=True)


def resolve_output_directory(output: PathOrUrl) -> Path:
    """Return `output` as an absolute path, without creating it.

    Raises:
        ShiftgraphError: It is not writable, or holds another program's file of an output's name.
    """
    directory = resolve_local_directory(output).absolute()
    validate_output_directory(directory)
    if not (directory / EVENT_LOG_FILE).exists():
        for name in (LABELS_FILE, RESULTS_FILE, MODEL_DIRECTORY):
            if (directory / name).exists():
                raise ShiftgraphError(
                    f"{directory / name} was not written by the workbench, and would be replaced. "
                    "Give a new directory as `output=`."
                )
    return directory


@contextmanager
def open_output_directory(directory: Path) -> Iterator[OutputDirectory]:
    """Create and lock `directory`, and open its event log."""
    directory.mkdir(parents=True, exist_ok=True)
    in_use_message = (
        f"{directory} is open in another workbench. Use the address that it printed, in any "
        "number of tabs, or stop it with Ctrl-C."
    )
    with (
        hold_file_lock(directory / _LOCK_FILE, 0, in_use_message),
        closing(EventLog(directory / EVENT_LOG_FILE)) as event_log,
    ):
        yield OutputDirectory(directory, event_log)


def _keep_edited_copy(path: Path, content: bytes) -> None:
    """Save `content` as NAME-edited-N.csv, unless an earlier attempt already did.

    It is copied, because Windows cannot rename a file that a spreadsheet program has open.
    """
    for number in count(1):
        copy_path = path.with_stem(f"{path.stem}-edited-{number}")
        if not copy_path.exists():
            break
        if copy_path.read_bytes() == content:
            return
    with write_atomically(copy_path) as temporary_path:
        temporary_path.write_bytes(content)
    logger.warning(
        "%s was changed outside the workbench. That version is %s.", path, copy_path.name
    )


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
