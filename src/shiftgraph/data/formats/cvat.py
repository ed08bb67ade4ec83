"""CVAT's ImageNet export without images: a list of file names and class indices, and synsets.txt.

With images, the export is an ordinary CLASS/image tree.
"""

import re
from pathlib import Path

from shiftgraph.data.formats.raw_table import RawTable, build_frame_from_records
from shiftgraph.utils.input_guard import register_inputs

_LINE = re.compile(r'("[^"]+"\S*|\S+)((?:\s+\d+)*)')  # A name that contains spaces is quoted.


def read_cvat_list(file: Path) -> RawTable | None:
    """Return the table, or None if `file` is not such a list."""
    synsets_file = file.with_name("synsets.txt")
    if file.suffix != ".txt" or not synsets_file.is_file():
        return None
    register_inputs([synsets_file])
    class_names = _read_lines(synsets_file)
    records = []
    for line in _read_lines(file):
        if (match := _LINE.fullmatch(line)) is None:
            return None
        labels = [class_names[int(class_index)] for class_index in match[2].split()]
        records.append({"path": match[1].replace('"', ""), "label": labels})
    if not any(record["label"] for record in records):
        return None
    return RawTable(build_frame_from_records(records), "a CVAT table", needs_path_search=True)


def _read_lines(file: Path) -> list[str]:
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]
