"""Clients depend on these names, so a rename in the code must not change them."""

from prometheus_client.parser import text_string_to_metric_families

from server.uploads import build_form, encode_png

PREDICTION_KEYS = ["path", "domain", "label", "closest", "confidence", "unknown_score", "cluster"]


def test_predict_keys(create_client, model_directory, policy_model_directory):
    files = build_form(encode_png(), b"not an image")
    for directory, policy_keys in (model_directory, []), (policy_model_directory, ["review"]):
        rows = create_client(directory).post("/predict", files=files).json()
        expected_keys = [*PREDICTION_KEYS, "error", *policy_keys, "probabilities", "model"]
        assert [list(row) for row in rows] == [expected_keys, expected_keys]


def test_health_keys(client):
    assert list(client.get("/health").json()) == ["status", "model"]


def test_model_keys(client):
    model_info = client.get("/model").json()
    assert list(model_info) == [
        "model",
        "classes",
        "domains",
        "encoder",
        "image_size",
        "policy",
        "replacement_refused",
        "limits",
    ]
    assert model_info["limits"] == {
        "body_bytes": 64 * 2**20,
        "files": 128,
        "pixels": 120_000_000,
        "decoded_bytes": 512 * 2**20,
        "waiting_images": 512,
        "held_bytes": 512 * 2**20,
        "decoding_bytes": 2**30,
        "silent_seconds": 20,
        "upload_seconds": 300,
    }


def test_drift_keys(client):
    client.post("/predict", content=encode_png())
    report = client.get("/drift").json()
    assert list(report) == ["model", "alarm", "sites"]
    assert list(report["sites"][0]) == ["domain", "images", "status", "alarm", "message"]


def test_error_keys(client):
    assert list(client.post("/predict").json()) == ["detail"]
    assert list(client.post("/predict?domain=z").json()) == ["detail", "domains"]


def test_openapi_operation_ids(client):
    paths = client.get("/openapi.json").json()["paths"]
    operation_ids = {
        path: operation["operationId"]
        for path, operations in paths.items()
        for operation in operations.values()
    }
    assert operation_ids == {
        f"/{name}": name for name in ("health", "predict", "model", "drift", "metrics")
    }


def test_metric_and_label_names(client):
    client.post("/predict", content=encode_png())
    label_names = {
        family.name.removeprefix("shiftgraph_"): sorted(family.samples[-1].labels)
        for family in text_string_to_metric_families(client.get("/metrics").text)
        if family.name.startswith("shiftgraph_") and not family.name.endswith("_created")
    }
    assert label_names == {
        "requests": ["status"],
        "request_seconds": [],
        "batch_images": [],
        "waiting_images": [],
        "kept_bytes": [],
        "answers": ["domain", "label"],
        "reviews": ["domain"],
        "unreadable_images": [],
        "model_info": ["version"],
        "replacement_refused": [],
        "drift_alarm": ["domain"],
        "drift_status": ["domain", "status"],
    }
