import numpy as np
import pytest

from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.label_grid import LabelGrid


def build_grid(counts, is_allowed=None, is_declared=None):
    counts = np.array(counts, float)
    return LabelGrid(
        counts,
        np.ones(counts.shape, bool) if is_allowed is None else np.array(is_allowed),
        np.zeros(len(counts), bool) if is_declared is None else np.array(is_declared),
        Hyperparameters(),
    )


def test_decision_prior_changes_gradually_with_first_labels():
    counts = np.full((40, 4), 120)
    counts[:, 3] = np.arange(40)
    grid = build_grid(counts, is_declared=[True] * 40)
    log_priors = grid.compute_log_decision_prior(np.zeros(counts.shape))
    log_odds = log_priors[:, 3] - log_priors[:, 0]
    assert log_odds[0] == pytest.approx(0, abs=1e-5)
    assert np.abs(np.diff(log_odds)).max() < 0.2
    assert log_odds[20] < -0.4


def test_occurrence_grows_with_missing_fraction():
    one_missing = build_grid([[50, 50, 50, 0], [50, 50, 50, 50]])
    half_missing = build_grid([[50, 50, 0, 0], [0, 0, 50, 50]])
    assert one_missing.estimate_occurrence(0.25) == pytest.approx([(0.125 / 0.25) ** 2] * 2)
    assert half_missing.estimate_occurrence(0.25) == pytest.approx([1, 1])


def test_occurrence_ignores_domains_without_labels():
    counts = [[50, 50, 50, 0], [50, 50, 50, 50]]
    expected = build_grid(counts).estimate_occurrence(0.25)[0]
    assert build_grid([*counts, [0, 0, 0, 0]]).estimate_occurrence(0.25)[0] == expected


def test_declared_classes_occur_and_excluded_classes_are_not_missing():
    grid = build_grid(
        [[50, 50, 0, 0], [50, 50, 50, 50]],
        is_allowed=[[True, True, True, False], [True] * 4],
        is_declared=[True, False],
    )
    assert list(grid.missingness[0]) == [0, 0, 1, 0]
    assert grid.impute_class_counts()[0] == pytest.approx([50, 50, 50, 0], abs=1e-6)


def test_unlabelled_samples_restore_prior_of_missing_class_that_they_contain():
    grid = build_grid([[3, 3, 0, 0], [50, 50, 50, 50]])
    log_priors = grid.compute_log_decision_prior(np.array([[30, 30, 30, 0], [0, 0, 0, 0]]))[0]
    assert log_priors[2] == pytest.approx(log_priors[0])
    assert log_priors[3] < log_priors[0] - 2
