"""The exports of labelling tools and data hubs."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from helpers import create_empty_files
from pyarrow.parquet import write_table

import shiftgraph as sg
from shiftgraph.data.loading import load_samples, load_training_samples

from .table_files import get_offered_options, get_rows, write_file


def read_rows(file, *columns, **options):
    return get_rows(load_samples(file, **options), *columns, root=file.parent)


def test_coco_camera_traps_gives_locations_and_sequences(tmp_path):
    create_empty_files(tmp_path, "images/x/1.jpg", "images/x/2.jpg")
    document = {
        "images": [
            {"id": "1", "file_name": "x/1.jpg", "location": 12, "seq_id": "s", "seq_num_frames": 2},
            {"id": "2", "file_name": "x/2.jpg", "location": 12},
        ],
        "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "fox"}],
        "annotations": [{"image_id": 1, "category_id": 1}] * 2,
    }
    rows = read_rows(
        write_file(tmp_path, document, "traps.json"), "path", "domain", "label", "group"
    )
    assert rows == [("images/x/1.jpg", "12", "fox", "s"), ("images/x/2.jpg", "12", None, None)]
    document["annotations"].append({"image_id": "1", "category_id": 0})
    with pytest.raises(sg.ShiftgraphError, match=r"empty.*fox.* several labels .*x/1\.jpg"):
        load_training_samples(write_file(tmp_path, document, "traps.json"))


def make_task(image, *annotations, **fields):
    return {"data": {"photo_url": image, "site": "a"}, "annotations": list(annotations), **fields}


def make_annotation(label, result_type="choices", question="kind", **fields):
    result = {"from_name": question, "type": result_type, "value": {result_type: [label]}}
    return {"result": [result], **fields}


def test_label_studio_uses_only_completed_human_annotations(tmp_path):
    create_empty_files(tmp_path, "all/my cat.jpg", "all/é/2.jpg", "all/3.jpg", "all/0a1b2c3d-4.jpg")
    cat = make_annotation("cat")
    tasks = [
        make_task(
            "/data/upload/7/9f8e7d6c-my_cat.jpg", cat, make_annotation("dog", was_cancelled=True)
        ),
        make_task(
            "/data/local-files/?d=all/%C3%A9/2.jpg", make_annotation("dog", "rectanglelabels")
        ),
        make_task("/data/upload/7/00000000-3.jpg", predictions=[cat]),
        make_task("/data/upload/7/0a1b2c3d-4.jpg", cat, make_annotation("dog", ground_truth=True)),
    ]
    assert read_rows(write_file(tmp_path, tasks, "export.json"), "path", "domain", "label") == [
        ("all/my cat.jpg", "a", "cat"),
        ("all/é/2.jpg", "a", "dog"),
        ("all/3.jpg", "a", None),
        ("all/0a1b2c3d-4.jpg", "a", "dog"),
    ]


def test_label_studio_disagreement_is_invalid_in_both_export_forms(tmp_path):
    full = [make_task("1.jpg", make_annotation("cat"), make_annotation("dog"))]
    minimal = [{"image": "1.jpg", "id": 1, "choice": label} for label in ("cat", "dog")]
    for document in (full, minimal):
        file = write_file(tmp_path, document, "export.json")
        with pytest.raises(sg.ShiftgraphError, match=r"cat.*dog"):
            load_training_samples(file)
        assert list(load_training_samples(file, ignore_odd_labels=True)["label"]) == [None]


def test_label_studio_with_two_questions_is_ambiguous(tmp_path):
    annotations = (
        make_annotation("blurry", question="choice"),
        make_annotation("dent", question="defect"),
    )
    file = write_file(tmp_path, [make_task("1.jpg", *annotations)], "export.json")
    assert get_offered_options(file) == [
        {"columns": {"label": name}} for name in ("choice", "defect")
    ]
    assert read_rows(file, "label", columns={"label": "defect"}) == [("dent",)]


def test_label_studio_upload_matches_file_name_with_punctuation(tmp_path):
    names = ["part (1).png", "part1.png", "a&b, c.png"]
    create_empty_files(tmp_path, *names)
    tasks = [
        make_task(f"/data/upload/3/0a1b2c3d-{name}")
        for name in ("part_1.png", "part1.png", "ab_c.png")
    ]
    assert read_rows(write_file(tmp_path, tasks, "export.json"), "path") == [
        (name,) for name in names
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("cat", "cat"),
        ([{"x": 1.5, "rectanglelabels": ["dent"], "original_width": 8}] * 2, "dent"),
        ([{"points": [[1, 2]], "closed": True, "polygonlabels": ["dent"]}], "dent"),
        ([{"x": 1.5, "original_width": 8}], None),
        ([{"taxonomy": [["bird", "owl"]]}], "bird > owl"),
    ],
)
def test_label_studio_minimal_json_and_csv_cells_give_labels(tmp_path, cell, expected):
    create_empty_files(tmp_path, "all/3.jpg")
    image = "/data/upload/7/00000000-3.jpg"
    json_file = write_file(tmp_path, [{"image": image, "label": cell}], "min.json")
    text = cell if isinstance(cell, str) else json.dumps(cell)
    csv_file = write_file(
        tmp_path, pd.DataFrame({"image": [image], "label": [text]}).to_csv(index=False)
    )
    for file in (json_file, csv_file):
        assert read_rows(file, "path", "label") == [("all/3.jpg", expected)]


def test_cvat_list_takes_class_names_from_synsets(tmp_path):
    create_empty_files(tmp_path, "images/a b.jpg", "images/2.jpg", "images/3.jpg")
    write_file(tmp_path, "ok\ndeep dent\n", "synsets.txt")
    file = write_file(tmp_path, '"a b".jpg 1\n2.jpg 0\n3.jpg\n', "default.txt")
    expected = [("images/a b.jpg", "deep dent"), ("images/2.jpg", "ok"), ("images/3.jpg", None)]
    assert read_rows(file, "path", "label") == expected
    with pytest.raises(sg.ShiftgraphError, match="several labels"):
        load_training_samples(write_file(tmp_path, "2.jpg 0 1\n", "default.txt"))


def test_image_copied_into_two_class_directories_is_logged(
    train_directory, tiny_encoder, tmp_path, caplog
):
    for name in ("ok/x.png", "dent/x.png"):
        write_file(tmp_path, (train_directory / "a/red/0.png").read_bytes(), name)
    sg.embed(tmp_path, encoder=tiny_encoder)
    assert f"{tmp_path}/dent/x.png = {tmp_path}/ok/x.png" in caplog.text


def test_timelapse_path_joins_two_columns(tmp_path):
    content = (
        "RootFolder,File,RelativePath,DateTime,DeleteFlag,Species\n"
        "survey,1.JPG,ridge\\May, 2024-05-01 05:30:00,false,fox\nsurvey,1.JPG,,,false,\n"
    )
    rows = read_rows(write_file(tmp_path, content), "path", "label")
    assert rows == [("ridge/May/1.JPG", "fox"), ("1.JPG", None)]


def test_roboflow_copies_of_one_photo_form_one_group(tmp_path):
    names = [f"{photo}_jpg.rf.{index:032x}.jpg" for index, photo in enumerate("aab")]
    create_empty_files(
        tmp_path, *(f"flat/{name}" for name in names), *(f"tree/dent/{name}" for name in names)
    )
    content = "filename, dent, good\n" + "".join(f"{name}, 1, 0\n" for name in names)
    table_file = write_file(tmp_path / "flat", content, "_classes.csv")
    for data in (table_file, tmp_path / "flat", tmp_path / "tree"):
        expected = [("dent", "a_jpg"), ("dent", "a_jpg"), ("dent", "b_jpg")]
        assert get_rows(load_samples(data), "label", "group") == expected
    with_patient = pd.DataFrame({"path": names, "patient": "P1"})
    assert set(load_samples(with_patient)["group"]) == {"P1"}


def write_camtrap_dp(directory, observations_path="observations.csv"):
    times = ["10:00:00", "10:00:01", "11:00:00", "12:00:00", "13:00:00"]
    media = "mediaID,deploymentID,timestamp,filePath,fileMediatype\n" + "".join(
        f"m{i},d1,2024-05-01T{time}+02:00,media/{i}.jpg,image/jpeg\n"
        for i, time in enumerate(times)
    )
    create_empty_files(directory, *(f"media/{i}.jpg" for i in range(5)))
    write_file(directory, media + "m9,d1,2024-05-01T14:00:00Z,media/9.mp4,video/mp4\n", "media.csv")
    write_file(directory, "deploymentID,locationName\nd1,creek\n", "deployments.csv")
    observations = (
        "deploymentID,mediaID,eventID,eventStart,eventEnd,observationLevel,observationType,"
        "scientificName,classificationMethod\n"
        "d1,,e1,2024-05-01T08:00:00Z,2024-05-01T08:00:01Z,event,animal,Vulpes vulpes,human\n"
        "d2,,e9,2024-05-01T00:00:00Z,2024-05-02T00:00:00Z,event,animal,Sus scrofa,human\n"
        "d1,m1,e1,,,media,blank,,human\n"
        "d1,m2,e2,,,media,animal,Meles meles,\n"
        "d1,m3,e3,,,media,animal,Meles meles,machine\n"
    )
    write_file(directory, observations, "observations.csv")
    paths = {
        "deployments": "deployments.csv",
        "media": "media.csv",
        "observations": observations_path,
    }
    resources = [{"name": name, "path": path} for name, path in paths.items()]
    write_file(
        directory,
        {"profile": "camtrap-dp-profile.json", "resources": resources},
        "datapackage.json",
    )


@pytest.mark.parametrize("name", ["", "datapackage.json", "media.csv"])
def test_camtrap_dp_joins_media_and_event_observations(tmp_path, name):
    write_camtrap_dp(tmp_path)
    table = load_samples(tmp_path / name)
    assert get_rows(table, "path", "domain", "label", "group", root=tmp_path) == [
        ("media/0.jpg", "d1", "Vulpes vulpes", "e1"),
        ("media/1.jpg", "d1", "empty", "e1"),
        ("media/2.jpg", "d1", "Meles meles", "e2"),
        ("media/3.jpg", "d1", None, "e3"),
        ("media/4.jpg", "d1", None, None),
    ]
    assert set(load_samples(tmp_path / name, columns={"site": "locationName"})["domain"]) == {
        "creek"
    }


def test_camtrap_dp_resource_outside_package_is_rejected(tmp_path):
    write_camtrap_dp(tmp_path, observations_path="../observations.csv")
    with pytest.raises(sg.ShiftgraphError, match="outside the package"):
        load_samples(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,label\nx/1.png,ok\ny/2.png,dent\n"),
        (
            "metadata.jsonl",
            '{"file_name": "x/1.png", "label": "ok"}\n'
            '{"file_name": "y/2.png", "label": ["dent"]}\n',
        ),
    ],
)
def test_hugging_face_metadata_labels_directory(tmp_path, name, content):
    write_file(create_empty_files(tmp_path, "x/1.png", "y/2.png", "y/3.png"), content, name)
    expected = [("default", "ok"), ("default", "dent"), ("default", None)]
    assert get_rows(load_training_samples(tmp_path), "domain", "label") == expected
    assert list(load_samples(tmp_path, folders="domains")["domain"]) == ["x", "y", "y"]
    assert list(load_samples(tmp_path, folders="classes")["label"]) == ["x", "y", "y"]


def test_splits_with_metadata_are_not_mixed(tmp_path):
    for split in ("train", "test"):
        create_empty_files(tmp_path, f"{split}/1.png")
        write_file(tmp_path / split, f"file_name,label\n1.png,in_{split}\n", "metadata.csv")
    assert {"layout": "split"} in get_offered_options(tmp_path)
    assert list(load_samples(tmp_path, layout="split")["label"]) == ["in_train"]


@pytest.mark.parametrize("path", ["cat/1.png", "a/cat/1.png"])
@pytest.mark.parametrize("content", ["camera,lens\n", "file_name,caption\n{},asleep\n"])
def test_metadata_without_labels_keeps_directory_labels(tmp_path, path, content):
    write_file(create_empty_files(tmp_path, path), content.format(path), "metadata.csv")
    assert load_training_samples(tmp_path)["label"].item() == "cat"


def test_metadata_that_omits_most_of_class_tree_is_ambiguous(tmp_path):
    create_empty_files(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png")
    write_file(tmp_path / "dog", "file_name,label\n3.png,terrier\n", "metadata.csv")
    assert get_offered_options(tmp_path) == [{"layout": "class"}, {"layout": "_"}]


CLASS_LABEL = {"names": ["blue", "red"], "_type": "ClassLabel"}


def write_hugging_face_parquet(file, columns, label_feature):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label_feature}}})}
    write_table(pa.table(columns).replace_schema_metadata(metadata), file)
    return file


def test_hugging_face_parquet_holds_images_and_class_names(model, holdout_directory, tmp_path):
    files = [holdout_directory / f"a/{colour}/0.png" for colour in ("red", "blue", "green")]
    images = [{"bytes": file.read_bytes(), "path": "0.png"} for file in files[:2]]
    columns = {"image": [*images, {"bytes": None, "path": str(files[2])}], "label": [1, 0, -1]}
    file = write_hugging_face_parquet(tmp_path / "train.parquet", columns, CLASS_LABEL)
    assert list(load_training_samples(file)["label"]) == ["red", "blue", None]
    predictions, expected = model.predict(file), model.predict(files).drop(columns="path")
    assert predictions["path"][1].endswith("train.parquet#1/0.png")
    pd.testing.assert_frame_equal(predictions[expected.columns], expected)


@pytest.mark.parametrize("feature", [[CLASS_LABEL], {"_type": "List", "feature": CLASS_LABEL}])
def test_hugging_face_list_of_class_indices_becomes_names(tmp_path, feature):
    columns = {"image": ["1.png", "2.png", "3.png"], "label": [[1], [0], []]}
    file = write_hugging_face_parquet(tmp_path / "train.parquet", columns, feature)
    assert list(load_samples(file)["label"]) == ["red", "blue", None]


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "cannot be read"), ('{"a": 1}', "not COCO"), ('{"images": [{}]}', "lacks 'id'")],
)
def test_unrecognised_json_is_reported(tmp_path, content, message):
    with pytest.raises(sg.ShiftgraphError, match=message):
        load_training_samples(write_file(tmp_path, content, "a.json"))
