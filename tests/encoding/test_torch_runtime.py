"""The optimised PyTorch networks against timm's own, and the selection of a precision."""

import logging
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.probes import create_probe_images
from shiftgraph.encoding.pytorch import precision, runtime
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.encoding.pytorch.optimization import (
    convert_to_float16,
    optimize_for_inference,
    optimize_for_training,
)
from shiftgraph.utils.torch_devices import has_bfloat16

CPU = torch.device("cpu")
PIXELS = create_probe_images(32, 4)
ARGUMENTS_BY_ARCHITECTURE = {
    "test_vit": {"img_size": 224},
    "test_vit2": {"img_size": 64},  # averages its tokens
    "test_vit3": {"img_size": 64},  # pools by attention
    "vit_small_patch14_reg4_dinov2": {"img_size": 224, "depth": 2},
    "beit_base_patch16_224": {"img_size": 64, "depth": 1},  # reads its layers' weights itself
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_nfnet": {},  # standardises its weights at every call
    "maxvit_pico_rw_256": {"img_size": 64},  # one convolution feeds a batch norm and a shortcut
}


def create_randomised_network(architecture, **arguments):
    """Norms and scales are initialised to the identity or zero, which would hide a wrong fold."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0, **arguments).eval()
    for name, values in network.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*((-0.1, 0.1) if name.endswith(("bias", "mean")) else (0.5, 1)))
    return network


def compute_relative_error(actual, expected):
    actual, expected = torch.as_tensor(actual).float(), torch.as_tensor(expected)
    return float((actual - expected).norm() / expected.norm())


@torch.no_grad()
def encode_exactly(encoder, pixels):
    return EncoderModule(encoder.config, encoder.weights)(torch.from_numpy(pixels)).numpy()


@pytest.mark.parametrize(("architecture", "arguments"), ARGUMENTS_BY_ARCHITECTURE.items())
@torch.no_grad()
def test_optimised_network_matches_the_original_and_leaves_it_unchanged(architecture, arguments):
    network = create_randomised_network(architecture, **arguments)
    image_size = arguments.get("img_size", 64)
    images = torch.randn(3, 3, image_size, image_size)
    example, expected = images[:1], network(images)

    float32 = optimize_for_inference(network, example, torch.float32)
    assert compute_relative_error(float32(images), expected) < 1e-4
    if has_bfloat16(CPU):
        bfloat16 = optimize_for_inference(network, example, torch.bfloat16, 1)
        assert compute_relative_error(bfloat16(images), expected) < 0.04
    float16 = convert_to_float16(network, example)
    assert compute_relative_error(float16(example), expected[:1]) < 0.01
    assert torch.equal(network(images), expected)


@torch.no_grad()
def test_optimised_dinov2_matches_the_original(make_small_dinov2):
    encoder = make_small_dinov2()
    network = EncoderModule(encoder.config, encoder.weights).network
    images = torch.randn(2, 3, 28, 28, generator=torch.Generator().manual_seed(0))
    expected = network(images)
    float32 = optimize_for_inference(network, images, torch.float32)
    assert compute_relative_error(float32(images), expected) < 1e-4
    assert compute_relative_error(convert_to_float16(network, images)(images), expected) < 0.01


def test_optimize_for_training_drops_half_the_patches_above_the_frozen_blocks(make_small_dinov2):
    encoder = make_small_dinov2()
    network = EncoderModule(encoder.config, encoder.weights).network
    blocks, token_counts = network.transformer.blocks, []
    for block in blocks:
        block.norm1.register_forward_hook(lambda *call: token_counts.append(call[-1].shape[1]))
    optimize_for_training(network, 1)(torch.ones(2, 3, 28, 28)).square().sum().backward()
    assert token_counts == [5, 3, 3]
    assert [block.mlp.fc1.weight.grad is not None for block in blocks] == [False, True, True]


@pytest.mark.parametrize("sensitive_index", [0, 3, 20, 60])
@torch.no_grad()
def test_select_variant_rejects_bfloat16_where_it_loses_precision(sensitive_index, monkeypatch):
    """One convolution adds a large bias, and the next subtracts it."""
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    network = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(62)), nn.Flatten())
    for layer in network[:-1]:
        nn.init.dirac_(layer.weight)
        nn.init.zeros_(layer.bias)
    network[sensitive_index].bias += 500
    network[sensitive_index + 1].bias -= 500
    probes, images = torch.randn(2, 3, 3, 8, 8)
    selected = precision.select_variant(network, probes, precision.list_variants(CPU))
    assert torch.cosine_similarity(selected.network(images).float(), network(images)).min() > 0.999
    assert "cosine" in selected.rejection_reasons["bfloat16"]
    assert not selected.has_conversion_error


def test_failed_optimisation_falls_back_with_a_warning(tiny_encoder_directory, monkeypatch, caplog):
    monkeypatch.setattr(precision, "optimize_for_inference", lambda *_, **__: 1 / 0)
    encoder = Encoder.from_pretrained(tiny_encoder_directory, 32, "cpu")
    assert_allclose(encoder.encode(PIXELS), encode_exactly(encoder, PIXELS), atol=1e-5)
    (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "on the CPU in unoptimised float32" in record.getMessage()
    assert "ZeroDivisionError" in record.getMessage()


def test_environment_forces_float32(tiny_encoder_directory, monkeypatch, caplog):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", "float32")
    with caplog.at_level(logging.INFO, "shiftgraph"):
        Encoder.from_pretrained(tiny_encoder_directory, 32, "cpu").prepare()
    assert caplog.messages == ["Encoding on the CPU in float32."]


def test_float16_overflow_is_encoded_again_in_float32(tiny_encoder_directory, monkeypatch):
    float16 = precision.InferenceVariant("float16", convert_to_float16)
    monkeypatch.setattr(runtime, "list_variants", lambda device: [float16])
    encoder = Encoder.from_pretrained(tiny_encoder_directory, 32, "cpu")
    assert encoder.prepare().precision == "float16"
    encoder.prepare().network.conv1.register_forward_hook(
        lambda _, __, output: output.index_fill(0, torch.tensor([2]), torch.inf)
    )
    actual, expected = encoder.encode(PIXELS), encode_exactly(encoder, PIXELS)
    assert_allclose(actual[2], expected[2], atol=1e-5)
    assert compute_relative_error(actual, expected) < 0.01


def test_with_tuned_weights_returns_a_new_encoder(tiny_encoder):
    original_embeddings = tiny_encoder.encode(PIXELS)
    arrays = tiny_encoder.weights.arrays
    arrays["layer4.0.conv2.weight"] = -arrays["layer4.0.conv2.weight"]
    tuned = tiny_encoder.with_tuned_weights(arrays)
    assert tuned.encoder_id.fingerprint != tiny_encoder.encoder_id.fingerprint
    assert compute_relative_error(tuned.encode(PIXELS), encode_exactly(tuned, PIXELS)) < 0.04
    assert not np.array_equal(tuned.encode(PIXELS), original_embeddings)
    assert_array_equal(tiny_encoder.encode(PIXELS), original_embeddings)


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs the CPU's own flags")
def test_has_bfloat16_agrees_with_the_cpu_flags():
    assert has_bfloat16(CPU) == ("avx512_bf16" in Path("/proc/cpuinfo").read_text().split())
