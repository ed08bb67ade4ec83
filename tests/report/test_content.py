"""The report's text."""

import html
import json
import re
import subprocess
import sys
from datetime import date
from unittest.mock import patch

import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_fast_method

import shiftgraph as sg


@pytest.fixture
def render_text(tmp_path):
    """A function that returns the text of a report, or of one section."""

    def render(model, data, section=None, **options):
        sg.write_report(model, data, tmp_path / "report.html", name="the model", **options)
        page = (tmp_path / "report.html").read_text("utf-8").split("<main>")[1]
        if section:
            page = page.split(f'<section id="{section}">')[1].split("</section>")[0]
        text = re.sub(r"<[^>]*>", " ", re.sub(r"</?code>", "", page))
        return " ".join(html.unescape(text).split())

    return render


def test_header_names_model_data_and_date(render_text, model, holdout_directory):
    start_date = date.today()
    text = render_text(model, holdout_directory)
    assert "the model : 3 classes at 2 sites, fitted on 40 labelled images" in text
    assert f"{holdout_directory} : 18 images, with 18 test images" in text
    assert f"{start_date}" in text or f"{date.today()}" in text
    assert "of 15 images that it had not learned from" in text


def test_report_predicts_once(render_text, feature_model, draw_table):
    with patch.object(feature_model, "predict_samples", wraps=feature_model.predict_samples) as spy:
        render_text(feature_model, draw_table(15, a="ABC", b="ABC"))
    assert spy.call_count == 1


def test_cell_shows_only_its_own_results(render_text, feature_model, draw_table):
    text = render_text(feature_model, [draw_table(10, a="A"), draw_table(1, b="C")], "grid")
    assert re.search(r"A a \d+% \d+ of 10 b ≈\d+% 20 labels", text)
    assert re.search(r"C a ≈\d+% 20 labels b [01] of 1 too few to judge", text)
    assert "85% or more" in text


def test_labelled_images_predicted_unknown_are_errors(render_text, feature_model, draw_table):
    data = [draw_table(10, a="A"), draw_table(6, a="H").assign(label="B")]
    assert (feature_model.predict(data[1])["label"] == "unknown").all()
    text = render_text(feature_model, data, "errors")
    assert "B predicted as unknown 6 images" in text
    assert "no errors" not in text


def test_training_images_are_not_scored(render_text, draw_table):
    data = draw_table(10, a="AB")
    text = render_text(sg.fit(data, method="nearest-mean"), data)
    assert "Not scored: 20 labelled in training" in text
    assert "no errors" not in text


def test_wrong_label_is_shown_as_a_label_issue_only(render_text, feature_model, draw_table):
    data = draw_table(30, a="ABC")
    data.loc[0, "label"] = "C"
    text = render_text(feature_model, data)
    assert "labelled C looks like A row 1" in text
    assert "C predicted as A" not in text


