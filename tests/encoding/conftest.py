import numpy as np
import pytest

from shiftgraph.data.embeddings import EncoderId
from shiftgraph.encoding import dinov2
from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.weights import EncoderWeights


@pytest.fixture(autouse=True)
def _use_default_precision(monkeypatch):
    monkeypatch.delenv("SHIFTGRAPH_PRECISION", raising=False)


@pytest.fixture
def make_small_dinov2(monkeypatch, empty_cache_directory):
    """Return a factory of random three-block DINOv2 encoders for 28 px images."""
    from shiftgraph.encoding.pytorch.dinov2 import Dinov2

    monkeypatch.setitem(dinov2.DIMENSIONS_BY_ARCHITECTURE, "small", dinov2.Dimensions(128, 3))

    def make(allow_int8=True, seed=0):
        rng, arrays = np.random.default_rng(seed), {}
        for name, tensor in Dinov2("small", 28).state_dict().items():
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "gamma"))
            array = rng.normal(1 if is_scale else 0, 0.08, tuple(tensor.shape))
            arrays[f"transformer.{name}"] = array.astype(np.float32)
        normalisation = list(dinov2.MEAN), list(dinov2.STD)
        config = EncoderConfig(
            "small", {"img_size": 28}, 28, *normalisation, texture=True, allow_int8=allow_int8
        )
        weights = EncoderWeights.from_arrays(arrays)
        encoder_id = EncoderId("small", 28, config.compute_fingerprint(weights.sha256))
        return Encoder(config, weights, encoder_id, "cpu")

    return make


@pytest.fixture
def encoded_batch_sizes(monkeypatch, empty_cache_directory):
    """Record the size of each batch that reaches an encoder, starting with an empty cache."""
    batch_sizes, encode = [], Encoder.encode

    def record_and_encode(self, pixels, thread_count=None):
        batch_sizes.append(len(pixels))
        return encode(self, pixels, thread_count)

    monkeypatch.setattr(Encoder, "encode", record_and_encode)
    return batch_sizes
