"""Helpers that write a table file and read it back as tuples."""

import json

import pytest

from shiftgraph.data.ambiguity import AmbiguousInputError
from shiftgraph.data.loading import load_training_samples


def write_file(directory, content, name="list.csv"):
    """Write bytes, text, or anything else as JSON, and return the path."""
    if not isinstance(content, bytes | str):
        content = json.dumps(content)
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def get_rows(table, *columns, root=None):
    """Return a tuple for each row, with paths relative to `root`."""
    if root is not None:
        table = table.assign(path=[path.removeprefix(f"{root}/") for path in table["path"]])
    return list(table[list(columns)].itertuples(index=False, name=None))


def read_csv_text(directory, content, *columns, **options):
    """Load `content` as a CSV file, and return `columns` of each row."""
    table = load_training_samples(write_file(directory, content), **options)
    return get_rows(table, *columns, root=directory)


def get_offered_options(data, **options):
    """Assert that loading `data` is ambiguous, and return the options of each interpretation."""
    with pytest.raises(AmbiguousInputError) as error_info:
        load_training_samples(data, **options)
    return [interpretation.options for interpretation in error_info.value.interpretations]
