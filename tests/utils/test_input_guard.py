"""No command or Python call overwrites a file that it reads."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import shiftgraph as sg
from shiftgraph.utils.input_guard import protect_inputs, register_inputs


@pytest.fixture
def dataset(holdout_directory, tmp_path, monkeypatch):
    """A directory of images that `metadata.csv` describes, in the working and home directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    directory = Path(shutil.copytree(holdout_directory / "a", "dataset"))
    paths = sorted(directory.glob("*/*.png"))
    rows = [(path.relative_to(directory).as_posix(), path.parent.name) for path in paths]
    pd.DataFrame(rows, columns=["file_name", "label"]).to_csv("dataset/metadata.csv", index=False)
    return directory


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("data", ["dataset", "dataset/metadata.csv"])
@pytest.mark.parametrize(
    "output",
    [
        "dataset/metadata.csv",
        "~/dataset/metadata.csv",
        "absent/../dataset/metadata.csv",
        "file://{cwd}/dataset/metadata.csv",
        "symlink.csv",
        "hard_link.csv",
        "linked_directory/metadata.csv",
    ],
)
def test_predict_rejects_any_spelling_of_its_table(run_cli, model_directory, dataset, data, output):
    Path("symlink.csv").symlink_to(dataset / "metadata.csv")
    Path("hard_link.csv").hardlink_to(dataset / "metadata.csv")
    Path("linked_directory").symlink_to(dataset)
    expected_files = read_files(dataset)
    output_option = f"--output={output.format(cwd=Path.cwd())}"
    assert "is also an input" in run_cli("predict", model_directory, data, output_option)[0]
    assert read_files(dataset) == expected_files


@pytest.mark.parametrize("target", ["dataset/metadata.csv", "dataset/red/0.png"])
@pytest.mark.parametrize(
    "command",
    [
        "predict MODEL dataset -o link.csv",
        "count MODEL dataset -o link.csv",
        "report MODEL dataset -o link.html",
        "crossval dataset -o link.csv",
        "label-issues dataset -o link.csv",
        "embed dataset -o link.parquet",
        "share dataset -o link.site --domain a",
    ],
)
def test_commands_reject_a_link_to_an_input(run_cli, model_directory, dataset, command, target):
    arguments = [model_directory if word == "MODEL" else word for word in command.split()]
    Path(arguments[arguments.index("-o") + 1]).symlink_to(target)
    expected_files = read_files(dataset)
    assert "is also an input" in str(run_cli(*arguments)[0])
    assert read_files(dataset) == expected_files


def test_export_rejects_a_link_to_its_model(run_cli, model_directory):
    shutil.copytree(model_directory, "model")
    Path("link.onnx").symlink_to("model/model.json")
    assert "is also an input" in run_cli("export", "model", "-o", "link.onnx")[0]


@pytest.mark.parametrize("target", ["dataset/metadata.csv", "dataset/red/0.png"])
@pytest.mark.parametrize("suffix", [".parquet", ".site", ".html"])
def test_python_calls_reject_a_link_to_an_input(model, tiny_encoder, dataset, suffix, target):
    output = Path(f"link{suffix}")
    output.symlink_to(target)
    call = {
        ".parquet": lambda: sg.embed(dataset, output=output, encoder=tiny_encoder),
        ".site": lambda: sg.share(dataset, output, domain="a", encoder=tiny_encoder),
        ".html": lambda: sg.write_report(model, dataset, output),
    }[suffix]
    with pytest.raises(sg.ShiftgraphError, match="is also an input"):
        call()


def test_predict_replaces_its_own_earlier_output(run_cli, model_directory, dataset):
    Path("predictions.csv").write_text("earlier")
    assert run_cli("predict", model_directory, dataset, "-o", "predictions.csv")[0] == 0
    assert len(pd.read_csv("predictions.csv")) == 9


def test_guard_compares_urls_and_ends_with_its_block():
    with protect_inputs("s3://bucket/a.csv", None):
        register_inputs(["s3://bucket/b.csv", "gs://bucket/a.csv", "a\0b", None])
        with pytest.raises(sg.ShiftgraphError, match="is also an input"):
            register_inputs(["s3a://bucket/./a.csv"])
    register_inputs(["s3://bucket/a.csv"])
