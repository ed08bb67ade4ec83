from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from shiftgraph.patches.anomaly_rule import estimate_threshold
from shiftgraph.patches.exemplars import select_coreset
from shiftgraph.patches.normal_class import find_majority_class, find_named_normal_class
from shiftgraph.patches.scoring import DefectSignatures, MemoryBank, compute_held_out_distances
from shiftgraph.patches.settings import PatchSettings

SETTINGS = PatchSettings(patch_count=400, block_count=9)


def test_bank_distances_match_the_slow_formula():
    rng = np.random.default_rng(0)
    coresets, tokens = rng.normal(size=(5, 7, 4)), rng.normal(size=(3, 4))
    expected = [[min(np.linalg.norm(t - p) for p in image) for image in coresets] for t in tokens]
    actual = MemoryBank(coresets).compute_image_distances(tokens)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("group_ids", "similar_fraction"), [(np.arange(20) // 2, 0), (np.arange(20), 0.05)]
)
def test_held_out_distances_ignore_another_image_of_the_same_part(group_ids, similar_fraction):
    coresets = np.random.default_rng(0).normal(size=(10, 6, 8)).repeat(2, axis=0)
    settings = replace(SETTINGS, neighbour_count=1, similar_image_fraction=similar_fraction)
    distances = compute_held_out_distances(MemoryBank(coresets), coresets, group_ids, settings)
    assert distances.min() > 0.5


def test_held_out_distances_of_one_group_leave_out_single_images():
    coresets = np.random.default_rng(0).normal(size=(8, 6, 8))
    bank = MemoryBank(coresets)
    np.testing.assert_array_equal(
        compute_held_out_distances(bank, coresets, np.zeros(8), SETTINGS),
        compute_held_out_distances(bank, coresets, np.arange(8), SETTINGS),
    )


def test_signature_response_is_scaled_to_the_distance():
    normal = list(np.random.default_rng(0).normal(1, [1, 2, 3], (30, 10, 3)))
    defect = np.array([[9, 0, 0]], np.float32)
    signatures = DefectSignatures.fit(defect, np.eye(2)[1:], normal, 2, SETTINGS)
    responses = signatures.compute_scores(np.concatenate(normal))
    assert responses.mean() == pytest.approx(0, abs=1e-4)
    assert responses.std() == pytest.approx(2 * SETTINGS.signature_weight, rel=1e-3)
    assert signatures.compute_scores(defect) > responses.max()
    assert list(signatures.match_class(np.array([8, 0, 0]), normal_distance=2)) == [0, 1]
    assert list(signatures.match_class(np.array([0, 9, 0]), normal_distance=2)) == [0, 0]


def test_coreset_keeps_an_outlying_token():
    tokens = np.random.default_rng(0).normal(size=(10, 10, 4))
    tokens[3, 7] = 20
    coreset = select_coreset(tokens, 5)
    assert coreset.grid_shape == (10, 10)
    assert (coreset.tokens == 20).all(axis=1).sum() == 1


@pytest.mark.parametrize("count", [8, 200])
def test_threshold_meets_the_rate_on_average(count):
    rng = np.random.default_rng(0)
    thresholds = np.array([estimate_threshold(rng.normal(size=count), 0.05) for _ in range(500)])
    assert (rng.normal(size=(400, 1)) > thresholds).mean() == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("size", [(512, 512), (200, 512), (640, 480), (3000, 20), (1, 1)])
def test_resize_to_grid_keeps_the_patch_count_and_is_idempotent(size):
    pixels = SETTINGS.resize_to_grid(Image.new("RGB", size))
    height, width, _ = pixels.shape
    assert height * width / 14**2 == pytest.approx(400, rel=0.03)
    assert width / height == pytest.approx(min(size[0] / size[1], 100), rel=0.1)
    assert SETTINGS.resize_to_grid(Image.fromarray(pixels)).shape == pixels.shape


def test_normal_class_is_found_by_name_or_by_a_large_majority():
    assert find_named_normal_class(["dent", "OK"]) == "OK"
    assert find_named_normal_class(["good", "pass"]) is None
    assert find_named_normal_class(["glaucoma", "normal"]) is None
    assert find_majority_class({"a": {"gut": 5, "unknown": 9}, "b": {"gut": 3, "x": 2}}) == "gut"
    assert find_majority_class({"a": {"cat": 7, "dog": 3}}) is None
