import os

import numpy as np
import pytest

import shiftgraph as sg
from shiftgraph.encoding.encoder import Encoder

from .parts import write_parts


@pytest.fixture(scope="package")
def dinov2():
    """The default encoder at a small size, which gives a patch detector 64 patches."""
    try:
        return Encoder.from_pretrained(image_size=84, device="cpu")
    except sg.ShiftgraphError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs the default encoder's weights")


@pytest.fixture(scope="package")
def good_parts(tmp_path_factory):
    table = write_parts(tmp_path_factory.mktemp("good"), 20, np.random.default_rng(0))
    return table.assign(label="good", domain="line", group=[f"lot{i % 10}" for i in range(20)])


@pytest.fixture(scope="package")
def new_good_parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("new"), 6, np.random.default_rng(1))


@pytest.fixture(scope="package")
def spotted_parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("spotted"), 6, np.random.default_rng(2), "spot")


@pytest.fixture(scope="package")
def good_model(good_parts, dinov2):
    return sg.fit(good_parts, encoder=dinov2)


@pytest.fixture(scope="package")
def spot_labels(spotted_parts):
    return spotted_parts[:1].assign(label="spot", domain="line", group="rejects")


@pytest.fixture(scope="package")
def spot_model(good_model, spot_labels):
    return good_model.adapt(spot_labels)
