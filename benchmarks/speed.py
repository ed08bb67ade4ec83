"""The default encoder against its peers: python benchmarks/speed.py DATA [PART ...]

The parts are encoding, encoding_avx2, serving_avx2 and first_prediction. Run it on an idle machine.
OpenVINO is included if it is installed. The AVX2 parts need Linux and a C compiler: see
avx2_only.c.
"""

import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
import torch
from commands import measure_command, measure_python
from encoding_speed import ROUND_COUNT, build_shiftgraph_loop, compare_loops
from field_datasets import sample_image_paths
from harness import Table, run_parts
from load_generator import (
    CLIENT_COUNT,
    PORT_PLACEHOLDER,
    encode_multipart,
    measure_throughput,
    start_server,
)
from peers import build_openvino_loop, build_plain_loop
from PIL import Image

import shiftgraph as sg
from shiftgraph.data.loading import load_training_samples
from shiftgraph.defaults import DEFAULT_ENCODER

IMAGE_COUNT = 96
REQUEST_COUNT = 48
PREDICTION_COUNT = 5
BENCHMARK_DIRECTORY = Path(__file__).parent


@contextmanager
def restrict_children_to_avx2() -> Iterator[None]:
    """Hide AVX-512, VNNI and bfloat16 from the processes that are started in this block."""
    with TemporaryDirectory() as directory:
        library, source = f"{directory}/avx2_only.so", BENCHMARK_DIRECTORY / "avx2_only.c"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
        with patch.dict(os.environ, LD_PRELOAD=library):
            yield


@cache
def fit_small_model(data_directory: Path) -> sg.Model:
    table = load_training_samples(data_directory / "office").groupby(["domain", "label"]).head(4)
    return sg.fit(table[["path", "domain", "label"]])


def measure_encoding(data_directory: Path) -> Table:
    """Time files to embeddings, with no embedding cached and the graph already built."""
    print("PyTorch sees", torch.backends.cpu.get_cpu_capability())
    builders = {"shiftgraph": build_shiftgraph_loop, "plain loop": build_plain_loop}
    if find_spec("openvino"):
        builders["OpenVINO"] = build_openvino_loop
    paths = sample_image_paths(data_directory, IMAGE_COUNT)
    return compare_loops({name: build(DEFAULT_ENCODER, paths) for name, build in builders.items()})


def measure_avx2_encoding(data_directory: Path) -> Table:
    with restrict_children_to_avx2(), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_encoding, data_directory).result()


def measure_avx2_serving(data_directory: Path) -> Table:
    """Time `serve` and timm behind FastAPI in turns, with eight clients that each send JPEGs."""
    bodies = [
        encode_multipart(Path(path).read_bytes())
        for path in sample_image_paths(data_directory, REQUEST_COUNT)
    ]
    records = []
    with TemporaryDirectory() as model_directory:
        fit_small_model(data_directory).save(model_directory)
        with (
            restrict_children_to_avx2(),
            start_server(
                "-m", "shiftgraph", "serve", model_directory, "--port", PORT_PLACEHOLDER
            ) as shiftgraph_server,
            start_server(BENCHMARK_DIRECTORY / "timm_server.py", PORT_PLACEHOLDER) as peer,
        ):
            servers = {"shiftgraph": shiftgraph_server, "float32 timm, FastAPI": peer}
            for server in servers.values():
                measure_throughput(server, bodies[:CLIENT_COUNT])  # warm-up
            shiftgraph_server.get_status("/drift")  # The first drift check imports its modules.
            for round_index in range(ROUND_COUNT):
                for name, server in servers.items():
                    start_cpu_time = server.get_cpu_seconds()
                    speed = measure_throughput(server, bodies)
                    cpu_time = server.get_cpu_seconds() - start_cpu_time
                    records.append((round_index, name, speed, cpu_time))
    table = pd.DataFrame(records, columns=["round", "name", "speed", "cpu"])
    table = table.pivot(index="round", columns="name")
    speed, cpu = table["speed"], table["cpu"]
    return {
        name: {
            "images per second": speed[name].median(),
            "speed-up": (speed["shiftgraph"] / speed[name]).median(),
            "speed-up by CPU time": (cpu[name] / cpu["shiftgraph"]).median(),
        }
        for name in servers
    }


def measure_first_prediction(data_directory: Path) -> Table:
    """Time `predict` on one uncached image and `import torch`, in interleaved rounds."""
    imports, predictions = [], []
    with TemporaryDirectory() as directory:
        model_directory = f"{directory}/model"
        fit_small_model(data_directory).save(model_directory)
        with patch.dict(os.environ, SHIFTGRAPH_CACHE=f"{directory}/cache"):
            sg.load(model_directory).predict(Image.new("RGB", (8, 8)))  # builds the graph
            for path in sample_image_paths(data_directory, PREDICTION_COUNT):
                imports.append(measure_python("-c", "import torch"))
                predictions.append(measure_command("predict", model_directory, path))
    tables = {"import torch": pd.DataFrame(imports), "predict": pd.DataFrame(predictions)}
    return {
        name: {
            "seconds": table["seconds"].median(),
            "ratio": (table / tables["import torch"])["seconds"].median(),
            "ratio by CPU time": (table / tables["import torch"])["CPU seconds"].median(),
        }
        for name, table in tables.items()
    }


if __name__ == "__main__":
    run_parts(
        "speed",
        encoding=measure_encoding,
        encoding_avx2=measure_avx2_encoding,
        serving_avx2=measure_avx2_serving,
        first_prediction=measure_first_prediction,
    )
