"""A transformer's layers as ONNX nodes: portable, fused for ONNX Runtime, or in int8.

Each `add_*` method appends nodes and returns the name of the resulting tensor. Tokens have shape
(n_images, n_tokens, n_features).
"""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from shiftgraph.encoding.dinov2 import HEAD_SIZE, LAYER_NORM_EPSILON, Affine
from shiftgraph.encoding.quantization import QuantizedWeight, quantize_weight

_RUNTIME_DOMAIN = "com.microsoft"
_OMITTED = ""  # the name of an optional input that is not given

# Rotated, layer-normalised features are close to standard normal. Clipping them at four standard
# deviations nearly minimises the error of 8-bit quantisation.
_NORMALISED_SCALE = 4 / 128
_SYMMETRIC_ZERO_POINT = 128
# GELU is at least -0.17, so only an eighth of the uint8 range is set aside for negative values.
_GELU_ZERO_POINT = 32
_MIN_GELU_SCALE = 0.17 / _GELU_ZERO_POINT
_MIN_SCALE = 1e-12


class PortableLayers:
    """Float32 layers from the standard operators of opset 13, which any ONNX runtime loads."""

    opset_by_domain: tuple[tuple[str, int], ...] = (("", 13),)

    def __init__(self, feature_count: int) -> None:
        self.feature_count = feature_count
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append one node. An input is a tensor's name, or else the value of a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or f"encoder_{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def build_model(
        self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> ModelProto:
        graph = helper.make_graph(self._nodes, "encoder", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in self.opset_by_domain]
        ir_version = helper.find_min_ir_version_for(opsets[:1])
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)

    def add_linear(self, tokens: str, layer: Affine) -> str:
        return self.add_node("Add", self.add_node("MatMul", tokens, layer.weight), layer.bias)

    def add_layer_norm(self, tokens: str) -> str:
        """Append a layer norm without scale or shift."""
        centred = self.add_node("Sub", tokens, self.add_node("ReduceMean", tokens, axes=[2]))
        variance = self.add_node("ReduceMean", self.add_node("Pow", centred, 2.0), axes=[2])
        deviation = self.add_node("Sqrt", self.add_node("Add", variance, LAYER_NORM_EPSILON))
        return self.add_node("Div", centred, deviation)

    def add_normalised_linears(self, tokens: str, *layers: Affine) -> list[str]:
        """Append a layer norm, and each of `layers` on its output."""
        normalised = self.add_layer_norm(tokens)
        return [self.add_linear(normalised, layer) for layer in layers]

    def add_attention(self, query: str, key: str, value: str) -> str:
        """Append multi-head attention. `query` may have fewer tokens than `key` and `value`."""

        def split_heads(tokens: str, axis_order: list[int]) -> str:
            shape = [0, -1, self.feature_count // HEAD_SIZE, HEAD_SIZE]
            return self.add_node(
                "Transpose", self.add_node("Reshape", tokens, shape), perm=axis_order
            )

        query = split_heads(self.add_node("Mul", query, HEAD_SIZE**-0.5), [0, 2, 1, 3])
        scores = self.add_node("MatMul", query, split_heads(key, [0, 2, 3, 1]))
        weights = self.add_node("Softmax", scores, axis=3)
        heads = self.add_node("MatMul", weights, split_heads(value, [0, 2, 1, 3]))
        heads = self.add_node("Transpose", heads, perm=[0, 2, 1, 3])
        return self.add_node("Reshape", heads, [0, -1, self.feature_count])

    def add_attention_projection(self, attention_output: str, layer: Affine) -> str:
        return self.add_linear(attention_output, layer)

    def add_gelu(self, tokens: str) -> str:
        error_function = self.add_node("Erf", self.add_node("Div", tokens, 2**0.5))
        doubled = self.add_node("Mul", tokens, self.add_node("Add", error_function, 1.0))
        return self.add_node("Mul", doubled, 0.5)

    def add_gelu_linear(self, tokens: str, layer: Affine, is_first_block: bool) -> str:
        """Append GELU, and `layer` on its output."""
        return self.add_linear(self.add_gelu(tokens), layer)

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype.kind == "i":
            array = array.astype(np.int64)
        elif array.dtype.kind == "f":
            array = array.astype(np.float32)
        name = f"encoder_constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name


class FusedLayers(PortableLayers):
    """Float32 layers from ONNX Runtime's fused operators."""

    opset_by_domain = (("", 17), (_RUNTIME_DOMAIN, 1))

    def add_layer_norm(self, tokens: str) -> str:
        scale = np.ones(self.feature_count)
        return self.add_node("LayerNormalization", tokens, scale, epsilon=LAYER_NORM_EPSILON)

    def add_attention(self, query: str, key: str, value: str) -> str:
        head_count = self.feature_count // HEAD_SIZE
        return self.add_node(
            "MultiHeadAttention", query, key, value, num_heads=head_count, domain=_RUNTIME_DOMAIN
        )

    def add_gelu(self, tokens: str) -> str:
        return self.add_node("Gelu", tokens, domain=_RUNTIME_DOMAIN)


class Int8Layers(FusedLayers):
    """Layers with int8 matrix products, for rotated parameters and one image per call.

    An activation's scale is either a constant or a function of its own token alone.
    """

    def add_normalised_linears(self, tokens: str, *layers: Affine) -> list[str]:
        zero_point = np.uint8(_SYMMETRIC_ZERO_POINT)
        normalised = self.add_layer_norm(tokens)
        quantized = self.add_node("QuantizeLinear", normalised, _NORMALISED_SCALE, zero_point)
        mean_token = self._add_mean_token(normalised)
        outputs = []
        for layer in layers:
            weight = quantize_weight(layer.weight)
            bias = self._add_corrected_bias(mean_token, layer, weight)
            outputs.append(
                self._add_product(quantized, _NORMALISED_SCALE, zero_point, weight, bias)
            )
        return outputs

    def add_attention_projection(self, attention_output: str, layer: Affine) -> str:
        magnitudes = self.add_node("Abs", attention_output)
        return self._add_per_token_linear(
            attention_output, magnitudes, _SYMMETRIC_ZERO_POINT, _MIN_SCALE, layer
        )

    def add_gelu_linear(self, tokens: str, layer: Affine, is_first_block: bool) -> str:
        if is_first_block:
            # Its hidden features span too wide a range for 8 bits. For an image of one flat colour,
            # quantising them alone takes the cosine similarity to float32 below 0.9.
            return super().add_gelu_linear(tokens, layer, is_first_block)
        activations = self.add_gelu(tokens)
        return self._add_per_token_linear(
            activations, activations, _GELU_ZERO_POINT, _MIN_GELU_SCALE, layer
        )

    def _add_per_token_linear(
        self, tokens: str, magnitudes: str, zero_point: int, min_scale: float, layer: Affine
    ) -> str:
        """Append `layer`, scaling each token so that its largest magnitude maps to 255."""
        maxima = self.add_node("ReduceMax", magnitudes, axes=[2])
        scales = self.add_node("Max", self.add_node("Div", maxima, 255.0 - zero_point), min_scale)
        flat_scales = self.add_node("Reshape", scales, [-1])
        zero_points = self.add_node(
            "Expand", np.uint8(zero_point), self.add_node("Shape", flat_scales)
        )
        quantized = self.add_node("QuantizeLinear", tokens, flat_scales, zero_points, axis=1)
        weight = quantize_weight(layer.weight)
        bias = self._add_corrected_bias(self._add_mean_token(tokens), layer, weight)
        product = self._add_product(quantized, 1.0, np.uint8(zero_point), weight)
        return self.add_node("Add", self.add_node("Mul", product, scales), bias)

    def _add_mean_token(self, tokens: str) -> str:
        """Append the mean over tokens as a matrix product, which is far faster than ReduceMean."""
        token_count = self.add_node("Shape", tokens, start=1, end=2)
        weight = self.add_node(
            "Reciprocal", self.add_node("Cast", token_count, to=TensorProto.FLOAT)
        )
        return self.add_node("MatMul", self.add_node("Expand", weight, token_count), tokens)

    def _add_corrected_bias(self, mean_token: str, layer: Affine, weight: QuantizedWeight) -> str:
        """Append the bias plus the image's mean token times the weight's rounding error.

        The part of that error which all tokens share does not average out in attention. Cancelling
        it (Nagel et al. 2019, but for each image) halves the embedding's squared error.
        """
        error = quantize_weight(layer.weight - weight.values * weight.scales)
        inputs = (mean_token, error.values, error.scales, _OMITTED, layer.bias)
        bias = self.add_node("DynamicQuantizeMatMul", *inputs, domain=_RUNTIME_DOMAIN)
        return self.add_node("Reshape", bias, [-1])

    def _add_product(
        self,
        quantized: str,
        scale: float,
        zero_point: np.uint8,
        weight: QuantizedWeight,
        bias: str = _OMITTED,
    ) -> str:
        """Append the dequantised product of uint8 tokens and `weight`."""
        inputs = (quantized, weight.values, scale, weight.scales, zero_point, _OMITTED, bias)
        return self.add_node("MatMulIntegerToFloat", *inputs, domain=_RUNTIME_DOMAIN)
