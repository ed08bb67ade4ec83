"""Each traced operation must compute what NumPy computes, for any batch size."""

import numpy as np
import onnxruntime
import pytest
from scipy.special import expit, log_expit

from shiftgraph.onnx_export.graph_builder import GraphBuilder
from shiftgraph.onnx_export.tracing import SymbolicArray, UnsupportedOperationError
from shiftgraph.utils.array_math import compute_softmax, find_top_k, normalise_l2

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((4, 4), np.float32)
# The example batch has as many rows as columns, so that a confusion of the axes goes unnoticed
# in tracing and fails on the test batch.
EXAMPLE, BATCH = (RNG.standard_normal((size, 4), np.float32) for size in (4, 7))


def trace(function):
    graph = GraphBuilder()
    graph.add_input("x", EXAMPLE)
    result = function(SymbolicArray.from_tensor(graph, "x", EXAMPLE), SymbolicArray(graph, TABLE))
    graph.add_output("y", result.to_tensor(), result.example)
    return graph.build_model()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, table: (2 - x) * table[0] / 3 + -(abs(x) ** 1.5),
        lambda x, table: x @ table.T + (x @ table[1])[:, None],
        lambda x, table: np.tanh(x) + expit(x) + log_expit(100 * x) + np.square(x),
        lambda x, table: compute_softmax(x) + normalise_l2(x),
        lambda x, table: x.sum(axis=1) + x.mean(axis=-1) * x.min(axis=1) - x.max(axis=1),
        lambda x, table: x.argmax(axis=1),
        lambda x, table: (x > 0) & ~(x >= 1) | (x <= -1) | (x.argmax(axis=1) != 2)[:, None],
        lambda x, table: np.where(x < table[2], np.maximum(x, 0), np.minimum(table[3], -2)),
        lambda x, table: table[x.argmax(axis=1)] + table[:, 0][x.argmax(axis=1)][:, None],
        lambda x, table: np.take_along_axis(x, x.argmax(axis=1)[:, None], axis=1)[:, 0],
        lambda x, table: np.concatenate([x[:, 1:-1], np.ones_like(x[:, -1:])], axis=1),
        lambda x, table: (find_top_k(x, 2)[0] * table[0][find_top_k(x, 2)[1]]).sum(axis=1),
        lambda x, table: (x > 0).astype(np.float32) + np.zeros_like(x),
    ],
)
def test_traced_graph_equals_numpy(function):
    session = onnxruntime.InferenceSession(trace(function).SerializeToString())
    [actual], expected = session.run(None, {"x": BATCH}), function(BATCH, TABLE)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, table: np.sin(x), "'sin'"),
        (lambda x, table: np.sort(x), "'sort'"),
        (lambda x, table: x.reshape(2, 8), "'reshape'"),
        (lambda x, table: x - x.mean(axis=0), "across the samples"),
        (lambda x, table: x / x.sum(axis=1), "broadcasting of the batch"),
        (lambda x, table: x if x[:, 0] > 0 else -x, "Python condition"),
        (lambda x, table: x[x > 0], "indexing"),
        (lambda x, table: TABLE[x.argmax(axis=1)], "unsaved array"),
    ],
)
def test_unsupported_operation_is_named(function, message):
    with pytest.raises(UnsupportedOperationError, match=message):
        trace(function)
