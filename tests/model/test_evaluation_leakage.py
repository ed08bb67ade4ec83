"""`Model.evaluate` excludes near-duplicates, and the samples behind the model's .site files."""

import numpy as np
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg


@pytest.fixture
def generator():
    return SyntheticDomains(feature_count=96)


def fit_from_site_files(table, directory):
    paths = [directory / f"{domain}.site" for domain in "ab"]
    for path in paths:
        sg.share(table, path, domain=path.stem)
    return sg.fit(paths)


@pytest.mark.parametrize("samples_per_cell", [8, 200])
def test_evaluate_rejects_the_samples_of_its_site_files(
    generator, samples_per_cell, tmp_path, empty_cache_directory
):
    table = make_embedding_table(generator.draw(samples_per_cell, a="AB", b="AB"))
    model = fit_from_site_files(table, tmp_path)
    with pytest.raises(sg.ShiftgraphError, match=f"{len(table)} are in one of the model's .site"):
        model.evaluate(table)


def test_evaluate_scores_only_new_samples(generator, tmp_path, empty_cache_directory):
    shared_samples = generator.draw(8, a="AB", b="AB")
    model = fit_from_site_files(make_embedding_table(shared_samples), tmp_path)
    samples = shared_samples[:10] + generator.draw(5, a="AB", b="AB")
    result = model.evaluate(make_embedding_table(samples))
    assert (result["images"], result["left_out"]["in_site_file"]) == (20, 10)
    assert result["unchecked_sites"] == []


def test_evaluate_names_sites_whose_file_is_too_large_to_check(
    generator, tmp_path, empty_cache_directory
):
    table = make_embedding_table(generator.draw(200, a="AB", b="AB"))
    model = fit_from_site_files(table, tmp_path)
    result = model.evaluate(make_embedding_table(generator.draw(5, a="AB")))
    assert (result["images"], result["unchecked_sites"]) == (10, ["a"])


def test_evaluate_detects_single_samples_of_a_file_larger_than_the_feature_count(
    generator, tmp_path, empty_cache_directory
):
    shared_samples = generator.draw(60, a="AB", b="AB")
    model = fit_from_site_files(make_embedding_table(shared_samples), tmp_path)
    samples = shared_samples[:40] + generator.draw(5, a="AB", b="AB")
    result = model.evaluate(make_embedding_table(samples))
    assert (result["images"], result["left_out"]["in_site_file"]) == (20, 40)


@pytest.mark.parametrize(
    ("noise", "has_groups", "expected_count"),
    [(0.02, True, 40), (0.75, True, 0), (0.75, False, 40)],
    ids=["copies in other groups", "similar frames in other groups", "no groups"],
)
def test_evaluate_trusts_groups_except_for_close_matches(noise, has_groups, expected_count):
    generator = SyntheticDomains(feature_count=256, noise=1)

    def make_frames(scenes, frame_count, frame_noise, group_prefix):
        scene_indices = np.arange(len(scenes.y)).repeat(frame_count)
        frames = scenes[scene_indices]
        frames.x = frames.x + generator.rng.normal(0, frame_noise, frames.x.shape)
        groups = [f"{group_prefix}{index}" if has_groups else None for index in scene_indices]
        return make_embedding_table(frames).assign(group=groups)

    scenes, new_scenes = generator.draw(20, a="AB"), generator.draw(5, a="AB")
    model = sg.fit(make_frames(scenes, 4, 0.02, "train"))
    result = model.evaluate(
        [make_frames(scenes, 1, noise, "test"), make_frames(new_scenes, 1, 0, "new")]
    )
    assert result["left_out"]["near_duplicate_of_training"] == expected_count
