"""Assembles ONNX nodes, constants and existing graphs into one model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, compose, helper, numpy_helper

# The oldest opset in which every operator used by the tracer has its current data types. The
# nodes stay valid up to opset 17, after which the reductions take their axes as an input.
_MIN_OPSET_VERSION = 13


class GraphBuilder:
    """An ONNX graph under construction. Tensors are identified by their names."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._constant_names: dict[tuple[object, ...], str] = {}  # of inlined models, by content
        self._name_count = 0
        self._opset_version = _MIN_OPSET_VERSION

    def add_input(self, name: str, example: np.ndarray) -> None:
        """Declare an input with the dtype and shape of `example`, but any batch size."""
        self._inputs.append(_describe_tensor(name, example))

    def add_output(self, name: str, tensor_name: str, example: np.ndarray) -> None:
        """Expose a tensor as the output `name`, which is like `example` with any batch size."""
        self._nodes.append(helper.make_node("Identity", [tensor_name], [name], name))
        self._outputs.append(_describe_tensor(name, example))

    def add_constant(self, value: Any) -> str:
        """Store an array, or integers as int64, and return the tensor's name."""
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        self._constants.append(numpy_helper.from_array(array, self._create_name("constant")))
        return self._constants[-1].name

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and return its output. An input is a tensor's name or a constant."""
        return self.add_multi_output_node(operator, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[str]:
        """Like `add_node`, for an operator with several outputs."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        outputs = [self._create_name(operator) for _ in range(output_count)]
        self._nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return outputs

    def add_cast(self, tensor_name: str, dtype: Any) -> str:
        """Append a conversion to the NumPy `dtype`."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.add_node("Cast", tensor_name, to=element_type)

    def add_model(self, model: ModelProto, inputs: Mapping[str, str]) -> list[str]:
        """Inline `model`, whose opset must be from 13 to 17, and return its outputs.

        `inputs` maps the model's input names to tensors of this graph.
        """
        self._opset_version = max(self._opset_version, model.opset_import[0].version)
        prefix = self._create_name("model") + "/"
        graph = compose.add_prefix_graph(model.graph, prefix)
        connections = {prefix + name: tensor_name for name, tensor_name in inputs.items()}
        for constant in graph.initializer:  # Two models may have the same weights.
            content = constant.data_type, *constant.dims, constant.raw_data
            if constant.raw_data:
                connections[constant.name] = self._constant_names.setdefault(content, constant.name)
        for node in graph.node:
            node.input[:] = [connections.get(name, name) for name in node.input]
            node.doc_string = ""  # PyTorch stores a stack trace here, with local file paths.
        self._nodes += graph.node
        self._constants += graph.initializer
        return [connections.get(output.name, output.name) for output in graph.output]

    def build_model(self) -> ModelProto:
        """Return the model, without the nodes and constants that no output depends on."""
        required_names = {output.name for output in self._outputs}
        required_nodes = []
        for node in reversed(self._nodes):
            if required_names.intersection(node.output):
                required_names.update(node.input)
                required_nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in required_names]
        graph = helper.make_graph(
            required_nodes[::-1], "shiftgraph", self._inputs, self._outputs, constants
        )
        opsets = [helper.make_opsetid("", self._opset_version)]
        ir_version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)

    def _create_name(self, stem: str) -> str:
        self._name_count += 1
        return f"{stem}_{self._name_count}"


def _describe_tensor(name: str, example: np.ndarray) -> ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(example.dtype)
    # The batch axis is unnamed. A named one makes OpenCV 4 infer the encoder's shapes wrongly.
    return helper.make_tensor_value_info(name, element_type, [None, *example.shape[1:]])
