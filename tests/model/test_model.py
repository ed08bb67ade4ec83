"""`fit`, `predict`, `evaluate` and `inspect`, end to end on images."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, write_image_tree
from PIL import Image

import shiftgraph as sg

COLUMNS = ["path", "domain", "label", "closest", "confidence", "unknown_score", "cluster", "error"]


def test_predict_finds_class_in_missing_cell(model, holdout_directory):
    predictions = model.predict(holdout_directory / "b/blue", domain="b")
    assert list(predictions.columns) == COLUMNS
    assert list(predictions["closest"]) == ["blue"] * 3


def test_predict_agrees_on_paths_images_and_arrays(model, holdout_directory):
    path = holdout_directory / "a/red/0.png"
    predictions = model.predict([path, Image.open(path), np.asarray(Image.open(path))], domain="a")
    assert predictions["confidence"].tolist() == pytest.approx([predictions["confidence"][0]] * 3)
    assert list(predictions["path"]) == [str(path), None, None]


def test_predict_reports_unreadable_file_in_its_own_row(model, holdout_directory, tmp_path):
    valid_path, truncated_path = holdout_directory / "a/red/0.png", tmp_path / "bad.png"
    truncated_path.write_bytes(valid_path.read_bytes()[:99])
    predictions = model.predict([truncated_path, valid_path, tmp_path / "gone.jpg"])
    assert (
        list(predictions["label"].isna())
        == list(predictions["error"].notna())
        == [True, False, True]
    )
    assert predictions["confidence"][1] == pytest.approx(model.predict(valid_path)["confidence"][0])


def test_fit_skips_unreadable_file_but_not_whole_class(
    train_directory, tiny_encoder, tmp_path, caplog
):
    directory = shutil.copytree(train_directory, tmp_path / "photos")
    (directory / "a/red/0.png").write_bytes(b"")
    assert sg.fit(directory, encoder=tiny_encoder).training_state.counts["a"]["red"] == 7
    assert "Skipped 1 unreadable image" in caplog.text
    for file in (directory / "a/blue").iterdir():
        file.write_bytes(b"")
    with pytest.raises(sg.ShiftgraphError, match="No image of the class blue"):
        sg.fit(directory, encoder=tiny_encoder)


def test_fit_on_embeddings_equals_fit_on_images(
    model, train_directory, holdout_directory, tiny_encoder, tmp_path
):
    table = sg.embed(train_directory, encoder=tiny_encoder, output=tmp_path / "e.parquet")
    assert list(table.columns) == [
        "path",
        "domain",
        "label",
        "group",
        "embedding",
        "digest",
        "embedded_by",
    ]
    for data in (table, tmp_path / "e.parquet"):
        pd.testing.assert_frame_equal(
            sg.fit(data).predict(holdout_directory), model.predict(holdout_directory)
        )


def test_predict_rejects_incompatible_embeddings(model, holdout_directory, tiny_encoder_directory):
    with pytest.raises(sg.ShiftgraphError, match="cannot be used with"):
        model.predict(sg.embed(holdout_directory, encoder=tiny_encoder_directory, image_size=48))
    for embedding, message in [
        ([[1, 2]], "have 2 features"),
        ([[1, np.nan]], "NaN"),
        ([[1], [1, 2]], "same length"),
    ]:
        with pytest.raises(sg.ShiftgraphError, match=message):
            model.predict(pd.DataFrame({"embedding": embedding}))


def test_fit_on_custom_features_needs_no_encoder(holdout_directory):
    domains = SyntheticDomains()
    model = sg.fit(make_embedding_table(domains.draw(a="ABC", b="AB")))
    assert model.evaluate(make_embedding_table(domains.draw(b="ABC")))["closest"]["H"] > 0.95
    with pytest.raises(sg.ShiftgraphError, match="no encoder"):
        model.predict(holdout_directory, "a")


def test_evaluate_excludes_training_images(model, train_directory, holdout_directory, tmp_path):
    test = shutil.copytree(holdout_directory, tmp_path / "test")
    shutil.copy(train_directory / "a/red/0.png", test / "b/red/renamed.png")
    shutil.copy(train_directory / "b/unlabelled/2.png", test / "b/blue/was unlabelled.png")
    write_image_tree(test, {"a": ["yellow"]}, np.random.default_rng(5), samples_per_cell=2)
    result = model.evaluate(test)
    assert (result["images"], result["left_out"]["labelled_in_training"]) == (21, 1)
    assert result["labels_scored_as_unknown"] == {"yellow": 2}
    with pytest.raises(sg.ShiftgraphError, match="Nothing is left to score: 40 images"):
        model.evaluate(train_directory)


def test_evaluate_excludes_training_groups():
    domains = SyntheticDomains()
    model = sg.fit(make_embedding_table(domains.draw(5, a="AB"), group=list("pqrstpqrst")))
    result = model.evaluate(
        make_embedding_table(domains.draw(2, a="AB"), group=["p", "q", "z", None])
    )
    assert (result["images"], result["left_out"]["same_group_as_training"]) == (2, 2)


def test_fit_copies_method_argument(train_directory, tiny_encoder):
    method = sg.PrototypeGraph(seed=3)
    assert sg.fit(train_directory, encoder=tiny_encoder, method=method).method.seed == 3
    assert not hasattr(method, "classes_")


def test_inspect_reports_counts_unreadable_files_and_duplicates(train_directory, tmp_path):
    directory = shutil.copytree(train_directory, tmp_path / "photos")
    shutil.copy(directory / "a/red/0.png", directory / "b/green/duplicate.png")
    shutil.copy(directory / "a/red/1.png", directory / "a/red/harmless duplicate.png")
    (directory / "b/red/0.png").write_text("not an image")
    summary = sg.inspect(directory)
    assert summary.counts["b"].to_dict() == {"blue": 0, "green": 9, "red": 7, "(unlabelled)": 8}
    assert summary.missing == {"a": [], "b": ["blue"]}
    assert list(summary.unreadable["path"]) == [str(directory / "b/red/0.png")]
    assert [list(duplicates["label"]) for duplicates in summary.duplicates] == [["red", "green"]]


def test_fit_rejects_concatenated_embeddings_of_two_encoders(
    train_directory, tiny_encoder_directory, tmp_path
):
    files = [tmp_path / f"{size}.parquet" for size in (32, 48)]
    tables = [
        sg.embed(train_directory, encoder=tiny_encoder_directory, image_size=int(f.stem), output=f)
        for f in files
    ]
    for mixed in (pd.concat(tables), pd.concat(map(pd.read_parquet, files))):
        with pytest.raises(sg.ShiftgraphError, match="cannot be used with"):
            sg.fit(mixed)
    with pytest.raises(sg.ShiftgraphError, match="do not name their encoder"):
        sg.fit(pd.concat([tables[0], tables[1].drop(columns="embedded_by")]))
    merged = tables[0].merge(pd.DataFrame({"domain": ["a", "b"], "town": ["x", "y"]}))
    assert sg.fit(merged).encoder_id.image_size == 32


def test_estimate_verdict_and_policy_follow_set_params(tmp_path):
    domains = SyntheticDomains()
    table, test_table = (make_embedding_table(domains.draw(n, a="ABC")) for n in (60, 10))
    sg.fit(table).with_policy(accuracy=0.9).save(tmp_path)
    model, original = sg.load(tmp_path), sg.load(tmp_path)
    assert model.verdict == original.verdict

    model.method.set_params(unknown_threshold=0.01)
    expected = sg.fit(table, method=sg.PrototypeGraph(unknown_threshold=0.01))
    assert model.rehearsal == expected.rehearsal != original.rehearsal
    assert model.verdict == expected.verdict != original.verdict
    assert list(model.predict(test_table)["label"]) == list(expected.predict(test_table)["label"])
    assert model.policy != original.policy
    assert model.version is None


def test_set_params_does_not_change_model_with_another_policy():
    model = sg.fit(make_embedding_table(SyntheticDomains().draw(a="ABC")))
    model.with_policy(mix="even").method.set_params(unknown_threshold=0.01)
    assert model.method.unknown_threshold == 0.5


def test_fit_settings_override_method_instance(table):
    method = sg.PrototypeGraph(false_unknowns=0.1, unknown_threshold=0.7)
    fitted = sg.fit(table, method=method, settings={"false_unknowns": 0.2}).method
    assert (fitted.false_unknowns, fitted.unknown_threshold) == (0.2, 0.7)
