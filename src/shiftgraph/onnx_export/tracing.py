"""Builds an ONNX graph by running NumPy code on symbolic arrays.

`SymbolicArray` implements NumPy's dispatch protocols (NEP 13 and NEP 18), so the inference code
that `predict` runs also defines the exported graph. Each symbolic array carries an example value,
from which NumPy itself determines the dtype and shape of every result. To support another NumPy
function, add it to `_ELEMENTWISE_OPERATORS`, `_COMPOSITE_UFUNCS` or `_FUNCTIONS`.

OpenCV 4 supports only float32 tensors with at least two axes, so every traced tensor is a float32
matrix. Booleans are 0 or 1, integers are exact up to 2**24, and shape (n,) is stored as (n, 1).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import ModelProto
from scipy.special import expit, log_expit

from shiftgraph.errors import ShiftgraphError
from shiftgraph.onnx_export.graph_builder import GraphBuilder
from shiftgraph.utils.array_math import find_top_k


class UnsupportedOperationError(ShiftgraphError):
    """The traced code used an operation that the tracer cannot convert."""

    def __init__(self, operation: str) -> None:
        super().__init__(
            f"This method cannot be exported: its network's `forward` uses {operation}, which the "
            "ONNX export does not support. The documentation of custom methods lists what it does."
        )


class SymbolicArray(NDArrayOperatorsMixin):
    """A tensor of a graph under construction, which behaves like a NumPy array.

    An array is either a constant, or depends on the graph's inputs. In that case it has one or two
    axes, and the first is the batch.

    Attributes:
        graph: The graph to which operations on this array are added.
        example: The value of a constant, or else the value for the example inputs.
    """

    def __init__(self, graph: GraphBuilder, example: Any, tensor_name: str | None = None) -> None:
        """Wrap a constant, or the float32 matrix called `tensor_name`."""
        example = np.asarray(example)
        if tensor_name is not None and example.ndim not in (1, 2):
            raise UnsupportedOperationError(f"an array with {example.ndim} axes")
        self.graph = graph
        self.example = example.astype(np.float32) if example.dtype.kind == "f" else example
        self._tensor_name = tensor_name
        self._constant_names: dict[bool, str] = {}

    @classmethod
    def from_tensor(cls, graph: GraphBuilder, name: str, example: np.ndarray) -> "SymbolicArray":
        """Wrap a tensor that has the dtype and shape of `example`."""
        if example.dtype != np.float32:
            name = graph.add_cast(name, np.float32)
        if example.ndim == 1:
            name = graph.add_node("Reshape", name, [-1, 1])
        return cls(graph, example, name)

    def to_tensor(self) -> str:
        """Return a tensor with the dtype and shape of `example`: the inverse of `from_tensor`."""
        name = self.get_matrix()
        if self.ndim == 1:
            name = self.graph.add_node("Reshape", name, [-1])
        return name if self.dtype == np.float32 else self.graph.add_cast(name, self.dtype)

    def get_matrix(self, as_row: bool = False) -> str:
        """Return the name of the float32 matrix. A vector is a column, unless `as_row`."""
        as_row = as_row and self.ndim == 1
        if self._tensor_name is not None:
            if as_row:
                raise UnsupportedOperationError("broadcasting of the batch along the last axis")
            return self._tensor_name
        if as_row not in self._constant_names:
            matrix = self.example if self.ndim > 1 else self.example.reshape(-1, 1)
            matrix = matrix.T if as_row else matrix
            self._constant_names[as_row] = self.graph.add_constant(matrix.astype(np.float32))
        return self._constant_names[as_row]

    @property
    def is_constant(self) -> bool:
        return self._tensor_name is None

    @property
    def dtype(self) -> np.dtype:
        return self.example.dtype

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def shape(self) -> tuple[int | None, ...]:
        """As for NumPy, but with None for the batch size."""
        return self.example.shape if self.is_constant else (None, *self.example.shape[1:])

    @property
    def T(self) -> "SymbolicArray":
        return SymbolicArray(self.graph, self._get_value("a transposed batch").T)

    def astype(self, dtype: Any) -> "SymbolicArray":
        """As for NumPy, but only to a type that holds every value, or to a floating-point type."""
        if not (np.can_cast(self.dtype, dtype) or np.dtype(dtype).kind == "f"):
            raise UnsupportedOperationError(f"a conversion from {self.dtype} to {np.dtype(dtype)}")
        return SymbolicArray(self.graph, self.example.astype(dtype), self._tensor_name)

    def sum(self, axis: int, keepdims: bool = False) -> "SymbolicArray":
        return self._reduce(np.sum, axis, keepdims, "ReduceSum", [1])

    def mean(self, axis: int, keepdims: bool = False) -> "SymbolicArray":
        return self._reduce(np.mean, axis, keepdims, "ReduceMean", axes=[1])

    def max(self, axis: int, keepdims: bool = False) -> "SymbolicArray":
        return self._reduce(np.max, axis, keepdims, "ReduceMax", axes=[1])

    def min(self, axis: int, keepdims: bool = False) -> "SymbolicArray":
        return self._reduce(np.min, axis, keepdims, "ReduceMin", axes=[1])

    def argmax(self, axis: int, keepdims: bool = False) -> "SymbolicArray":
        return self._reduce(np.argmax, axis, keepdims, "ArgMax", axis=1)

    def __len__(self) -> int:
        return len(self._get_value("the batch size"))

    def __bool__(self) -> bool:
        return bool(self._get_value("a Python condition on its input"))

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        return self._get_value("its input as a NumPy array, or as an index into an unsaved array")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedOperationError(f"the array attribute '{name}'")

    def __getitem__(self, key: Any) -> "SymbolicArray":
        """Select rows of a constant by an integer array, or columns by an integer or a slice."""
        if self.is_constant:
            if isinstance(key, SymbolicArray) and not key.is_constant and key.dtype.kind == "i":
                indices = self.graph.add_cast(key.get_matrix(), np.int64)
                rows = self.graph.add_node("Gather", self.get_matrix(), indices, axis=0)
                matrix = self.graph.add_node("Flatten", rows, axis=1)
                return SymbolicArray(self.graph, self.example[key.example], matrix)
            return SymbolicArray(self.graph, self.example[key])
        match key:
            case (rows, None) if _is_whole_axis(rows) and self.ndim == 1:
                return SymbolicArray(self.graph, self.example[key], self._tensor_name)
            case (rows, int() | slice(step=None) as columns) if _is_whole_axis(rows):
                selected = np.arange(self.example.shape[1])[columns].reshape(-1)
                start, end = selected[0], selected[-1] + 1
                name = self.graph.add_node("Slice", self.get_matrix(), [start], [end], [1])
                return SymbolicArray(self.graph, self.example[key], name)
        raise UnsupportedOperationError("indexing other than by columns")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise UnsupportedOperationError(f"an in-place or reducing form of '{ufunc.__name__}'")
        operands = _wrap_operands(inputs)
        with np.errstate(all="ignore"):
            example = ufunc(*(operand.example for operand in operands))
        if all(operand.is_constant for operand in operands):
            return SymbolicArray(self.graph, example)
        if ufunc in _COMPOSITE_UFUNCS:
            numbers = (operand.astype(np.float32) for operand in operands)
            return SymbolicArray(
                self.graph, example, _COMPOSITE_UFUNCS[ufunc](*numbers).get_matrix()
            )
        if ufunc is np.matmul:
            name = self.graph.add_node("MatMul", *(operand.get_matrix() for operand in operands))
            return SymbolicArray(self.graph, example, name)
        if ufunc not in _ELEMENTWISE_OPERATORS:
            raise UnsupportedOperationError(f"the function '{ufunc.__name__}'")
        matrices = (operand.get_matrix(as_row=example.ndim > 1) for operand in operands)
        name = self.graph.add_node(_ELEMENTWISE_OPERATORS[ufunc], *matrices)
        if example.dtype == bool:
            name = self.graph.add_cast(name, np.float32)
        return SymbolicArray(self.graph, example, name)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise UnsupportedOperationError(f"the function '{function.__name__}'")
        return _FUNCTIONS[function](*arguments, **options)

    def _get_value(self, operation: str) -> np.ndarray:
        """Return the value of a constant. For any other array, `operation` is unsupported."""
        if not self.is_constant:
            raise UnsupportedOperationError(operation)
        return self.example

    def _reduce(
        self,
        function: Callable[..., Any],
        axis: int,
        keepdims: bool,
        operator: str,
        /,
        *other_inputs: Any,
        **attributes: Any,
    ) -> "SymbolicArray":
        example = function(self.example, axis=axis, keepdims=keepdims)
        if self.is_constant:
            return SymbolicArray(self.graph, example)
        _validate_last_axis(self, axis)
        name = self.graph.add_node(
            operator, self.get_matrix(), *other_inputs, keepdims=1, **attributes
        )
        if operator == "ArgMax":
            name = self.graph.add_cast(name, np.float32)
        return SymbolicArray(self.graph, example, name)

    def apply_model(
        self,
        model: ModelProto,
        inputs: Mapping[str, "SymbolicArray"],
        example_outputs: Sequence[np.ndarray],
    ) -> list["SymbolicArray"]:
        """Append `model` to this array's graph with the named `inputs`, and return its outputs."""
        tensors = {name: array.to_tensor() for name, array in inputs.items()}
        outputs = zip(self.graph.add_model(model, tensors), example_outputs, strict=True)
        return [self.from_tensor(self.graph, name, example) for name, example in outputs]


