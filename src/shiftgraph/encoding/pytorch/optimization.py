"""Copies of a network that give the same embeddings, to within rounding, in less time."""

from copy import deepcopy
from math import ceil

import torch
from torch import Tensor, nn

from shiftgraph.encoding.pytorch.dinov2 import Block
from shiftgraph.encoding.pytorch.layer_patches import force_dtype, replace_forward

_TRAINED_PATCH_FRACTION = 0.5  # of each image's patches, which the trainable blocks receive


@torch.no_grad()
def optimize_for_inference(
    network: nn.Module, example: Tensor, dtype: torch.dtype, float32_convolution_count: int = 0
) -> nn.Module:
    """Return a copy that computes in `dtype`, and shares the weights that it does not change.

    Args:
        network: It is not modified.
        example: A batch of normalised images, of the size that the copy will receive.
        dtype: bfloat16 or float32.
        float32_convolution_count: This many of the first convolutions stay in float32.
    """
    optimized = _copy_sharing_weights(network)
    convolutions = _fuse_layers(optimized, example)
    for convolution in convolutions[:float32_convolution_count]:
        force_dtype(convolution, torch.float32)
    layers: list[nn.Conv2d | nn.Linear] = [*convolutions[float32_convolution_count:]]
    layers += [module for module in optimized.modules() if type(module) is nn.Linear]
    for layer in layers:
        layer.weight = nn.Parameter(layer.weight.to(dtype))  # spares autocast a cast per call
    force_dtype(optimized, dtype)
    return optimized


@torch.no_grad()
def convert_to_float16(network: nn.Module, example: Tensor) -> nn.Module:
    """Return a copy that is float16 throughout, which spares a GPU the casts of autocast."""
    optimized = deepcopy(network)
    _fuse_layers(optimized, example)
    float16_forward = optimized.half().forward
    replace_forward(optimized, lambda images: float16_forward(images.half()))
    return optimized


def optimize_for_training(network: nn.Module, frozen_block_count: int) -> nn.Module:
    """Return a copy of a DINOv2 network with a faster training step on a CPU.

    Its first `frozen_block_count` blocks are fused as for inference. The others share `network`'s
    weights, and receive a random subset of each image's patches (patch dropout).
    """
    optimized = _copy_sharing_weights(network)
    blocks = [module for module in optimized.modules() if isinstance(module, Block)]
    for block in blocks[:frozen_block_count]:
        block.fold_layer_scales()
        block.requires_grad_(False)
    for module in optimized.modules():
        if isinstance(module, nn.Conv2d):
            force_dtype(module, torch.float32)
    blocks[frozen_block_count].register_forward_pre_hook(lambda _, inputs: _drop_patches(*inputs))
    return optimized


def _drop_patches(tokens: Tensor) -> Tensor:
    """Keep the class token, which comes first, and a random subset of each image's patches."""
    class_token, patches = tokens[:, :1], tokens[:, 1:]
    image_count, patch_count = patches.shape[:2]
    kept_count = ceil(_TRAINED_PATCH_FRACTION * patch_count)
    kept_indices = torch.rand(image_count, patch_count).argsort(1)[:, :kept_count]
    return torch.cat([class_token, patches.take_along_dim(kept_indices[..., None], 1)], 1)


def _copy_sharing_weights(network: nn.Module) -> nn.Module:
    return deepcopy(network, {id(weight): weight for weight in network.parameters()})


def _fuse_layers(network: nn.Module, example: Tensor) -> list[nn.Conv2d]:
    """Fuse layers in place, and return the convolutions in execution order."""
    if blocks := [module for module in network.modules() if isinstance(module, Block)]:
        for block in blocks:
            block.fold_layer_scales()
        return [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    from shiftgraph.encoding.pytorch.timm_optimization import fuse_timm_layers

    return fuse_timm_layers(network, example)
