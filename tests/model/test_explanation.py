import shutil

import pytest

import shiftgraph as sg


def test_explain_agrees_with_predict_in_input_order(model, holdout_directory):
    explanations = model.explain(holdout_directory)
    predictions = model.predict(holdout_directory)
    for column in ("path", "domain", "label", "closest", "confidence", "unknown_score"):
        assert [getattr(item, column) for item in explanations] == list(predictions[column])


def test_neighbours_are_sorted_and_found_by_content(model, train_directory, tmp_path):
    examples = shutil.copytree(train_directory, tmp_path / "moved")
    (explanation,) = model.explain(train_directory / "a/red/3.png", "a", examples=examples)
    neighbours = explanation.neighbours
    assert list(neighbours.columns) == ["label", "domain", "similarity", "path"]
    assert neighbours["similarity"].is_monotonic_decreasing
    assert list(neighbours.iloc[0]) == ["red", "a", pytest.approx(1), str(examples / "a/red/3.png")]


def test_neighbours_have_no_path_without_examples(model, holdout_directory):
    (explanation,) = model.explain(holdout_directory / "b/green/0.png", "b")
    assert explanation.neighbours["path"].isna().all()
    assert explanation.neighbours["label"][0] == "green"


def test_unreadable_image_has_error_and_no_heatmap(model, holdout_directory, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not an image")
    broken, intact = model.explain([tmp_path / "broken.png", holdout_directory / "a/red/0.png"])
    assert (broken.heatmap, broken.label, len(broken.neighbours)) == (None, None, 0)
    assert broken.error
    assert intact.heatmap.ndim == 2


def test_embeddings_have_neighbours_and_no_heatmap(table):
    (explanation,) = sg.fit(table).explain(table[["embedding", "domain"]][:1])
    assert explanation.heatmap is None
    assert explanation.neighbours["label"][0] == table["label"][0]


def test_class_heatmap_peak_is_twice_the_confidence(model, holdout_directory):
    explanations = model.explain(holdout_directory / "a/red", "a")
    explanation = next(item for item in explanations if item.label == "red")
    assert explanation.heatmap_kind == "class"
    assert explanation.heatmap.max() == pytest.approx(2 * explanation.confidence)
