"""`Model.forget`: the result equals a fit without the images, and no trace of them is left."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import count_cached_embeddings, make_fast_method

import shiftgraph as sg
from shiftgraph.imaging.loading import compute_digest
from shiftgraph.methods.training_state import exemplars
from shiftgraph.methods.training_state.hashing import hash_names

from .assertions import TEST_TABLE, assert_same_model, read_all_bytes

FORMAT_1 = Path(__file__).parents[1] / "released" / "format-1"


@pytest.mark.parametrize("scope", ["samples", "group", "site", "group at a site"])
def test_forget_equals_fit_without_them_and_leaves_no_trace(table, scope, tmp_path):
    in_group, at_b = table["group"] == "p3", table["domain"] == "b"
    is_forgotten, arguments = {
        "samples": (table.index % 4 == 0, {"data": table[::4][["embedding"]]}),
        "group": (in_group, {"group": "p3"}),
        "site": (at_b, {"domain": "b"}),
        "group at a site": (in_group & at_b, {"group": "p3", "domain": "b"}),
    }[scope]
    model = sg.fit(table)
    reduced = model.forget(**arguments)
    assert_same_model(reduced, sg.fit(table[~is_forgotten]))

    traces = [row.astype(np.float32).tobytes() for row in table["embedding"][is_forgotten]]
    old_index, new_index = model.training_state.index, reduced.training_state.index
    removed_hashes = np.setdiff1d(old_index.embedding_hashes, new_index.embedding_hashes)
    traces += [value.tobytes() for value in removed_hashes]
    assert len(traces) == 2 * is_forgotten.sum()
    model.save(tmp_path)
    assert all(trace in read_all_bytes(tmp_path) for trace in traces)
    reduced.save(tmp_path)
    assert not any(trace in read_all_bytes(tmp_path) for trace in traces)


def test_forget_needs_images_of_aggregated_group_but_not_of_site(table, monkeypatch):
    monkeypatch.setattr(exemplars, "DEFAULT_LIMITS", exemplars.ExemplarLimits(12))
    table = table.assign(group=np.where(table.index % 2, "odd", table["group"]))
    model = sg.fit(table)
    with pytest.raises(sg.ShiftgraphError, match="Pass the group's images as `data`"):
        model.forget(group="odd")
    actual, expected = model.forget(table, group="odd"), sg.fit(table[table["group"] != "odd"])
    for domain in "ab":
        np.testing.assert_allclose(
            actual.training_state.compute_statistics(domain).compute_scatter(),
            expected.training_state.compute_statistics(domain).compute_scatter(),
            atol=1e-3,
        )
    assert_same_model(model.forget(domain="b"), sg.fit(table[table["domain"] == "a"]))


def test_forget_finds_group_under_plain_and_per_site_name(table):
    model = sg.fit(table[::2]).adapt(table[1::2], groups_per_site=True)
    is_patient = (table["group"] == "p3") & (table["domain"] == "a")
    assert len(model.forget(group="p3", domain="a").training_state.index) == (~is_patient).sum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Say what to forget"),
        ({"group": "nobody"}, "no group 'nobody'"),
        ({"group": " ", "domain": "a"}, "is empty"),
        ({"domain": "bb"}, "closest is 'b'"),
        ({"data": TEST_TABLE}, "none of these images"),
    ],
)
def test_forget_rejects_request_that_matches_nothing(table, arguments, message):
    with pytest.raises(sg.ShiftgraphError, match=message):
        sg.fit(table).forget(**arguments)


def test_forget_rejects_last_label_and_non_incremental_method(table):
    with pytest.raises(sg.ShiftgraphError, match="No labelled image would be left"):
        sg.fit(table).forget(table)
    with pytest.raises(sg.ShiftgraphError, match="cannot forget"):
        sg.fit(table, method=make_fast_method("logistic")).forget(domain="b")


def test_forget_rejects_samples_that_encoder_was_tuned_on(table):
    model = sg.fit(table)
    model.training_state.index.seen_by_encoder[0] = True
    assert model.adapt(table.assign(label="A")).training_state.index.seen_by_encoder.any()
    with pytest.raises(sg.ShiftgraphError, match="cannot unlearn"):
        model.forget(table[:1])


@pytest.mark.parametrize("has_digests", [True, False])
def test_forget_erases_site_from_every_cache(
    train_directory, tiny_encoder, tiny_encoder_directory, empty_cache_directory, has_digests
):
    embeddings = sg.embed(train_directory, encoder=tiny_encoder)
    model = sg.fit(
        embeddings if has_digests else embeddings.drop(columns="digest"), encoder=tiny_encoder
    )
    sg.embed(train_directory, encoder=tiny_encoder_directory, image_size=48)
    model.forget(domain="b")
    cache_bytes = read_all_bytes(empty_cache_directory)
    is_cached = embeddings["digest"].map(lambda digest: digest.encode() in cache_bytes)
    assert list(is_cached) == list(embeddings["domain"] == "a")
    assert count_cached_embeddings(empty_cache_directory) == 24
    assert not any(row.tobytes() in cache_bytes for row in embeddings["embedding"][~is_cached])


def test_forget_recognises_file_whose_embedding_was_rounded(train_directory, tiny_encoder):
    embeddings = sg.embed(train_directory, encoder=tiny_encoder).drop(columns="digest")
    embeddings["embedding"] = [row * np.float32(1.00001) for row in embeddings["embedding"]]
    reduced = sg.fit(embeddings, encoder=tiny_encoder).forget(train_directory / "a/red/0.png")
    assert reduced.training_state.counts["a"]["red"] == 7


def test_forget_command_removes_image_and_its_hash(
    run_cli, model_directory, train_directory, tmp_path, empty_cache_directory
):
    image_path = train_directory / "a/red/0.png"
    shutil.copytree(model_directory, tmp_path / "model")
    assert "embeddings of 48 images" in run_cli("inspect", "model")[1]
    exit_code, output, log = run_cli("forget", "model", image_path, "-o", "reduced")
    assert exit_code == 0
    assert "Forgot 1 image." in log
    assert "model still has" in output
    assert "embeddings of 47 images" in run_cli("inspect", "reduced")[1]
    salt = sg.load(model_directory).training_state.index.salt
    file_hash = hash_names(salt, "file", [compute_digest(str(image_path))]).tobytes()
    assert file_hash in read_all_bytes(tmp_path / "model")
    assert file_hash not in read_all_bytes(tmp_path / "reduced")


def test_small_migrated_model_supports_corrections_and_forget(empty_cache_directory):
    model = sg.load(FORMAT_1 / "prototype-graph")
    table = pd.read_parquet(FORMAT_1 / "embeddings.parquet")
    corrected = model.adapt(table[:1].assign(label="blue"))
    assert corrected.training_state.counts["a"]["blue"] == 3
    assert not len(corrected.forget(table[:1]).training_state.legacy.hashes)
    reduced = model.forget(table[:1])
    assert not len(reduced.training_state.legacy.hashes)
    assert len(reduced.training_state.index) == len(model.training_state.index) - 1
    assert model.forget(domain="b").domains == ["a"]
