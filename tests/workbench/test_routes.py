"""The HTTP interface: its response keys, its image previews and its access control."""

import io

from PIL import Image

from workbench.client import ACCESS_TOKEN, build_feature_table, open_client

EXPECTED_KEYS = {
    "status": "revision task_revision event_id output_directory predict_command image_count "
    "processed_count labelled_count unknown_count review_count classes renames sites "
    "available_tasks undo redo model_state is_busy accuracy coverage trend errors warnings",
    "class": "name image_count index",
    "rename": "event_id old_name new_name",
    "image": "id name site group label event_id is_blind_tested prediction confidence "
    "cv_prediction",
    "search": "ids is_pending",
    "next": "task is_pending",
    "task": "kind is_batch event_id images suggestions missing_classes error_probabilities",
    "mutation": "description images status",
    "report": "evaluation label_counts base_model_cells levels is_stale",
    "label_count": "site label image_count",
    "levels": "good fair poor untested",
    "evaluation": "accuracy cells classes blind_test_count excluded_count coverage learning_curve",
    "cell": "site label score",
    "score": "estimate lower_bound upper_bound correct_count image_count level",
    "curve": "half_label_count full_label_count half_accuracy full_accuracy half_width trend",
}


def test_responses_have_the_keys_that_the_page_reads(image_directory, output_directory):
    with open_client(build_feature_table(image_directory), output_directory) as client:
        mutation = client.rename_class("red", "crimson").json()
        status, report = client.wait_until_idle(), client.get("evaluation")
        next_response = client.post("next", kind="label_issue", skipped_ids=[]).json()
        objects = {
            "status": status,
            "class": status["classes"][0],
            "rename": status["renames"][0],
            "image": client.get("similar/0")[0],
            "search": client.get("find"),
            "next": next_response,
            "task": next_response["task"],
            "mutation": mutation,
            "report": report,
            "label_count": report["label_counts"][0],
            "levels": report["levels"],
            "evaluation": report["evaluation"],
            "cell": report["evaluation"]["cells"][0],
            "score": status["accuracy"],
            "curve": report["evaluation"]["learning_curve"],
        }
        assert client.get("heatmap/0") == {"heatmap": None}  # Custom features have no encoder.
    actual_keys = {name: set(value) for name, value in objects.items()}
    assert actual_keys == {name: set(keys.split()) for name, keys in EXPECTED_KEYS.items()}


def test_preview_of_missing_or_damaged_file_names_the_cause(
    image_directory, output_directory, tiny_encoder, disable_training
):
    (image_directory / "a/unlabelled/broken.png").write_text("a secret, and no image")
    Image.new("RGB", (800, 200)).save(image_directory / "a/unlabelled/wide.tif")
    with open_client(image_directory, output_directory, encoder=tiny_encoder) as client:
        assert "Could not read 1 image" in client.wait_until_idle()["warnings"][0]
        (image_directory / "a/unlabelled/red-0.png").unlink()
        wide, broken, missing = (
            client.http.get(f"image/{client.get('find', **filters)['ids'][0]}")
            for filters in ({"text": "WIDE"}, {"state": "unreadable"}, {"text": "red-0"})
        )
    assert Image.open(io.BytesIO(wide.content)).size == (384, 96)
    assert "Not an image" in broken.text and "secret" not in broken.text
    assert "no such file" in missing.text


def test_requests_without_token_or_from_other_origin_are_rejected(client):
    assert "default-src 'self'" in client.http.get("").headers["content-security-policy"]
    for path in (
        "/",
        "/api/status",
        "/download/results.csv",
        f"/{ACCESS_TOKEN[:-1]}/image/0",
        "/é/",
    ):
        assert client.http.get(f"http://127.0.0.1:8000{path}").status_code == 403
    for headers in ({"Host": "example.test"}, {"Origin": "http://example.test"}):
        assert client.http.post("api/undo", headers=headers).status_code == 403


def test_only_listed_images_and_static_files_are_served(client):
    for path in ("image/36", "image/-1", "image/red-0.png", "..%2Froutes.py", "labels.csv"):
        assert client.http.get(path).status_code in (404, 422)
    assert client.assign_label([{"id": -1, "label": None}], "red").status_code == 404
