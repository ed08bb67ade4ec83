"""DINOv2 on a CPU, through ONNX Runtime."""

from collections.abc import Callable
from functools import partial
from threading import Lock

import numpy as np
import onnxruntime

from shiftgraph import __version__
from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.dinov2 import PATCH_SIZE, compute_position_inputs
from shiftgraph.encoding.graph_cache import load_or_build_graph
from shiftgraph.encoding.probes import create_probe_images
from shiftgraph.encoding.runtime import PatchFeatures
from shiftgraph.encoding.weights import EncoderWeights
from shiftgraph.utils.parallel import get_compute_thread_count, map_in_threads
from shiftgraph.utils.progress import logger

_GRAPH_VERSION = 2  # part of the graph cache's key: increase it whenever a graph changes
_MIN_INT8_COSINE = 0.99  # to float32, on the probe images
_MAX_THREADS_PER_IMAGE = 4  # one image's matrices are too small to occupy more
_PRECISION_KEY = "precision"  # in a graph's metadata


class OnnxRuntime:
    """Runs one image per call, so an embedding cannot depend on the other images of its batch.

    Args:
        config: A configuration for which `is_dinov2` holds.
        weights: The encoder's weights.
        use_int8: Use int8 matrix products, unless they are inaccurate for these weights.
    """

    def __init__(self, config: EncoderConfig, weights: EncoderWeights, use_int8: bool) -> None:
        self._config, self._weights, self._use_int8 = config, weights, use_int8
        self._sessions: dict[tuple[object, int], onnxruntime.InferenceSession] = {}
        self._session_lock = Lock()
        self.max_thread_count = get_compute_thread_count()
        metadata = self._get_session(with_patches=False).get_modelmeta().custom_metadata_map
        self.precision: str = metadata[_PRECISION_KEY]

    def encode(self, pixels: np.ndarray, thread_count: int | None = None) -> np.ndarray:
        """See `Encoder.encode`. A thread per image is faster than all threads on each image."""
        thread_count = thread_count or self.max_thread_count
        is_multithreaded = thread_count >= len(pixels) * self._threads_per_image
        session = self._get_session(False, self._threads_per_image if is_multithreaded else 1)

        def encode_image(image: np.ndarray) -> np.ndarray:
            return session.run(["embedding"], {"pixels": image[None]})[0][0]

        worker_count = min(thread_count, len(pixels))
        return np.stack(list(map_in_threads(encode_image, pixels, worker_count)))

    def encode_patches(self, image: np.ndarray) -> PatchFeatures:
        """See `Encoder.encode_patches`."""
        session = self._get_session(with_patches=True)
        return PatchFeatures(*self._run_on_grid(session, image))

    def encode_tokens(self, image: np.ndarray, block_count: int) -> np.ndarray:
        """See `Encoder.encode_tokens`."""

        def build_graph() -> bytes:
            from shiftgraph.encoding.dinov2_graph import GraphVariant, build_token_graph

            variant: GraphVariant = "int8" if self.precision == "int8" else "float32"
            graph = build_token_graph(self._config, self._weights.arrays, variant, block_count)
            return graph.SerializeToString()

        session = self._get_or_create_session(f"{block_count} blocks", build_graph, 1)
        return self._run_on_grid(session, image)[0]

    def _run_on_grid(
        self, session: onnxruntime.InferenceSession, image: np.ndarray
    ) -> list[np.ndarray]:
        """Return the outputs of a resizable graph for one image, with tokens on their grid."""
        grid_shape = image.shape[0] // PATCH_SIZE, image.shape[1] // PATCH_SIZE
        position_inputs = compute_position_inputs(self._config.image_size, grid_shape)
        outputs = session.run(None, {"pixels": image[None], **position_inputs})
        return [
            output.reshape(*grid_shape, -1) if output.ndim == 3 else output[0] for output in outputs
        ]

    @property
    def _threads_per_image(self) -> int:
        return min(self.max_thread_count, _MAX_THREADS_PER_IMAGE)

    def _get_session(
        self, with_patches: bool, thread_count: int = 1
    ) -> onnxruntime.InferenceSession:
        build_graph = partial(self._build_graph, with_patches)
        return self._get_or_create_session(with_patches, build_graph, thread_count)

    def _get_or_create_session(
        self, graph_key: object, build_graph: Callable[[], bytes], thread_count: int
    ) -> onnxruntime.InferenceSession:
        if session := self._sessions.get((graph_key, thread_count)):
            return session  # without waiting for another graph to be built
        with self._session_lock:
            if (graph_key, thread_count) not in self._sessions:
                inputs = [__version__, _GRAPH_VERSION, self._weights.sha256, self._config.to_dict()]
                graph = load_or_build_graph([*inputs, self._use_int8, graph_key], build_graph)
                self._sessions[graph_key, thread_count] = create_session(graph, thread_count)
            return self._sessions[graph_key, thread_count]

    def _build_graph(self, with_patches: bool) -> bytes:
        # Imported here, because a cached graph needs no `onnx` package.
        from shiftgraph.encoding.dinov2_graph import GraphVariant, build_dinov2_graph

        logger.info("Preparing the encoder for ONNX Runtime, once.")
        arrays = self._weights.arrays

        def build_variant(variant: GraphVariant) -> bytes:
            model = build_dinov2_graph(self._config, arrays, variant, with_patches)
            model.metadata_props.add(key=_PRECISION_KEY, value=variant)
            return model.SerializeToString()

        if with_patches:  # the precision was validated on the embedding graph
            return build_variant("int8" if self.precision == "int8" else "float32")
        float32_graph = build_variant("float32")
        if not self._use_int8:
            return float32_graph
        int8_graph = build_variant("int8")
        cosine = _compute_min_cosine(int8_graph, float32_graph, self._config.image_size)
        if cosine >= _MIN_INT8_COSINE:
            return int8_graph
        logger.info("Not using int8: its cosine similarity to float32 is only %.4f.", cosine)
        return float32_graph


def create_session(graph: bytes, thread_count: int = 1) -> onnxruntime.InferenceSession:
    """Return a CPU session with `thread_count` intra-op threads and no telemetry."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads sleep
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _compute_min_cosine(graph: bytes, reference_graph: bytes, image_size: int) -> float:
    """Return the lowest cosine similarity between the two graphs' embeddings of the probes."""
    sessions = create_session(graph), create_session(reference_graph)
    cosines = []
    for image in create_probe_images(image_size, 3):
        actual, expected = (
            session.run(None, {"pixels": image[None]})[0][0] for session in sessions
        )
        cosines.append(actual @ expected / (np.linalg.norm(actual) * np.linalg.norm(expected)))
    return float(np.min(cosines))
