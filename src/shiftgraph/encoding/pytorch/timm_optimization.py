"""Layer fusion for timm networks. It is a separate module because importing timm is slow."""

from functools import partial
from typing import Any

from timm.layers import Attention, BatchNormAct2d, Conv2dSame, LayerScale
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from shiftgraph.encoding.pytorch.attention import compute_attention
from shiftgraph.encoding.pytorch.layer_patches import (
    LAST_BLOCK_TOKEN_COUNT,
    fold_layer_scale,
    replace_forward,
)

# Layers are matched by exact type, because a subclass may compute something else.
_TRACED_TYPES = (nn.Conv2d, Conv2dSame, nn.BatchNorm2d, BatchNormAct2d)


def fuse_timm_layers(network: nn.Module, example: Tensor) -> list[nn.Conv2d]:
    """Fuse layers in place, and return the convolutions in the order that `example` runs them."""
    convolutions = _fold_batch_norms(network, example)
    for module in network.modules():
        if type(module) is VisionTransformer and {*map(type, module.blocks)} == {Block}:
            _optimize_transformer(module)
        elif type(module) is Attention and "gate" not in dict(module.named_children()):
            replace_forward(module, partial(_forward_attention, module))
    return convolutions


def _fold_batch_norms(network: nn.Module, example: Tensor) -> list[nn.Conv2d]:
    """Fold each batch norm into the convolution that feeds it, found by tracing `example`."""
    parent_by_module = {
        child: module for module in network.modules() for child in module.children()
    }
    convolution_by_output: dict[Tensor, nn.Conv2d] = {}
    foldable_pairs: list[tuple[nn.Conv2d, Any]] = []

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            convolution_by_output[output] = module
            return
        convolution = convolution_by_output.get(inputs[0])
        # An output that leaves its parent module may also feed a shortcut connection.
        if convolution and parent_by_module[convolution] is parent_by_module[module]:
            foldable_pairs.append((convolution, module))

    traced_modules = [module for module in network.modules() if type(module) in _TRACED_TYPES]
    hooks = [module.register_forward_hook(record_call) for module in traced_modules]
    network(example)
    for hook in hooks:
        hook.remove()
    for convolution, norm in foldable_pairs:
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, *statistics
        )
        activation = norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()
        replace_forward(norm, activation.forward)
    return list(convolution_by_output.values())


def _optimize_transformer(transformer: Any) -> None:
    """Fold the layer scales, and skip the last MLP for the tokens that nothing reads."""
    for block in transformer.blocks:
        for linear, layer_scale in ((block.attn.proj, block.ls1), (block.mlp.fc2, block.ls2)):
            if isinstance(layer_scale, LayerScale) and linear.bias is not None:
                fold_layer_scale(linear, layer_scale)
    if transformer.global_pool == "token":
        last_block = transformer.blocks[-1]
        replace_forward(last_block, partial(_forward_last_block, last_block))


def _forward_last_block(block: Block, tokens: Tensor) -> Tensor:
    tokens = tokens + block.ls1(block.attn(block.norm1(tokens)))
    tokens = tokens[:, :LAST_BLOCK_TOKEN_COUNT]
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


def _forward_attention(layer: Attention, tokens: Tensor, **options: Any) -> Tensor:
    if any(isinstance(value, Tensor) or value for value in options.values()):  # such as a mask
        return Attention.forward(layer, tokens, **options)
    heads = layer.qkv(tokens).unflatten(2, (3, layer.num_heads, -1))
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    attention_output = compute_attention(layer.q_norm(query), layer.k_norm(key), value)
    return layer.proj(layer.norm(attention_output.transpose(1, 2).flatten(2)))
