"""Int8 quantisation of DINOv2's weights, without calibration data.

A few features of a transformer's activations are far larger than the rest, and would use up the
8-bit range. An orthogonal rotation spreads them over all features and leaves the network's function
unchanged (Ashkboos et al. 2024, QuaRot).
"""

from typing import NamedTuple

import numpy as np

from shiftgraph.encoding.dinov2 import HEAD_SIZE, Affine, BlockParameters, Dinov2Parameters

_MAX_INT8 = 127


class QuantizedWeight(NamedTuple):
    """A matrix approximated by `values * scales`."""

    values: np.ndarray  # int8 (n_inputs, n_outputs)
    scales: np.ndarray  # (n_outputs,)


def create_rotation(size: int) -> np.ndarray:
    """Return a fixed, dense orthogonal matrix that commutes with layer normalisation.

    It flips the sign of a pseudo-random half of a vector's discrete cosine coefficients. The
    constant coefficient is never flipped, so the mean is preserved as well as the norm.
    """
    frequencies, positions = np.ogrid[:size, :size]
    cosine_basis = np.cos(np.pi * frequencies * (positions + 0.5) / size)
    cosine_basis /= np.linalg.norm(cosine_basis, axis=1, keepdims=True)
    # NumPy guarantees a bit generator's raw stream across versions, but not Generator's methods.
    signs = np.where(np.random.PCG64(0).random_raw(size) % 2, 1.0, -1.0)
    signs[0] = 1.0
    return cosine_basis.T @ (signs[:, None] * cosine_basis)


def rotate_parameters(parameters: Dinov2Parameters) -> Dinov2Parameters:
    """Return an equivalent network whose residual stream and attention values are rotated."""
    feature_count = len(parameters.class_token)
    residual_rotation = create_rotation(feature_count)
    value_rotation = np.kron(np.eye(feature_count // HEAD_SIZE), create_rotation(HEAD_SIZE))

    def rotate_block(block: BlockParameters) -> BlockParameters:
        value = _rotate_outputs(block.value, value_rotation)
        projection = _rotate_inputs(block.projection, value_rotation)
        return BlockParameters(
            query=_rotate_inputs(block.query, residual_rotation),
            key=_rotate_inputs(block.key, residual_rotation),
            value=_rotate_inputs(value, residual_rotation),
            projection=_rotate_outputs(projection, residual_rotation),
            expansion=_rotate_inputs(block.expansion, residual_rotation),
            contraction=_rotate_outputs(block.contraction, residual_rotation),
        )

    return Dinov2Parameters(
        patch_embedding=_rotate_outputs(parameters.patch_embedding, residual_rotation),
        class_token=parameters.class_token @ residual_rotation,
        position_embeddings=parameters.position_embeddings @ residual_rotation,
        blocks=[rotate_block(block) for block in parameters.blocks],
        output=_rotate_inputs(parameters.output, residual_rotation),
    )


def quantize_weight(weight: np.ndarray) -> QuantizedWeight:
    """Round `weight` to int8, with one scale per column.

    On x86 CPUs without VNNI, ONNX Runtime adds the uint8 x int8 products of rows 2i and 2i + 1 in
    a saturating int16. The scale keeps each such pair's sum within 128, and 255 * 128 fits, so the
    integer products are exact on every CPU. That costs less precision than 7-bit weights do.

    Args:
        weight: Shape (n_inputs, n_outputs), where n_inputs is even.
    """
    max_values = np.abs(weight).max(axis=0)
    max_pair_sums = np.abs(weight[0::2] + weight[1::2]).max(axis=0)
    scales = np.maximum(max_values, max_pair_sums) / _MAX_INT8  # rounding adds at most 1 to a pair
    scales[scales == 0] = 1
    return QuantizedWeight(np.rint(weight / scales).astype(np.int8), scales)


def _rotate_inputs(layer: Affine, rotation: np.ndarray) -> Affine:
    """Return the layer that gives the same result for `x @ rotation` as `layer` does for `x`."""
    return Affine(rotation.T @ layer.weight, layer.bias)


def _rotate_outputs(layer: Affine, rotation: np.ndarray) -> Affine:
    return Affine(layer.weight @ rotation, layer.bias @ rotation)
