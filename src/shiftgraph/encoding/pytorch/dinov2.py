"""DINOv2 (Oquab et al. 2023) in PyTorch, for GPUs and fine-tuning.

It avoids importing timm, which takes longer than importing PyTorch. The weights have timm's names.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from shiftgraph.encoding.dinov2 import (
    DIMENSIONS_BY_ARCHITECTURE,
    HEAD_SIZE,
    LAYER_NORM_EPSILON,
    PATCH_SIZE,
)
from shiftgraph.encoding.pytorch.attention import compute_attention
from shiftgraph.encoding.pytorch.layer_patches import LAST_BLOCK_TOKEN_COUNT, fold_layer_scale


class _UninitialisedLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """Skip random initialisation, which takes longer than loading the weights over it."""


class _LayerScale(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(feature_count))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.gamma


class _Attention(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.qkv = _UninitialisedLinear(feature_count, 3 * feature_count)
        self.proj = _UninitialisedLinear(feature_count, feature_count)

    def forward(self, tokens: Tensor, query_count: int | None) -> Tensor:
        heads = self.qkv(tokens).unflatten(2, (3, -1, HEAD_SIZE))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        attention_output = compute_attention(query[:, :, :query_count], key, value)
        return self.proj(attention_output.transpose(1, 2).flatten(2))


class _Mlp(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.fc1 = _UninitialisedLinear(feature_count, 4 * feature_count)
        self.act = nn.GELU()
        self.fc2 = _UninitialisedLinear(4 * feature_count, feature_count)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(tokens)))


class Block(nn.Module):
    """A transformer block that outputs its first `output_token_count` tokens, or all if None."""

    def __init__(self, feature_count: int, output_token_count: int | None) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(feature_count, LAYER_NORM_EPSILON)
        self.attn = _Attention(feature_count)
        self.ls1 = _LayerScale(feature_count)
        self.norm2 = nn.LayerNorm(feature_count, LAYER_NORM_EPSILON)
        self.mlp = _Mlp(feature_count)
        self.ls2 = _LayerScale(feature_count)
        self.output_token_count = output_token_count

    def forward(self, tokens: Tensor) -> Tensor:
        attention_output = self.attn(self.norm1(tokens), self.output_token_count)
        tokens = tokens[:, : self.output_token_count] + self.ls1(attention_output)
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))

    @torch.no_grad()
    def fold_layer_scales(self) -> None:
        """Fold both layer scales into the linear layers. The block can then not be trained."""
        fold_layer_scale(self.attn.proj, self.ls1)
        fold_layer_scale(self.mlp.fc2, self.ls2)


class Dinov2(nn.Module):
    """Maps normalised images to the class token. Its weights are undefined until loaded."""

    def __init__(self, architecture: str, image_size: int) -> None:
        super().__init__()
        feature_count, block_count = DIMENSIONS_BY_ARCHITECTURE[architecture]
        patch_count = (image_size // PATCH_SIZE) ** 2
        self.cls_token = nn.Parameter(torch.empty(1, 1, feature_count))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + patch_count, feature_count))
        patch_projection = nn.Conv2d(3, feature_count, PATCH_SIZE, stride=PATCH_SIZE)
        self.patch_embed = nn.Sequential(OrderedDict(proj=patch_projection))
        token_counts = [None] * (block_count - 1) + [LAST_BLOCK_TOKEN_COUNT]
        self.blocks = nn.Sequential(*(Block(feature_count, count) for count in token_counts))
        self.norm = nn.LayerNorm(feature_count, LAYER_NORM_EPSILON)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.blocks(self._embed_tokens(images))[:, 0])

    def forward_with_patches(self, images: Tensor, block_count: int) -> tuple[Tensor, Tensor]:
        """Return the class token, and the normalised patch tokens after `block_count` blocks."""
        middle_tokens = self.blocks[:block_count](self._embed_tokens(images))
        final_tokens = self.blocks[block_count:](middle_tokens)
        return self.norm(final_tokens[:, 0]), self.norm(middle_tokens)[:, 1:]

    def _embed_tokens(self, images: Tensor) -> Tensor:
        patches = self.patch_embed(images).flatten(2).mT
        class_tokens = self.cls_token.expand(images.shape[0], -1, -1)
        return torch.cat([class_tokens, patches], 1) + self.pos_embed
