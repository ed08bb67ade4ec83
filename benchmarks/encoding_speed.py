"""Times the encoding of image files, by shiftgraph and by the loops of peers.py."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from harness import Table
from peers import EmbeddingLoop

import shiftgraph as sg
from shiftgraph.encoding import cache
from shiftgraph.encoding.encoder import Encoder

ROUND_COUNT = 3


def embed_uncached(encoder: Encoder, paths: list[str]) -> torch.Tensor:
    """Embed as a new process would: with no embedding cached, and the runtime still to load.

    The graph cache is left in place.
    """
    encoder = Encoder(encoder.config, encoder.weights, encoder.encoder_id, encoder.device)
    with (
        TemporaryDirectory() as directory,
        patch.object(cache, "get_cache_directory", partial(Path, directory)),
    ):
        return torch.from_numpy(np.stack(sg.embed(paths, encoder=encoder)["embedding"]))


def build_shiftgraph_loop(name: str, paths: list[str]) -> EmbeddingLoop:
    encoder = Encoder.from_pretrained(name)
    encoder.prepare()  # builds the graph
    return partial(embed_uncached, encoder, paths)


def measure_call(function: Callable[[], object]) -> tuple[object, float, float]:
    """Return the result, the elapsed seconds and the CPU seconds, child processes included."""
    start_cpu_time, start_time = sum(os.times()[:4]), time.perf_counter()
    result = function()
    return result, time.perf_counter() - start_time, sum(os.times()[:4]) - start_cpu_time


def compare_loops(loops: dict[str, EmbeddingLoop]) -> Table:
    """Run the loops in interleaved rounds. They include "shiftgraph" and "plain loop"."""
    embeddings, records = {}, []
    for round_index in range(ROUND_COUNT):
        for name, loop in loops.items():
            embeddings[name], elapsed, cpu_time = measure_call(loop)
            records.append({"round": round_index, "name": name, "wall": elapsed, "cpu": cpu_time})
    times = pd.DataFrame(records).pivot(index="round", columns="name")
    wall_seconds, cpu, expected = times["wall"], times["cpu"], embeddings["plain loop"]
    return {
        name: {
            "images per second": len(expected) / wall_seconds[name].median(),
            "speed-up": (wall_seconds[name] / wall_seconds["shiftgraph"]).median(),
            "speed-up by CPU time": (cpu[name] / cpu["shiftgraph"]).median(),
            "worst cosine to the plain loop": float(
                torch.cosine_similarity(embeddings[name][:, : expected.shape[1]], expected).min()
            ),
        }
        for name in loops
    }
