"""What the benchmark scripts share: their command line, their results files and a timer."""

import json
import logging
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

Metrics = dict[str, float]
Table = dict[str, Metrics]  # row name -> column name -> value
Part = Callable[[Path], Table]  # takes the data directory

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall-clock time of a call."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations))


def load_results(name: str) -> dict[str, Any]:
    """Return results/`name`.json, or an empty dictionary if it does not exist."""
    path = RESULTS_DIRECTORY / f"{name}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def save_result(name: str, key: str, value: object) -> None:
    """Replace one entry of results/`name`.json. Each entry takes one line."""
    path = RESULTS_DIRECTORY / f"{name}.json"
    with FileLock(path.with_suffix(".lock")):
        entries = sorted((load_results(name) | {key: value}).items())
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def run_parts(name: str, /, **parts: Part) -> None:
    """Run `SCRIPT DATA [PATTERN ...]`: the parts that match a pattern, or all of them.

    Each part's table is printed, and replaces its entry in results/`name`.json.
    """
    if len(sys.argv) < 2:
        sys.exit(f"Usage: {sys.argv[0]} DATA [PART ...]\nParts: {', '.join(parts)}")
    data_directory, patterns = Path(sys.argv[1]).resolve(), sys.argv[2:] or ["*"]
    selected_names = [key for key in parts if any(fnmatch(key, pattern) for pattern in patterns)]
    if not selected_names:
        sys.exit(f"No part matches {' '.join(patterns)}. Choose from: {', '.join(parts)}")
    logging.disable(logging.WARNING)
    for part_name in selected_names:
        table = parts[part_name](data_directory)
        print(f"{part_name}\n{pd.DataFrame(table).T.to_string()}", flush=True)
        save_result(name, part_name, table)
