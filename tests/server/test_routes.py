"""The routes, served in this process."""

import base64
import json
from pathlib import Path
from urllib.parse import quote_plus

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains
from prometheus_client.parser import text_string_to_metric_families

import shiftgraph as sg
from server.uploads import build_form, encode_png
from shiftgraph.server import serve
from shiftgraph.server.inference_service import InferenceService
from shiftgraph.server.limits import Limits
from shiftgraph.utils import http_server

BASE64_IMAGE = base64.b64encode(encode_png()).decode()


@pytest.mark.parametrize("domain", [None, "b", "auto"])
def test_predict_rows_equal_model_predict(create_client, policy_model_directory, tmp_path, domain):
    red, green, blue = map(encode_png, ("red", "green", "blue"))
    files = build_form(red, b"not an image", green, blue, b"", red[:60])
    for _, (name, content) in files:
        (tmp_path / name).write_bytes(content)
    model = sg.load(policy_model_directory)
    expected_table = model.predict(tmp_path, domain, probabilities=True)
    assert list(expected_table.error.notna()) == [False, True, False, False, True, True]

    client = create_client(policy_model_directory)
    rows = client.post("/predict", params={"domain": domain}, files=files).json()

    for row, (_, expected_row) in zip(rows, expected_table.iterrows(), strict=True):
        expected = {name: None if pd.isna(value) else value for name, value in expected_row.items()}
        probabilities = {name: expected.pop(f"p:{name}") for name in model.classes}
        assert row.pop("probabilities") == (
            None if row["error"] else pytest.approx(probabilities, abs=1e-3)
        )
        expected |= {"path": Path(expected["path"]).name, "model": model.version}
        assert row == pytest.approx(expected, abs=1e-3)
        assert isinstance(row["review"], bool)


def test_predict_heatmaps_equal_model_explain(client, model, holdout_directory):
    paths = [holdout_directory / "a" / colour / "0.png" for colour in ("red", "green")]
    files = build_form(*(path.read_bytes() for path in paths), b"not an image")

    rows = client.post("/predict?domain=a&heatmap=true", files=files).json()

    *heatmaps, unreadable_heatmap = (row.pop("heatmap") for row in rows)
    assert unreadable_heatmap is None
    for heatmap, explanation in zip(heatmaps, model.explain(paths, "a"), strict=True):
        assert np.array(heatmap) == pytest.approx(explanation.heatmap, abs=0.01)
    plain_rows = client.post("/predict?domain=a&heatmap=false", files=files).json()
    assert [(list(row), row["label"]) for row in rows] == [
        (list(row), row["label"]) for row in plain_rows
    ]
    assert client.post("/predict?heatmap=perhaps", files=files).status_code == 400


def test_predict_never_opens_a_path(client, holdout_directory):
    path = str(holdout_directory / "a/red/0.png")
    for request in ({"content": path}, {"files": {"file": (path, b"")}}):
        (row,) = client.post("/predict?heatmap=true", **request).json()
        assert row["error"] and row["label"] is row["heatmap"] is None
    named_row, plain_row = (
        client.post("/predict?heatmap=true", files={"file": (name, encode_png("green"))}).json()[0]
        for name in (path, "absent.png")
    )
    assert named_row == plain_row | {"path": path}
    assert client.post("/predict", json={"path": path}).status_code == 415
    for request in ({"params": {"path": path}}, {"files": {"path": (None, path)}}):
        assert client.post("/predict", **request).status_code == 400


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"image": BASE64_IMAGE}),
        json.dumps([BASE64_IMAGE]),
        BASE64_IMAGE,
        f"data:image/png;base64,{BASE64_IMAGE}",
        f"image={quote_plus(BASE64_IMAGE)}",
    ],
    ids=["object", "array", "bare", "data URL", "form field"],
)
def test_predict_rejects_base64_with_415(client, body):
    response = client.post("/predict", content=body)
    assert response.status_code == 415
    assert "Send the image file's bytes" in response.json()["detail"]


def test_predict_accepts_image_under_any_content_type(client):
    headers = {"content-type": "application/json"}
    assert client.post("/predict", content=encode_png(), headers=headers).json()[0]["error"] is None


def test_predict_lists_domains_for_unknown_domain(client):
    response = client.post("/predict?domain=A", content=encode_png())
    assert (response.status_code, response.json()["domains"]) == (404, ["a", "b"])
    assert "The closest is 'a'. The model knows a, b." in response.json()["detail"]


