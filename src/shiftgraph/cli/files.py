"""Loads a command's model, and validates and writes its output."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import shiftgraph as sg
from shiftgraph.utils.atomic_write import resolve_local_directory, validate_output_file
from shiftgraph.utils.input_guard import register_inputs

if TYPE_CHECKING:
    import pandas as pd


def load_model(directory: str, device: str | None = None) -> "sg.Model":
    """Load a model, and register its files as inputs that `--output` must not overwrite."""
    model = sg.load(directory, device=device)
    path = resolve_local_directory(directory)
    register_inputs([*path.glob("*.json"), *path.glob("*.safetensors")])
    return model


def validate_model_output(output: str) -> Path:
    """Return `output` as a path, or raise before any long work if a model cannot be saved there."""
    from shiftgraph.model.model_store import validate_model_directory

    directory = resolve_local_directory(output)
    validate_model_directory(directory)
    return directory


def validate_csv_output(output: str | None) -> None:
    """Raise before any long work if `write_table` could not write to `output`."""
    from shiftgraph.data.csv_export import validate_csv_path

    if output is not None:
        validate_csv_path(output)
        validate_output_file(output)


def write_table(table: "pd.DataFrame", output: str | None) -> None:
    """Write `table` as CSV to the file `output`, or to standard output if that is None."""
    from shiftgraph.data.csv_export import format_csv, write_csv

    if output is None:
        sys.stdout.write(format_csv(table))
    else:
        write_csv(table, output)
