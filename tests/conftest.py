"""Fixtures shared by the tests. Slow imports are inside the fixtures that need them."""

import json
import logging
import os
import shutil
import sys

import numpy as np
import pytest
from helpers import write_image_tree

import shiftgraph as sg
from shiftgraph.cli import main


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    os.environ["SHIFTGRAPH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny_encoder_directory(tmp_path_factory):
    """A small, randomly initialised convolutional network in timm's format."""
    import timm
    import torch
    from safetensors.torch import save_file

    directory = tmp_path_factory.mktemp("tiny")
    model_args = {"channels": [4, 4, 8, 16], "stem_width": 4}
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", **model_args, zero_init_last=False)
    save_file(network.state_dict(), directory / "model.safetensors")
    config = {"architecture": "test_resnet", "model_args": model_args}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


@pytest.fixture(scope="session")
def tiny_encoder(tiny_encoder_directory):
    from shiftgraph.encoding.encoder import Encoder

    return Encoder.from_pretrained(tiny_encoder_directory, 32)


@pytest.fixture(scope="session")
def train_directory(tmp_path_factory):
    """Domains a and b. Only a labels blue, and b has unlabelled images."""
    cells = {"a": ["red", "green", "blue"], "b": ["red", "green", "unlabelled"]}
    return write_image_tree(tmp_path_factory.mktemp("photos"), cells, np.random.default_rng(0))


@pytest.fixture(scope="session")
def holdout_directory(tmp_path_factory):
    """Three new images of each class in each domain of `train_directory`."""
    cells = {domain: ["red", "green", "blue"] for domain in "ab"}
    root = tmp_path_factory.mktemp("new")
    return write_image_tree(root, cells, np.random.default_rng(1), samples_per_cell=3)


@pytest.fixture(scope="session")
def model(train_directory, tiny_encoder):
    return sg.fit(train_directory, encoder=tiny_encoder)


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "model"
    model.save(directory)
    return directory


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """A function that runs the command in `tmp_path`, and returns (exit code, stdout, stderr)."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shiftgraph", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("shiftgraph")
    for attribute in ("handlers", "propagate"):  # Restored afterwards, since `main` sets them.
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    yield run
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    offline = ["--disable-background-networking", "--disable-quic", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)