@pytest.mark.parametrize("image_count", [8, 150])
def test_drift_withdraws_the_estimates(render_text, feature_model, draw_table, image_count):
    ordinary = draw_table(image_count // 2, labelled=False, a="AB")
    assert "expect an accuracy of about" in render_text(feature_model, ordinary)
    dark = ordinary.assign(embedding=0.3 * ordinary["embedding"] - 2)
    text = render_text(feature_model, dark)
    assert "The images have drifted at a. Do not rely on the model there." in text
    assert "expect an accuracy of about" not in text
    assert re.search(r"A a \? drifted b ≈", text)


def test_policy_section_has_guarantee_and_review_count(render_text):
    domains = SyntheticDomains(noise=2.8)
    model = sg.fit(make_embedding_table(domains.draw(100, a="ABC"))).with_policy(accuracy=0.95)
    data = make_embedding_table(domains.draw(40, a="ABC"))
    review_count = model.predict(data)["review"].sum()
    text = render_text(model, data)
    assert review_count == model.evaluate(data)["review"]["images"] > 0
    assert f"Its policy sent {review_count} images to review" in text
    assert all(sentence.replace("`", "") in text for sentence in model.policy.sentences())


def test_images_of_a_site_file_are_not_scored(render_text, draw_table, tmp_path):
    data = draw_table(20, a="AB")
    sg.share(data, tmp_path / "a.site")
    text = render_text(sg.fit(tmp_path / "a.site"), data)
    assert "Not scored: 40 in one of the model's .site files" in text


def test_declared_absent_class_is_not_an_untested_cell(render_text, draw_table):
    model = sg.fit(draw_table(20, a="ABC", b="AB"), domain_classes={"b": ["A", "B"]})
    text = render_text(model, draw_table(12, a="ABC", b="AB"))
    assert re.search(r"C a \d+% \d+ of 12 b . not expected", text)
    assert "not known yet (0)" in text
    assert "without labels" not in text and "Not tested" not in text


def test_extrapolation_is_shown_apart_from_the_cells(render_text, draw_table):
    model = sg.fit(draw_table(20, a="ABCD", b="ABCD", c="ABC"))
    assert model.rehearsal["missing"]
    text = render_text(model, draw_table(5, labelled=False, a="AB"), "grid")
    assert re.search(r"D a ≈\d+% 20 labels b ≈\d+% 20 labels c \? no labels", text)
    assert re.search(r"\? in cells without labels Extrapolation, not a measurement", text)


def test_one_class_model_shows_anomaly_metrics(render_text, draw_table):
    text = render_text(sg.fit(draw_table(60, a="A")), draw_table(15, a="AB"))
    assert "AUROC of unknown_score" in text and "Calibration" not in text
    assert re.search(r"unknown a \d+% \d+ of 15", text)


@pytest.mark.parametrize("method_name", ["association-graph", "degaa", "logistic"])
def test_report_supports_any_method_without_thumbnails_or_files(method_name, image_table, tmp_path):
    model = sg.fit(image_table, method=make_fast_method(method_name))
    sg.write_report(model, image_table, tmp_path / "no_thumbnails.html", thumbnails=False)
    missing_files = image_table.assign(path=image_table["path"] + ".absent", label=None)
    sg.write_report(model, missing_files, tmp_path / "no_files.html")
    for path in tmp_path.glob("*.html"):
        page = path.read_text("utf-8")
        assert "data:image" not in page
        assert ("Edges between sites" in page) == (method_name == "association-graph")


def test_images_option_rejects_a_bool(feature_model, draw_table, tmp_path):
    with pytest.raises(sg.ShiftgraphError, match="`thumbnails=False`"):
        sg.write_report(feature_model, draw_table(2, a="A"), tmp_path / "report.html", images=False)


def test_report_package_does_not_import_torch():
    code = "import sys, shiftgraph.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_table_of_labels_names_a_cluster_beside_its_embeddings(image_table, tmp_path):
    model = sg.fit(image_table)
    is_unknown = model.predict(image_table)["label"].eq("unknown") & image_table["label"].isna()
    cluster = image_table[is_unknown][:8]
    cluster[["path", "domain"]].assign(label="new").to_csv(tmp_path / "names.csv", index=False)
    assert "new" in model.adapt([cluster, tmp_path / "names.csv"]).classes


def test_empty_frames_get_their_own_row(render_text, model, holdout_directory, tmp_path):
    paths = [str(path) for path in sorted(holdout_directory.glob("a/*/*.png"))]
    box = {"category": "1", "conf": 0.9, "bbox": [0, 0, 1, 1]}
    entries = [{"file": path, "detections": [] if "blue" in path else [box]} for path in paths]
    detector_file = tmp_path / "detections.json"
    content = {"info": {}, "detection_categories": {"1": "animal"}, "images": entries}
    detector_file.write_text(json.dumps(content))
    table = pd.DataFrame({"path": paths, "label": ["empty"] * 3 + ["green"] * 3 + ["red"] * 3})
    text = render_text(model, [table, detector_file], domain="a")
    assert "empty a 3 of 3 too few to judge" in text
    assert "empty predicted as" not in text
