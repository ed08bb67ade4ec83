"""Built ONNX graphs on disk, so that only the first use of an encoder pays for building one."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from shiftgraph.encoding.cache import get_cache_directory
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.atomic_write import write_atomically

_MAX_GRAPH_COUNT = 6
_CHECKSUM_BYTES = 4
_SUFFIX = ".graph"


def load_or_build_graph(inputs: object, build_graph: Callable[[], bytes]) -> bytes:
    """Return the cached graph for `inputs`, or build and cache it.

    A damaged or read-only cache only costs time.

    Args:
        inputs: JSON values that identify everything on which the result of `build_graph` depends.
        build_graph: Returns the serialized graph.
    """
    key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    file = get_cache_directory() / "graphs" / f"{key[:32]}{_SUFFIX}"
    if (graph := _read_graph(file)) is not None:
        return graph
    graph = build_graph()
    with suppress(OSError, ShiftgraphError):
        _write_graph(file, graph)
    return graph


def _read_graph(file: Path) -> bytes | None:
    try:
        with file.open("rb") as stream:
            checksum, graph = stream.read(_CHECKSUM_BYTES), stream.read()
    except OSError:
        return None
    if not graph or checksum != _compute_checksum(graph):
        return None
    with suppress(OSError):
        file.touch()  # the modification time records the last use
    return graph


def _write_graph(file: Path, graph: bytes) -> None:
    """Write `graph` after its checksum, and evict the least recently used graphs."""
    get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(exist_ok=True)
    with write_atomically(file) as temporary_file, temporary_file.open("wb") as stream:
        stream.writelines([_compute_checksum(graph), graph])
    files = sorted(file.parent.glob(f"*{_SUFFIX}"), key=lambda other: other.stat().st_mtime_ns)
    for stale_file in files[:-_MAX_GRAPH_COUNT]:
        stale_file.unlink(missing_ok=True)


def _compute_checksum(graph: bytes) -> bytes:
    return crc32(graph).to_bytes(_CHECKSUM_BYTES)
