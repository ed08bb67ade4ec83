import numpy as np
import pytest
from numpy.testing import assert_allclose

from shiftgraph.encoding import dinov2_graph
from shiftgraph.encoding.onnx_layers import FusedLayers
from shiftgraph.encoding.onnx_runtime import create_session
from shiftgraph.encoding.probes import create_probe_images
from shiftgraph.encoding.quantization import create_rotation, quantize_weight


@pytest.mark.parametrize("size", [64, 384])
def test_rotation_is_orthogonal_preserves_the_mean_and_spreads_an_outlier(size):
    rotation = create_rotation(size)
    assert_allclose(rotation @ rotation.T, np.eye(size), atol=1e-12)
    assert_allclose(np.ones(size) @ rotation, np.ones(size))
    assert np.abs(rotation).max() < 6 / np.sqrt(size)


def test_rotated_parameters_compute_the_same_function(make_small_dinov2, monkeypatch):
    encoder, pixels = make_small_dinov2(allow_int8=False), create_probe_images(28, 4)[3:]
    monkeypatch.setitem(dinov2_graph._LAYERS_BY_VARIANT, "int8", FusedLayers)
    rotated = dinov2_graph.build_dinov2_graph(encoder.config, encoder.weights.arrays, "int8")
    (actual,) = create_session(rotated.SerializeToString()).run(None, {"pixels": pixels})
    assert_allclose(actual, encoder.encode(pixels), atol=1e-4)


def test_quantize_weight_cannot_saturate_a_pairwise_int16_sum():
    weight = np.random.default_rng(0).standard_t(3, (64, 500))
    weight[:, 0], weight[:, 1] = 0, -3
    values, scales = quantize_weight(weight)
    pairs = values.astype(int).reshape(32, 2, -1)
    assert (255 * pairs.clip(min=0).sum(axis=1)).max() <= np.iinfo(np.int16).max
    assert (255 * pairs.clip(max=0).sum(axis=1)).min() >= np.iinfo(np.int16).min
    assert (np.abs(values * scales - weight) <= 0.5001 * scales).all()
