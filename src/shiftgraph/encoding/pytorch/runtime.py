"""An encoder on PyTorch: any timm architecture on a CPU, and every encoder on a GPU."""

import logging

import numpy as np
import torch
from torch import nn

from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.probes import create_probe_images
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.encoding.pytorch.precision import SelectedVariant, list_variants, select_variant
from shiftgraph.encoding.weights import EncoderWeights
from shiftgraph.utils.progress import logger
from shiftgraph.utils.torch_devices import describe_device, translate_gpu_errors
from shiftgraph.utils.torch_threads import create_thread_limiter


class TorchRuntime:
    """Runs the fastest variant of the network that agrees with float32.

    Attributes:
        module: The float32 network, on the device.
        network: The selected variant, which takes normalised images.
        precision: The name of that variant.
    """

    @translate_gpu_errors()
    def __init__(self, config: EncoderConfig, weights: EncoderWeights, device_name: str) -> None:
        device = torch.device(device_name)
        self.module = EncoderModule(config, weights).to(device)
        probes = self.module.normalise(torch.from_numpy(create_probe_images(config.image_size, 3)))
        selected = select_variant(self.module.network, probes, list_variants(device))
        self.network, self.precision = selected.network, selected.name
        _log_selection(selected, device)

    @property
    def max_thread_count(self) -> int:
        return torch.get_num_threads()

    @translate_gpu_errors()
    def encode(self, pixels: np.ndarray, thread_count: int | None = None) -> np.ndarray:
        """See `Encoder.encode`. `thread_count` stays in force for the calling thread."""
        if thread_count is not None:
            create_thread_limiter()(thread_count)
        embeddings = self._run_network(self.network, pixels)
        has_overflowed = ~np.isfinite(embeddings).all(axis=1)
        if has_overflowed.any():  # an image can overflow float16 although no probe did
            embeddings[has_overflowed] = self._run_network(
                self.module.network, pixels[has_overflowed]
            )
        return embeddings

    @torch.inference_mode()
    def _run_network(self, network: nn.Module, pixels: np.ndarray) -> np.ndarray:
        """Run one batch, halving it as often as the device runs out of memory."""
        try:
            return network(self.module.normalise(torch.from_numpy(pixels))).float().cpu().numpy()
        except torch.OutOfMemoryError:
            if len(pixels) == 1:
                raise
        # Outside the handler, whose traceback would keep the failed batch in memory.
        halves = np.array_split(pixels, 2)
        return np.concatenate([self._run_network(network, half) for half in halves])


def _log_selection(selected: SelectedVariant, device: torch.device) -> None:
    reasons = selected.rejection_reasons.items()
    rejections = "".join(f" Not {name}: {reason}." for name, reason in reasons)
    level = logging.WARNING if selected.has_conversion_error else logging.INFO
    logger.log(level, "Encoding on %s in %s.%s", describe_device(device), selected.name, rejections)
