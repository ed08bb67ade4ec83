"""workbench.sqlite: the log of label events, from which every other output file is derived.

It is the only copy of a user's labels. Its table names and JSON keys are those of format 1, and
are independent of the Python names.
"""

import json
import sqlite3
from pathlib import Path
from threading import Lock
from typing import Any

from shiftgraph.errors import ShiftgraphError
from shiftgraph.workbench.events import Event, LabelEvent, LabelRecord, LabelSource, RenameEvent

FORMAT_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS actions (
    id INTEGER PRIMARY KEY,
    made TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    action TEXT NOT NULL,
    undone INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS tables_written (sha256 TEXT PRIMARY KEY);
PRAGMA user_version = {FORMAT_VERSION};
"""

# Python attribute or value -> its saved form.
_RECORDS_KEY = "marks"
_RECORD_KEYS = {
    "content_key": "key",
    "label": "label",
    "source": "how",
    "path": "path",
    "file_size": "size",
}
_RENAME_KEYS = {"old_name": "old", "new_name": "new"}
_SAVED_SOURCES: dict[LabelSource, str] = {
    "manual": "chosen",
    "accepted": "accepted",
    "cluster": "together",
    "confirmed": "kept",
    "blind_test": "check",
    "undecidable": "unsure",
}
_SOURCES_BY_SAVED_VALUE = {saved: source for source, saved in _SAVED_SOURCES.items()}


class EventLog:
    """A thread-safe event log. A write is on disk when it returns, or raises and has no effect."""

    def __init__(self, path: Path) -> None:
        """Open or create the log.

        Raises:
            ShiftgraphError: The file is damaged, is not writable, or has a newer format.
        """
        self.path = path
        self._lock = Lock()
        try:
            self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            (format_version,) = self._connection.execute("PRAGMA user_version").fetchone()
            if format_version > FORMAT_VERSION:
                raise ShiftgraphError(f"{path} is from a newer shiftgraph. Upgrade to open it.")
            self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            self._connection.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise self._build_open_error(error) from error

    def read_events(self) -> dict[int, Event]:
        """Return the events that are not undone, by id, oldest first."""
        query = "SELECT id, action FROM actions WHERE NOT undone ORDER BY id"
        try:
            with self._lock:
                rows = self._connection.execute(query).fetchall()
        except sqlite3.Error as error:
            raise self._build_open_error(error) from error
        return {event_id: _deserialize_event(text) for event_id, text in rows}

    def append_event(self, event: Event) -> int:
        """Save `event` and return its id, which is larger than any earlier one."""
        return self._write("INSERT INTO actions (action) VALUES (?)", _serialize_event(event))

    def set_undone(self, event_id: int, is_undone: bool) -> None:
        self._write("UPDATE actions SET undone = ? WHERE id = ?", is_undone, event_id)

    def add_output_checksum(self, sha256: str) -> None:
        """Record the checksum of a table that the workbench writes, to detect later edits."""
        self._write("INSERT OR IGNORE INTO tables_written VALUES (?)", sha256)

    def has_output_checksum(self, sha256: str) -> bool:
        query = "SELECT 1 FROM tables_written WHERE sha256 = ?"
        with self._lock:
            return bool(self._connection.execute(query, (sha256,)).fetchall())

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _write(self, statement: str, *parameters: Any) -> int:
        """Execute and commit `statement`, and return the id of the last inserted row."""
        # SQLite would keep writing to a deleted file, which nobody could open again.
        if not self.path.exists():
            raise ShiftgraphError(f"Not saved: {self.path} is missing. Restore it, and try again.")
        try:
            with self._lock:
                return self._connection.execute(statement, parameters).lastrowid or 0
        except sqlite3.Error as error:
            raise ShiftgraphError(
                f"Not saved: cannot write to {self.path} ({error}). Earlier labels are safe. "
                "Free some space on that disk or make the directory writable, and try again."
            ) from error

    def _build_open_error(self, error: sqlite3.Error) -> ShiftgraphError:
        return ShiftgraphError(
            f"Cannot open {self.path}: {error}. Check that the disk has space and that the file "
            "is writable, or restore it from a backup. On a network drive SQLite may be unable "
            "to lock it: use a local directory."
        )


def _serialize_event(event: Event) -> str:
    if isinstance(event, RenameEvent):
        return json.dumps({key: getattr(event, name) for name, key in _RENAME_KEYS.items()})
    return json.dumps({_RECORDS_KEY: [_serialize_record(record) for record in event.records]})


def _serialize_record(record: LabelRecord) -> dict[str, Any]:
    values = vars(record) | {"source": _SAVED_SOURCES[record.source]}
    return {key: values[name] for name, key in _RECORD_KEYS.items()}


def _deserialize_event(text: str) -> Event:
    saved = json.loads(text)
    if _RECORDS_KEY in saved:
        return LabelEvent(tuple(map(_deserialize_record, saved[_RECORDS_KEY])))
    return RenameEvent(**{name: saved[key] for name, key in _RENAME_KEYS.items()})


def _deserialize_record(saved: dict[str, Any]) -> LabelRecord:
    values = {name: saved[key] for name, key in _RECORD_KEYS.items()}
    values["source"] = _SOURCES_BY_SAVED_VALUE[values["source"]]
    return LabelRecord(**values)
