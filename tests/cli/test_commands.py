"""The commands, run in this process."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, write_image_tree

import shiftgraph as sg


@pytest.fixture
def encoder_options(tiny_encoder_directory):
    return "--encoder", tiny_encoder_directory, "--image-size", 32


def test_commands_run_from_directories_to_predictions(
    run_cli, train_directory, holdout_directory, encoder_options
):
    assert "b: blue" in run_cli("inspect", train_directory)[1]
    assert run_cli("embed", train_directory, "-o", "e.parquet", *encoder_options)[0] == 0
    exit_code, stdout, stderr = run_cli(
        "fit", "e.parquet", "-o", "model", "--set", "unknown_threshold=1", *encoder_options
    )
    assert (exit_code, stderr.count("\n")) == (0, 1)
    assert "3 classes at 2 sites, with 1 missing cell" in stdout

    _, stdout, _ = run_cli("predict", "model", holdout_directory / "b/blue", "--domain", "b")
    assert list(pd.read_csv(io.StringIO(stdout))["label"]) == ["blue"] * 3
    assert run_cli("predict", "model", holdout_directory, "-o", "new/out.csv")[:2] == (0, "")
    assert len(pd.read_csv("new/out.csv")) == 18

    metrics = json.loads(run_cli("evaluate", "model", holdout_directory, "--json")[1])
    assert metrics["label"]["A_m"] == 1
    assert "3 of 3*" in run_cli("evaluate", "model", holdout_directory)[1]
    assert run_cli("adapt", "model", holdout_directory / "a", "--domain", "c", "-o", "more")[0] == 0
    assert sg.load("more").domains == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit empty -o m", "no images in empty"),
        ("fit one -o m --method erm", "1 class .*at least two"),
        ("fit TRAIN -o one", "not a shiftgraph model"),
        ("fit TRAIN -o m --method prototype", "closest is 'prototype-graph'"),
        ("fit TRAIN -o m --method erm --set step=3", "closest is 'steps'"),
        ("fit TRAIN -o m --method erm --set steps=many", "must be (a whole number|an integer)"),
        ("fit TRAIN -o m --set steps", "KEY=VALUE"),
        ("fit TRAIN -o m --method degaa --set lof=target", "closest is 'targets'"),
        ("fit list.csv -o m", "no 'path' column"),
        ("predict nothing TRAIN", "no model 'nothing'"),
        ("predict TRAIN MODEL", "not a shiftgraph model"),
        ("predict MODEL TRAIN --domain bb", "closest is 'b'"),
        ("predict MODEL TRAIN --by-group", "--by-group needs groups.*--column group=HEADER"),
        ("predict MODEL list.csv -o list.csv", "also an input"),
        ("predict MODEL TRAIN -o list.csv/out.csv", "not a writable directory"),
        ("evaluate MODEL TRAIN/b/unlabelled", "No image has a label"),
        ("embed TRAIN -o e.csv", r"\.parquet"),
        ("benchmark pax TRAIN", "closest is 'pacs'"),
        ("fit TRAIN -o s3://bucket/m", "in a local directory, not at s3://bucket/m"),
        ("fit list.csv -o m --column path=picture", "--column label=HEADER"),
        ("fit list.csv -o m --column picture", "ROLE=HEADER"),
        ("fit TRAIN -o m --column label=dx", "--column is for tables"),
        ("predict MODEL TRAIN --device cuda:99", "cuda:99"),
        ("demo -o one", "new or empty"),
    ],
)
def test_invalid_input_exits_with_one_message(
    run_cli, command, message, train_directory, model_directory
):
    Path("empty").mkdir()
    Path("list.csv").write_text("picture\n1.jpg\n")
    shutil.copytree(train_directory / "a/red", "one/red")
    arguments = (
        word.replace("TRAIN", str(train_directory)).replace("MODEL", str(model_directory))
        for word in command.split()
    )
    error_message, stdout, _ = run_cli(*arguments)
    assert re.match(f"Error: .*{message}", error_message)
    assert not stdout
    assert not Path("m").exists()


def test_commands_accept_custom_headers_and_image_directory(
    run_cli, train_directory, encoder_options
):
    rows = [
        f"{path.relative_to(train_directory).with_suffix('')},{path.parent.name}"
        for path in train_directory.glob("a/*/*.png")
    ]
    Path("t.csv").write_text("\n".join(["shot,kind", *rows, "b/red/0,rouge\n"]))
    data = "t.csv", "--images", train_directory, "--column", "path=shot", "--column", "label=kind"
    _, stdout, stderr = run_cli("fit", *data, "-o", "m", *encoder_options, "--method", "logistic")
    assert "Classes: blue, green, red, rouge." in stdout
    assert "never says `unknown`" in stdout
    assert re.search("Only one image is labelled '?rouge", stderr)

    assert run_cli("predict", "m", *data, "-o", "out.csv")[0] == 0
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,")
    assert pd.read_csv("out.csv")["error"].isna().all()
    for extra_options, has_thumbnails in (((), True), (("--no-images",), False)):
        assert run_cli("report", "m", *data, "-o", "r.html", *extra_options)[0] == 0
        assert ("data:image/jpeg" in Path("r.html").read_text("utf-8")) == has_thumbnails


def test_fit_settings_override_preset(run_cli, train_directory, encoder_options):
    preset = "--method association-graph --preset paper --set steps=2 --set softmax=observed"
    options = *preset.split(), *encoder_options, "--device", "cpu"
    assert run_cli("fit", train_directory, "-o", "m", *options)[0] == 0
    model = sg.load("m")
    assert (model.method.start, model.method.softmax) == ("random", "observed")
    assert model.encoder_id.name.startswith("fine-tuned")


def test_fit_one_class_gives_no_accuracy_estimate(run_cli, encoder_options, holdout_directory):
    write_image_tree(Path("line"), {"a": ["red"]}, np.random.default_rng(0), samples_per_cell=40)
    exit_code, stdout, _ = run_cli("fit", "line", "-o", "m", *encoder_options)
    assert exit_code == 0
    assert "misses subtle defects" in stdout
    assert "expect an accuracy" not in stdout
    assert set(sg.load("m").predict(holdout_directory / "a" / "green")["label"]) == {"unknown"}
    assert run_cli("evaluate", "m", holdout_directory / "a", "--folders", "classes")[0] == 0
    assert run_cli("report", "m", "line", "-o", "report.html")[0] == 0


def test_predict_keeps_earlier_output_if_no_image_is_readable(run_cli, model_directory):
    Path("broken.png").write_text("not an image")
    Path("out.csv").write_text("earlier")
    exit_code, _, stderr = run_cli("predict", model_directory, "broken.png", "-o", "out.csv")
    assert exit_code == 1
    assert "no image could be read" in stderr
    assert Path("out.csv").read_text() == "earlier"


def test_predict_copies_input_cells_and_escapes_only_formulas(
    run_cli, model_directory, holdout_directory
):
    path = holdout_directory / "a/red/0.png"
    Path("t.csv").write_text(f"path,part,latitude,note\n{path},007,-32.123456789,-1+1\n")
    assert run_cli("predict", model_directory, "t.csv")[1].endswith(",007,-32.123456789,'-1+1\n")


def test_crossval_writes_predictions_and_metrics(run_cli, train_directory, encoder_options):
    command = "crossval", train_directory, *encoder_options, "--method", "nearest-mean"
    metrics = json.loads(run_cli(*command, "--json", "-o", "out.csv")[1])
    predictions = pd.read_csv("out.csv")
    assert len(predictions) == predictions["path"].nunique() == 48
    assert metrics["right"] == (predictions["label"] == predictions["truth"]).sum()
    assert "Counted as errors: 8 images of blue" in run_cli(*command, "--by", "site")[1]


def test_label_issues_ranks_the_wrong_label_first(run_cli):
    samples = SyntheticDomains().draw(30, a="ABC")
    table = make_embedding_table(samples, path=[f"{index}.png" for index in range(90)])
    table.loc[4, "label"] = "A"
    table.to_parquet("data.parquet")
    exit_code, stdout, stderr = run_cli("label-issues", "data.parquet")
    first_row = pd.read_csv(io.StringIO(stdout)).iloc[0]
    assert exit_code == 0
    assert (Path(first_row.path).name, first_row.label, first_row.suggested) == ("4.png", "A", "B")
    assert "90 labels, likeliest wrong first: 1 more likely wrong than right" in stderr
    assert run_cli("label-issues", "data.parquet", "-o", "issues.csv")[:2] == (0, "")
    assert Path("issues.csv").read_text("utf-8-sig") == stdout


def test_demo_beats_the_pooled_baseline_with_the_default_encoder(run_cli):
    exit_code, stdout, _ = run_cli("demo", "-o", "demo")
    assert exit_code == 0
    harmonic_means = re.search(r"harmonic mean *\| *(\S+) \| *(\S+)", stdout).groups()
    default_h, pooled_h = map(float, harmonic_means)
    assert default_h >= max(85, pooled_h + 40)
    assert float(re.search(r"known images predicted unknown *\| *(\S+)", stdout)[1]) <= 8
    assert float(re.search(r"recall of unknown images *\| *(\S+)", stdout)[1]) > 80
    evaluated_h = sg.load("demo/model").evaluate("demo/test")["label"]["H"]
    assert f"{100 * evaluated_h:.1f}" == harmonic_means[0]
