"""Every random draw comes from the fit's own generator, whatever other threads do."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import FROZEN_ENCODER_METHODS, SyntheticDomains, make_fast_method

import shiftgraph as sg
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch.module import EncoderModule

DOMAINS = SyntheticDomains()
TRAIN = DOMAINS.draw(8, a="ABC", b="AB") + DOMAINS.draw(8, b="BCD").without_labels()


@contextmanager
def assert_global_generator_unused():
    """Draw from the global generator in another thread, and check that no draw is skipped."""
    draws, stop_event = [], threading.Event()

    def draw_until_stopped():
        while not stop_event.wait(0.0005):
            draws.append(torch.rand(()))

    torch.manual_seed(5)
    thread = threading.Thread(target=draw_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
    draws.append(torch.rand(()))
    reference = torch.Generator().manual_seed(5)
    assert draws == [torch.rand((), generator=reference) for _ in draws]


def assert_concurrent_equals_sequential(fit_with_seed):
    sequential = [fit_with_seed(seed) for seed in (1, 2)]
    with assert_global_generator_unused(), ThreadPoolExecutor(2) as pool:
        concurrent = list(pool.map(fit_with_seed, (1, 2)))
    np.testing.assert_equal(concurrent, sequential)
    return sequential


@pytest.mark.parametrize("name", FROZEN_ENCODER_METHODS)
def test_concurrent_fits_depend_only_on_their_seeds(name):
    settings = {"start": "random"} if "start" in make_fast_method(name).get_params() else {}

    def fit_with_seed(seed):
        state = make_fast_method(name, seed=seed, **settings).fit(*TRAIN).get_state()
        restored = make_fast_method(name, **settings).set_state(state, [*"ABC"], ["a", "b"])
        return restored.predict_proba(TRAIN.x)

    first, second = assert_concurrent_equals_sequential(fit_with_seed)
    if settings:
        assert not np.allclose(first, second)


@pytest.mark.parametrize("name", ["prototype-graph", "mixstyle"])
def test_concurrent_fine_tuning_depends_only_on_its_seed(
    name, train_directory, tiny_encoder_directory, tmp_path
):
    def fit_with_seed(seed):
        model = sg.fit(
            train_directory,
            encoder=tiny_encoder_directory,
            image_size=32,
            method=make_fast_method(name, seed=seed, steps=2),
            fine_tune=True,
            device="cpu",  # a GPU's gradients are not deterministic
        )
        model.save(tmp_path / str(seed))
        return dict(sg.load(tmp_path / str(seed)).encoder.weights.arrays)

    assert_concurrent_equals_sequential(fit_with_seed)


def test_default_encoder_module_does_not_use_the_global_generator():
    encoder = Encoder.from_pretrained(image_size=28)
    with assert_global_generator_unused():
        EncoderModule(encoder.config, encoder.weights)
