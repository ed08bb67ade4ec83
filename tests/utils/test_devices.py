import pytest

from shiftgraph import ShiftgraphError
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.utils import devices, extras


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)


@pytest.fixture
def nvidia_driver(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda command: f"/usr/bin/{command}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.warn_unused_gpu.cache_clear()


def test_resolve_device_without_torch(without_torch):
    assert [devices.resolve_device(name) for name in (None, "auto", " CPU")] == ["cpu"] * 3
    with pytest.raises(ShiftgraphError, match=r'pip install "shiftgraph\[torch\]"'):
        devices.resolve_device("cuda:1")
    with pytest.raises(ShiftgraphError, match="closest is 'cpu'"):
        devices.resolve_device("cpus")


def test_unused_gpu_is_reported_once_and_only_if_no_device_was_chosen(
    without_torch, nvidia_driver, caplog
):
    Encoder.from_pretrained(image_size=28, device="cpu").prepare()
    assert "NVIDIA" not in caplog.text
    for _ in range(2):
        Encoder.from_pretrained(image_size=28).prepare()
    assert caplog.text.count("NVIDIA GPU is unused") == 1
    assert 'pip install "shiftgraph[torch]"' in caplog.text


def test_hidden_gpu_is_not_reported(without_torch, nvidia_driver, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.warn_unused_gpu()
    assert caplog.text == ""
