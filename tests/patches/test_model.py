import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import shiftgraph as sg
from shiftgraph.benchmark import format_result, run_benchmark
from shiftgraph.encoding.cache import EmbeddingCache, list_cached_digests
from shiftgraph.encoding.onnx_runtime import create_session
from shiftgraph.imaging.loading import compute_digest
from shiftgraph.model.embedding import embed_samples
from shiftgraph.model.patch_training import NEEDS_IMAGES_WARNING
from shiftgraph.server.inference_service import InferenceService
from shiftgraph.server.routes import create_app

from .parts import DEFECT_CENTRE, HEIGHT, WIDTH, draw_part, write_parts


def assert_same_detector(actual, expected):
    expected_arrays = expected.patch_detector.to_arrays()
    for key, array in actual.patch_detector.to_arrays().items():
        np.testing.assert_array_equal(array, expected_arrays[key], key)


def test_good_images_alone_reveal_small_defects(good_model, new_good_parts, spotted_parts):
    good, spotted = good_model.predict(new_good_parts), good_model.predict(spotted_parts)
    assert good_model.normal_class == "good"
    assert (spotted["label"] == "unknown").all()
    assert (good["label"] == "good").sum() >= 5
    assert spotted["unknown_score"].min() > good["unknown_score"].max()


def test_prediction_does_not_depend_on_the_batch_or_the_source(good_model, new_good_parts):
    expected = good_model.predict(new_good_parts)["unknown_score"][2]
    alone = good_model.predict([Image.open(new_good_parts["path"][2])])
    assert alone["unknown_score"][0] == pytest.approx(expected)


def test_heatmap_peaks_on_the_defect_and_shares_one_scale(
    good_model, spotted_parts, new_good_parts
):
    (explanation,) = good_model.explain(spotted_parts[:1])
    heatmap = explanation.heatmap
    y, x = (np.array(np.unravel_index(heatmap.argmax(), heatmap.shape)) + 0.5) / heatmap.shape
    assert np.hypot(x * WIDTH - DEFECT_CENTRE[0], y * HEIGHT - DEFECT_CENTRE[1]) < 15
    assert (explanation.heatmap_kind, heatmap.max() > 1) == ("anomaly", True)
    for item in good_model.explain(new_good_parts):
        assert (item.heatmap.max() > 1) == (item.label != "good")


def test_labelled_defect_names_its_own_kind_and_hides_no_other(spot_model, spotted_parts):
    predictions = spot_model.predict(spotted_parts[1:], probabilities=True)
    assert (predictions["label"] == "spot").all()
    np.testing.assert_allclose(predictions["p:good"] + predictions["p:spot"], 1)
    crosses = [draw_part(np.random.default_rng(seed), "cross") for seed in range(3)]
    assert "good" not in set(spot_model.predict(crosses)["label"])


def test_adapt_equals_a_fit_on_all_images(spot_model, good_parts, spot_labels, dinov2):
    table = pd.concat([spot_labels, good_parts[::-1]], ignore_index=True)
    assert_same_detector(spot_model, sg.fit(table, encoder=dinov2))


def test_forget_equals_a_fit_without_and_leaves_no_patches(
    good_model, good_parts, dinov2, tmp_path
):
    is_forgotten = good_parts["group"] == "lot3"
    good_model.save(tmp_path)
    remaining = sg.load(tmp_path).forget(group="lot3")
    remaining.save(tmp_path)

    assert_same_detector(remaining, sg.fit(good_parts[~is_forgotten], encoder=dinov2))
    before, after = good_model.patch_detector.coresets, remaining.patch_detector.coresets
    saved = b"".join(file.read_bytes() for file in tmp_path.glob("patches-*"))
    is_saved = {key: coreset.tokens[1].tobytes() in saved for key, coreset in before.items()}
    assert is_saved == {key: key in after for key in before}
    assert len(after) == 18
    digests = set(map(compute_digest, good_parts["path"][is_forgotten]))
    assert not digests & set(list_cached_digests())


def test_saved_and_renamed_model_predicts_the_same(spot_model, new_good_parts, tmp_path):
    spot_model.rename(classes={"good": "zero"}, domains={"line": "a"}).save(tmp_path)
    model = sg.load(tmp_path)
    assert model.normal_class == "zero"
    np.testing.assert_allclose(
        model.predict(new_good_parts)["unknown_score"],
        spot_model.predict(new_good_parts)["unknown_score"],
        atol=1e-4,
    )


def test_site_with_few_good_images_is_left_to_the_method(good_model, new_good_parts):
    model = good_model.adapt(new_good_parts[:3].assign(label="good"), "new_line")
    pd.testing.assert_frame_equal(
        model.predict(new_good_parts[3:], "new_line"),
        model.with_patch_detector(None).predict(new_good_parts[3:], "new_line"),
    )


def test_policy_moves_the_patch_threshold_and_marks_defects(good_model, spotted_parts):
    model = good_model.with_policy(false_unknowns=0.3)
    thresholds = (
        fitted_model.patch_inspector.anomaly_rule.thresholds for fitted_model in (model, good_model)
    )
    assert np.less(*thresholds).all()
    assert model.predict(spotted_parts)["review"].all()


