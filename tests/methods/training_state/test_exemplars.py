"""Sort keys, and the selection of exemplars by them."""

import numpy as np
import pytest
from scipy.stats import kstest

from shiftgraph.methods.training_state import SampleIndex
from shiftgraph.methods.training_state.exemplars import ExemplarLimits, select_exemplars
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes, compute_sort_keys

LIMITS = ExemplarLimits(labelled_per_domain=64)
FEATURES = np.random.default_rng(0).normal(size=(400, 32)).astype(np.float32)


def select(features, groups=None, digests=None):
    zeros = np.zeros(len(features), int)
    index = SampleIndex.build(features, zeros, zeros, ["A"], ["a"], groups, digests)
    return np.flatnonzero(select_exemplars(index, LIMITS))


@pytest.mark.parametrize("group_size", [None, 4])
def test_selection_ignores_last_bits_of_embeddings(group_size):
    groups = group_size and (np.arange(400) // group_size).astype(object)
    perturbed = np.nextafter(FEATURES, np.float32(np.inf))
    assert list(select(perturbed, groups)) == list(select(FEATURES, groups))


def test_selection_by_digest_ignores_embeddings():
    digests = np.array([f"{index:064x}" for index in range(400)], object)
    assert list(select(FEATURES * 1.01 + 0.1, digests=digests)) == list(
        select(FEATURES, digests=digests)
    )


@pytest.mark.parametrize(("group_size", "expected_sizes"), [(4, [4] * 16), (100, [16] * 4)])
def test_small_groups_are_selected_whole_and_large_ones_in_chunks(group_size, expected_sizes):
    groups = np.arange(400) // group_size
    selected_groups = groups[select(FEATURES, groups.astype(object))]
    assert list(np.unique(selected_groups, return_counts=True)[1]) == expected_sizes


def test_cell_limit_keeps_small_cells_whole():
    assert ExemplarLimits(100).get_cell_limit(np.array([10, 900, 30, 500])) == 30
    assert ExemplarLimits(1000).get_cell_limit(np.array([10, 900])) == 900


@pytest.mark.parametrize(
    "features",
    [FEATURES, FEATURES[:, :1], 1 + 0.01 * FEATURES],
    ids=["spread", "one feature", "cosine 0.9999"],
)
def test_sort_keys_are_uniform(features):
    assert kstest(compute_sort_keys(features) / 2**63, "uniform").pvalue > 0.01


def test_saved_hashes_are_pinned():
    """Models save these values, so a change would stop them from recognising their samples."""
    features, digests = np.array([[1, 2, 3]], np.float32), np.array(["ab" * 32], object)
    assert compute_embedding_hashes(features).tolist() == [8548027134182948864]
    assert compute_sort_keys(features, digests).tolist() == [2134481115858272764]
