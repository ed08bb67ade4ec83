"""labels.csv, results.csv and the saved model."""

import io
import os
import shutil
import socket

import pandas as pd
import pytest
from openpyxl import load_workbook

import shiftgraph as sg
from shiftgraph.workbench import background_worker
from workbench.client import build_feature_table, open_client, wait_until


def test_outputs_follow_every_change(image_directory, output_directory, tiny_encoder):
    table = build_feature_table(image_directory)[["path", "domain"]]
    table["group"] = [f"lot {index % 9}" for index in range(len(table))]
    original_contents = [path.read_bytes() for path in image_directory.rglob("*.png")]
    labels_path, model_path = output_directory / "labels.csv", output_directory / "model"
    with open_client(table, output_directory, encoder=tiny_encoder) as client:
        assert client.get_next_task()["kind"] == "cluster" and not model_path.exists()
        client.assign_label(client.find_images(text="red-0", site="b"), "red")
        assert client.wait_until_idle()["model_state"] == "saved"
        assert sg.load(model_path).classes == ["red"]
        expected = table[table["path"].str.contains("b.unlabelled.red-0")].assign(label="red")
        assert pd.read_csv(labels_path).to_dict("records") == expected.to_dict("records")

        client.post("undo")
        assert client.wait_until_idle()["model_state"] is None and pd.read_csv(labels_path).empty
        assert not (model_path / "model.json").exists()
        assert pd.read_csv(output_directory / "results.csv")["label"].isna().all()
        for colour in ("red", "blue"):
            client.assign_label(client.find_images(text=colour), colour)
    assert sg.load(model_path).classes == ["blue", "red"]
    assert sg.fit(labels_path, encoder=tiny_encoder).domains == ["a", "b"]
    results = pd.read_csv(output_directory / "results.csv")
    assert results["label"].notna().all()
    assert results["verified"].tolist() == [("green-" not in path) for path in table["path"]]
    assert original_contents == [path.read_bytes() for path in image_directory.rglob("*.png")]


def test_output_directory_can_be_inside_data(image_directory, tiny_encoder, disable_training):
    for expected_labelled_count in (0, 12):
        with open_client(image_directory, image_directory / "work", encoder=tiny_encoder) as client:
            status = client.wait_until_idle()
            assert (status["image_count"], status["labelled_count"]) == (
                36,
                expected_labelled_count,
            )
            client.assign_label(client.find_images(text="red"), "red")


def test_one_level_tree_is_ambiguous_and_restart_replaces_the_earlier_layout(
    image_directory, output_directory, tiny_encoder, tmp_path
):
    for domain, name in (("a", "oslo"), ("b", "lima")):
        shutil.copytree(image_directory / domain / "unlabelled", tmp_path / "flat" / name)

    def read_status(**options):
        with open_client(
            tmp_path / "flat", output_directory, encoder=tiny_encoder, **options
        ) as client:
            return client.wait_until_idle()

    with pytest.raises(sg.ShiftgraphError, match="can be read in several ways"):
        read_status()
    assert read_status(folders="classes")["labelled_count"] == 36
    assert sg.load(output_directory / "model").classes == ["lima", "oslo"]
    assert read_status(folders="domains")["sites"] == ["lima", "oslo"]
    assert pd.read_csv(output_directory / "labels.csv").empty
    assert not pd.read_csv(output_directory / "results.csv")["verified"].any()
    assert not (output_directory / "model/model.json").exists()


@pytest.mark.parametrize("stem", ["labels", "results"])
def test_edited_table_is_kept_under_another_name(client, output_directory, stem):
    client.assign_label(client.find_images(text="red"), "red")
    client.wait_until_idle()
    (output_directory / f"{stem}.csv").write_text("my own notes")
    client.assign_label(client.find_images(text="blue"), "blue")
    client.wait_until_idle()
    assert (output_directory / f"{stem}-edited-1.csv").read_text() == "my own notes"
    assert pd.read_csv(output_directory / f"{stem}.csv")["label"].count() == 24
    assert len(list(output_directory.glob("*.csv"))) == 3


