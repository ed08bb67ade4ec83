import shutil
from itertools import compress
from pathlib import Path

import numpy as np
import pytest
from helpers import write_image_tree
from workbench.client import open_client, wait_until

import shiftgraph as sg
from server.uploads import build_form, encode_png
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import Vocabulary
from shiftgraph.server.image_capture import ImageCapture
from shiftgraph.server.request_parsing import UploadedFile


def test_unknown_and_review_images_are_saved_once(create_client, policy_model_directory, tmp_path):
    client = create_client(policy_model_directory, capture=ImageCapture(tmp_path, 1))
    ordinary = [encode_png("red", seed) for seed in range(5)]
    unusual = [encode_png(brightness=0.3), encode_png("yellow", brightness=9)]
    contents = [*ordinary, *unusual, *unusual, b"not an image"]

    rows = client.post("/predict?domain=b", files=build_form(*contents)).json()

    is_flagged = [row["label"] == "unknown" or row["review"] for row in rows]
    assert any(is_flagged[5:]) and not all(is_flagged[:5])
    saved = [path.read_bytes() for path in tmp_path.glob("b/unlabelled/*.png")]
    assert sorted(saved) == sorted(set(compress(contents, is_flagged)))
    table = load_training_samples(tmp_path)
    assert (len(table), set(table.domain), set(table.label)) == (len(saved), {"b"}, {None})


def test_full_directory_gains_and_loses_no_file(tmp_path, caplog):
    for first_seed in (0, 5):  # The second pass is a restart.
        capture = ImageCapture(tmp_path, 2.5 * len(encode_png()) / 10**6)
        for seed in range(first_seed, first_seed + 5):
            capture.save_file("a", UploadedFile(None, encode_png(seed=seed)))
    saved = {path.read_bytes() for path in tmp_path.rglob("*.png")}
    assert saved == {encode_png(seed=0), encode_png(seed=1)}
    assert caplog.text.count("`keep_megabytes=`") == 2


@pytest.mark.parametrize(
    "domain", ["../up", "..", "/etc", "a\\b:c", ".a", "images", "DCIM", "nul", "é" * 300]
)
def test_capture_stays_inside_the_directory_and_reads_back_for_any_domain(tmp_path, domain):
    ImageCapture(tmp_path / "kept", 1).save_file(domain, UploadedFile("../../x.sh", encode_png()))
    (path,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert path.relative_to(tmp_path).match("kept/*/unlabelled/*.png")
    vocabulary = Vocabulary(domains=frozenset([domain]))
    (loaded_domain,) = load_training_samples(tmp_path / "kept", known=vocabulary).domain
    assert loaded_domain[:50] == domain[:50]


@pytest.mark.parametrize(
    ("domain", "label_with_model"),
    [(None, False), (None, True), ("line 1/A", False), ("test", False)],
)
def test_serve_label_adapt_loop_keeps_the_only_domain(
    create_client, run_cli, tiny_encoder, domain, label_with_model
):
    write_image_tree(Path(), {"parts": ["red"]}, np.random.default_rng(0), 40)
    model = sg.fit("parts", encoder=tiny_encoder, domain=domain)
    model.save("gate")
    client = create_client("gate", capture=ImageCapture("kept", 1))
    client.post("/predict", files=build_form(*(encode_png("green", seed) for seed in range(8))))

    options = {"model": "gate"} if label_with_model else {"encoder": tiny_encoder}
    with open_client("kept", "named", **options) as workbench:
        workbench.wait_until_idle()
        kept_images = workbench.find_images()
        workbench.assign_label(kept_images, "green").raise_for_status()
    exit_code, _, stderr = run_cli("adapt", "gate", "named/labels.csv", "-o", "gate")
    shutil.rmtree("kept")

    assert exit_code == 0, stderr
    (only_domain,) = model.domains
    label_counts = {"green": len(kept_images), "red": 40}
    assert sg.load("gate").training_state.counts == {only_domain: label_counts}
    wait_until(lambda: client.get("/model").json()["classes"] == ["green", "red"])
    (row,) = client.post("/predict", content=encode_png("green")).json()
    assert (row["domain"], row["label"]) == (only_domain, "green")