def test_predict_never_ignores_a_domain(client):
    def post_form(url, **fields):
        return client.post(url, data=fields, files=build_form(encode_png()))

    for domain in "ab":
        assert [row["domain"] for row in post_form("/predict", domain=domain).json()] == [domain]
    assert post_form("/predict?site=b").status_code == 400
    assert post_form("/predict?domain=a&domain=b").status_code == 400
    assert post_form("/predict?domain=a", domain="b").status_code == 400


def test_predict_rejects_malformed_body_with_400(client):
    part = b'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n' + encode_png()
    form_type = "multipart/form-data; boundary=x"

    def post_body(content_type, body):
        return client.post("/predict", content=body, headers={"content-type": content_type})

    assert post_body("image/png", b"").status_code == 400
    assert post_body("multipart/form-data", part).status_code == 400
    for body in (part, encode_png(), b"--x--\r\n"):
        assert post_body(form_type, body).status_code == 400
    (row,) = post_body(form_type, part + b"\r\n--x--").json()
    assert (row["path"], row["error"]) == ("f", None)


def test_predict_enforces_limits(create_client, model_directory):
    limits = Limits(max_body_bytes=20_000, max_files=4, max_pixels=1000, max_pending_images=3)
    client = create_client(model_directory, limits=limits)
    small, large = encode_png(), encode_png(size=(40, 40))
    assert client.post("/predict", content=bytes(20_001)).status_code == 413
    assert client.post("/predict", files=build_form(*[small] * 5)).status_code == 413
    assert client.post("/predict", content=large).status_code == 413
    overloaded = client.post("/predict", files=build_form(*[small] * 4))
    assert (overloaded.status_code, overloaded.headers["retry-after"]) == (503, "1")
    large_row, small_row, _ = client.post("/predict", files=build_form(large, small, small)).json()
    assert "1,000 pixels" in large_row["error"] and small_row["error"] is None


def test_token_guards_every_route_but_health(create_client, model_directory):
    client = create_client(model_directory, token="sésame", is_loopback=False)
    routes = [("POST", "/predict"), ("GET", "/model"), ("GET", "/drift"), ("GET", "/metrics")]
    for method, path in routes:
        for token, expected_status in (None, 401), ("sesame", 401), ("é", 401), ("sésame", 200):
            headers = {"authorization": f"Bearer {token}".encode()} if token else {}
            response = client.request(method, path, headers=headers, content=encode_png())
            assert response.status_code == expected_status
    assert client.get("/health", headers={"host": "line-3.example"}).status_code == 200


def test_serve_requires_token_beyond_loopback(model_directory, monkeypatch):
    monkeypatch.setattr(http_server, "is_loopback", lambda _: False)
    monkeypatch.setenv("SHIFTGRAPH_TOKEN", " ")
    with pytest.raises(sg.ShiftgraphError, match="needs a token"):
        serve(model_directory, port=0)


def test_service_rejects_model_without_encoder(tmp_path):
    features, labels, _ = SyntheticDomains().draw(a="AB")
    sg.fit(pd.DataFrame({"embedding": list(features), "label": labels})).save(tmp_path)
    with pytest.raises(sg.ShiftgraphError, match="cannot read images"):
        InferenceService(tmp_path)


def test_drift_and_metrics_are_reported_by_domain(create_client, policy_model_directory):
    client = create_client(policy_model_directory)
    assert client.get("/drift").json()["sites"] == []
    for domain, brightness in ("a", 1), ("b", 0.4):
        colours = ["red", "green"] * 25
        images = (encode_png(c, seed, brightness=brightness) for seed, c in enumerate(colours))
        client.post("/predict", params={"domain": domain}, files=build_form(*images))
    client.post("/predict", files=build_form(encode_png(), b"not an image"))
    client.post("/predict?domain=z", content=encode_png())

    report = client.get("/drift").json()
    assert report["alarm"]
    assert [(site["domain"], site["images"], site["status"]) for site in report["sites"]] == [
        ("a", 50, "steady"),
        ("b", 50, "pictures"),
        (None, 1, "unsure"),
    ]
    metrics = {
        (sample.name.removeprefix("shiftgraph_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert (metrics["requests_total", "200"], metrics["requests_total", "404"]) == (3, 1)
    assert (metrics["drift_alarm", "a"], metrics["drift_alarm", "b"]) == (0, 1)
    assert sum(value for key, value in metrics.items() if key[0] == "answers_total") == 101
    assert (metrics["unreadable_images_total",], metrics["waiting_images",]) == (1, 0)
    assert metrics["batch_images_count",] < metrics["batch_images_sum",] == 102
