"""The test sample: images that are drawn at random and labelled without a suggestion in view.

Other labels would bias an evaluation. Active learning selects difficult images, and an accepted
suggestion agrees with the model whether or not it is correct.
"""

import numpy as np
import pandas as pd

from shiftgraph.workbench.label_state import LabelArrays

# Images with a sort key below this are first in the draw, and are kept out of active learning.
RESERVED_FRACTION = 0.1
_MAX_INITIAL_TEST_LABELS = 3000


def get_untested_mask(arrays: LabelArrays) -> np.ndarray:
    """Return the mask of images that a blind test can still draw."""
    return arrays.is_distinct & ~arrays.has_initial_label & ~arrays.is_blind_tested


def draw_blind_test_images(
    arrays: LabelArrays, domain_indices: np.ndarray, is_embedded: np.ndarray, count: int
) -> np.ndarray:
    """Return the indices of the next `count` images to test, from the least tested domains.

    Each domain's images are drawn in the order of their sort keys, which no label changes.
    """
    candidates = np.flatnonzero(is_embedded & get_untested_mask(arrays))
    candidate_domains, sort_keys = domain_indices[candidates], arrays.sort_keys[candidates]
    tested_domains = domain_indices[arrays.is_blind_tested & arrays.is_distinct]
    tested_counts = np.bincount(tested_domains, minlength=domain_indices.max() + 1)
    ranks = tested_counts[candidate_domains] + rank_within_groups(candidate_domains, sort_keys)
    return candidates[np.lexsort((sort_keys, ranks))[:count]]


def select_test_sample(
    arrays: LabelArrays, domain_indices: np.ndarray, is_usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the images to evaluate on, and their inverse-probability weights.

    A domain's blind tests represent all of its images that had no initial label. Initial labels
    represent only themselves, because how they were sampled is not known. If they are too many,
    they are subsampled within each cell.
    """
    has_ground_truth = pd.notna(arrays.ground_truth) & arrays.is_labelled
    initial_class_codes = np.where(
        arrays.has_initial_label, 1 + pd.factorize(arrays.ground_truth)[0], 0
    )
    strata = pd.factorize(domain_indices * (len(domain_indices) + 1) + initial_class_codes)[0]

    initial_indices = np.flatnonzero(is_usable & has_ground_truth & arrays.has_initial_label)
    sort_keys = arrays.sort_keys[initial_indices]
    ranks = rank_within_groups(strata[initial_indices], sort_keys)
    initial_indices = initial_indices[np.lexsort((sort_keys, ranks))[:_MAX_INITIAL_TEST_LABELS]]
    blind_indices = np.flatnonzero(is_usable & has_ground_truth & ~arrays.has_initial_label)
    test_indices = np.concatenate([initial_indices, blind_indices])

    is_represented = is_usable & (has_ground_truth | ~arrays.has_initial_label)
    test_strata = strata[test_indices]
    population_sizes = np.bincount(strata[is_represented])[test_strata]
    return test_indices, population_sizes / np.bincount(test_strata)[test_strata]


def rank_within_groups(group_keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's rank among those with the same key, from 0 for the smallest."""
    return pd.Series(values).groupby(group_keys).rank(method="first").to_numpy(np.int64) - 1
