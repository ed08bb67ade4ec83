"""The shared training loop: fine-tuning, checkpoints, schedules and data parallelism."""

import itertools
import logging
import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SyntheticDomains, make_fast_method
from torch.testing import assert_close

import shiftgraph as sg
from shiftgraph.methods.gradient import trainer
from shiftgraph.methods.gradient.checkpoint import CheckpointFile, TrainerState
from shiftgraph.utils.rng import create_generator

FIRST_CONVOLUTION = "conv1.0.weight"


@pytest.mark.parametrize("name", ["association-graph", "degaa", "mixup", "mixstyle", "pcgrad"])
def test_fine_tuning_trains_a_copy_of_the_encoder(
    name, train_directory, holdout_directory, tiny_encoder, tmp_path
):
    original = {key: array.copy() for key, array in tiny_encoder.weights.arrays.items()}
    method = make_fast_method(name, steps=3)
    model = sg.fit(train_directory, encoder=tiny_encoder, method=method, fine_tune=True)
    np.testing.assert_equal(dict(tiny_encoder.weights.arrays), original)
    tuned = model.encoder.weights.arrays
    assert not np.array_equal(tuned[FIRST_CONVOLUTION], original[FIRST_CONVOLUTION])
    assert model.encoder_id.fingerprint != tiny_encoder.encoder_id.fingerprint
    model.save(tmp_path)
    assert sg.load(tmp_path).evaluate(holdout_directory)["closest"]["A_o"] > 0.8
    with pytest.raises(sg.ShiftgraphError, match="Nothing is left"):
        model.evaluate(train_directory)


@pytest.mark.parametrize("name", ["association-graph", "degaa"])
def test_resumed_training_equals_uninterrupted_training(
    name, train_directory, tiny_encoder, tmp_path, monkeypatch
):
    def fit_weights(**options):
        model = sg.fit(
            train_directory,
            encoder=tiny_encoder.to_device("cpu"),  # a GPU's gradients are not deterministic
            method=make_fast_method(name),
            fine_tune=True,
            **options,
        )
        return model.method.predictor_.to_arrays() | dict(model.encoder.weights.arrays)

    def save_and_interrupt(self, state, next_step, save=CheckpointFile.save):
        save(self, state, next_step)
        if next_step == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(CheckpointFile, "save", save_and_interrupt)
    checkpoint = tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        fit_weights(checkpoint=checkpoint)
    with pytest.raises(sg.ShiftgraphError, match="not a checkpoint of this data and these"):
        fit_weights(checkpoint=checkpoint, seed=1)
    np.testing.assert_equal(fit_weights(checkpoint=checkpoint), fit_weights())


def test_checkpoint_restore_keeps_every_tensor_on_the_training_device(tmp_path):
    """The `meta` device is a substitute for a GPU."""
    samples = SyntheticDomains().draw(a="AB", b="BC")
    module = make_fast_method("association-graph").fit(*samples).module_
    state = TrainerState("run", module, torch.optim.Adam(module.parameters()), create_generator())
    checkpoint = CheckpointFile(tmp_path / "checkpoint")
    checkpoint.save(state, next_step=3)
    module.to("meta")
    with warnings.catch_warnings(action="ignore"):  # that copying to `meta` does nothing
        assert checkpoint.restore(state) == 3
    assert {tensor.device.type for tensor in module.state_dict().values()} == {"meta"}


@pytest.mark.parametrize("name", ["association-graph", "erm", "stl"])
def test_only_data_initialisation_classifies_without_training(name):
    train = SyntheticDomains().draw(a="ABCDEFGH")
    accuracies = {
        start: make_fast_method(name, steps=0, start=start).fit(*train).score(train.x, train.y)
        for start in ("data", "random")
    }
    assert accuracies["data"] > 0.9
    assert accuracies["random"] < 0.4


def test_divergence_raises_an_error_that_names_the_setting():
    method = make_fast_method("erm", optimizer="sgd", learning_rate=1e30)
    with pytest.raises(sg.ShiftgraphError, match=r"diverged.*learning_rate"):
        method.fit(*SyntheticDomains().draw(a="AB"))


def test_slow_training_logs_the_remaining_time(monkeypatch, caplog):
    clock = itertools.count(step=30)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with caplog.at_level(logging.INFO, "shiftgraph"):
        make_fast_method("erm", steps=21).fit(*SyntheticDomains().draw(a="AB"))
    assert caplog.messages == ["Training will take about 10 minutes more."]


def test_halving_schedule_halves_every_3000_of_10000_steps():
    method = make_fast_method("erm", schedule="halving")
    factors = [method._compute_rate_factor(step, 10_000) for step in (0, 2999, 3000, 6000, 9999)]
    assert factors == [1, 1, 0.5, 0.25, 0.125]


TORCHRUN_PROGRAM = """
import os, sys, torch, shiftgraph as sg
method = sg.AssociationGraph(steps=4, batch_size=4, width=8, layers=1)
model = sg.fit(sys.argv[1], encoder=sys.argv[2], image_size=32, method=method, fine_tune=True)
encoder_weights = {key: torch.tensor(array) for key, array in model.encoder.weights.arrays.items()}
torch.save(model.method.module_.state_dict() | encoder_weights, f"rank{os.environ.get('RANK')}")
model.save("model")
"""


def test_torchrun_keeps_weights_and_graph_nodes_equal_across_ranks(
    train_directory, tiny_encoder_directory, tmp_path
):
    (tmp_path / "tune.py").write_text(TORCHRUN_PROGRAM)
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for launcher in (torchrun.split(), []):
        command = [sys.executable, *launcher, "tune.py", train_directory, tiny_encoder_directory]
        subprocess.run(command, cwd=tmp_path, check=True, env=environment)
        assert sg.load(tmp_path / "model").classes == ["blue", "green", "red"]
    first, second, single = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1, None))
    assert_close(first, second, atol=0, rtol=0)
    assert not torch.equal(first["nodes.class_nodes"], single["nodes.class_nodes"])
