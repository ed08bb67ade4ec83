"""`Model.predict(sort_into=...)`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_image

import shiftgraph as sg


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.fixture
def paths(holdout_directory):
    """For each of two domains: three blue, three green and three red images."""
    return sorted(map(str, holdout_directory.glob("*/*/*.png")))


def test_sort_copies_each_image_once(model, holdout_directory, tmp_path):
    originals = read_files(holdout_directory)
    predictions = model.predict(holdout_directory, sort_into=tmp_path)
    copies = read_files(tmp_path)
    expected = [(row.label, Path(row.path).read_bytes()) for row in predictions.itertuples()]
    assert sorted((str(path.parent), data) for path, data in copies.items()) == sorted(expected)
    original_times = set(predictions["path"].map(os.path.getmtime))
    assert {os.path.getmtime(tmp_path / path) for path in copies} <= original_times

    model.predict(holdout_directory, sort_into=tmp_path)
    assert read_files(tmp_path) == copies
    assert read_files(holdout_directory) == originals


def test_sort_by_group_sends_minority_finding_to_review(model, paths, tmp_path):
    table = pd.DataFrame({"path": paths[2:9], "group": ["mixed"] * 4 + ["uniform"] * 3})
    model.predict(table, "a", by_group=True, sort_into=tmp_path)
    directories = sorted(path.parent.as_posix() for path in read_files(tmp_path))
    assert directories == ["red"] * 3 + ["review/green+blue"] * 4


def test_sort_overwrites_no_file_and_follows_no_link(model, paths, tmp_path):
    class_directory, outside = tmp_path / "sorted" / "blue", tmp_path / "outside"
    class_directory.mkdir(parents=True)
    outside.mkdir()
    (class_directory / "0.png").write_bytes(b"existing")
    (class_directory / "1.png").symlink_to(outside / "new.png")
    model.predict(paths[:3], "a", sort_into=tmp_path / "sorted")
    assert (class_directory / "0.png").read_bytes() == b"existing"
    assert len(read_files(class_directory)) == 4

    shutil.rmtree(class_directory)
    class_directory.symlink_to(outside)
    with pytest.raises(sg.ShiftgraphError, match="is a link"):
        model.predict(paths[:1], "a", sort_into=tmp_path / "sorted")
    assert not list(outside.iterdir())


def test_sort_confines_unsafe_class_names(paths, tiny_encoder, tmp_path):
    class_by_colour = {"red": "../up", "green": str(tmp_path / "root"), "blue": "Review"}
    labels = [class_by_colour[Path(path).parent.name] for path in paths]
    model = sg.fit(pd.DataFrame({"path": paths, "label": labels}), encoder=tiny_encoder)
    predictions = model.with_policy(false_unknowns=0.4).predict(paths, sort_into=tmp_path / "a/b")
    copies = read_files(tmp_path)
    assert [path.parts[:2] for path in copies] == [("a", "b")] * 18
    assert sum(path.parts[2].lower() == "review" for path in copies) == predictions["review"].sum()


def test_sort_rejects_invalid_input(model, holdout_directory, paths, tmp_path):
    with pytest.raises(sg.ShiftgraphError, match="contains some of the input images"):
        model.predict(holdout_directory / "a", sort_into=holdout_directory)
    with pytest.raises(sg.ShiftgraphError, match="some rows have none"):
        model.predict([make_image("red", np.random.default_rng(0))], sort_into=tmp_path)
    with pytest.raises(sg.ShiftgraphError, match="not a writable directory"):
        model.predict(holdout_directory, sort_into=paths[0])
