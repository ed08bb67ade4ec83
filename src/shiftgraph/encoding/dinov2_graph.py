"""DINOv2 as an ONNX graph, built directly from its weights."""

from typing import Literal

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from shiftgraph.encoding.config import (
    MIN_TEXTURE_VARIANCE,
    TEXTURE_WEIGHT_PREFIX,
    EncoderConfig,
    count_texture_blocks,
)
from shiftgraph.encoding.dinov2 import (
    PATCH_SIZE,
    BlockParameters,
    Dinov2Parameters,
    fold_parameters,
)
from shiftgraph.encoding.onnx_layers import FusedLayers, Int8Layers, PortableLayers
from shiftgraph.encoding.quantization import rotate_parameters

GraphVariant = Literal["portable", "float32", "int8"]

_LAYERS_BY_VARIANT = {"portable": PortableLayers, "float32": FusedLayers, "int8": Int8Layers}
_SLICE_TO_END = 2**31 - 1


def build_dinov2_graph(
    config: EncoderConfig,
    arrays: dict[str, np.ndarray],
    variant: GraphVariant,
    with_patches: bool = False,
) -> ModelProto:
    """Return the graph from `pixels`, uint8 (batch, height, width, 3), to `embedding`, float32.

    Args:
        config: The encoder's configuration.
        arrays: The encoder's weights.
        variant: "portable" takes any batch size and runs in any ONNX runtime. "float32" and "int8"
            take one image and need ONNX Runtime.
        with_patches: Accept any height and width. The graph then has two more inputs,
            `row_interpolation` and `column_interpolation`, which resize the position embeddings to
            the image's grid of patches. It also has two more outputs, `middle_patches` and
            `final_patches`, of shape (batch, n_patches, n_features).
    """
    parameters = _prepare_parameters(config, arrays, variant)
    layers = _LAYERS_BY_VARIANT[variant](len(parameters.class_token))

    def add_final_norm(tokens: str) -> str:
        return layers.add_linear(layers.add_layer_norm(tokens), parameters.output)

    tokens = _add_input_tokens(layers, parameters, config, with_patches)
    *lower_blocks, last_block = parameters.blocks
    texture_block_count = count_texture_blocks(len(parameters.blocks))
    for block_number, block in enumerate(lower_blocks, start=1):
        tokens = _add_block(layers, tokens, block, is_first=block_number == 1)
        if block_number == texture_block_count and (config.texture or with_patches):
            middle_patches = add_final_norm(_select_patches(layers, tokens))

    class_token = _add_block(layers, tokens, last_block, class_token_only=True)
    features = [layers.add_node("Flatten", add_final_norm(class_token))]
    if config.texture:
        features.append(_add_standard_deviation(layers, middle_patches))
    layers.add_node("Concat", *features, axis=1, output="embedding")

    batch_size = "batch" if variant == "portable" else 1
    outputs = [_describe_float("embedding", batch_size, len(features) * layers.feature_count)]
    if with_patches:
        final_tokens = _add_block(layers, tokens, last_block)
        final_patches = add_final_norm(_select_patches(layers, final_tokens))
        for name, patches in (("middle_patches", middle_patches), ("final_patches", final_patches)):
            layers.add_node("Identity", patches, output=name)
            outputs.append(_describe_float(name, batch_size, "patches", layers.feature_count))
    return layers.build_model(_describe_inputs(config, batch_size, with_patches), outputs)


def build_token_graph(
    config: EncoderConfig, arrays: dict[str, np.ndarray], variant: GraphVariant, block_count: int
) -> ModelProto:
    """Return the graph of the first `block_count` blocks, for an image of any height and width.

    Its inputs and the other arguments are those of `build_dinov2_graph` with `with_patches`. Its
    output is `tokens`, of shape (batch, n_patches, n_features), after the final layer norm.
    """
    parameters = _prepare_parameters(config, arrays, variant)
    layers = _LAYERS_BY_VARIANT[variant](len(parameters.class_token))
    tokens = _add_input_tokens(layers, parameters, config, resizable=True)
    for block_index, block in enumerate(parameters.blocks[:block_count]):
        tokens = _add_block(layers, tokens, block, is_first=block_index == 0)
    normalised = layers.add_layer_norm(_select_patches(layers, tokens))
    layers.add_node("Identity", layers.add_linear(normalised, parameters.output), output="tokens")
    batch_size = "batch" if variant == "portable" else 1
    output = _describe_float("tokens", batch_size, "patches", layers.feature_count)
    return layers.build_model(_describe_inputs(config, batch_size, resizable=True), [output])


