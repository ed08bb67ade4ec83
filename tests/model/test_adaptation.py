"""`Model.adapt`: additions, corrections, and the site and group of what is added."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_image, write_image_tree
from PIL import Image

import shiftgraph as sg

from .assertions import FEATURE_COUNT, TEST_TABLE, assert_same_model, save_and_load


def test_adapt_adds_site_and_class_and_is_idempotent(model, holdout_directory, tmp_path):
    rng = np.random.default_rng(2)
    site = write_image_tree(tmp_path, {"clinic": ["red", "yellow", "unlabelled"]}, rng) / "clinic"
    original_predictions = model.predict(holdout_directory)
    adapted = model.adapt(site)
    assert adapted.domains == ["a", "b", "clinic"]
    assert adapted.predict(make_image("yellow", rng), "a")["closest"].item() == "yellow"
    pd.testing.assert_frame_equal(model.predict(holdout_directory), original_predictions)
    pd.testing.assert_frame_equal(
        adapted.adapt(site).predict(holdout_directory),
        adapted.predict(holdout_directory),
        atol=1e-5,
    )


def test_adapt_replaces_label(table, caplog):
    mislabelled = table.assign(label=table["label"].mask(table.index < 3, "typo"))
    corrected = sg.fit(mislabelled).adapt(table[["embedding", "label"]][:3])
    assert_same_model(corrected, sg.fit(table))
    assert "Replaced the label of 3 images" in caplog.text


def test_adapt_moves_images_with_their_labels(table, caplog):
    is_misplaced = table["label"].isna() | (table.index < 2)
    misplaced = sg.fit(table.assign(domain=table["domain"].mask(is_misplaced, "c")))
    assert_same_model(misplaced.adapt(table[is_misplaced].assign(label=None)), sg.fit(table))
    assert "Replaced the site of 23 images" in caplog.text


def test_adapt_without_sites_corrects_images_in_place(model, train_directory, tmp_path):
    (tmp_path / "fixes.csv").write_text(f"path,label\n{train_directory / 'b/red/0.png'},green\n")
    corrected = model.adapt(tmp_path / "fixes.csv")
    assert corrected.domains == ["a", "b"]
    assert corrected.training_state.counts["b"] == {"red": 7, "green": 9}


def test_adapt_keeps_image_at_both_of_its_sites(table):
    model = sg.fit(pd.concat([table, table[:1].assign(domain="b")]))
    assert_same_model(model.adapt(table[table["domain"] == "a"]), model)


@pytest.mark.parametrize("site", [None, "line_1"])
def test_adapt_adds_unnamed_data_to_only_site(table, site, tmp_path):
    table = table[table["domain"] == "a"].drop(columns="domain")
    table[20:].to_parquet(tmp_path / "monday.parquet")
    model = sg.fit(table[:20], domain=site)
    adapted = model.adapt(tmp_path / "monday.parquet")
    assert adapted.domains == model.domains
    assert adapted.training_state.counts == sg.fit(table, domain=site).training_state.counts
    assert model.adapt(tmp_path / "monday.parquet", "other").domains == [*model.domains, "other"]


def test_adapt_adds_class_directories_to_only_site(
    train_directory, holdout_directory, tiny_encoder
):
    model = sg.fit(train_directory / "a", encoder=tiny_encoder, folders="classes")
    adapted = model.adapt(holdout_directory / "b")
    assert adapted.training_state.counts == {"default": {"blue": 11, "green": 11, "red": 11}}


@pytest.mark.parametrize("groups_per_site", [False, True])
def test_generated_group_never_replaces_real_group(table, groups_per_site):
    is_patient = (table["group"] == "p3") & (table["domain"] == "a")
    regrouped = table[is_patient][:3].assign(group="named-together-1")
    model = sg.fit(table, groups_per_site=groups_per_site).adapt(regrouped)
    expected = sg.fit(table[~is_patient], groups_per_site=groups_per_site)
    assert_same_model(model.forget(group="p3", domain="a"), expected)


def test_real_group_replaces_generated_group(table):
    is_patient = table["group"] == "p3"
    generated = table.assign(group=table["group"].mask(is_patient, "named-together-1"))
    model = sg.fit(generated).adapt(table[is_patient])
    assert_same_model(model.forget(group="p3"), sg.fit(table[~is_patient]))


@pytest.mark.parametrize("group", [None, "named-together-1"])
def test_labelled_duplicate_inherits_real_group(table, group):
    is_patient = table["group"] == "p3"
    labelled_copies = table[is_patient & table["label"].isna()].assign(label="A", group=group)
    model = sg.fit(pd.concat([table, labelled_copies]))
    assert_same_model(model.forget(group="p3"), sg.fit(table[~is_patient]))


def test_groups_per_site_is_saved_and_applies_to_every_call(table, tmp_path):
    model = save_and_load(sg.fit(table[::2], groups_per_site=True), tmp_path / "model")
    visits = TEST_TABLE.assign(group="77")
    assert len(model.predict(visits, by_group=True)) == 2

    adapted = model.adapt(table[1::2])
    is_patient = (table["group"] == "p3") & (table["domain"] == "a")
    expected = sg.fit(table[~is_patient], groups_per_site=True)
    assert_same_model(adapted.forget(group="p3", domain="a"), expected)
    with pytest.raises(sg.ShiftgraphError, match="each have their own group"):
        adapted.forget(group="p3")


def test_correction_without_site_keeps_per_site_group(table, tmp_path):
    is_patient = (table["group"] == "p3") & (table["domain"] == "a")
    table[is_patient][:1].drop(columns="domain").to_parquet(tmp_path / "fixes.parquet")
    model = sg.fit(table, groups_per_site=True).adapt(
        tmp_path / "fixes.parquet", groups_per_site=True
    )
    expected = sg.fit(table[~is_patient], groups_per_site=True)
    assert_same_model(model.forget(group="p3", domain="a"), expected)


@pytest.fixture
def edited_image_table(train_directory, tmp_path):
    """A training image with a 3-pixel square added, under another label."""
    pixels = np.array(Image.open(train_directory / "a/blue/0.png"))
    pixels[:3, :3] += 5
    Image.fromarray(pixels).save(tmp_path / "edited.png")
    return pd.DataFrame({"path": [str(tmp_path / "edited.png")], "domain": "a", "label": "green"})


def test_adapt_adds_edited_image_beside_original(train_directory, tiny_encoder, edited_image_table):
    model = sg.fit(sg.embed(train_directory, encoder=tiny_encoder), encoder=tiny_encoder)
    counts = model.adapt(edited_image_table).training_state.counts
    assert counts["a"] == {"blue": 8, "green": 9, "red": 8}


@pytest.mark.parametrize("operation", ["adapt", "forget"])
def test_near_match_without_digest_is_rejected(
    train_directory, tiny_encoder, edited_image_table, operation
):
    embeddings = sg.embed(train_directory, encoder=tiny_encoder)
    model = sg.fit(embeddings.drop(columns="digest", errors="ignore"), encoder=tiny_encoder)
    with pytest.raises(sg.ShiftgraphError, match="cannot tell whether that is the same image"):
        getattr(model, operation)(edited_image_table)


def test_correction_without_digest_keeps_file_hash(model, train_directory, tiny_encoder):
    embeddings = sg.embed(train_directory, encoder=tiny_encoder)
    correction = embeddings[:1].drop(columns="digest").assign(label="red")
    file_hashes = model.adapt(correction).training_state.index.file_hashes
    assert sorted(file_hashes) == sorted(model.training_state.index.file_hashes)


def test_adapt_command_compares_accuracy_and_names_regressions(run_cli, tmp_path):
    domains = SyntheticDomains(FEATURE_COUNT, noise=0.3)
    sg.fit(make_embedding_table(domains.draw(20, a="ABC", b="ABC"))).save("model")
    shutil.copytree("model", "original")
    mislabelled = make_embedding_table(domains.draw(15, b="A")).assign(label="B")
    mislabelled.to_parquet("mislabelled.parquet")
    make_embedding_table(domains.draw(9, c="AB").without_labels()).to_parquet("new.parquet")

    exit_code, output, _ = run_cli(
        "adapt", "model", "mislabelled.parquet", "new.parquet", "-o", "model"
    )
    rows = [line.strip("| ").split("|") for line in output.splitlines() if line.startswith("|")]
    accuracies = {site.strip(): (old.strip(), new.strip()) for site, old, new in rows[2:]}
    cells = pd.DataFrame(sg.load("model").rehearsal["cells"]).query("domain == 'b' and not hidden")
    expected = f"{round(100 * cells['right'].sum() / cells['images'].sum())}%"
    assert exit_code == 0
    assert accuracies["b"][1] == expected
    assert accuracies["c"] == ("not measured", "not measured")
    assert f"got worse: b ({accuracies['b'][0]} to {expected})" in output
    assert "B (" in output.splitlines()[-1]

    make_embedding_table(
        SyntheticDomains(FEATURE_COUNT, noise=0.3).draw(20, a="ABC", b="ABC")
    ).to_parquet("same.parquet")
    assert (
        "No site or class got worse."
        in run_cli("adapt", "original", "same.parquet", "-o", "same")[1]
    )
