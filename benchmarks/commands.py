"""The time of each command: python benchmarks/commands.py DATA [commands|large_file]

Run it on an idle machine.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import Metrics, Table, run_parts

import shiftgraph as sg
from shiftgraph.encoding.cache import get_cache_directory


def measure_python(*arguments: object) -> Metrics:
    """Run Python in a new process, and return its time and memory."""
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, exit_status, usage = os.wait4(process.pid, 0)
    assert exit_status == 0, command
    return {
        "seconds": time.perf_counter() - start_time,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak memory, GB": usage.ru_maxrss / 1e6,
    }


def measure_command(*arguments: object) -> Metrics:
    return measure_python("-m", "shiftgraph", *arguments)


def measure_commands(data_directory: Path) -> Table:
    """Run each command once, with every embedding in the cache."""
    office, pacs = data_directory / "office", data_directory / "pacs"
    sg.embed([office, pacs])
    with TemporaryDirectory() as directory:
        model, output = f"{directory}/model", f"{directory}/output"
        arguments_by_command = {
            "--help": [],
            "inspect": [office],
            "embed": [office, "-o", f"{output}.parquet"],
            "fit": [office, "-o", model],
            "predict": [model, office],
            "evaluate": [model, pacs, "--domain", "auto"],
            "adapt": [model, pacs, "-o", output],
            "report": [model, office, "-o", f"{output}.html"],
            "count": [model, office],
            "policy": [model, "-o", output, "--accuracy", 0.95],
            "crossval": [pacs],
            "share": [office, "--domain", "amazon", "-o", f"{output}.site"],
            "export": [model, "-o", f"{output}.onnx"],
            "forget": [model, "--domain", "dslr", "-o", output],
        }
        # A copy, because `forget` erases entries.
        cache_directory = shutil.copytree(get_cache_directory(), f"{directory}/cache")
        with patch.dict(os.environ, SHIFTGRAPH_CACHE=cache_directory):
            return {
                command: measure_command(command, *arguments)
                for command, arguments in arguments_by_command.items()
            }


def write_synthetic_embeddings(file: str, sample_count: int = 1_000_000) -> None:
    """Write embeddings of 384 features, of 345 classes in 6 domains. Half have a label."""
    feature_count, class_count, domain_count = 384, 345, 6
    rng = np.random.default_rng(0)
    class_effects = 0.7 * rng.standard_normal((class_count, feature_count), np.float32)
    domain_effects = 0.4 * rng.standard_normal((domain_count, feature_count), np.float32)
    class_indices = rng.integers(class_count, size=sample_count)
    domain_indices = rng.integers(domain_count, size=sample_count)
    embeddings = rng.standard_normal((sample_count, feature_count), np.float32)
    for chunk in np.array_split(np.arange(sample_count), 100):
        embeddings[chunk] += (
            class_effects[class_indices[chunk]] + domain_effects[domain_indices[chunk]]
        )
    class_names = np.array([f"class {index}" for index in range(class_count)], dtype=object)
    labels = np.where(np.arange(sample_count) % 2, class_names[class_indices], None)
    table = pd.DataFrame({"domain": domain_indices, "label": labels, "embedding": list(embeddings)})
    table.to_parquet(file, use_dictionary=False)


def measure_large_file(data_directory: Path) -> Table:
    """Run the commands on a Parquet file of a million rows."""
    with TemporaryDirectory() as directory:
        file, model = f"{directory}/embeddings.parquet", f"{directory}/model"
        with ProcessPoolExecutor(1) as pool:  # a command would inherit this process's peak memory
            pool.submit(write_synthetic_embeddings, file).result()
        return {
            "inspect": measure_command("inspect", file),
            "fit": measure_command("fit", file, "-o", model),
            "predict": measure_command("predict", model, file, "-o", f"{directory}/output.csv"),
        }


if __name__ == "__main__":
    run_parts("commands", commands=measure_commands, large_file=measure_large_file)
