import pytest

from shiftgraph.workbench.background_jobs import BackgroundJobs
from workbench.client import open_client, write_unlabelled_images


@pytest.fixture
def image_directory(tmp_path):
    """36 unlabelled images: six of each colour in each of two domains."""
    return write_unlabelled_images(tmp_path / "photos")


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def disable_training(monkeypatch):
    """For tests that need labels but no model."""
    for job_name in ("_generate_tasks", "_train_model"):
        monkeypatch.setattr(BackgroundJobs, job_name, lambda _: None)


@pytest.fixture
def client(image_directory, output_directory, tiny_encoder, disable_training):
    with open_client(image_directory, output_directory, encoder=tiny_encoder) as client:
        client.wait_until_idle()
        yield client
