from workbench.client import open_client

import shiftgraph as sg


def test_workbench_saves_a_patch_detector_and_shows_its_heatmap(good_parts, dinov2, tmp_path):
    with open_client(good_parts, tmp_path, encoder=dinov2) as client:
        client.wait_until_idle()
        heatmap = client.get("heatmap/0")["heatmap"]
    assert heatmap is not None
    assert sg.load(tmp_path / "model").normal_class == "good"


def test_report_shows_anomaly_heatmaps(good_model, spotted_parts, new_good_parts, tmp_path):
    data = [spotted_parts[:2].assign(label="spot"), new_good_parts[:2].assign(label="good")]
    sg.write_report(good_model, data, tmp_path / "report.html")
    assert "what is unusual" in (tmp_path / "report.html").read_text("utf-8")
