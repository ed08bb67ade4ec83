"""The saved keys and the fingerprint are file formats: released files depend on these values."""

from dataclasses import replace

from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.encoder import Encoder

SAVED_CONFIG = {
    "architecture": "resnet18",
    "arguments": {},
    "image_size": 224,
    "mean": [0.5] * 3,
    "std": [0.5] * 3,
    "preprocessing": 1,
    "texture": False,
    "allow_int8": False,
}


def test_config_without_allow_int8_keeps_float_embeddings():
    released = {key: value for key, value in SAVED_CONFIG.items() if key != "allow_int8"}
    assert not EncoderConfig.from_dict(released).allow_int8


def test_config_round_trips_the_saved_keys():
    assert EncoderConfig.from_dict(SAVED_CONFIG).to_dict() == SAVED_CONFIG


def test_fingerprint_without_texture_matches_released_files():
    config = EncoderConfig.from_dict(SAVED_CONFIG)
    assert config.compute_fingerprint("weights").startswith("3c3bb3fd12e46379")
    assert replace(config, preprocessing_version=9, allow_int8=True).compute_fingerprint(
        "weights"
    ) == config.compute_fingerprint("weights")


def test_default_fingerprint_matches_released_files():
    assert Encoder.from_pretrained().encoder_id.fingerprint.startswith(
        "504e73d8a890924adee58b79c9d62341"
    )
