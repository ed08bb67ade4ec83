"""The published DINOv2 in each of our implementations, against timm's."""

import numpy as np
import onnx
import pytest
import timm
import torch
from numpy.testing import assert_allclose
from timm.layers import resample_abs_pos_embed

from shiftgraph.encoding import dinov2, pretrained, sources
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.onnx_runtime import create_session
from shiftgraph.encoding.probes import create_probe_images
from shiftgraph.encoding.pytorch.dinov2 import Dinov2
from shiftgraph.encoding.pytorch.module import EncoderModule

NAME = "vit_small_patch14_dinov2.lvd142m"


@torch.no_grad()
def run_timm(network, pixels):
    """Return the embeddings with texture, and the patch tokens of blocks 8 and 12."""
    images = ((pixels / 255 - dinov2.MEAN) / dinov2.STD).astype(np.float32)
    tokens, (middle, final) = network.eval().forward_intermediates(
        torch.from_numpy(images).permute(0, 3, 1, 2), [7, 11], norm=True, output_fmt="NLC"
    )
    embeddings = torch.cat([tokens[:, 0], middle.std(1, correction=0)], 1)
    return embeddings.numpy(), middle.numpy(), final.numpy()


@pytest.mark.parametrize("image_size", [224, 60])
def test_float32_implementations_match_timm(image_size, monkeypatch):
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", "float32")
    pixels = create_probe_images(image_size, 3)[1:]
    network = timm.create_model(NAME, pretrained=True, img_size=image_size)
    expected, _, _ = run_timm(network, pixels)
    encoder = Encoder.from_pretrained(None, image_size, "cpu", exact_size=True)

    assert_allclose(encoder.encode(pixels), expected, atol=1e-3)
    portable = create_session(encoder.to_onnx().SerializeToString())
    assert_allclose(portable.run(None, {"pixels": pixels})[0], expected, atol=1e-3)
    module = EncoderModule(encoder.config, encoder.weights)
    assert_allclose(module(torch.from_numpy(pixels)).detach(), expected, atol=1e-3)


def test_encode_patches_matches_timm_on_a_rectangular_grid(monkeypatch):
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", "float32")
    network = timm.create_model(NAME, pretrained=True, img_size=56, dynamic_img_size=True)
    image = create_probe_images(98, 5)[4, :42]
    embeddings, middle, final = run_timm(network, image[None])
    features = Encoder.from_pretrained(image_size=56).encode_patches(image)
    assert_allclose(features.embedding, embeddings[0], atol=1e-3)
    assert_allclose(features.middle_patches, middle.reshape(3, 7, 384), atol=1e-3)
    assert_allclose(features.final_patches, final.reshape(3, 7, 384), atol=1e-3)


def test_int8_stays_close_to_timm_even_on_flat_images():
    pixels = create_probe_images(224, 4)
    pixels[1] = 0
    expected, _, _ = run_timm(timm.create_model(NAME, pretrained=True, img_size=224), pixels)
    encoder = Encoder.from_pretrained(device="cpu")
    actual = encoder.encode(pixels)
    assert encoder.prepare().precision == "int8"
    assert torch.cosine_similarity(torch.tensor(actual), torch.tensor(expected)).min() > 0.995


@pytest.mark.parametrize("grid_side", [1, 16, 37, 48])
def test_resize_position_embeddings_matches_timm(grid_side):
    positions = np.random.default_rng(0).normal(size=(1, 1 + 37**2, 4)).astype(np.float32)
    expected = resample_abs_pos_embed(torch.from_numpy(positions), [grid_side, grid_side])
    assert_allclose(dinov2.resize_position_embeddings(positions, grid_side), expected, atol=5e-5)


@pytest.mark.parametrize("architecture", dinov2.DIMENSIONS_BY_ARCHITECTURE)
def test_architectures_have_timms_shapes_and_preprocessing(architecture, monkeypatch):
    with torch.device("meta"):
        network, reference = Dinov2(architecture, 28), timm.create_model(architecture, img_size=28)
    expected_shapes = {name: value.shape for name, value in reference.state_dict().items()}
    assert {name: value.shape for name, value in network.state_dict().items()} == expected_shapes
    assert dinov2.list_weight_names(architecture) == set(expected_shapes)
    assert reference.blocks[0].attn.head_dim == dinov2.HEAD_SIZE

    monkeypatch.setattr(sources, "fetch_hub_file", lambda repository, *_: repository)
    source = sources.find_weights_source(f"{architecture}.lvd142m")
    timm_config = timm.get_pretrained_cfg(f"{architecture}.lvd142m").to_dict()
    assert source.file == timm_config["hf_hub_id"]
    assert source.timm_config.items() <= timm_config.items()


def test_loading_through_timm_gives_the_same_encoder(monkeypatch):
    direct = Encoder.from_pretrained(image_size=28)
    monkeypatch.setattr(sources, "_PUBLISHED_DINOV2_NAMES", set())
    monkeypatch.setattr(pretrained, "_has_plain_dinov2_weights", lambda source: False)
    through_timm = Encoder.from_pretrained(image_size=28)
    assert through_timm.encoder_id == direct.encoder_id
    torch.testing.assert_close(through_timm.weights.arrays, direct.weights.arrays)


def test_to_onnx_is_valid_opset_13_without_custom_operators(make_small_dinov2):
    model = make_small_dinov2().to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 13)]
