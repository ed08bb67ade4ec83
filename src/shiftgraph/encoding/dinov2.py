"""DINOv2 (Oquab et al. 2023): its dimensions, and its weights as NumPy arrays.

Weights have timm's names. The ONNX graph and the PyTorch module are both built from them.
"""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

import numpy as np
from PIL import Image

PATCH_SIZE = 14
HEAD_SIZE = 64
LAYER_NORM_EPSILON = 1e-6
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Dimensions(NamedTuple):
    feature_count: int
    block_count: int


DIMENSIONS_BY_ARCHITECTURE = {
    "vit_small_patch14_dinov2": Dimensions(384, 12),
    "vit_base_patch14_dinov2": Dimensions(768, 12),
    "vit_large_patch14_dinov2": Dimensions(1024, 24),
}


class Affine(NamedTuple):
    """The map `x @ weight + bias`."""

    weight: np.ndarray  # (n_inputs, n_outputs)
    bias: np.ndarray  # (n_outputs,)


class BlockParameters(NamedTuple):
    """A transformer block whose layer norms have no scale or shift, and with no layer scale."""

    query: Affine
    key: Affine
    value: Affine
    projection: Affine
    expansion: Affine  # the MLP's first layer
    contraction: Affine  # the MLP's second layer


@dataclass(frozen=True, eq=False)
class Dinov2Parameters:
    """The network with each elementwise scale and shift folded into an adjacent linear layer."""

    patch_embedding: Affine  # its inputs are a patch's channels, rows and columns, in that order
    class_token: np.ndarray  # (n_features,), with its position embedding added
    position_embeddings: np.ndarray  # (grid_side, grid_side, n_features)
    blocks: list[BlockParameters]
    output: Affine  # follows the final layer norm; diagonal unless the features are rotated


def list_weight_names(architecture: str) -> set[str]:
    """Return the names of all of the architecture's weights."""
    layers, names = ["patch_embed.proj", "norm"], {"cls_token", "pos_embed"}
    for index in range(DIMENSIONS_BY_ARCHITECTURE[architecture].block_count):
        block_layers = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
        layers += [f"blocks.{index}.{layer}" for layer in block_layers]
        names |= {f"blocks.{index}.ls1.gamma", f"blocks.{index}.ls2.gamma"}
    return names | {f"{layer}.{suffix}" for layer in layers for suffix in ("weight", "bias")}


def compute_interpolation_matrix(source_length: int, target_length: int) -> np.ndarray:
    """Return antialiased bicubic resampling as a matrix of shape (target_length, source_length).

    This is the filter with which timm resizes position embeddings.
    """
    identity = Image.fromarray(np.eye(source_length, dtype=np.float32))
    return np.array(identity.resize((source_length, target_length), Image.Resampling.BICUBIC))


def compute_position_inputs(image_size: int, grid_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return the graph inputs that resample the position embeddings for `image_size` to a grid."""
    trained_grid_side = image_size // PATCH_SIZE
    return {
        "row_interpolation": compute_interpolation_matrix(trained_grid_side, grid_shape[0]),
        "column_interpolation": compute_interpolation_matrix(trained_grid_side, grid_shape[1]),
    }


def resize_position_embeddings(position_embeddings: np.ndarray, grid_side: int) -> np.ndarray:
    """Resample `pos_embed`, of shape (1, 1 + n_patches, n_features), to another square grid."""
    class_position, patch_positions = position_embeddings[:, :1], position_embeddings[0, 1:]
    source_side = isqrt(len(patch_positions))
    # Summed in float64, the result rounds to the same float32 values on any machine.
    matrix = compute_interpolation_matrix(source_side, grid_side).astype(np.float64)
    resized_rows = matrix @ patch_positions.reshape(source_side, -1)
    resized = matrix @ resized_rows.reshape(grid_side, source_side, -1)
    patch_positions = resized.reshape(1, grid_side**2, -1).astype(np.float32)
    return np.concatenate([class_position, patch_positions], axis=1)


def fold_parameters(arrays: dict[str, np.ndarray], architecture: str) -> Dinov2Parameters:
    """Return the parameters of the network that timm's `arrays` describe."""
    feature_count, block_count = DIMENSIONS_BY_ARCHITECTURE[architecture]

    def fold_input_norm(linear: str, norm: str) -> Affine:
        weight = arrays[f"{linear}.weight"].T
        bias = arrays[f"{norm}.bias"] @ weight + arrays[f"{linear}.bias"]
        return Affine(arrays[f"{norm}.weight"][:, None] * weight, bias)

    def fold_output_scale(linear: str, layer_scale: str) -> Affine:
        scale = arrays[f"{layer_scale}.gamma"]
        return Affine(arrays[f"{linear}.weight"].T * scale, arrays[f"{linear}.bias"] * scale)

    def fold_block(prefix: str) -> BlockParameters:
        packed = fold_input_norm(f"{prefix}.attn.qkv", f"{prefix}.norm1")
        query, key, value = map(Affine, np.hsplit(packed.weight, 3), np.split(packed.bias, 3))
        return BlockParameters(
            query,
            key,
            value,
            projection=fold_output_scale(f"{prefix}.attn.proj", f"{prefix}.ls1"),
            expansion=fold_input_norm(f"{prefix}.mlp.fc1", f"{prefix}.norm2"),
            contraction=fold_output_scale(f"{prefix}.mlp.fc2", f"{prefix}.ls2"),
        )

    positions = arrays["pos_embed"][0]
    grid_side = isqrt(len(positions) - 1)
    patch_weight = arrays["patch_embed.proj.weight"].reshape(feature_count, -1).T
    return Dinov2Parameters(
        patch_embedding=Affine(patch_weight, arrays["patch_embed.proj.bias"]),
        class_token=arrays["cls_token"].ravel() + positions[0],
        position_embeddings=positions[1:].reshape(grid_side, grid_side, feature_count),
        blocks=[fold_block(f"blocks.{index}") for index in range(block_count)],
        output=Affine(np.diag(arrays["norm.weight"]), arrays["norm.bias"]),
    )