@pytest.mark.parametrize(
    ("locked_name", "other_name"), [("labels.csv", "results.csv"), ("results.csv", "labels.csv")]
)
def test_table_locked_by_excel_loses_no_label(
    image_directory, output_directory, disable_training, monkeypatch, locked_name, other_name
):
    locked_names, replace_file = set(), os.replace

    def replace_like_windows(source, target):
        if os.path.basename(target) in locked_names:
            error = PermissionError(13, "Access is denied", str(source), None, str(target))
            error.winerror = 5
            raise error
        replace_file(source, target)

    def count_labels(name):
        return pd.read_csv(output_directory / name)["label"].count()

    monkeypatch.setattr(os, "replace", replace_like_windows)
    monkeypatch.setattr(background_worker, "RETRY_INTERVAL_SECONDS", 0.05)
    table = build_feature_table(image_directory).drop(columns="label")
    with open_client(table, output_directory) as client:
        for colour, expected_count in (("red", 12), ("green", 24)):
            locked_names.add(locked_name)
            client.assign_label(client.find_images(text=colour), colour)
            (message,) = client.wait_until_idle()["errors"]
            assert locked_name in message and "Excel" in message and "labels are safe" in message
            assert count_labels(other_name) == expected_count
            if colour == "red":
                locked_names.clear()
                wait_until(lambda: not client.get("status")["errors"])
            assert count_labels(locked_name) == 12
    locked_names.clear()
    with open_client(table, output_directory) as client:
        assert not client.wait_until_idle()["errors"] and count_labels(locked_name) == 24
    assert not list(output_directory.glob("*edited*"))


def test_results_keep_own_columns_and_text_stays_text(image_directory, output_directory):
    table = build_feature_table(image_directory).iloc[::-1].reset_index(drop=True)
    true_labels = table["label"].copy()
    table.loc[table.index % 3 == 0, "label"] = None
    notes = ["=1+1", "@SUM(A1)", "#N/A", "007", "bell\a", "+1"]
    table = table.assign(**{"=note": 6 * notes, "latitude": -33.123456789, "confidence": "high"})
    with open_client(table, output_directory) as client:
        client.wait_until_idle()
        csv_response, xlsx_response = (
            client.http.get(f"download/results.{extension}") for extension in ("csv", "xlsx")
        )
    assert csv_response.content == (output_directory / "results.csv").read_bytes()
    results = pd.read_csv(io.BytesIO(csv_response.content), keep_default_na=False)
    assert results["path"].tolist() == table["path"].tolist()
    assert results["label"].tolist() == true_labels.tolist()
    assert results["closest"].tolist() == true_labels.tolist()
    assert results["verified"].tolist() == table["label"].notna().tolist()
    assert results["'=note"][:6].tolist() == ["'=1+1", "'@SUM(A1)", "#N/A", "007", "bell\a", "'+1"]
    assert set(results["latitude"]) == {-33.123456789}
    assert set(results["input_confidence"]) == {"high"}

    sheet = load_workbook(io.BytesIO(xlsx_response.content)).active
    columns = {header.value: cells for header, *cells in sheet.iter_cols()}
    assert {cell.data_type for row in sheet for cell in row} <= {"s", "n", "b"}
    assert [cell.value for cell in columns["=note"][:4]] == notes[:4]
    assert [cell.value for cell in columns["verified"]] == results["verified"].tolist()
    assert columns["latitude"][0].value == -33.123456789


def test_label_command_rejects_unsafe_output_or_busy_port(
    run_cli, client, image_directory, output_directory, tiny_encoder_directory, tmp_path
):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/results.csv").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        for arguments, expected_message in [
            ([image_directory, "-o", output_directory], "open in another"),
            ([output_directory / "results.csv", "-o", output_directory], "also an input"),
            ([image_directory, "-o", "mine"], "would be replaced"),
            ([image_directory, "-o", "mine/results.csv/under"], "not a writable directory"),
            ([image_directory, "-o", "new", "--port", busy_socket.getsockname()[1]], "port"),
        ]:
            exit_message, _, _ = run_cli("label", "--encoder", tiny_encoder_directory, *arguments)
            assert expected_message in exit_message
    assert (tmp_path / "mine/results.csv").read_text() == "mine"
    assert not (tmp_path / "new").exists()