def _wrap_operands(operands: Sequence[Any]) -> list[SymbolicArray]:
    """Return `operands` as symbolic arrays. At least one must already be symbolic."""
    graph = next(value.graph for value in operands if isinstance(value, SymbolicArray))
    return [
        value if isinstance(value, SymbolicArray) else SymbolicArray(graph, value)
        for value in operands
    ]


def _is_whole_axis(index: Any) -> bool:
    return index is ... or (isinstance(index, slice) and index == slice(None))


def _validate_last_axis(array: SymbolicArray, axis: int) -> None:
    if array.ndim != 2 or axis not in (1, -1):
        raise UnsupportedOperationError("an operation across the samples of a batch")


def _trace_where(*operands: Any) -> SymbolicArray:
    condition, if_true, if_false = _wrap_operands(operands)
    example = np.where(condition.example, if_true.example, if_false.example)
    graph, as_row = condition.graph, example.ndim > 1
    if condition.is_constant and if_true.is_constant and if_false.is_constant:
        return SymbolicArray(graph, example)
    mask = graph.add_cast(condition.get_matrix(as_row), bool)
    name = graph.add_node("Where", mask, if_true.get_matrix(as_row), if_false.get_matrix(as_row))
    return SymbolicArray(graph, example, name)


def _trace_concatenate(arrays: Sequence[Any], axis: int = 0) -> SymbolicArray:
    parts = _wrap_operands(arrays)
    example = np.concatenate([part.example for part in parts], axis)
    graph = parts[0].graph
    if all(part.is_constant for part in parts):
        return SymbolicArray(graph, example)
    _validate_last_axis(parts[0], axis)
    name = graph.add_node("Concat", *(part.get_matrix() for part in parts), axis=1)
    return SymbolicArray(graph, example, name)


