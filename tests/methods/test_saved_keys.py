"""Pins the keys under which the NumPy methods are saved. A change here changes the file format."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains

from shiftgraph import PrototypeGraph
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.registry import create_method

TRAIN = SyntheticDomains().draw(a="ABC", b="AB")
COMMON_KEYS = {"router.centre", "router.scale", "router.site", "router.typical", "clusters.centres"}
PROTOTYPE_NETWORK_KEYS = {
    *("centre", "whitener", "origin", "vectors", "slot", "expected", "observed", "allowance"),
    *("temperature", "prior", "lean", "least_cosine", "cosine_spread", "least_guessed"),
    *("expects_new_sites", "voter_site", "voter_unit", "voter_value", "voter_centre", "examples"),
    *("discriminant_centres", "discriminant_scales", "discriminant_weights"),
    *("discriminant_vectors", "discriminant_indices", "knn_score_slopes"),
}
OUT_OF_FOLD_KEYS = {
    *("row", "truth", "domain", "bucket", "weight", "cell_remains"),
    *("logits", "lean", "unknown_score"),
}
RELEASED_HYPERPARAMETER_KEYS = {
    *("folds", "least_shrinkage", "lift", "site_effect", "complete_enough", "guess_cost"),
    *("neighbours", "rounds", "enough_trust", "peculiar_kept", "least_match", "clear_match"),
}
# Release 0.3.0 did not save these keys. An update of its models refits with these values.
UNSAVED_HYPERPARAMETERS = {
    "max_score_count": 8388608,
    "min_scored_samples": 1024,
    "shrinkage_tolerance": 0.5,
    "single_fold_sample_count": 4096,
    "min_relative_variance": 0.001,
    "pu_density_ratio": 2,
    "min_log_temperature": -1,
    "max_log_temperature": 8,
    "temperature_prior_groups": 5,
    "sparse_cell_fraction": 0.1,
    "max_offset_fraction": 0.4,
    "prior_tolerance": 0.001,
    "prior_max_iterations": 100,
    "min_score_deviation": 0.0001,
    "missing_class_margin": 0.5,
    "masking_rounds": 12,
    "max_masking_cell_count": 4096,
    "min_remaining_groups": 5,
    "min_remaining_class_fraction": 0.25,
    "max_discriminant_samples": 8192,
    "cell_pseudo_count": 2,
    "cell_balancing_exponent": 0.75,
    "discriminant_penalty": 0.11,
    "max_discriminant_weight": 0.45,
    "discriminant_pseudo_count": 25,
    "unlabelled_mean_pseudo_count": 2,
    "pseudo_label_temperature": 20,
    "adaptation_penalty": 0.5,
    "sufficient_cell_count": 10,
    "min_occurrence": 0.05,
    "decision_prior_exponent": 0.25,
    "extreme_novelty": 10,
    "min_outlier_reliability": 0.3,
    "max_match": 0.7,
    "match_weight_exponent": 4,
    "typical_novel_fraction": 0.3,
    "max_closed_set_shift": 4.5,
    "own_score_weight": 0.5,
    "dominant_fraction": 0.75,
    "near_duplicates.strict_max_linkage": 0.2,
    "near_duplicates.strict_min_separation": 8,
    "near_duplicates.relaxed_max_linkage": 0.4,
    "near_duplicates.relaxed_min_separation": 1.3,
    "near_duplicates.common_fraction": 0.1,
    "near_duplicates.max_relative_size": 3,
    "near_duplicates.max_link_count": 4,
    "near_duplicates.min_effective_dimension": 8,
    "near_duplicates.min_relative_variance": 0.1,
    "near_duplicates.max_block_size": 4096,
    "novel_clustering.max_sample_count": 2000,
    "novel_clustering.min_cluster_size": 3,
    "novel_clustering.relative_similarity": 0.75,
    "domain_k_means.centroid_count": 32,
    "domain_k_means.max_sample_count": 4096,
    "domain_k_means.tolerance": 0.01,
}


def get_keys(arrays, prefix):
    return {key.removeprefix(prefix) for key in arrays if key.startswith(prefix)}


@pytest.mark.parametrize(
    ("name", "settings", "network_keys"),
    [
        ("logistic", {"C", "unknown_threshold"}, {"weight", "bias"}),
        ("nearest-mean", set(), {"means", "temperature"}),
        (
            "prototype-graph",
            {"false_unknowns", "unknown_threshold", "steps", "batch_size"},
            PROTOTYPE_NETWORK_KEYS,
        ),
    ],
)
def test_setting_and_predictor_keys_are_pinned(name, settings, network_keys):
    method = create_method(name).fit(*TRAIN)
    arrays = method.get_state()
    assert method.get_params().keys() == {"seed", *settings}
    assert get_keys(arrays, "network.") == network_keys
    assert {key for key in arrays if key.startswith(("router.", "clusters."))} == COMMON_KEYS


def test_hyperparameter_and_diagnostics_keys_are_pinned():
    arrays = PrototypeGraph().fit(*TRAIN).get_state()
    assert get_keys(arrays, "recipe.") == {*RELEASED_HYPERPARAMETER_KEYS, *UNSAVED_HYPERPARAMETERS}
    assert get_keys(arrays, "checks.") == {
        *("shrinkage", "counts", "mix", "near_duplicates"),
        *(f"{prefix}.{key}" for prefix in ("held_out", "hidden") for key in OUT_OF_FOLD_KEYS),
    }


def test_hyperparameters_survive_round_trip():
    arrays = {key: value + 1 for key, value in Hyperparameters().to_arrays().items()}
    loaded = pd.json_normalize(asdict(Hyperparameters.from_arrays(arrays)))
    defaults = pd.json_normalize(asdict(Hyperparameters()))
    pd.testing.assert_frame_equal(loaded, defaults + 1)


def test_absent_hyperparameters_take_pinned_values():
    arrays = Hyperparameters.from_arrays({}).to_arrays()
    assert {key: arrays[key] for key in UNSAVED_HYPERPARAMETERS} == UNSAVED_HYPERPARAMETERS


def test_adapt_uses_saved_hyperparameters():
    arrays = PrototypeGraph().fit(*TRAIN).get_state() | {"recipe.folds": np.array(1.0)}
    method = PrototypeGraph().set_state(arrays, [*"ABC"], [*"ab"])
    assert len(method.held_out()) == len(TRAIN.y)
    adapted = method.adapt(*SyntheticDomains().draw(c="AB"))
    assert adapted.hyperparameters_.fold_count == 1
    assert len(adapted.held_out()) == 0  # A single fold leaves nothing to train on.
