"""Joining several sources, merging duplicate rows, and carrying DATA's own columns."""

import logging

import numpy as np
import pandas as pd
import pytest
from helpers import create_empty_files

import shiftgraph as sg
from shiftgraph.data.csv_export import format_csv
from shiftgraph.data.extra_columns import get_extra_columns, join_extra_columns
from shiftgraph.data.loading import load_samples, load_training_samples
from shiftgraph.utils.input_guard import protect_inputs

from .table_files import get_rows, write_file


def test_sources_resolve_each_others_ambiguous_levels(tmp_path):
    create_empty_files(tmp_path, "more/a/1.jpg", "main/a/cat/1.jpg", "clinic/cat/1.jpg")
    table = load_training_samples([tmp_path / name for name in ("more", "main", "clinic")])
    assert get_rows(table, "domain", "label") == [("a", None), ("a", "cat"), ("clinic", "cat")]


def test_folders_option_leaves_site_class_tree_of_another_source_alone(tmp_path):
    create_empty_files(tmp_path, "main/a/cat/1.jpg", "main/b/cat/1.jpg", "new/fox/1.jpg")
    table = load_training_samples([tmp_path / "main", tmp_path / "new"], folders="classes")
    assert get_rows(table, "domain", "label") == [("a", "cat"), ("b", "cat"), ("new", "fox")]


def test_rows_for_one_file_are_merged_unless_labels_conflict(tmp_path, monkeypatch):
    monkeypatch.chdir(create_empty_files(tmp_path, "a/cat/1.jpg", "a/unlabelled/2.jpg"))
    labels = pd.DataFrame({"path": ["./a/../a/unlabelled/2.jpg"], "label": ["dog"]})
    table = load_training_samples([tmp_path, labels])
    assert get_rows(table, "domain", "label") == [("a", "cat"), ("a", "dog")]
    conflicting = [tmp_path, labels.assign(path="a/cat/1.jpg")]
    with pytest.raises(sg.ShiftgraphError, match="two labels, 'cat' and 'dog'"):
        load_training_samples(conflicting)
    assert list(load_training_samples(conflicting, ignore_odd_labels=True)["label"]) == [None, None]


def test_log_counts_file_listed_in_two_tables_once(tmp_path, caplog):
    labels = write_file(tmp_path, "path,label\n1.jpg,cat\n2.jpg,dog\n", "labels.csv")
    groups = write_file(tmp_path, "path,patient\n1.jpg,P\n2.jpg,P\n", "groups.csv")
    with caplog.at_level(logging.INFO, "shiftgraph"):
        load_samples([labels, groups])
    assert "2 images, no site given, 2 classes, 1 group, 0 unlabelled" in caplog.text


def test_log_counts_file_listed_twice_in_one_table_once(tmp_path, caplog):
    table = write_file(tmp_path, "path,label\n1.jpg,cat\n1.jpg,cat\n2.jpg,dog\n", "labels.csv")
    with caplog.at_level(logging.INFO, "shiftgraph"):
        load_samples(table)
    assert "2 images, no site given, 2 classes, 0 unlabelled" in caplog.text


def test_load_samples_keeps_input_order_and_repeats(tmp_path):
    a, b = (str(create_empty_files(tmp_path, name) / name) for name in ("a.jpg", "b.jpg"))
    inputs = [b, np.zeros((4, 4, 3)), a, str(tmp_path / "missing.jpg"), b]
    assert list(load_samples(inputs)["path"]) == [b, None, a, inputs[3], b]


@pytest.mark.parametrize(
    ("names", "expected_domains"),
    [
        (["north/labels", "south/labels", "east"], ["north", "south", "east"]),
        (["north/export/labels", "south/export/labels"], ["north", "south"]),
        (["a/x/t", "b/x/t", "a/y/t", "b/y/t"], ["a/x", "b/x", "a/y", "b/y"]),
        (["train-00000-of-00002", "train-00001-of-00002"], ["default"] * 2),
    ],
)
def test_tables_with_equal_names_get_distinct_domains(tmp_path, names, expected_domains):
    files = [
        write_file(tmp_path, f"path\n{i}.jpg\n", f"{name}.csv") for i, name in enumerate(names)
    ]
    assert list(load_training_samples(files)["domain"]) == expected_domains


def test_directories_with_equal_names_get_distinct_domains(tmp_path):
    create_empty_files(tmp_path, "north/photos/cat/1.jpg", "south/photos/cat/1.jpg")
    sources = [tmp_path / "north/photos", tmp_path / "south/photos"]
    assert list(load_training_samples(sources, folders="classes")["domain"]) == ["north", "south"]


