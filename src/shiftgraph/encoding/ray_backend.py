"""The encoding pipeline, distributed over a Ray cluster."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import numpy as np

from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pipeline import EmbeddingResult, embed_images
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import ImageSource
from shiftgraph.utils.extras import require_extra
from shiftgraph.utils.progress import logger, track_progress
from shiftgraph.utils.remote_storage import to_absolute_path

_BATCH_SIZE = 128  # files, which bounds the work that is lost with a worker
_VERSION_MISMATCH_PATTERN = re.compile(r"version mismatch", re.IGNORECASE)


def embed_on_ray(
    images: list[ImageSource], encoder: Encoder, address: str
) -> list[EmbeddingResult]:
    """Like `embed_images`. Paths go to the cluster, and images in memory are encoded locally.

    Args:
        images: The images, whose paths must be valid on every node.
        encoder: It is sent to the workers, weights included.
        address: The cluster's address, or "local" to start one on this machine.

    Raises:
        ShiftgraphError: The cluster does not respond, or has another Ray or Python version.
    """
    paths = [to_absolute_path(image) for image in images if isinstance(image, str)]
    remote_results = iter(_embed_paths(paths, encoder, address) if paths else ())
    in_memory: list[ImageSource] = [image for image in images if not isinstance(image, str)]
    local_results = iter(embed_images(in_memory, encoder))
    return [next(remote_results if isinstance(image, str) else local_results) for image in images]


def start_local_cluster(**options: Any) -> None:
    """Start Ray on this machine, without the two components that query cloud metadata addresses.

    One detects TPUs. The other is the API server: even with the dashboard and usage reports off,
    it runs the usage module, which queries before it reads the opt-out. No option disables it.
    """
    from unittest.mock import patch

    import ray

    with patch("ray._private.node.Node.start_api_server"):
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, **options)


def _embed_paths(paths: list[str], encoder: Encoder, address: str) -> list[EmbeddingResult]:
    result_by_index = {}
    with _connect(address) as ray:
        resources = ray.cluster_resources()
        cpu_count, gpu_count = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        if not cpu_count:
            logger.warning("The Ray cluster has no CPUs yet. Waiting for a worker node to join it.")
        block_count = ceil(len(paths) / _BATCH_SIZE)
        # Start on the nodes that are up. An autoscaling cluster is asked for the rest.
        initial_size = min(block_count, gpu_count or cpu_count or 1)
        pool = ray.data.ActorPoolStrategy(
            min_size=1, initial_size=initial_size, max_size=block_count
        )
        inputs = [{"index": index, "path": path} for index, path in enumerate(paths)]
        outputs = ray.data.from_items(inputs, override_num_blocks=block_count).map_batches(
            _EncodingWorker,
            fn_constructor_args=(ray.put(encoder),),
            compute=pool,
            batch_size=_BATCH_SIZE,
            num_cpus=1,  # Ray sets OMP_NUM_THREADS to this, which both runtimes follow
            num_gpus=min(gpu_count, 1),
        )
        for row in track_progress(outputs.iter_rows(), len(paths), "Encoding", "images"):
            if row["fatal_error"]:
                raise ShiftgraphError(row["fatal_error"])
            embedding = None if row["error"] else np.frombuffer(row["embedding"], "<f4")
            result = EmbeddingResult(embedding, row["error"] or None, row["digest"] or None)
            result_by_index[row["index"]] = result
    return [result_by_index[index] for index in range(len(paths))]


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    """Yield the `ray` module. A connection that the program already has is used and left open."""
    require_extra("ray", "`ray=`")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":  # keeps Ray on the loopback interface, on every operating system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    if ray.is_initialized():
        yield ray
        return
    try:
        _initialise_ray(address)
        yield ray
    finally:
        ray.shutdown()


def _initialise_ray(address: str) -> None:
    import ray

    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        if address == "local":
            start_local_cluster(**options)
        else:
            ray.init(address, **options)
    except (ConnectionError, RuntimeError) as error:
        if _VERSION_MISMATCH_PATTERN.search(str(error)):
            raise ShiftgraphError(
                f"The Ray cluster at {address} has other versions of Ray or Python than this "
                "machine. Install the cluster's versions here, or restart it with these. "
                f"Ray reports: {' '.join(str(error).split())}"
            ) from error
        if isinstance(error, ConnectionError):
            raise ShiftgraphError(
                f"No Ray cluster responds at {address}. Give its head node's HOST:PORT, or use "
                '`ray="local"`.'
            ) from error
        raise


class _EncodingWorker:
    """A Ray actor that maps a batch of paths to a batch of results."""

    def __init__(self, encoder_or_reference: Any) -> None:
        import ray

        is_resolved = isinstance(encoder_or_reference, Encoder)
        self._encoder = encoder_or_reference if is_resolved else ray.get(encoder_or_reference)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        paths: list[ImageSource] = [str(path) for path in batch["path"]]
        fatal_error = ""
        try:
            results = embed_images(paths, self._encoder)
        except ShiftgraphError as error:  # if raised, it would arrive wrapped in Ray's tracebacks
            results, fatal_error = [EmbeddingResult(None, None, None)] * len(paths), str(error)
        # Arrow needs each column to have one type in every batch, so empty values replace None.
        vectors = [
            b"" if result.embedding is None else result.embedding.astype("<f4").tobytes()
            for result in results
        ]
        return {
            "index": batch["index"],
            "embedding": np.array(vectors, object),
            "error": [result.error or "" for result in results],
            "digest": [result.digest or "" for result in results],
            "fatal_error": [fatal_error] * len(paths),
        }
