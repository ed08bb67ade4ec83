"""The interface through which training reaches the encoder, since methods read no images."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

BatchTransform = Callable[[Tensor], Tensor]


class Backbone(Protocol):
    """An encoder under fine-tuning, with the images of the training samples."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def image_size(self) -> int: ...

    def configure_training(self, augmentation: str, update_batch_norm: bool) -> None:
        """Set the augmentation of `embed_batch`, and whether it updates batch norm statistics."""

    def embed_batch(self, indices: Tensor, transform: BatchTransform | None = None) -> Tensor:
        """Return differentiable embeddings of these samples' augmented images.

        `transform` is applied to the augmented pixels, before the encoder.
        """

    def embed_all(self) -> Tensor:
        """Return every sample's embedding under the current weights, without augmentation."""

    def freeze_lower_layers(self, trainable_fraction: float) -> list[list[nn.Parameter]]:
        """Freeze all but the top layers. Return each of those layers' weights, output first."""

    def get_early_stages(self) -> list[nn.Module]:
        """Return the first convolutional stages, or none if the encoder is not convolutional."""

    def discard_changes(self) -> None:
        """Make the model keep the original encoder."""
