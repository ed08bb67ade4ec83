"""Precision, threading and the graph cache, on a small random DINOv2."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shiftgraph import ShiftgraphError
from shiftgraph.encoding import dinov2_graph, graph_cache, onnx_runtime
from shiftgraph.encoding.probes import create_probe_images

PIXELS = create_probe_images(28, 6)


@pytest.fixture
def built_variants(monkeypatch):
    variants, build_graph = [], dinov2_graph.build_dinov2_graph

    def record_and_build(config, arrays, variant, *arguments):
        variants.append(variant)
        return build_graph(config, arrays, variant, *arguments)

    monkeypatch.setattr(dinov2_graph, "build_dinov2_graph", record_and_build)
    return variants


@pytest.mark.parametrize("allow_int8", [False, True])
def test_embedding_is_independent_of_batch_and_thread_count(
    make_small_dinov2, allow_int8, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    encoder = make_small_dinov2(allow_int8)
    expected = encoder.encode(PIXELS, thread_count=1)
    assert_array_equal(encoder.encode(PIXELS[::-1]), expected[::-1])
    assert_array_equal(encoder.encode(PIXELS[3:4]), expected[3:4])


def test_encode_patches_returns_the_embedding_of_encode(make_small_dinov2):
    encoder = make_small_dinov2()
    features = encoder.encode_patches(PIXELS[4])
    assert_allclose(features.embedding, encoder.encode(PIXELS)[4], atol=1e-5)
    assert_allclose(features.middle_patches.std(axis=(0, 1)), features.embedding[128:], atol=1e-5)


@pytest.mark.parametrize("shape", [(28, 30, 3), (0, 28, 3), (28, 28), (1, 28, 28, 3)])
def test_encode_patches_rejects_partial_patches(make_small_dinov2, shape):
    with pytest.raises(ShiftgraphError, match="multiples of 14"):
        make_small_dinov2().encode_patches(np.zeros(shape, np.uint8))


def test_encode_patches_rejects_other_architectures(tiny_encoder):
    with pytest.raises(ShiftgraphError, match="need a DINOv2 encoder"):
        tiny_encoder.encode_patches(PIXELS[0])


@pytest.mark.parametrize(
    ("allow_int8", "requested", "expected"),
    [
        (True, "", "int8"),
        (False, "", "float32"),
        (True, "float32", "float32"),
        (False, "INT8", "int8"),
    ],
)
def test_precision_follows_the_config_unless_the_environment_overrides_it(
    make_small_dinov2, monkeypatch, allow_int8, requested, expected
):
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", requested)
    encoder = make_small_dinov2(allow_int8)
    assert encoder.prepare().precision == expected
    assert encoder.uses_int8 == (expected == "int8")


def test_invalid_precision_is_rejected(make_small_dinov2, monkeypatch):
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", "float23")
    with pytest.raises(ShiftgraphError, match="closest is 'float32'"):
        make_small_dinov2().prepare()


def test_inaccurate_int8_falls_back_to_float32(make_small_dinov2, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "_MIN_INT8_COSINE", 1.0)
    encoder = make_small_dinov2()
    assert encoder.prepare().precision == "float32"
    expected = make_small_dinov2(allow_int8=False).encode(PIXELS)
    assert_array_equal(encoder.encode(PIXELS), expected)
    assert_allclose(encoder.encode_patches(PIXELS[2]).embedding, expected[2], atol=1e-5)


def test_graph_is_built_once_for_each_weights_and_precision(make_small_dinov2, built_variants):
    expected = make_small_dinov2().encode(PIXELS)
    built_variants.clear()
    assert_array_equal(make_small_dinov2().encode(PIXELS), expected)
    assert built_variants == []
    make_small_dinov2(allow_int8=False).prepare()
    assert built_variants == ["float32"]
    assert not np.allclose(make_small_dinov2(seed=1).encode(PIXELS), expected, atol=0.1)


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped bit", "unwritable"])
def test_damaged_graph_cache_gives_the_same_embeddings(
    make_small_dinov2, empty_cache_directory, damage
):
    expected = make_small_dinov2().encode(PIXELS)
    (file,) = (empty_cache_directory / "graphs").iterdir()
    content = bytearray(file.read_bytes())
    if damage == "unwritable":
        file.unlink()
        file.parent.rmdir()
        file.parent.write_text("a file in place of the directory")
    elif damage == "flipped bit":
        content[len(content) // 2] ^= 64
        file.write_bytes(content)
    else:
        file.write_bytes(content[: 0 if damage == "empty" else -9])
    assert_array_equal(make_small_dinov2().encode(PIXELS), expected)


def test_graph_cache_is_bounded(empty_cache_directory):
    for index in range(graph_cache._MAX_GRAPH_COUNT + 3):
        assert graph_cache.load_or_build_graph(index, lambda: b"graph") == b"graph"
    assert len(list((empty_cache_directory / "graphs").iterdir())) == graph_cache._MAX_GRAPH_COUNT


def test_prepared_encoder_can_be_pickled(make_small_dinov2):
    encoder = make_small_dinov2()
    expected = encoder.encode(PIXELS)
    assert_array_equal(pickle.loads(pickle.dumps(encoder)).encode(PIXELS), expected)