def test_embeddings_get_one_warning_and_no_patches(good_parts, dinov2, caplog):
    embeddings = sg.embed(good_parts, encoder=dinov2)
    assert sg.fit(embeddings, encoder=dinov2).normal_class is None
    assert caplog.text.count(NEEDS_IMAGES_WARNING) == 1
    model = sg.fit(good_parts[:10], encoder=dinov2)
    for _ in range(2):
        predictions = model.predict(embeddings)
    assert caplog.text.count(NEEDS_IMAGES_WARNING) == 2
    pd.testing.assert_frame_equal(predictions, model.with_patch_detector(None).predict(embeddings))


def test_normal_class_can_be_named_or_disabled(good_parts, dinov2):
    balanced = good_parts.assign(label=["a", "b"] * 10)
    assert sg.fit(balanced, encoder=dinov2).normal_class is None
    assert sg.fit(balanced, encoder=dinov2, normal_class="b").normal_class == "b"
    assert sg.fit(good_parts, encoder=dinov2, normal_class=None).normal_class is None
    with pytest.raises(sg.ShiftgraphError, match="goood"):
        sg.fit(good_parts, encoder=dinov2, normal_class="goood")


def test_majority_class_is_not_normal_if_patches_miss_the_others(dinov2, tmp_path):
    table = write_parts(tmp_path, 60, np.random.default_rng(3))
    assert sg.fit(table.assign(label=["a"] * 49 + ["b"] * 11), encoder=dinov2).normal_class is None


def test_image_that_vanishes_after_encoding_is_not_passed(good_model, new_good_parts, tmp_path):
    path = shutil.copy(new_good_parts["path"][0], tmp_path)
    table = good_model.load_table([path], None, None, "predict")
    samples = embed_samples(table, good_model.encoder, good_model.encoder_id)
    Path(path).unlink()
    predictions = good_model.predict_samples(samples)
    assert (predictions.label[0], "no such file" in predictions.error[0]) == (None, True)


def test_bounded_cache_evicts_the_oldest_entries(empty_cache_directory):
    cache = EmbeddingCache("0" * 32, max_bytes=3 * 40)
    for digest in "abcde":
        cache.put({digest: np.zeros(10)})
    assert set(cache.get("abcde")) == set("cde")


@pytest.mark.parametrize("model_name", ["good_model", "spot_model"])
def test_onnx_file_agrees_with_predict(
    model_name, new_good_parts, spotted_parts, tmp_path, request
):
    model = request.getfixturevalue(model_name)
    sg.export_onnx(model, tmp_path / "model.onnx")
    session = create_session((tmp_path / "model.onnx").read_bytes())
    size = int(session.get_modelmeta().custom_metadata_map["image_size"])
    paths = [*new_good_parts["path"][:3], *spotted_parts["path"][1:4]]
    pixels = np.stack([Image.open(path).resize((size, size)) for path in paths])
    inputs = {"pixels": pixels, "domain": np.full(len(paths), -1)}
    is_unknown, closest = session.run(["unknown", "closest"], inputs)
    labels = np.where(is_unknown, "unknown", np.array(model.classes)[closest])
    assert list(labels) == list(model.predict(paths)["label"])


def test_explain_command_writes_overlays_and_an_index(good_model, good_parts, run_cli, tmp_path):
    good_model.save(tmp_path / "model")
    (tmp_path / "new").mkdir()
    draw_part(np.random.default_rng(5), "spot").save(tmp_path / "new/<b>#1.png")
    draw_part(np.random.default_rng(6)).save(tmp_path / "new/other.png")
    examples = Path(good_parts["path"][0]).parent

    assert run_cli("explain", "model", "new", "-o", "why", "--examples", examples)[0] == 0
    overlays = sorted((tmp_path / "why").glob("*.jpg"))
    assert [Image.open(file).size for file in overlays] == [(WIDTH, HEIGHT)] * 2
    page = (tmp_path / "why/index.html").read_text()
    assert "<b>#1" not in page
    assert page.count("data:image/jpeg") == 8

    assert run_cli("explain", "model", "new/other.png", "-o", "why")[0] == 0
    assert len(list((tmp_path / "why").glob("*.jpg"))) == 1
    assert "holds other files" in run_cli("explain", "model", "new", "-o", "new")[0]


def test_benchmark_reads_the_mvtec_layout(dinov2, tmp_path):
    rng, category = np.random.default_rng(0), tmp_path / "plate"
    write_parts(category / "train/good", 20, rng)
    write_parts(category / "test/good", 3, rng)
    write_parts(category / "test/spot", 3, rng, "spot")
    mask = Image.new("L", (WIDTH, HEIGHT))
    mask.putpixel(DEFECT_CENTRE, 255)
    (category / "ground_truth/spot").mkdir(parents=True)
    mask.save(category / "ground_truth/spot/0_mask.png")

    result = run_benchmark("defects", tmp_path, encoder=dinov2, seeds=1)
    (row,) = json.loads(json.dumps(result))["results"]
    for metric in ("good only: AUROC", "pointing accuracy", "1 labelled: recall"):
        assert row["figures"][metric]["mean"] == 1
    assert "plate" in format_result(result)


def test_server_agrees_with_predict_and_explain(good_model, spotted_parts, tmp_path):
    good_model.save(tmp_path)
    content = Path(spotted_parts["path"][0]).read_bytes()
    with InferenceService(tmp_path) as service:
        client = TestClient(create_app(service, None, True), base_url="http://localhost")
        (row,) = client.post("/predict?heatmap=true", content=content).json()
    (expected,) = good_model.explain(spotted_parts[:1])
    assert row["label"] == expected.label == "unknown"
    np.testing.assert_allclose(row["heatmap"], expected.heatmap, atol=0.01)
