import numpy as np
from numpy.testing import assert_allclose

from shiftgraph.stats.cell_statistics import CellStatistics

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((90, 4), np.float32)
CLASSES, DOMAINS = RNG.integers(3, size=90), RNG.integers(2, size=90)


def summarise(selection):
    columns = FEATURES[selection], CLASSES[selection], DOMAINS[selection]
    cells = CellStatistics.from_samples(*columns)
    return cells, cells.compute_scatter(*columns)


def test_statistics_equal_per_cell_computation():
    cells, scatter = summarise(slice(None))
    expected_scatter = np.zeros((4, 4))
    for cell_index, (domain, class_index) in enumerate(np.ndindex(2, 3)):
        members = FEATURES[np.equal(DOMAINS, domain) & np.equal(CLASSES, class_index)]
        assert cells.to_count_grid(2, 3)[domain, class_index] == len(members)
        assert_allclose(cells.means[cell_index], members.mean(axis=0), atol=1e-6)
        expected_scatter += len(members) * np.cov(members.T, bias=True)
    assert_allclose(scatter, expected_scatter, atol=1e-4)


def test_merge_equals_statistics_of_union():
    (first, first_scatter), (second, second_scatter) = summarise(slice(7)), summarise(slice(7, 90))
    expected, expected_scatter = summarise(slice(None))
    merged = first.merge(second)
    between_scatter = merged.compute_between_scatter(CellStatistics.concatenate([first, second]))
    assert_allclose(merged.means, expected.means, atol=1e-6)
    assert_allclose(first_scatter + second_scatter + between_scatter, expected_scatter, atol=1e-4)