def _prepare_parameters(
    config: EncoderConfig, arrays: dict[str, np.ndarray], variant: GraphVariant
) -> Dinov2Parameters:
    arrays = {name.removeprefix(TEXTURE_WEIGHT_PREFIX): array for name, array in arrays.items()}
    parameters = fold_parameters(arrays, config.architecture)
    return rotate_parameters(parameters) if variant == "int8" else parameters


def _describe_inputs(
    config: EncoderConfig, batch_size: int | str, resizable: bool
) -> list[ValueInfoProto]:
    image_shape = ["height", "width"] if resizable else [config.image_size] * 2
    pixel_shape = [batch_size, *image_shape, 3]
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, pixel_shape)]
    if resizable:
        grid_side = config.image_size // PATCH_SIZE
        inputs.append(_describe_float("row_interpolation", "grid_height", grid_side))
        inputs.append(_describe_float("column_interpolation", "grid_width", grid_side))
    return inputs


def _add_input_tokens(
    layers: PortableLayers, parameters: Dinov2Parameters, config: EncoderConfig, resizable: bool
) -> str:
    """Append pixel normalisation, the patch and position embeddings, and the class token."""
    feature_count = layers.feature_count
    mean, std = 255 * np.array([config.mean, config.std]).reshape(2, 1, 3, 1, 1)
    images = layers.add_node("Cast", "pixels", to=TensorProto.FLOAT)
    images = layers.add_node("Sub", layers.add_node("Transpose", images, perm=[0, 3, 1, 2]), mean)
    weight, bias = parameters.patch_embedding
    filters = weight.T.reshape(feature_count, 3, PATCH_SIZE, PATCH_SIZE) / std
    patch_shape = [PATCH_SIZE, PATCH_SIZE]
    patches = layers.add_node(
        "Conv", images, filters, bias, kernel_shape=patch_shape, strides=patch_shape
    )
    patches = layers.add_node("Reshape", patches, [0, feature_count, -1])
    patches = layers.add_node("Transpose", patches, perm=[0, 2, 1])

    grid = parameters.position_embeddings
    positions: str | np.ndarray = grid.reshape(1, -1, feature_count)
    if resizable:
        positions = layers.add_node("MatMul", "row_interpolation", grid.reshape(len(grid), -1))
        positions = layers.add_node("Reshape", positions, [-1, len(grid), feature_count])
        positions = layers.add_node("MatMul", "column_interpolation", positions)
        positions = layers.add_node("Reshape", positions, [1, -1, feature_count])
    patches = layers.add_node("Add", patches, positions)

    # Zeros give the class token the batch's size. OpenCV cannot import the Shape operator's result.
    zeros = layers.add_node("Mul", _select_class_token(layers, patches), 0.0)
    class_token = layers.add_node("Add", zeros, parameters.class_token)
    return layers.add_node("Concat", class_token, patches, axis=1)


def _add_block(
    layers: PortableLayers,
    tokens: str,
    block: BlockParameters,
    *,
    is_first: bool = False,
    class_token_only: bool = False,
) -> str:
    """Append a block. With `class_token_only`, the patches supply keys and values and end there."""
    if class_token_only:
        key, value = layers.add_normalised_linears(tokens, block.key, block.value)
        tokens = _select_class_token(layers, tokens)
        (query,) = layers.add_normalised_linears(tokens, block.query)
    else:
        query, key, value = layers.add_normalised_linears(
            tokens, block.query, block.key, block.value
        )
    attention_output = layers.add_attention(query, key, value)
    projected = layers.add_attention_projection(attention_output, block.projection)
    tokens = layers.add_node("Add", tokens, projected)
    (hidden,) = layers.add_normalised_linears(tokens, block.expansion)
    contracted = layers.add_gelu_linear(hidden, block.contraction, is_first)
    return layers.add_node("Add", tokens, contracted)


def _add_standard_deviation(layers: PortableLayers, patches: str) -> str:
    """Append each feature's standard deviation over the patches, shape (batch, n_features)."""
    centred = layers.add_node("Sub", patches, layers.add_node("ReduceMean", patches, axes=[1]))
    variance = layers.add_node("ReduceMean", layers.add_node("Mul", centred, centred), axes=[1])
    variance = layers.add_node("Add", variance, MIN_TEXTURE_VARIANCE)
    return layers.add_node("Flatten", layers.add_node("Sqrt", variance))


def _select_class_token(layers: PortableLayers, tokens: str) -> str:
    return layers.add_node("Slice", tokens, [0], [1], [1])


def _select_patches(layers: PortableLayers, tokens: str) -> str:
    return layers.add_node("Slice", tokens, [1], [_SLICE_TO_END], [1])


def _describe_float(name: str, *shape: int | str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
