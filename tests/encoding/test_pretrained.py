"""Finding and loading an encoder's weights."""

import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from shiftgraph import ShiftgraphError
from shiftgraph.defaults import DEFAULT_ENCODER
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.encoding.pytorch.texture import WithTexture
from shiftgraph.encoding.sources import find_weights_source
from shiftgraph.utils import extras


@pytest.fixture
def transformer_directory(tmp_path):
    """A vision transformer with 16 px patches and a fixed input size of 160 px."""
    arguments = {"depth": 2, "embed_dim": 8, "num_heads": 1, "dynamic_img_size": False}
    network = timm.create_model("test_vit", **arguments)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": arguments}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def test_default_image_size_is_the_fixed_input_size(transformer_directory, tiny_encoder_directory):
    assert Encoder.from_pretrained(transformer_directory).config.image_size == 160
    assert Encoder.from_pretrained(tiny_encoder_directory).config.image_size == 224


def test_image_size_is_rounded_to_whole_patches(transformer_directory):
    encoder = Encoder.from_pretrained(f"{transformer_directory}+texture", 60)
    assert encoder.encoder_id.image_size == 64
    pixels = torch.zeros(2, 64, 64, 3, dtype=torch.uint8)
    pixels[1, -2:] = 255
    assert not torch.allclose(*EncoderModule(encoder.config, encoder.weights)(pixels))
    exact = Encoder.from_pretrained(transformer_directory, 60, exact_size=True)
    assert exact.encoder_id.image_size == 60
    assert Encoder.from_pretrained(image_size=60).encoder_id.image_size == 56


@pytest.mark.parametrize("image_size", [0, -14, 100_000])
def test_image_size_out_of_range_is_rejected(image_size):
    with pytest.raises(ShiftgraphError, match="must be from"):
        Encoder.from_pretrained(image_size=image_size)


def test_fingerprint_depends_on_weights_and_size_but_not_on_path(
    tiny_encoder, tiny_encoder_directory, tmp_path
):
    directory = shutil.copytree(tiny_encoder_directory, tmp_path / "copy")
    fingerprint = tiny_encoder.encoder_id.fingerprint
    assert Encoder.from_pretrained(directory, 32).encoder_id.fingerprint == fingerprint
    assert Encoder.from_pretrained(directory, 48).encoder_id.fingerprint != fingerprint
    content = (directory / "model.safetensors").read_bytes()
    (directory / "model.safetensors").write_bytes(content[:-4] + b"\1\0\0\0")
    assert Encoder.from_pretrained(directory, 32).encoder_id.fingerprint != fingerprint


@pytest.mark.parametrize("fault", ["prefixed", "missing block", "missing bias"])
def test_incomplete_weights_are_rejected(transformer_directory, fault):
    file = transformer_directory / "model.safetensors"
    state = {name: value.clone() for name, value in load_file(file).items()}
    state_by_fault = {
        "prefixed": {f"backbone.{name}": value for name, value in state.items()},
        "missing block": {name: value for name, value in state.items() if "blocks.1" not in name},
        "missing bias": {name: value for name, value in state.items() if name != "norm.bias"},
    }
    save_file(state_by_fault[fault], file)
    with pytest.raises(ShiftgraphError, match="does not match test_vit: it lacks"):
        Encoder.from_pretrained(transformer_directory)


def test_data_parallel_checkpoint_is_loaded(transformer_directory):
    expected = Encoder.from_pretrained(transformer_directory).weights.content
    file = transformer_directory / "model.safetensors"
    state = {f"module.{name}": value.clone() for name, value in load_file(file).items()}
    file.unlink()
    torch.save({"model": state}, transformer_directory / "pytorch_model.bin")
    assert Encoder.from_pretrained(transformer_directory).weights.content == expected


def test_flat_config_supplies_mean_and_std(transformer_directory):
    file = transformer_directory / "config.json"
    normalisation = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    file.write_text(json.dumps(json.loads(file.read_text()) | normalisation))
    config = Encoder.from_pretrained(transformer_directory).config
    assert {"mean": config.mean, "std": config.std} == normalisation


def test_misspelt_name_suggests_the_closest():
    with pytest.raises(ShiftgraphError, match=r"closest is 'resnet18\.tv_in1k'"):
        Encoder.from_pretrained("resnet18.tv_in1")


def test_copied_dinov2_directory_needs_no_torch_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    file = tmp_path / "model.safetensors"
    shutil.copyfile(find_weights_source(DEFAULT_ENCODER.removesuffix("+texture")).file, file)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vit_small_patch14_dinov2"}))
    fingerprint = Encoder.from_pretrained(f"{tmp_path}+texture").encoder_id.fingerprint
    assert fingerprint == Encoder.from_pretrained().encoder_id.fingerprint

    with file.open("r+b") as stream:
        stream.truncate(10**6)
    with pytest.raises(ShiftgraphError, match="damaged or incomplete"):
        Encoder.from_pretrained(tmp_path)


def test_other_encoders_give_the_install_command_without_torch(
    tiny_encoder, tiny_encoder_directory, monkeypatch
):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    for name in ("resnet18.tv_in1k", tiny_encoder_directory):
        with pytest.raises(ShiftgraphError, match=r'pip install "shiftgraph\[torch\]"'):
            Encoder.from_pretrained(name)
    with pytest.raises(ShiftgraphError, match=r'pip install "shiftgraph\[torch\]"'):
        tiny_encoder.to_device("cpu").prepare()
    with pytest.raises(ShiftgraphError, match=r'pip install "shiftgraph\[onnx\]"'):
        tiny_encoder.to_onnx()


@torch.no_grad()
def test_texture_is_the_standard_deviation_of_patches_at_two_thirds_depth():
    transformer = timm.create_model("test_vit", num_classes=0, img_size=64).eval()
    block_outputs = []
    transformer.blocks[3].register_forward_hook(lambda *call: block_outputs.append(call[-1]))
    images = torch.randn(2, 3, 64, 64)
    class_token = transformer(images)
    texture = transformer.norm(block_outputs[0])[:, 1:].std(1, correction=0)
    expected = torch.cat([class_token, texture], 1)
    torch.testing.assert_close(WithTexture(transformer)(images), expected)


def test_texture_rejects_a_convolutional_network(tiny_encoder_directory):
    with pytest.raises(ShiftgraphError, match="needs a plain vision transformer"):
        Encoder.from_pretrained(f"{tiny_encoder_directory}+texture", 32)
