"""The default method's equations, compared with their direct forms."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from helpers import SyntheticDomains
from numpy.testing import assert_allclose
from scipy.special import ndtr
from sklearn.metrics import cohen_kappa_score

from shiftgraph import PrototypeGraph
from shiftgraph.methods.prototype.folds import build_fold_plan
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.pooling import PooledStatistics, compute_cells_and_scatter
from shiftgraph.methods.prototype.pseudo_labels import compute_neighbour_kappa
from shiftgraph.methods.prototype.pu_learning import detect_pu_outliers
from shiftgraph.methods.prototype.random_effects import (
    Prototypes,
    VarianceComponents,
    _sum_pair_semivariances,
)
from shiftgraph.methods.prototype.rejection import UpperThresholds
from shiftgraph.methods.prototype.whitening import (
    WhiteningTransform,
    normalise_with_bias,
)
from shiftgraph.stats.cell_statistics import CellStatistics
from shiftgraph.stats.knn_graph import KnnGraph


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cells(rng):
    return CellStatistics(
        domain_indices=np.array([0, 0, 1, 1, 2]),
        class_indices=np.array([0, 1, 1, 2, 0]),
        counts=np.array([3, 1, 20, 5, 9], np.float32),
        means=rng.standard_normal((5, 6), np.float32),
    )


def pool_samples(samples, groups=None):
    return PooledStatistics.from_state(PrototypeGraph().fit(*samples, groups).training_state_)


@pytest.mark.parametrize("grid_shape", [(3, 4), (4, 3)])  # Each eliminates a different factor.
def test_prototypes_equal_gaussian_process_posterior(grid_shape, cells, rng):
    class_variance, domain_variance, interaction_variance, noise, flat_prior = 2, 0.7, 0.4, 3, 1e7
    variances = VarianceComponents(class_variance, domain_variance, interaction_variance)
    interaction_weights = rng.random(5)
    prototypes = Prototypes.fit(cells, noise, variances, grid_shape, interaction_weights)

    domains, classes = cells.domain_indices, cells.class_indices
    kernel = class_variance * (classes[:, None] == classes) + flat_prior
    kernel += domain_variance * (domains[:, None] == domains)
    kernel += np.diag(interaction_variance + noise / cells.counts)
    coefficients = np.linalg.solve(kernel, cells.means)
    is_missing = cells.to_count_grid(*grid_shape) == 0
    for cell in np.ndindex(grid_shape):
        in_domain, in_class = domains == cell[0], classes == cell[1]
        offset = (flat_prior + domain_variance * in_domain) @ coefficients
        assert_allclose(prototypes.domain_offsets[cell[0]], offset, atol=1e-5)
        covariances = class_variance * in_class
        interactions = interaction_weights * interaction_variance * (in_class & in_domain)
        vector = normalise_with_bias((covariances + interactions)[None] @ coefficients)[0]
        assert_allclose(prototypes.vectors[prototypes.vector_indices[cell]], vector, atol=1e-5)
        if is_missing[cell]:
            explained = covariances @ np.linalg.solve(kernel, covariances)
            total = class_variance + interaction_variance + noise
            expected_cosine = np.sqrt((explained + 1) / (total + 1))
            assert prototypes.expected_cosines[cell] == pytest.approx(expected_cosine, abs=1e-5)


def test_pair_semivariances_equal_sum_over_pairs(cells):
    noise, means = 3.0, cells.means
    error_variances = noise / cells.counts
    centre = np.average(means, axis=0, weights=cells.counts)
    between_variance = np.average(np.square(means - centre).sum(axis=1), weights=cells.counts)
    cell_weights = 1 / (between_variance + error_variances) ** 2
    semivariances, pair_weights = [], []
    for i, j in permutations(range(5), 2):
        if cells.class_indices[i] == cells.class_indices[j]:
            squared_distance = np.square(means[i] - means[j]).sum()
            semivariances.append((squared_distance - error_variances[i] - error_variances[j]) / 2)
            pair_weights.append(cell_weights[i] * cell_weights[j])
    [(total, weight)] = _sum_pair_semivariances(cells, noise, [cells.class_indices])
    assert total / weight == pytest.approx(np.average(semivariances, None, pair_weights), rel=1e-5)


@pytest.mark.parametrize("feature_count", [8, 4096])  # one product, and one product per domain
@pytest.mark.parametrize("domains", [[], [2], [3, 0, 3, 1, 0]])
def test_compute_cosines_uses_each_samples_domain(feature_count, domains, rng):
    vectors, vector_indices = rng.normal(size=(80, feature_count)), rng.integers(80, size=(4, 20))
    features, domain_indices = (
        rng.normal(size=(len(domains), feature_count)),
        np.array(domains, int),
    )
    expected = np.einsum("sf,scf->sc", features, vectors[vector_indices[domain_indices]])
    prototypes = Prototypes(None, vectors, vector_indices, None)
    assert_allclose(prototypes.compute_cosines(features, domain_indices), expected, atol=1e-9)


@pytest.mark.parametrize("sample_count", [60, 2000])
def test_noise_variance_matches_whitened_new_samples(sample_count, rng):
    features = rng.normal(size=(sample_count + 2000, 100)) * np.exp(rng.random(100))
    train = features[:sample_count], np.arange(sample_count) % 4, np.zeros(sample_count, int)
    cells = CellStatistics.from_samples(*train)
    whitening = WhiteningTransform.fit(
        cells, cells.compute_scatter(*train), sample_count - 4, shrinkage=0.25, bias_scale=3
    )
    expected = np.square(features[sample_count:] @ whitening.matrix).sum(axis=1).mean()
    assert whitening.noise_variance == pytest.approx(expected, rel=0.1)


def test_whitening_invert_restores_features(rng):
    features = rng.normal(size=(80, 20)) @ rng.normal(size=(20, 20)) + 5
    train = features, np.arange(80) % 4, np.zeros(80, int)
    cells = CellStatistics.from_samples(*train)
    whitening = WhiteningTransform.fit(cells, cells.compute_scatter(*train), 76, 0.25, 3)
    assert_allclose(whitening.invert(whitening.apply(features)), features, atol=1e-3)


def test_fold_statistics_equal_statistics_of_other_groups():
    pooled = pool_samples(SyntheticDomains().draw(30, a="ABC", b="A"), np.arange(120) // 12)
    held_out_groups = []
    for fold in build_fold_plan(pooled, Hyperparameters()).folds:
        cells, scatter = compute_cells_and_scatter(pooled.samples[~fold.is_held_out])
        assert_allclose(fold.cells.counts, cells.counts)
        assert_allclose(fold.cells.means, cells.means, atol=1e-5)
        assert_allclose(fold.scatter, scatter, atol=1e-3, rtol=1e-4)
        held_out_groups += set(pooled.group_ids[fold.is_held_out])
    assert sorted(held_out_groups) == list(range(10))


def test_subtract_leaves_no_rounding_error_in_constant_features():
    samples = SyntheticDomains().draw(30, a="ABC")
    samples.x[3:, :2] = [0, 0.7]
    pooled = pool_samples(samples)
    cells, scatter = pooled.subtract(pooled.samples[pooled.samples.features[:, 0] != 0])
    assert not scatter[:2].any() and scatter.diagonal()[2:].all()
    assert not np.ptp(cells.means[:, :2], axis=0).any()


def test_samples_seen_by_encoder_are_never_tested():
    pooled = pool_samples(SyntheticDomains().draw(a="AB"))
    is_seen = np.arange(40) % 4 > 0
    pooled = replace(pooled, samples=replace(pooled.samples, seen_by_encoder=is_seen))
    assert list(build_fold_plan(pooled, Hyperparameters()).has_cell_score) == list(~is_seen)


def test_neighbour_kappa_equals_cohens_kappa(rng):
    scores = rng.normal(size=(30, 5))
    graph = KnnGraph.from_features(scores, np.arange(30) // 3, 4)
    expected = cohen_kappa_score(scores.argmax(axis=1), graph.smooth(scores).argmax(axis=1))
    assert compute_neighbour_kappa(scores, graph) == pytest.approx(expected)


@pytest.mark.parametrize("samples_per_domain", [5, 40, 400])
def test_upper_thresholds_meet_exceedance_rate(samples_per_domain, rng):
    means, domain_indices = np.array([0.0, 1.0]), np.arange(2 * samples_per_domain) % 2
    thresholds = [
        UpperThresholds.fit(rng.normal(means[domain_indices]), domain_indices, 2, 0.05, 1e-4)
        for _ in range(3000)
    ]
    rates = [1 - ndtr(fitted.thresholds - means) for fitted in thresholds]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.025)


def test_detect_pu_outliers_controls_false_positives_and_finds_shifted_samples(rng):
    class_indices = np.repeat([0, -1], 200)

    def detect(pu_scores):
        return detect_pu_outliers(
            pu_scores, class_indices, np.zeros(400, int), np.ones(400), 0.03, 2
        )

    assert np.mean([detect(rng.normal(size=400)).any() for _ in range(300)]) < 0.06
    is_shifted = np.arange(400) >= 360
    assert (detect(rng.normal(6 * is_shifted)) == is_shifted).mean() > 0.98
