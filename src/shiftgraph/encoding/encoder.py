"""A pretrained network with its preprocessing: pixels in, embeddings out."""

import os
from dataclasses import replace
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftgraph.data.embeddings import FLOAT_PRECISION, INT8_PRECISION, EncoderId
from shiftgraph.defaults import DEFAULT_ENCODER
from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.dinov2 import PATCH_SIZE
from shiftgraph.encoding.pretrained import load_pretrained
from shiftgraph.encoding.runtime import PatchFeatures, Runtime, get_requested_precision
from shiftgraph.encoding.weights import EncoderWeights
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.device_types import AUTO, CPU, normalise_device_name
from shiftgraph.utils.devices import resolve_device, warn_unused_gpu
from shiftgraph.utils.extras import require_extra
from shiftgraph.utils.progress import logger

if TYPE_CHECKING:
    from onnx import ModelProto

    from shiftgraph.encoding.onnx_runtime import OnnxRuntime


class Encoder:
    """An immutable encoder. It loads a runtime only when it first has images to encode.

    DINOv2 on a CPU runs on ONNX Runtime. Any other architecture or device needs PyTorch.

    Args:
        config: The architecture and preprocessing.
        weights: The network's weights.
        encoder_id: The name and fingerprint that its embeddings carry.
        device: "cpu", "cuda", "cuda:N" or "mps". By default, the fastest.
    """

    def __init__(
        self,
        config: EncoderConfig,
        weights: EncoderWeights,
        encoder_id: EncoderId,
        device: str | None = None,
    ) -> None:
        self.config, self.weights, self.encoder_id = config, weights, encoder_id
        self._requested_device = normalise_device_name(device)
        if self._requested_device != AUTO:
            resolve_device(device)  # rejects an invalid name at once
        self._runtime: Runtime | None = None
        self._onnx_runtime: OnnxRuntime | None = None
        self._runtime_lock = Lock()

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] | None = None,
        image_size: int | None = None,
        device: str | None = None,
        *,
        exact_size: bool = False,
        allow_download: bool = True,
    ) -> "Encoder":
        """Return a published encoder, by default `DEFAULT_ENCODER`.

        Args:
            name: A timm model, `hf-hub:OWNER/REPOSITORY[@REVISION]` or a directory in timm's
                format, optionally followed by `+texture`.
            image_size: The side of the input in pixels. By default, the encoder's own.
            device: Where to encode.
            exact_size: Do not round `image_size` to a whole number of patches.
            allow_download: If False, use only files that are already on this machine.

        Raises:
            ShiftgraphError: The encoder cannot be found, downloaded or run at this size.
        """
        name = str(name or DEFAULT_ENCODER)
        config, weights, file_sha256 = load_pretrained(name, image_size, exact_size, allow_download)
        encoder_id = EncoderId(name, config.image_size, config.compute_fingerprint(file_sha256))
        return cls(config, weights, encoder_id, device)

    @property
    def device(self) -> str:
        """The device that encodes: "cpu", "cuda:N" or "mps"."""
        return resolve_device(self._requested_device)

    @property
    def uses_int8(self) -> bool:
        """Whether `encode` may use int8. Such embeddings have a cache file of their own."""
        return self.allows_int8 and self._uses_onnx_runtime()

    @property
    def output_id(self) -> EncoderId:
        """`encoder_id` with the precision that `encode` uses on this machine."""
        return self.encoder_id.with_precisions(
            INT8_PRECISION if self.uses_int8 else FLOAT_PRECISION
        )

    @property
    def allows_int8(self) -> bool:
        """Whether the model and the environment permit int8 on a CPU."""
        precision = get_requested_precision()
        return precision == "int8" or (precision == "auto" and self.config.allow_int8)

    def to_device(self, device: str | None) -> "Encoder":
        """Return an encoder that runs on `device`: this one, if that changes nothing."""
        if device is None or normalise_device_name(device) == self._requested_device:
            return self
        return Encoder(self.config, self.weights, self.encoder_id, device)

    def with_float32(self) -> "Encoder":
        """Return an encoder that does not choose int8, unless the environment demands it."""
        config = replace(self.config, allow_int8=False)
        return Encoder(config, self.weights, self.encoder_id, self._requested_device)

    def with_tuned_weights(self, arrays: dict[str, np.ndarray]) -> "Encoder":
        """Return a fine-tuned encoder, whose new fingerprint keeps earlier embeddings out."""
        weights = EncoderWeights.from_arrays(arrays)
        encoder_id = EncoderId(
            f"fine-tuned {self.config.architecture}",
            self.config.image_size,
            self.config.compute_fingerprint(weights.sha256),
        )
        return Encoder(self.config, weights, encoder_id, self._requested_device)

    def encode(self, pixels: np.ndarray, thread_count: int | None = None) -> np.ndarray:
        """Return the embeddings, float32 of shape (n_images, n_features). It is thread-safe.

        Args:
            pixels: uint8 of shape (n_images, image_size, image_size, 3).
            thread_count: The CPU threads that this call may use, by default all. Worker threads
                pass their part of the runtime's `max_thread_count`.
        """
        return self.prepare().encode(pixels, thread_count)

    def encode_patches(self, image: np.ndarray) -> PatchFeatures:
        """Return one image's embedding and patch tokens. It is thread-safe, and uses one CPU core.

        The position embeddings are resampled to the image's grid of patches. At the encoder's own
        size, the embedding is the one that `encode` gives on a CPU, to within rounding.

        Args:
            image: uint8 of shape (height, width, 3). Both sides are multiples of 14.

        Raises:
            ShiftgraphError: The encoder is not DINOv2, or `image` has another shape.
        """
        if not self.config.is_dinov2:
            raise ShiftgraphError(f"Patch tokens need a DINOv2 encoder, not {self.encoder_id}.")
        if image.shape[2:] != (3,) or any(
            side % PATCH_SIZE or not side for side in image.shape[:2]
        ):
            raise ShiftgraphError(
                f"The image has shape {image.shape}. It must be (height, width, 3), with sides "
                f"that are multiples of {PATCH_SIZE}."
            )
        with self._runtime_lock:
            runtime = self._get_onnx_runtime()
        return runtime.encode_patches(image)

    def encode_tokens(self, image: np.ndarray, block_count: int) -> np.ndarray:
        """Like `encode_patches`, but run only the first `block_count` transformer blocks.

        Returns:
            Their patch tokens, float32 of shape (grid_height, grid_width, n_features).
        """
        with self._runtime_lock:
            runtime = self._get_onnx_runtime()
        return runtime.encode_tokens(image, block_count)

    def prepare(self) -> Runtime:
        """Return the runtime, loading it on the first call."""
        with self._runtime_lock:
            if self._runtime is None:
                self._runtime = self._load_runtime()
            return self._runtime

    def to_onnx(self) -> "ModelProto":
        """Return a float32 graph of standard operators, from `pixels` to `embedding`.

        Both have a batch dimension of any size, and are as in `encode`.
        """
        if self.config.is_dinov2:
            from shiftgraph.encoding.dinov2_graph import build_dinov2_graph

            return build_dinov2_graph(self.config, self.weights.arrays, "portable")
        require_extra("onnx", f"Exporting the encoder {self.config.architecture}")
        from shiftgraph.encoding.pytorch.module import EncoderModule

        return EncoderModule(self.config, self.weights).to_onnx()

    def _uses_onnx_runtime(self) -> bool:
        return self.config.is_dinov2 and self.device == CPU

    def _get_onnx_runtime(self) -> "OnnxRuntime":
        from shiftgraph.encoding.onnx_runtime import OnnxRuntime

        if self._onnx_runtime is None:
            self._onnx_runtime = OnnxRuntime(self.config, self.weights, self.allows_int8)
        return self._onnx_runtime

    def _load_runtime(self) -> Runtime:
        if self._requested_device == AUTO and self.device == CPU:
            warn_unused_gpu()
        if self._uses_onnx_runtime():
            runtime = self._get_onnx_runtime()
            logger.info("Encoding on the CPU in %s.", runtime.precision)
            return runtime
        require_extra("torch", f"The encoder {self.config.architecture}")
        from shiftgraph.encoding.pytorch.runtime import TorchRuntime

        return TorchRuntime(self.config, self.weights, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy may be sent to other hardware, so it loads its own runtime."""
        return Encoder, (self.config, self.weights, self.encoder_id, self._requested_device)
