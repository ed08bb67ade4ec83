"""Texture pooling: a second half for the embedding, from the same forward pass."""

from typing import Any

import torch
from torch import Tensor, nn

from shiftgraph.encoding.config import MIN_TEXTURE_VARIANCE, TEXTURE_SUFFIX, count_texture_blocks
from shiftgraph.encoding.pytorch.dinov2 import Dinov2
from shiftgraph.errors import ShiftgraphError


class WithTexture(nn.Module):
    """A vision transformer's embedding, then each feature's standard deviation over its patches."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        if not (isinstance(transformer, Dinov2) or _is_plain_transformer(transformer)):
            raise ShiftgraphError(
                f"{TEXTURE_SUFFIX} needs a plain vision transformer. Leave it out."
            )
        self.transformer: Any = transformer  # this name is TEXTURE_WEIGHT_PREFIX in saved weights
        self.texture_block_count = count_texture_blocks(len(transformer.blocks))

    def forward(self, images: Tensor) -> Tensor:
        block_count = self.texture_block_count
        if isinstance(self.transformer, Dinov2):
            embedding, patches = self.transformer.forward_with_patches(images, block_count)
        else:
            tokens, (patches,) = self.transformer.forward_intermediates(
                images, [block_count - 1], norm=True, output_fmt="NLC"
            )
            embedding = self.transformer.forward_head(tokens)
        patches = patches.float()
        # Several times faster than `std`, which is slow along this axis on a CPU.
        variance = (patches - patches.mean(1, keepdim=True)).square().mean(1)
        texture = variance.clamp(min=MIN_TEXTURE_VARIANCE).sqrt()
        return torch.cat([embedding.float(), texture], 1)


def unwrap_texture(network: nn.Module) -> nn.Module:
    """Return the transformer inside a `WithTexture`, or any other network as it is."""
    return network.transformer if isinstance(network, WithTexture) else network


def _is_plain_transformer(network: nn.Module) -> bool:
    from timm.models.vision_transformer import VisionTransformer

    return isinstance(network, VisionTransformer) and len(network.blocks) > 1
