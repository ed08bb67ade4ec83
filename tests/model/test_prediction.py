"""`Model.predict`: probabilities, groups and the drift check."""

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg

PROBABILITY_COLUMNS = ["p:blue", "p:green", "p:red"]


@pytest.fixture
def image_table(holdout_directory):
    """The 18 holdout images, with their colour as the group."""
    paths = sorted(holdout_directory.glob("*/*/*.png"))
    rows = [(str(path), path.parts[-3], path.parts[-2]) for path in paths]
    return pd.DataFrame(rows, columns=["path", "domain", "group"])


@pytest.fixture
def generator():
    return SyntheticDomains(feature_count=32, noise=0.5)


@pytest.fixture
def feature_model(generator):
    return sg.fit(make_embedding_table(generator.draw(60, a="ABC")))


def make_group_table(generator, **classes_by_group):
    """`make_group_table(generator, x="AAB")` has a group "x" with two A samples and one B."""
    return pd.concat(
        pd.DataFrame({"embedding": list(generator.draw(1, a=classes).x), "group": group})
        for group, classes in classes_by_group.items()
    )


def test_predict_appends_probability_columns(model, image_table, tmp_path):
    image_table.loc[0, "path"] = str(tmp_path / "missing.png")
    predictions = model.predict(image_table, probabilities=True)
    pd.testing.assert_frame_equal(
        predictions.drop(columns=PROBABILITY_COLUMNS), model.predict(image_table)
    )
    assert predictions.loc[0, PROBABILITY_COLUMNS].isna().all()
    assert predictions.loc[1:, PROBABILITY_COLUMNS].sum(axis=1).to_numpy() == pytest.approx(1)
    for _, row in predictions[1:].iterrows():
        assert row[f"p:{row['closest']}"] == row["confidence"]


def test_by_group_averages_readable_images(model, image_table, tmp_path):
    image_table.loc[0, "path"] = str(tmp_path / "missing.png")
    image_table.loc[17, "group"] = None
    image_table.loc[18] = [str(tmp_path / "lost.png"), "a", "lost"]
    images = model.predict(image_table, probabilities=True)
    groups = model.predict(image_table, probabilities=True, by_group=True)
    assert list(groups["group"]) == ["blue", "green", "red", None, "lost"]
    assert list(groups["images"]) == [5, 6, 5, 1, 0]
    assert list(groups["closest"]) == ["blue", "green", "red", "red", None]
    assert list(groups["error"].notna()) == [False] * 4 + [True]
    columns = ["unknown_score", *PROBABILITY_COLUMNS]
    expected_means = images.groupby(image_table["group"])[columns].mean()
    assert groups[columns][:3].to_numpy() == pytest.approx(
        expected_means.loc[["blue", "green", "red"]].to_numpy()
    )
    assert groups.loc[3, images.columns].equals(images.iloc[17])
    assert "p:red" not in model.predict(image_table, by_group=True)


def test_by_group_requires_groups(model, holdout_directory):
    with pytest.raises(sg.ShiftgraphError, match="needs groups"):
        model.predict(holdout_directory, by_group=True)


def test_by_group_separates_domains_with_groups_per_site(model, image_table):
    assert len(model.predict(image_table, by_group=True)) == 3
    assert len(model.predict(image_table, by_group=True, groups_per_site=True)) == 6


def test_by_group_follows_saved_groups_per_site(generator, tmp_path):
    training_table = make_embedding_table(generator.draw(20, a="AB", b="AB"), group=range(80))
    sg.fit(training_table, groups_per_site=True).save(tmp_path / "model")
    table = make_embedding_table(generator.draw(2, a="A", b="B"), group="77")
    groups = sg.load(tmp_path / "model").predict(table, by_group=True)
    assert list(groups["label"]) == ["A", "B"]


def test_by_group_reports_minority_findings(generator, feature_model):
    table = make_group_table(generator, uniform="AAA", one="ABA", two="AAAABC", novel="AAAAAH")
    groups = feature_model.predict(table, by_group=True)
    assert list(groups["label"]) == ["A"] * 4
    assert list(groups["review"]) == [False, True, True, True]
    assert list(groups["other_labels"][[0, 1, 3]]) == [None, "B", "unknown"]
    assert sorted(groups["other_labels"][2].split("; ")) == ["B", "C"]


def test_by_group_reports_known_class_in_unknown_group(generator, feature_model):
    group = feature_model.predict(make_group_table(generator, x="HHHHHB"), by_group=True).iloc[0]
    assert (group["label"], group["other_labels"], group["review"]) == ("unknown", "B", True)


def test_by_group_gives_precedence_to_class_with_recall_target(generator, feature_model):
    table = make_group_table(generator, patient="BBBA")
    assert list(feature_model.predict(table, by_group=True)["label"]) == ["B"]
    policy_model = feature_model.with_policy(catch={"A": 0.9}, accuracy=0.9)
    group = policy_model.predict(table, by_group=True).iloc[0]
    assert (group["label"], group["other_labels"], group["review"]) == ("A", "B", True)


def test_drift_check_does_not_repeat_inference_on_stored_samples(generator, monkeypatch):
    samples = generator.draw(20, a="AB") + generator.draw(20, a="AB").without_labels()
    model = sg.fit(make_embedding_table(samples))
    table = make_embedding_table(generator.draw(15, a="AB"))
    model.predict(table)

    batch_sizes = []
    predict_details = sg.Method.predict_details

    def record_batch_size(self, features, *arguments, **keywords):
        batch_sizes.append(np.shape(features)[0])
        return predict_details(self, features, *arguments, **keywords)

    monkeypatch.setattr(sg.Method, "predict_details", record_batch_size)
    model.predict(table)
    assert batch_sizes == [30]


def test_predict_keeps_input_columns_and_row_order(model, image_table):
    table = image_table[::-1].assign(
        part=[f"{index:03}" for index in range(18)], latitude=0.123456789
    )
    predictions = model.predict(table)
    assert list(predictions.columns[-3:]) == ["group", "part", "latitude"]
    for column in table.columns:
        assert list(predictions[column]) == list(table[column])


def test_predict_prefixes_clashing_input_columns(model, image_table):
    table = image_table.assign(label="mine", confidence="high", review="later")
    predictions = model.predict(table)
    expected = model.predict(image_table)
    pd.testing.assert_frame_equal(predictions[expected.columns], expected)
    input_columns = predictions[["input_label", "input_confidence", "input_review"]]
    assert input_columns.drop_duplicates().to_numpy().tolist() == [["mine", "high", "later"]]


def test_by_group_keeps_input_columns_of_first_readable_image(model, image_table, tmp_path):
    image_table.loc[0, "path"] = str(tmp_path / "missing.png")
    groups = model.predict(image_table.assign(minute=range(18)), by_group=True)
    assert list(groups["minute"]) == [1, 3, 6]
    assert list(groups["path"]) == list(image_table["path"][[1, 3, 6]])