def test_missing_directory_error_suggests_closest(tmp_path):
    with pytest.raises(sg.ShiftgraphError, match=r"closest is '.*photos'"):
        load_training_samples(create_empty_files(tmp_path, "photos/1.jpg", "model/x") / "fotos")


def test_source_row_survives_blank_rows_merging_and_concatenation():
    first = pd.DataFrame({"path": ["1.jpg", "1.jpg", None, "2.jpg", None]}, index=[9, 7, 5, 3, 1])
    table = load_training_samples([first, pd.DataFrame({"path": ["3.jpg"]})])
    assert get_rows(table, "path", "source_row") == [("1.jpg", 0), ("2.jpg", 3), ("3.jpg", 5)]


def test_digest_column_is_read_beside_embeddings_only():
    frame = pd.DataFrame({"path": ["1.jpg", "2.jpg"], "digest": ["ab" * 32, np.nan]})
    assert list(load_samples(frame)["digest"]) == [None, None]
    assert list(load_samples(frame.assign(embedding=[[1.0], [2.0]]))["digest"]) == ["ab" * 32, None]


@pytest.mark.parametrize("name", ["metadata.csv", "1.jpg"])
def test_input_files_are_rejected_as_the_output(tmp_path, name):
    write_file(create_empty_files(tmp_path, "1.jpg"), "file_name,label\n1.jpg,ok\n", "metadata.csv")
    with pytest.raises(sg.ShiftgraphError, match="also an input"), protect_inputs(tmp_path / name):
        load_samples(tmp_path, purpose="predict")


def test_extra_columns_follow_filtered_and_reordered_rows(tmp_path):
    content = "path,time,Species\n1.jpg,09:00,fox\n2.jpg,007,\n3.jpg,,owl\n"
    extra = get_extra_columns(load_samples(write_file(tmp_path, content)).iloc[[2, 1]])
    assert extra.to_dict("index") == {
        2: {"time": "", "Species": "owl"},
        1: {"time": "007", "Species": ""},
    }


def test_extra_columns_of_merged_rows_are_combined(tmp_path):
    create_empty_files(tmp_path, "cat/1.jpg", "cat/2.jpg")
    paths = [str(tmp_path / "cat/2.jpg")]
    serials = pd.DataFrame({"path": paths, "serial": [2**60 + 1]})
    notes = pd.DataFrame({"path": paths, "note": ["blurred"]})
    extra = get_extra_columns(load_training_samples([tmp_path, serials, notes], layout="class"))
    assert extra.iloc[0].isna().all()
    assert extra.iloc[1].to_dict() == {"serial": 2**60 + 1, "note": "blurred"}


def test_join_extra_columns_keeps_both_sides_of_clash():
    results = pd.DataFrame({"domain": ["a"], "label": ["cat"]})
    extra = pd.DataFrame(
        {
            "domain": ["a"],
            "Label": ["dog"],
            "input_Label": ["fox"],
            "verified": [True],
            "lat": [1.23456789],
        }
    )
    assert format_csv(join_extra_columns(results, extra)) == (
        "domain,label,input_input_Label,input_Label,input_verified,lat\n"
        "a,cat,dog,fox,True,1.23456789\n"
    )


@pytest.fixture
def patient_tables(train_directory, holdout_directory):
    """Training has patient 1 at site a and patient 2 at b. The test has both numbers at both."""
    train, test = load_training_samples(train_directory), load_training_samples(holdout_directory)
    train["group"] = train["domain"].map({"a": "1", "b": "2"})
    test["group"] = ["1", "2"] * 9
    columns = ["path", "domain", "label", "group"]
    return train[columns], test[columns]


@pytest.mark.parametrize(("in_fit", "in_evaluate"), [(True, True), (True, False), (False, True)])
def test_groups_per_site_excludes_only_same_patients(
    patient_tables, tiny_encoder, in_fit, in_evaluate
):
    train, test = patient_tables
    model = sg.fit(train, encoder=tiny_encoder, groups_per_site=in_fit)
    result = model.evaluate(test, groups_per_site=in_evaluate)
    leaked_count = ((test["domain"] == "a") == (test["group"] == "1")).sum()
    assert result["images"] == len(test) - leaked_count
    assert result["left_out"]["same_group_as_training"] == leaked_count
    with pytest.raises(sg.ShiftgraphError, match="Nothing is left"):
        model.evaluate(test.drop(columns="domain"), groups_per_site=in_evaluate)


def test_shared_group_numbers_suggest_groups_per_site(patient_tables, tiny_encoder):
    train, test = patient_tables
    model = sg.fit(train, encoder=tiny_encoder)
    with pytest.raises(sg.ShiftgraphError, match="groups_per_site=True"):
        model.evaluate(test)
    assert model.evaluate(test.assign(domain="c"), "auto", groups_per_site=True)["images"] == 18
