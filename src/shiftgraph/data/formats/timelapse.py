"""Timelapse's CSV export, which has a file's name and its directory in separate columns."""

from shiftgraph.data.formats.raw_table import RawTable
from shiftgraph.data.names import cell_to_text, to_alphanumeric_key

_PATH_HEADER = "RelativePath/File"


def join_timelapse_paths(table: RawTable) -> RawTable:
    """Add a column of whole paths to a Timelapse table. Any other table is returned unchanged."""
    header_by_key = {to_alphanumeric_key(header): header for header in table.frame.columns}
    # Results that were written for a Timelapse table have its columns beside a whole `path`.
    if not {"file", "relativepath"} <= set(header_by_key) or "path" in header_by_key:
        return table
    directories = map(cell_to_text, table.frame[header_by_key["relativepath"]])
    names = map(cell_to_text, table.frame[header_by_key["file"]])
    paths = [
        f"{directory}/{name}" if directory and name and not directory.endswith(name) else name
        for directory, name in zip(map(str.strip, directories), map(str.strip, names), strict=True)
    ]
    frame = table.frame.assign(**{_PATH_HEADER: paths})
    return RawTable(frame, "a Timelapse table", {"path": _PATH_HEADER})
