"""Hot reloading: the served model is replaced when its directory changes."""

import gc
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.encoding.dinov2 import PATCH_SIZE
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.model.model import Model, load
from shiftgraph.model.model_store import MANIFEST_NAME
from shiftgraph.utils.progress import logger

# Each model file's name, inode, modification time and change time.
_DirectorySnapshot = set[tuple[str, int, int, int]]


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model that has an encoder, and has been warmed up by one prediction."""

    model: Model
    encoder: Encoder
    version: str


class ModelReloader:
    """Holds the served model.

    Attributes:
        current: A request reads this once, so that one model predicts all of its images.
        reload_error: Why the directory's model could not be loaded, or None if it is `current`.
    """

    def __init__(self, directory: Path, device: str | None) -> None:
        self._directory = directory
        self._device = device
        self._attempted_snapshot = self._latest_snapshot = self._read_snapshot()
        self.current = _load_and_warm_up(directory, device)
        self.reload_error: str | None = None

    def reload_if_changed(self) -> bool:
        """Load a changed directory once two calls in a row find the same files in it.

        Returns:
            Whether `current` was replaced.
        """
        previous_snapshot, self._latest_snapshot = self._latest_snapshot, self._read_snapshot()
        is_stable = self._latest_snapshot == previous_snapshot
        if not is_stable or self._latest_snapshot == self._attempted_snapshot:
            return False
        self._attempted_snapshot = self._latest_snapshot
        old_version = self.current.version
        try:
            candidate = _load_and_warm_up(self._directory, self._device, self.current.encoder)
        except Exception as error:  # Whatever the cause, the old model keeps serving.
            self.reload_error = str(error) or type(error).__name__
            logger.warning("Still serving model %s. %s", old_version, self.reload_error)
            return False
        self.reload_error = None
        is_new_version = candidate.version != old_version
        if is_new_version:
            self.current = candidate
            logger.info("Now serving model %s, in place of %s.", candidate.version, old_version)
        del candidate
        gc.collect()  # The unused model is large and may hold reference cycles.
        return is_new_version

    def _read_snapshot(self) -> _DirectorySnapshot:
        """Cover all model files, because a manual copy may finish the weights last."""
        snapshot = set()
        with suppress(OSError), os.scandir(self._directory) as entries:
            for entry in entries:
                if entry.name.endswith((MANIFEST_NAME, ".safetensors")):
                    stat = entry.stat()
                    snapshot.add((entry.name, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns))
        return snapshot


def _load_and_warm_up(
    directory: Path, device: str | None, warm_encoder: Encoder | None = None
) -> LoadedModel:
    """Load a model and predict once. It shares `warm_encoder` if its own is identical."""
    model = load(directory, device=device)
    if model.encoder is None:
        raise ShiftgraphError(
            f"The model in {directory} was fitted on features, so it cannot read images. "
            "Fit it on images, or with `encoder=` to name the one that made the features."
        )
    if (
        warm_encoder is not None
        and warm_encoder.encoder_id == model.encoder_id
        and warm_encoder.config == model.encoder.config
    ):
        model.encoder = warm_encoder
        features = np.ones((1, model.method.n_features_in_), np.float32)
    else:
        size = model.encoder.config.image_size
        features = model.encoder.encode(np.zeros((1, size, size, 3), np.uint8))
    samples = EmbeddedSamples.from_arrays(features, model.encoder_id)
    model.predict_samples(samples, probabilities=True)
    if model.patch_detector is not None:
        blank_patch = np.zeros((PATCH_SIZE, PATCH_SIZE, 3), np.uint8)
        model.encoder.encode_tokens(blank_patch, model.patch_detector.settings.block_count)
    return LoadedModel(model, model.encoder, str(model.version))
