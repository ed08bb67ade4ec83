from contextlib import ExitStack

import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import write_image_tree

import shiftgraph as sg
from shiftgraph.server.inference_service import InferenceService
from shiftgraph.server.routes import create_app


@pytest.fixture
def create_client():
    """A function that serves a model directory in this process, and returns a client for it."""
    with ExitStack() as stack:

        def create(directory, token=None, is_loopback=True, **options):
            service = stack.enter_context(InferenceService(directory, **options))
            app = create_app(service, token, is_loopback)
            return stack.enter_context(TestClient(app, base_url="http://localhost"))

        yield create


@pytest.fixture
def client(create_client, model_directory):
    return create_client(model_directory)


@pytest.fixture(scope="package")
def policy_model_directory(tiny_encoder, tmp_path_factory):
    """A model of red and green at domains a and b, with enough images for drift and a policy."""
    root = tmp_path_factory.mktemp("policy_model")
    cells = {domain: ["red", "green"] for domain in "ab"}
    images = write_image_tree(root / "images", cells, np.random.default_rng(0), 40)
    sg.fit(images, encoder=tiny_encoder).with_policy(accuracy=0.9).save(root / "model")
    return root / "model"
