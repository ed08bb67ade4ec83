"""An encoder as a PyTorch module."""

from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.pytorch.dinov2 import Dinov2
from shiftgraph.encoding.pytorch.texture import WithTexture
from shiftgraph.encoding.weights import EncoderWeights
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.rng import LocalGeneratorMode, create_generator

if TYPE_CHECKING:
    from onnx import ModelProto


class EncoderModule(nn.Module):
    """The float32 network with its pixel normalisation, in evaluation mode and on the CPU.

    It has its own copy of the weights, so training it leaves the `Encoder` unchanged.
    """

    @torch.inference_mode(False)  # tensors created in inference mode could never be trained
    def __init__(self, config: EncoderConfig, weights: EncoderWeights) -> None:
        super().__init__()
        self.image_size = config.image_size
        self.network = _build_network(config)
        try:
            self.network.load_state_dict(safetensors.torch.load(weights.content))
        except RuntimeError as error:
            raise ShiftgraphError(
                f"The encoder's weights do not match {config.architecture} as this version of timm "
                f"defines it ({' '.join(str(error).split())[:200]}). Fit the model again."
            ) from error
        mean, std = 255 * torch.tensor([config.mean, config.std])[..., None, None]
        self.mean = nn.Buffer(mean, persistent=False)
        self.std = nn.Buffer(std, persistent=False)
        self.eval().to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map pixels (n_images, height, width, 3) to float32 (n_images, n_features)."""
        return self.network(self.normalise(pixels)).float()

    def normalise(self, pixels: Tensor) -> Tensor:
        """Map pixels from 0 to 255 to the network's input, channels first and on its device."""
        return (pixels.to(self.mean.device).permute(0, 3, 1, 2) - self.mean) / self.std

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the current weights, for `Encoder.with_tuned_weights`."""
        return export_arrays(self.network)

    def to_onnx(self) -> "ModelProto":
        """See `Encoder.to_onnx`."""
        from shiftgraph.utils.torch_onnx import export_module

        example = torch.zeros(3, self.image_size, self.image_size, 3, dtype=torch.uint8)
        return export_module(self, {"pixels": example}, ["embedding"])


def export_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in network.state_dict().items()}


def build_timm_network(config: EncoderConfig, **timm_options: Any) -> nn.Module:
    """Return timm's network without a classifier, initialised from a fixed seed."""
    from timm.models import model_entrypoint

    # Unlike `create_model`, an entry point cannot download anything that a model file names.
    create_network = model_entrypoint(config.architecture)
    options = config.arguments | {"num_classes": 0, "pretrained": False} | timm_options
    with LocalGeneratorMode(create_generator()):
        return create_network(**options)


def _build_network(config: EncoderConfig) -> nn.Module:
    network: nn.Module
    if config.is_dinov2:
        with LocalGeneratorMode(create_generator()):
            network = Dinov2(config.architecture, config.image_size)
    else:
        network = build_timm_network(config)
    return WithTexture(network) if config.texture else network
