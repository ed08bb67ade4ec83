"""The default method's out-of-fold predictions must resemble its predictions for new samples."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from helpers import SyntheticDomains, SyntheticSamples

from shiftgraph import PrototypeGraph
from shiftgraph.evaluation.cv_estimate import estimate_cv_accuracy
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.pipeline import fit_prototype_model
from shiftgraph.methods.prototype.pooling import PooledStatistics


def make_bursts(samples, frame_count=8, jitter=1.0):
    """Return `frame_count` consecutive noisy copies of each sample."""
    frames = samples[np.repeat(np.arange(len(samples.y)), frame_count)]
    noise = np.random.default_rng(frame_count).normal(0, jitter, frames.x.shape)
    return SyntheticSamples(frames.x + noise, frames.y, frames.domain)


@pytest.mark.parametrize("novel_classes", ["", "EF"])
def test_out_of_fold_metrics_match_test_metrics(novel_classes):
    differences = []
    for seed in range(8):
        source = SyntheticDomains(noise=3, seed=seed)
        train = source.draw(150, a="ABCD", b="ABC")
        train += source.draw(60, a="ABCD" + novel_classes).without_labels()
        method = PrototypeGraph(false_unknowns=0.2).fit(*train)
        out_of_fold, test = method.held_out(), source.draw(400, a="ABCD", b="ABC")
        assert len(out_of_fold) == out_of_fold.weights.sum() == 7 * 150
        top_classes = out_of_fold.top_class_indices
        estimates = [
            top_classes == out_of_fold.class_indices,
            out_of_fold.unknown_score > 0.5,
            out_of_fold.probabilities[np.arange(len(top_classes)), top_classes],
        ]
        predictions = method.predict_details(test.x, test.domain)
        actual = [predictions.closest == test.y, predictions.is_unknown, predictions.confidence]
        differences.append(np.mean(estimates, axis=1) - np.mean(actual, axis=1))
    assert np.mean(differences, axis=0) == pytest.approx([0, 0, 0], abs=0.02)


def test_groups_do_not_leak_between_folds():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    features = rng.normal(size=(100, 80))[groups] + rng.normal(0, 0.3, (600, 80))
    out_of_fold = PrototypeGraph().fit(features, groups % 2, groups=groups).held_out()
    assert (out_of_fold.top_class_indices == out_of_fold.class_indices).mean() < 0.65


def test_singleton_class_is_excluded_and_singleton_cell_is_flagged():
    source = SyntheticDomains()
    train = source.draw(a="AB") + source.draw(1, a="C", b="A")
    out_of_fold = PrototypeGraph().fit(*train).held_out()
    assert set(out_of_fold.class_indices) == {0, 1}
    assert list(out_of_fold.cell_in_train) == list(out_of_fold.domain_indices == 0)


def test_set_state_restores_out_of_fold_predictions():
    method = PrototypeGraph().fit(*SyntheticDomains().draw(a="ABC", b="AB"))
    restored = PrototypeGraph().set_state(method.get_state(), [*"ABC"], [*"ab"])
    np.testing.assert_equal(asdict(restored.held_out()), asdict(method.held_out()))
    assert len(restored.held_out().masked)


def test_score_limit_subsamples_with_weights():
    source = SyntheticDomains(noise=2)
    train = source.draw(100, a="ABCD") + source.draw(60, a="ABCDEF").without_labels()
    method = PrototypeGraph()
    method.hyperparameters_ = Hyperparameters(max_score_count=4 * 150, min_scored_samples=1)
    out_of_fold, test = method.fit(*train).held_out(), source.draw(200, a="ABCD")
    assert (len(out_of_fold), out_of_fold.weights.sum()) == (150, pytest.approx(400))
    is_correct = out_of_fold.top_class_indices == out_of_fold.class_indices
    accuracy = (is_correct & (out_of_fold.unknown_score <= 0.5)).mean()
    assert accuracy == pytest.approx((method.predict(test.x, "a") == test.y).mean(), abs=0.06)
    assert (method.predict(source.draw(a="EF").x, "a") == "unknown").mean() > 0.7


def test_class_prior_matches_mean_probabilities():
    source = SyntheticDomains(noise=4)
    train = source.draw(300, a="A") + source.draw(100, a="B")
    out_of_fold = PrototypeGraph().fit(*train).held_out()
    assert out_of_fold.class_prior[0] == pytest.approx([0.75, 0.25])
    assert out_of_fold.probabilities.mean(axis=0) == pytest.approx([0.75, 0.25], abs=0.03)


def test_synthetic_samples_are_not_reported_and_lower_the_threshold():
    method = PrototypeGraph().fit(*SyntheticDomains().draw(40, a="AB", b="AB"))
    pooled = PooledStatistics.from_state(method.training_state_)
    pooled = replace(pooled, is_synthetic=pooled.samples.domain_indices == 1)
    predictor, diagnostics = fit_prototype_model(pooled, Hyperparameters(), 0.06, True)
    assert set(diagnostics.out_of_fold.domain_indices) == {0}
    real_rule = method.predictor_.network.rejection_rule
    reductions = real_rule.min_cosines - predictor.network.rejection_rule.min_cosines
    assert reductions == pytest.approx([0, real_rule.cosine_deviations[1]], abs=1e-6)


# The first needs more seeds for the same precision, and the second exceeds the exemplar limit.
@pytest.mark.parametrize(("burst_count", "seed_count"), [(25, 12), (120, 4)])
def test_ungrouped_near_duplicates_do_not_inflate_estimate(burst_count, seed_count):
    estimates, accuracies = [], []
    for seed in range(seed_count):
        source = SyntheticDomains(feature_count=200, noise=8, seed=seed)
        method = PrototypeGraph().fit(*make_bursts(source.draw(burst_count, a="ABCD")))
        estimate, test = estimate_cv_accuracy(method), source.draw(200, a="ABCD")
        assert estimate["near_duplicates"] >= 800
        estimates.append(estimate["observed"]["recall"])
        accuracies.append(method.score(test.x, test.y))
    assert np.mean(estimates) < np.mean(accuracies) + 0.05 < 0.9


def test_near_duplicates_merge_the_groups_they_span():
    frames = make_bursts(SyntheticDomains(noise=5).draw(20, a="AB"), frame_count=4)
    frame_indices = np.arange(160)
    # Each two consecutive bursts are divided between the same two groups.
    groups = (frame_indices + 2) % 8 // 4 + 2 * (frame_indices // 8)
    fold_hashes = PrototypeGraph().fit(*frames, groups).held_out().fold_hashes
    assert np.bincount(fold_hashes)[fold_hashes].min() >= 8
    assert len(set(fold_hashes)) >= 15


def test_unlabelled_near_duplicates_are_not_outliers():
    source = SyntheticDomains(noise=3)
    unlabelled = make_bursts(source.draw(15, a="ABCD"), jitter=0.5).without_labels()
    method = PrototypeGraph().fit(*source.draw(40, a="ABCD") + unlabelled)
    assert not len(method.predictor_.network.knn_references)
    assert (method.predict(source.draw(100, a="ABCD").x) == "unknown").mean() < 0.06


def test_find_near_duplicates_flags_new_frames_of_training_samples():
    source = SyntheticDomains(noise=5)
    train = source.draw(10, a="AB", b="AB")
    new = make_bursts(train[:12], frame_count=3) + source.draw(5, a="ABC")
    is_duplicate = PrototypeGraph().fit(*train).find_near_duplicates(new.x, new.y)
    assert is_duplicate.tolist() == [True] * 36 + [False] * 15
