"""The default method's fine-tuning, and the validation that keeps or discards it."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from helpers import SyntheticDomains
from torch import nn

import shiftgraph as sg
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch.trainable_encoder import TrainableEncoder
from shiftgraph.methods.dataset import TrainingContext, TrainingSet
from shiftgraph.methods.gradient import fine_tuning
from shiftgraph.methods.gradient.fine_tuning_validation import (
    AccuracyComparison,
    select_masked_cells,
)
from shiftgraph.methods.input_parsing import index_samples

FULL_GRID = {"a": "ABCD", "b": "ABCD"}
MISSING_CELLS = {"a": "ABC", "b": "BCD", "c": "ACD"}


class FakeBackbone:
    """A backbone whose fine-tuning results in the given embeddings."""

    device = torch.device("cpu")
    image_size = 1

    def __init__(self, tuned_features):
        self.tuned_features = torch.tensor(tuned_features).float()
        self.network = nn.Linear(tuned_features.shape[1], tuned_features.shape[1])
        self.trained_indices = set()
        self.is_discarded = False

    def configure_training(self, augmentation, update_batch_norm):
        pass

    def freeze_lower_layers(self, trainable_fraction):
        return [list(self.network.parameters())]

    def embed_batch(self, indices, transform=None):
        self.trained_indices |= set(indices.tolist())
        return self.network(self.tuned_features[indices])

    def embed_all(self):
        return self.tuned_features

    def discard_changes(self):
        self.is_discarded = True


def draw_noisy_and_clean(cells):
    """Return the same samples with high noise and with low noise."""
    return [SyntheticDomains(noise=noise, shift=0.3).draw(40, **cells) for noise in (6, 0.5)]


def run_fine_tuning(frozen_samples, tuned_features):
    """Consecutive pairs of samples form the groups."""
    backbone, features = FakeBackbone(tuned_features), frozen_samples.x.astype(np.float32)
    groups = np.arange(len(features)) // 2
    index = index_samples(features, frozen_samples.y, frozen_samples.domain, groups, None)
    original = TrainingSet.from_index(index, features, context=TrainingContext(backbone))
    result = fine_tuning.fine_tune_encoder(sg.PrototypeGraph(), original, steps=40, batch_size=64)
    return SimpleNamespace(original=original, result=result, backbone=backbone)


@pytest.mark.parametrize("cells", [FULL_GRID, MISSING_CELLS])
def test_fine_tuning_keeps_a_better_encoder_and_marks_its_training_samples(cells, caplog):
    noisy, clean = draw_noisy_and_clean(cells)
    with caplog.at_level(logging.INFO, "shiftgraph"):
        run = run_fine_tuning(noisy, clean.x)
    assert "Keeping the tuned encoder" in caplog.text
    assert not run.backbone.is_discarded
    assert np.array_equal(run.result.features, run.backbone.tuned_features)
    assert np.array_equal(run.result.class_indices, run.original.class_indices)
    assert run.backbone.trained_indices == set(np.flatnonzero(run.result.seen_by_encoder))
    assert 0.4 < run.result.seen_by_encoder.mean() < 0.85


def test_fine_tuning_never_splits_a_group():
    noisy, clean = draw_noisy_and_clean(FULL_GRID)
    is_seen = run_fine_tuning(noisy, clean.x).result.seen_by_encoder.reshape(-1, 2)
    assert is_seen.any()
    assert np.array_equal(is_seen[:, 0], is_seen[:, 1])


@pytest.mark.parametrize("outcome", ["worse", "equal"])
def test_fine_tuning_is_discarded_unless_it_helps(outcome, caplog):
    noisy, clean = draw_noisy_and_clean(FULL_GRID)
    run = run_fine_tuning(clean, noisy.x if outcome == "worse" else clean.x)
    assert run.backbone.is_discarded
    assert run.result is run.original
    assert "Keeping the frozen encoder" in caplog.text


def test_fine_tuning_is_discarded_if_it_confounds_classes_with_domains(caplog):
    """The tuned embeddings separate the observed cells, but no class is similar in two domains."""
    frozen = SyntheticDomains(noise=3, shift=0.3).draw(40, a="ABCD", b="CDEF", c="EFGH", d="GHAB")
    cell_indices = np.unique(frozen.y + frozen.domain, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    tuned_features = rng.normal(size=(16, 48))[cell_indices] + rng.normal(0, 0.1, frozen.x.shape)
    assert run_fine_tuning(frozen, tuned_features).backbone.is_discarded
    assert "100.0% tuned on held-out images" in caplog.text


def test_fine_tuning_is_skipped_if_no_cell_can_be_masked(caplog):
    noisy, clean = draw_noisy_and_clean({"a": "AB", "b": "CD"})
    backbone = run_fine_tuning(noisy, clean.x).backbone
    assert backbone.is_discarded
    assert not backbone.trained_indices
    assert "no class can be masked" in caplog.text


@pytest.mark.parametrize("seed", range(10))
def test_select_masked_cells_leaves_every_domain_and_class_observed(seed):
    rng = np.random.default_rng(seed)
    observed_cells = rng.random((4, 6)) < 0.6
    remaining_cells = observed_cells & ~select_masked_cells(observed_cells, rng)
    assert remaining_cells.sum() < observed_cells.sum()
    assert np.array_equal(remaining_cells.any(0), observed_cells.any(0))
    assert np.array_equal(remaining_cells.any(1), observed_cells.any(1))


def test_accuracy_comparison_is_balanced_with_a_cluster_robust_error():
    comparison = AccuracyComparison.from_outcomes(
        frozen_is_correct=np.array([0, 0, 1, 1, 0, 1], bool),
        tuned_is_correct=np.array([1, 1, 1, 0, 1, 1], bool),
        class_indices=np.array([0, 0, 0, 0, 2, 2]),
        group_ids=np.array([5, 5, 6, 7, 8, 9]),
    )
    assert comparison.frozen_accuracy == (2 / 4 + 1 / 2) / 2
    assert comparison.tuned_accuracy == (3 / 4 + 1) / 2
    gain = 3 / 8
    group_residuals = [2 * (1 - gain) / 8, -gain / 8, (-1 - gain) / 8, (1 - gain) / 4, -gain / 4]
    assert comparison.standard_error == pytest.approx(np.linalg.norm(group_residuals))


def test_fit_with_discarded_fine_tuning_equals_the_frozen_fit(
    model, train_directory, holdout_directory, tiny_encoder
):
    method = sg.PrototypeGraph(steps=2)
    discarded = sg.fit(train_directory, encoder=tiny_encoder, method=method, fine_tune=True)
    assert discarded.encoder_id == tiny_encoder.encoder_id
    expected = model.predict(holdout_directory)["label"]
    assert discarded.predict(holdout_directory)["label"].equals(expected)


def test_fit_with_kept_fine_tuning_changes_only_the_upper_layers(
    train_directory, holdout_directory, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(AccuracyComparison, "is_improvement", True)
    method = sg.PrototypeGraph(steps=2)
    model = sg.fit(train_directory, encoder=tiny_encoder, method=method, fine_tune=True)
    original, tuned = tiny_encoder.weights.arrays, model.encoder.weights.arrays
    assert np.array_equal(tuned["conv1.0.weight"], original["conv1.0.weight"])
    assert not np.array_equal(tuned["layer4.0.conv2.weight"], original["layer4.0.conv2.weight"])
    assert model.encoder_id.fingerprint != tiny_encoder.encoder_id.fingerprint
    model.save(tmp_path)
    predictions = sg.load(tmp_path).predict(holdout_directory)
    assert predictions.equals(model.predict(holdout_directory))
    # Domain a has labels for every class.
    in_domain_a = predictions[predictions["domain"] == "a"]
    assert list(in_domain_a["closest"]) == ["blue"] * 3 + ["green"] * 3 + ["red"] * 3


def test_default_steps_on_a_cpu_decrease_for_a_larger_encoder():
    default_backbone = TrainableEncoder(Encoder.from_pretrained(device="cpu"), [])
    assert fine_tuning.get_default_steps(default_backbone) == fine_tuning.CPU_STEPS
    with torch.device("meta"):
        large_network = timm.create_model("vit_large_patch14_dinov2")
    large_backbone = SimpleNamespace(
        device=torch.device("cpu"), network=large_network, image_size=224
    )
    assert 1 <= fine_tuning.get_default_steps(large_backbone) < fine_tuning.CPU_STEPS / 10