def _trace_take_along_axis(array: SymbolicArray, indices: SymbolicArray, axis: int) -> Any:
    _validate_last_axis(array, axis)
    graph = array.graph
    integer_indices = graph.add_cast(indices.get_matrix(), np.int64)
    name = graph.add_node("GatherElements", array.get_matrix(), integer_indices, axis=1)
    return SymbolicArray(graph, np.take_along_axis(array.example, indices.example, axis), name)


@find_top_k.register
def _trace_top_k(values: SymbolicArray, k: int) -> tuple[Any, Any]:
    graph = values.graph
    top_values, indices = graph.add_multi_output_node("TopK", 2, values.get_matrix(), [k], axis=1)
    example_values, example_indices = find_top_k(values.example, k)
    return (
        SymbolicArray(graph, example_values, top_values),
        SymbolicArray.from_tensor(graph, indices, example_indices),
    )


_ELEMENTWISE_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.power: "Pow",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.tanh: "Tanh",
    expit: "Sigmoid",
    np.maximum: "Max",
    np.minimum: "Min",
    np.equal: "Equal",
    np.greater: "Greater",
    np.less: "Less",
}
# These receive their operands as floating-point numbers, so a boolean is 0 or 1.
_COMPOSITE_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.invert: lambda values: 1 - values,
    np.bitwise_and: np.minimum,
    np.bitwise_or: np.maximum,
    np.not_equal: lambda left, right: ~(left == right),
    np.greater_equal: lambda left, right: ~(left < right),
    np.less_equal: lambda left, right: ~(left > right),
    np.square: lambda values: values * values,
    np.vecdot: lambda left, right: (left * right).sum(axis=-1),
    log_expit: lambda values: np.minimum(values, 0) - np.log(1 + np.exp(-abs(values))),
}
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _trace_where,
    np.concatenate: _trace_concatenate,
    np.take_along_axis: _trace_take_along_axis,
    np.ones_like: lambda values: values * 0 + 1,
    np.zeros_like: lambda values: values * 0,
}
