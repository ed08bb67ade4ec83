"""An encoder under fine-tuning, with its training images and their augmentation."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pipeline import embed_images
from shiftgraph.encoding.pytorch.dinov2 import Dinov2
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.encoding.pytorch.optimization import optimize_for_training
from shiftgraph.encoding.pytorch.texture import unwrap_texture
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import ImageSource, choose_reader_count, load_pixels
from shiftgraph.utils.parallel import map_in_threads
from shiftgraph.utils.torch_devices import translate_gpu_errors, use_mixed_precision

_MAX_RESIDENT_BYTES = 2**31  # of decoded images on the device; above it, each batch is decoded
_MIN_CROP_AREA = (224 / 256) ** 2  # as in the standard ImageNet preprocessing
_MAX_ROTATION_DEGREES = 10
_EARLY_STAGE_STRIDES = (4, 8)


class TrainableEncoder:
    """A trainable copy of `encoder`, and the images to train it on.

    It implements `methods.gradient.backbone.Backbone`, which documents its methods.
    """

    def __init__(self, encoder: Encoder, images: list[ImageSource]) -> None:
        self.device = torch.device(encoder.device)
        self.image_size = encoder.config.image_size
        self._encoder = encoder
        self._images = images
        with translate_gpu_errors():
            self._module = EncoderModule(encoder.config, encoder.weights).to(self.device)
        self._training_network = self.network  # or a faster variant that shares its weights
        self._is_discarded = False
        self.configure_training("flips", update_batch_norm=False)

    @property
    def network(self) -> nn.Module:
        return self._module.network

    def configure_training(self, augmentation: str, update_batch_norm: bool) -> None:
        self._augment = _create_augmentation(augmentation, self.image_size)
        # Batch norms stay in evaluation mode by default. A batch holds few classes of few
        # domains, so its statistics would differ from those in prediction.
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.training = update_batch_norm

    def embed_batch(
        self, indices: Tensor, transform: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        channels_first = self._load_pixels(indices).permute(0, 3, 1, 2) / 255
        pixels = 255 * self._augment(channels_first).permute(0, 2, 3, 1)
        if transform is not None:
            pixels = transform(pixels)
        inputs = self._module.normalise(pixels)
        with use_mixed_precision(self.device):
            return self._training_network(inputs).float()

    def embed_all(self) -> Tensor:
        results = embed_images(self._images, self._export_encoder(), use_cache=False)
        embeddings = []
        for index, result in enumerate(results):
            if result.embedding is None:
                raise self._build_read_error(index, result.error)
            embeddings.append(result.embedding)
        return torch.from_numpy(np.stack(embeddings))

    def freeze_lower_layers(self, trainable_fraction: float) -> list[list[nn.Parameter]]:
        network = unwrap_texture(self.network)
        layers = _group_parameters_by_layer(network)
        trainable_count = max(1, round(trainable_fraction * len(layers)))
        trainable_layers = layers[::-1][:trainable_count]
        network.requires_grad_(False)
        for parameter in chain.from_iterable(trainable_layers):
            parameter.requires_grad_(True)
        if self.device.type == "cpu" and isinstance(network, Dinov2):
            frozen_count = len(layers) - trainable_count
            self._training_network = optimize_for_training(self.network, frozen_count)
        return trainable_layers

    def get_early_stages(self) -> list[nn.Module]:
        if any("attn" in name for name, _ in self.network.named_modules()):
            return []
        stages = getattr(self.network, "feature_info", [])  # not every timm network has it
        return [
            self.network.get_submodule(stage["module"])
            for stage in stages
            if stage["reduction"] in _EARLY_STAGE_STRIDES
        ]

    def discard_changes(self) -> None:
        self._is_discarded = True

    def get_final_encoder(self) -> Encoder:
        """Return the tuned encoder, or the original one after `discard_changes`."""
        return self._encoder if self._is_discarded else self._export_encoder()

    def _export_encoder(self) -> Encoder:
        return self._encoder.with_tuned_weights(self._module.export_arrays())

    def _load_pixels(self, indices: Tensor) -> Tensor:
        """Return uint8 of shape (n_indices, image_size, image_size, 3), on the device."""
        if len(self._images) * 3 * self.image_size**2 > _MAX_RESIDENT_BYTES:
            return self._decode_images(indices.tolist())
        return self._resident_pixels[indices]

    @cached_property
    def _resident_pixels(self) -> Tensor:
        return self._decode_images(list(range(len(self._images))))

    def _decode_images(self, indices: list[int]) -> Tensor:
        def decode_image(index: int) -> np.ndarray:
            pixels_or_error = load_pixels(self._images[index], self.image_size)
            if isinstance(pixels_or_error, str):
                raise self._build_read_error(index, pixels_or_error)
            return pixels_or_error

        sources = (self._images[index] for index in indices)
        reader_count = choose_reader_count(sources, torch.get_num_threads())
        pixels = np.empty((len(indices), self.image_size, self.image_size, 3), np.uint8)
        for row, image in enumerate(map_in_threads(decode_image, indices, reader_count)):
            pixels[row] = image
        return torch.from_numpy(pixels).to(self.device)

    def _build_read_error(self, index: int, reason: str | None) -> ShiftgraphError:
        source = self._images[index]
        name = source if isinstance(source, str) else f"image {index + 1}"
        return ShiftgraphError(f"Fine-tuning cannot read {name}: {reason}.")


def _group_parameters_by_layer(network: Any) -> list[list[nn.Parameter]]:
    """Return each layer's parameters, from the input to the output."""
    if isinstance(network, Dinov2):
        layers = [list(block.parameters()) for block in network.blocks]
        layers[-1] += network.norm.parameters()
        return layers
    from timm.models import group_parameters

    layers_by_index = group_parameters(network, network.group_matcher(), return_values=True)
    return [layers_by_index[index] for index in sorted(layers_by_index)]


def _create_augmentation(name: str, image_size: int) -> v2.Transform:
    """Return a transform that applies one random change to a whole batch.

    "turns" rotates in place of mirroring, because mirroring can change an image's class.
    """
    area_range = (_MIN_CROP_AREA, 1)
    if name == "flips":
        square_crop = v2.RandomResizedCrop(image_size, area_range, ratio=(1, 1), antialias=False)
        return v2.Compose([square_crop, v2.RandomHorizontalFlip()])
    rotation = v2.RandomRotation(_MAX_ROTATION_DEGREES, v2.InterpolationMode.BILINEAR, fill=0.5)
    return v2.Compose([rotation, v2.RandomResizedCrop(image_size, area_range, antialias=False)])
