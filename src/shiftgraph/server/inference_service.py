"""The work behind the routes: decoding, batched inference, model reloading and drift checks."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Self, TypeVar

import numpy as np
from PIL import Image

from shiftgraph.analysis.drift import Drift
from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.imaging.decoding import resize_bicubic
from shiftgraph.model.model import Model
from shiftgraph.server.batching import DynamicBatcher
from shiftgraph.server.drift_monitor import DriftMonitor
from shiftgraph.server.image_capture import ImageCapture
from shiftgraph.server.image_decoder import (
    DecodeFailure,
    ImageDecoder,
    is_text_payload,
)
from shiftgraph.server.limits import Limits, RequestError
from shiftgraph.server.metrics import ServerMetrics
from shiftgraph.server.model_reloader import LoadedModel, ModelReloader
from shiftgraph.server.request_parsing import UploadedFile
from shiftgraph.server.schemas import PredictionRow, serialize_heatmap, serialize_predictions
from shiftgraph.utils.atomic_write import resolve_local_directory
from shiftgraph.utils.parallel import get_compute_thread_count
from shiftgraph.utils.progress import logger

Result = TypeVar("Result")

_MAX_CPU_BATCH_SIZE = 4
_MAX_GPU_BATCH_SIZE = 128
_MAX_DECODER_THREADS = 8
_RELOAD_POLL_SECONDS = 0.25
# For the log and the metrics. A drift check takes as long as encoding one or two images.
_DRIFT_POLL_SECONDS = 10
_IMAGES_PER_DRIFT_CHECK = 10


@dataclass(frozen=True)
class _ResizedImage:
    """The inputs of the encoder and of the patch detector, which are the same if there is none."""

    pixels: np.ndarray
    patch_pixels: np.ndarray


@dataclass(frozen=True)
class _PendingImage:
    loaded_model: LoadedModel
    domain: str | None
    file_name: str | None
    pixels: _ResizedImage | DecodeFailure
    include_heatmap: bool


class InferenceService:
    """A context manager that owns the server's threads. The event loop only awaits them."""

    def __init__(
        self,
        model_directory: str | os.PathLike[str],
        device: str | None = None,
        capture: ImageCapture | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.capture = capture
        self.limits = limits or Limits()
        self.metrics = ServerMetrics()
        self._capture_pool = ThreadPoolExecutor(1)
        self._reload_pool = ThreadPoolExecutor(1)
        self._drift_pool = ThreadPoolExecutor(1)
        # On the thread that reloads, so that later models reuse the first one's malloc arena.
        directory = resolve_local_directory(model_directory)
        self.reloader = self._reload_pool.submit(ModelReloader, directory, device).result()
        self._drift_monitor = DriftMonitor(self.reloader.current.model)

        core_count = get_compute_thread_count()
        self._decoder = ImageDecoder(self.limits, min(core_count + 1, _MAX_DECODER_THREADS))
        if self.reloader.current.encoder.device == "cpu":
            self._batcher = DynamicBatcher(self._predict_batch, core_count, _MAX_CPU_BATCH_SIZE)
        else:
            self._batcher = DynamicBatcher(self._predict_batch, 1, _MAX_GPU_BATCH_SIZE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._batcher.close()
        self._decoder.close()
        for pool in (self._capture_pool, self._reload_pool, self._drift_pool):
            pool.shutdown(cancel_futures=True)

    async def predict_files(
        self,
        loaded_model: LoadedModel,
        domain: str | None,
        files: list[UploadedFile],
        include_heatmap: bool,
    ) -> list[PredictionRow]:
        """Return a row for each file, in order. With `domain=None` each file's is inferred.

        Raises:
            RequestError: Every file is too large, or a plain body is JSON or base64.
        """
        size = loaded_model.encoder.config.image_size
        resize = partial(_resize_for_model, loaded_model.model)
        decoded = await asyncio.gather(
            *(self._decoder.decode_file(file.content, size, resize) for file in files)
        )
        failures = [result for result in decoded if isinstance(result, DecodeFailure)]
        if len(failures) == len(files):
            _validate_unreadable_request(files, failures)

        images = [
            _PendingImage(loaded_model, domain, file.name, pixels, include_heatmap)
            for file, pixels in zip(files, decoded, strict=True)
        ]
        rows = await asyncio.gather(*map(asyncio.wrap_future, self._batcher.submit(images)))
        for file, row in zip(files, rows, strict=True):
            self.metrics.count_prediction(row)
            if self.capture and (row["label"] == UNKNOWN or row.get("review")):
                await _run_in_pool(self._capture_pool, self.capture.save_file, row["domain"], file)
        return rows

    async def detect_drift(self, allow_stale: bool = False) -> list[Drift]:
        """Return each active domain's result. With `allow_stale` it may omit a few new images."""

        def check_domains() -> list[Drift]:
            self._drift_monitor.set_model(self.reloader.current.model)
            return self._drift_monitor.check_domains(_IMAGES_PER_DRIFT_CHECK if allow_stale else 1)

        return await _run_in_pool(self._drift_pool, check_domains)

    async def poll_model_directory(self) -> None:
        """Reload the model whenever its directory changes, until cancelled."""
        while True:
            await asyncio.sleep(_RELOAD_POLL_SECONDS)
            if await _run_in_pool(self._reload_pool, self.reloader.reload_if_changed):
                set_model = self._drift_monitor.set_model
                await _run_in_pool(self._drift_pool, set_model, self.reloader.current.model)

    async def poll_drift(self) -> None:
        """Check for drift periodically, so that alarms reach the log, until cancelled."""
        while True:
            await asyncio.sleep(_DRIFT_POLL_SECONDS)
            try:
                await self.detect_drift(allow_stale=True)
            except Exception:
                logger.exception("Could not check for drift.")

    def _predict_batch(self, images: list[_PendingImage], thread_count: int) -> list[PredictionRow]:
        self.metrics.batch_size.observe(len(images))
        rows = []
        # During a reload, a batch can hold images for two models.
        for loaded_model, image_group in groupby(images, lambda image: image.loaded_model):
            model, model_images = loaded_model.model, list(image_group)
            samples = _embed_images(loaded_model, model_images, thread_count)
            predictions = model.predict_samples(samples, probabilities=True)
            model_rows = serialize_predictions(predictions, model.classes, loaded_model.version)
            _add_heatmaps(model, samples, model_images, model_rows)
            rows += model_rows
            for index in np.flatnonzero(samples.readable):
                self._drift_monitor.add_embedding(model, samples.domain[index], samples.x[index])
        return rows


def _validate_unreadable_request(files: list[UploadedFile], failures: list[DecodeFailure]) -> None:
    """Raise for the causes that have their own status. The others are reported in the rows."""
    if all(failure.is_too_large for failure in failures):
        message = failures[0].message
        raise RequestError(413, f"{message[0].upper()}{message[1:]}.")
    if files[0].name is None and is_text_payload(files[0].content):
        raise RequestError(
            415,
            "The body is JSON or base64. Send the image file's bytes as the body, "
            "or send several files as a multipart form.",
        )


def _resize_for_model(model: Model, image: Image.Image, size: int) -> _ResizedImage:
    pixels, detector = resize_bicubic(image, size), model.patch_detector
    return _ResizedImage(pixels, detector.settings.resize_to_grid(image) if detector else pixels)


def _embed_images(
    loaded_model: LoadedModel, images: list[_PendingImage], thread_count: int
) -> EmbeddedSamples:
    model = loaded_model.model
    decoded = [image.pixels for image in images]
    samples = EmbeddedSamples.from_arrays(
        np.zeros((len(images), model.method.n_features_in_), np.float32),
        model.encoder_id,
        path=[image.file_name for image in images],
        domain=[image.domain for image in images],
        # With `image` set, inference never opens `path`, which the client chose.
        image=to_object_array(
            [
                result.patch_pixels if isinstance(result, _ResizedImage) else None
                for result in decoded
            ]
        ),
        error=[result.message if isinstance(result, DecodeFailure) else None for result in decoded],
    )
    if pixels := [result.pixels for result in decoded if isinstance(result, _ResizedImage)]:
        samples.x[samples.readable] = loaded_model.encoder.encode(np.stack(pixels), thread_count)
    return samples


def _add_heatmaps(
    model: Model, samples: EmbeddedSamples, images: list[_PendingImage], rows: list[PredictionRow]
) -> None:
    """Add `heatmap` to the rows of the images whose request asked for it."""
    if indices := [index for index, image in enumerate(images) if image.include_heatmap]:
        explanations = model.explain_samples(samples[indices])
        for index, explanation in zip(indices, explanations, strict=True):
            rows[index]["heatmap"] = serialize_heatmap(explanation.heatmap)


async def _run_in_pool(
    pool: ThreadPoolExecutor, function: Callable[..., Result], *arguments: Any
) -> Result:
    return await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)
