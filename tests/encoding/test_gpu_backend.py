"""The GPU back end. Without a GPU, the same code runs on the CPU."""

import logging
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from helpers import count_cached_embeddings, make_image
from PIL import Image

import shiftgraph as sg
from shiftgraph.encoding import pipeline, work_items
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch import gpu_backend, resizing
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.imaging import loading
from shiftgraph.imaging.loading import load_pixels
from shiftgraph.utils import parallel
from shiftgraph.utils.device_types import GpuError
from shiftgraph.utils.torch_devices import resolve_torch_device, translate_gpu_errors

requires_fork = pytest.mark.skipif(
    parallel.get_fork_unavailable_reason() is not None, reason="needs forked worker processes"
)
UNREADABLE_INDICES = {7, 8, 71}


@pytest.fixture(params=["threads", pytest.param("processes", marks=requires_fork)])
def worker_type(request, monkeypatch, empty_cache_directory):
    """Select the GPU back end with small batches, decoding in two threads or two processes."""
    monkeypatch.setattr(pipeline, "select_backend", lambda device: gpu_backend.embed_batches)
    monkeypatch.setattr(gpu_backend, "_PIXELS_PER_BATCH", 16 * 32**2)
    monkeypatch.setattr(parallel, "count_cpu_cores", lambda: 2)
    if request.param == "processes":
        monkeypatch.setattr(gpu_backend, "_MIN_IMAGES_FOR_PROCESSES", 1)
    return request.param


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Enough files to reuse the shared memory several times, with every variant of JPEG."""
    directory, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    for index in range(70):
        size = rng.integers(8, 250, 2)
        image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize(size)
        exif = Image.Exif()
        exif[Image.ExifTags.Base.Orientation] = index % 8 + 1
        image = image.convert(["RGB", "L", "CMYK"][index % 3])
        image.save(directory / f"{index:02}.jpg", exif=exif, progressive=index % 5 == 0)
    (directory / "07.jpg").write_bytes((directory / "07.jpg").read_bytes()[:-40])
    (directory / "08.jpg").write_bytes(b"")
    shutil.copy(directory / "01.jpg", directory / "60.jpg")
    make_image("red", rng).convert("RGBA").save(directory / "70.png")
    return [*sorted(map(str, directory.iterdir())), str(directory / "absent.jpg")]


def test_embed_images_matches_float32_on_pillows_pixels(
    worker_type, paths, tiny_encoder, empty_cache_directory, caplog
):
    with caplog.at_level(logging.INFO, "shiftgraph"):
        results = pipeline.embed_images(paths, tiny_encoder)
    assert ("in 2 processes" in caplog.text) == (worker_type == "processes")
    assert {index for index, result in enumerate(results) if result.error} == UNREADABLE_INDICES
    readable_indices = sorted(set(range(len(paths))) - UNREADABLE_INDICES)
    pixels = np.stack([load_pixels(paths[index], 32) for index in readable_indices])
    module = EncoderModule(tiny_encoder.config, tiny_encoder.weights)
    expected = module(torch.from_numpy(pixels)).detach().numpy()
    embeddings = np.stack([results[index].embedding for index in readable_indices])
    errors = np.linalg.norm(embeddings - expected, axis=1)
    assert errors.max() < 0.03 * np.linalg.norm(expected, axis=1).mean()
    assert results[60].embedding is results[1].embedding
    assert count_cached_embeddings(empty_cache_directory) == len(readable_indices) - 1


def test_embed_images_encodes_only_cache_misses(
    worker_type, paths, tiny_encoder, encoded_batch_sizes
):
    first_results = pipeline.embed_images(paths[10:50:2], tiny_encoder)
    encoded_batch_sizes.clear()
    second_results = pipeline.embed_images(paths[10:50], tiny_encoder)
    assert sum(encoded_batch_sizes) == 20
    for first, second in zip(first_results, second_results[::2], strict=True):
        assert np.array_equal(first.embedding, second.embedding)


def test_embed_images_decodes_in_memory_images_in_threads(worker_type, tiny_encoder, caplog):
    images = [make_image(colour, np.random.default_rng(0)) for colour in ("red", "blue")]
    with caplog.at_level(logging.INFO, "shiftgraph"):
        results = pipeline.embed_images(images, tiny_encoder)
    assert ("not all local files" in caplog.text) == (worker_type == "processes")
    expected = tiny_encoder.encode(np.stack([load_pixels(images[1], 32)]))[0]
    assert np.allclose(results[1].embedding, expected, atol=0.02)


@pytest.mark.parametrize("worker_type", ["threads"], indirect=True)
def test_embed_images_reads_each_file_once(worker_type, paths, tiny_encoder, monkeypatch):
    read_paths, read_file_bytes = [], loading.read_file_bytes

    def record_and_read(path):
        read_paths.append(path)
        return read_file_bytes(path)

    for module in (work_items, loading):
        monkeypatch.setattr(module, "read_file_bytes", record_and_read)
    pipeline.embed_images(paths[:6], tiny_encoder)
    assert sorted(read_paths) == paths[:6]


@pytest.mark.parametrize("size", [(500, 375), (2500, 2000)], ids=["one block", "several blocks"])
def test_resize_vectorised_is_selected_and_matches_pillow(size):
    assert resizing.select_resize_function() is resizing.resize_vectorised
    image = make_image("red", np.random.default_rng(0), size)
    differences = resizing.resize_vectorised(image, 224).astype(int) - load_pixels(image, 224)
    assert abs(differences).max() <= 1
    assert (differences != 0).mean() < 0.02


def test_select_resize_function_falls_back_to_pillow_on_a_mismatch(monkeypatch, caplog):
    monkeypatch.setattr(resizing, "resize_vectorised", lambda _, size: np.zeros((size, size, 3)))
    assert resizing.select_resize_function.__wrapped__() is resizing.resize_bicubic
    assert "slower Pillow" in caplog.text


@requires_fork
def test_map_in_processes_raises_when_a_worker_is_killed():
    with pytest.raises(sg.ShiftgraphError, match="was killed"):
        list(
            parallel.map_in_processes(
                lambda _: os.kill(os.getpid(), signal.SIGKILL), range(9), 2, 8
            )
        )


@requires_fork
def test_map_in_processes_workers_exit_when_the_parent_is_killed():
    program = (
        "import time, numpy; from shiftgraph.utils.parallel import map_in_processes\n"
        "for _ in map_in_processes(lambda n: (n, numpy.zeros(8, 'u1')), range(9), 2, 8):\n"
        "    print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
        assert len(children) == 2
        assert parent.stdout.read() == b""  # returns only when no process holds the pipe


def test_encode_halves_a_batch_that_exceeds_gpu_memory(tiny_encoder_directory):
    encoder = Encoder.from_pretrained(tiny_encoder_directory, 32)
    grey_levels = np.arange(7, dtype=np.uint8) * 30
    pixels = np.tile(grey_levels[:, None, None, None], (1, 32, 32, 3))
    expected = encoder.encode(pixels)

    def fail_above_two_images(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    encoder.prepare().network.register_forward_pre_hook(fail_above_two_images)
    assert np.allclose(encoder.encode(pixels), expected, atol=0.02)


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"), "GPU ran out of memory"),
        (RuntimeError("CUDA error: out of memory"), "GPU ran out of memory"),
        (RuntimeError("CUDA error: no kernel image is available"), "GPU failed.*no kernel image"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"), "GPU failed"),
    ],
)
def test_predict_reports_a_gpu_failure_as_gpu_error(
    error, expected_message, model_directory, train_directory, empty_cache_directory, monkeypatch
):
    def fail_to_move(self, *devices, **options):
        if devices:
            raise error
        return self

    monkeypatch.setattr(EncoderModule, "to", fail_to_move)
    model = sg.load(model_directory)
    with pytest.raises(GpuError, match=f'{expected_message}.*`device="cpu"`'):
        model.predict(train_directory)


def test_translate_gpu_errors_passes_other_errors_through():
    with pytest.raises(RuntimeError, match="shapes"), translate_gpu_errors():
        torch.ones(2, 3) @ torch.ones(2, 3)


def test_resolve_torch_device_rejects_an_unavailable_device(tiny_encoder_directory, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(sg.ShiftgraphError, match="cuda cannot be used: this PyTorch"):
        Encoder.from_pretrained(tiny_encoder_directory, 32, "cuda")
    with pytest.raises(sg.ShiftgraphError, match="closest is 'cpu'"):
        resolve_torch_device("cpus")
    assert resolve_torch_device("CPU") == torch.device("cpu")
