"""Any data set, written in any format with a stray file, gives its own table or an error."""

import random

import pandas as pd
import pytest
from helpers import create_empty_files

from shiftgraph import ShiftgraphError
from shiftgraph.data.ambiguity import AmbiguousInputError
from shiftgraph.data.loading import load_samples

from .table_files import get_rows, write_file

SEEDS = range(40)
DOMAIN_NAMES = [
    ["berlin", "paris", "rome"],
    ["clinic_a", "clinic_b", "clinic_c"],
    ["B02", "C02", "E01"],
]
CLASS_NAMES = [
    ["cat", "dog", "fox", "owl"],
    ["0", "1", "2", "3"],
    ["bus", "lesion", "mask", "train"],
]
GROUP_FORMATS = ["P{:02d}", "{}", "case {}"]
COLUMN_BY_LEVEL = {"domain": "domain", "class": "label", "group": "group"}


def make_data_set(rng):
    """Return a table of file names and their names. The first class is at every domain."""
    domains, classes = rng.choice(DOMAIN_NAMES)[: rng.randint(2, 3)], rng.choice(CLASS_NAMES)
    group_format, rows = rng.choice(GROUP_FORMATS), []
    for domain in domains:
        for label in [classes[0], *rng.sample(classes[1:], rng.randint(1, 3))]:
            for _ in range(rng.randint(1, 2)):
                group = group_format.format(100 + len(rows))
                rows += [(f"{len(rows) + i}.jpg", domain, label, group) for i in range(2)]
    return pd.DataFrame(rows, columns=["file", "domain", "label", "group"], dtype=object)


def add_stray_file(root, rng):
    """Add one file of a type that users leave behind, in a random directory."""
    directories = sorted([root, *(path for path in root.rglob("*") if path.is_dir())])
    existing_name = rng.choice(directories).name
    subdirectory = rng.choice(["", "old", "unlabelled", "DCIM", "images", "test", existing_name])
    name, content = rng.choice(
        [
            *[("stray.jpg", "")] * 4,
            ("notes.txt", "to do"),
            ("config.json", "{}"),
            ("metadata.csv", "file_name,caption\nstray.jpg,blurred\n"),
            ("metadata.csv", "file_name,label\nstray.jpg,blurred\n"),
        ]
    )
    directory = rng.choice(directories) / subdirectory
    if not (directory / name).exists():
        write_file(directory, content, name)


def get_names_by_file(table):
    rows = get_rows(table, "path", "domain", "label", "group")
    return {
        path.rpartition("/")[2]: tuple(names)
        for path, *names in rows
        if "stray" not in path.rpartition("/")[2]
    }


def get_expected_names(data_set, columns):
    return {
        row["file"]: tuple(
            row[name] if name in columns else None for name in ("domain", "label", "group")
        )
        for row in data_set.to_dict("records")
    }


def write_tree(root, data_set, layout):
    columns = [COLUMN_BY_LEVEL.get(level) for level in layout.split("/")]
    for row in data_set.to_dict("records"):
        directories = [row[column] if column else "train" for column in columns]
        create_empty_files(root, "/".join([*directories, row["file"]]))
    return columns


@pytest.mark.parametrize(
    "layout",
    [
        "class",
        "domain/class",
        "class/group",
        "domain/class/group",
        "split/class",
        "split/domain/class",
    ],
)
def test_directory_tree_gives_its_table_or_an_error(tmp_path, layout):
    for seed in SEEDS:
        rng, root = random.Random(seed), tmp_path / f"set{seed}"
        data_set = make_data_set(rng)
        expected = get_expected_names(data_set, write_tree(root, data_set, layout))
        if layout in ("class", "domain/class"):
            assert get_names_by_file(load_samples(root)) == expected, seed
        else:
            with pytest.raises(AmbiguousInputError) as error_info:
                load_samples(root)
            assert {"layout": layout} in [
                choice.options for choice in error_info.value.interpretations
            ], seed

        add_stray_file(root, rng)
        assert get_names_by_file(load_samples(root, layout=layout)) == expected, seed
        try:
            table = load_samples(root)
        except ShiftgraphError:
            continue
        assert get_names_by_file(table) == expected, seed


def write_csv_export(root, data_set):
    return write_file(root, data_set.to_csv(index=False)), ["domain", "label", "group"]


def write_hugging_face_export(root, data_set):
    write_file(
        root, data_set.rename(columns={"file": "file_name"}).to_csv(index=False), "metadata.csv"
    )
    return root, ["domain", "label", "group"]


def write_roboflow_export(root, data_set):
    flags = pd.get_dummies(data_set["label"], dtype=int)
    write_file(root, flags.set_axis(data_set["file"].rename("filename")).to_csv(), "_classes.csv")
    return root, ["label"]


def write_coco_export(root, data_set):
    rows, classes = data_set.to_dict("records"), sorted(set(data_set["label"]))
    document = {
        "images": [
            {"id": i, "file_name": row["file"], "location": row["domain"], "seq_id": row["group"]}
            for i, row in enumerate(rows)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
        "annotations": [
            {"image_id": i, "category_id": classes.index(row["label"])}
            for i, row in enumerate(rows)
        ],
    }
    return write_file(root, document, "coco.json"), ["domain", "label", "group"]


def write_label_studio_export(root, data_set):
    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{row['file']}"},
            "annotations": [
                {
                    "result": [
                        {"from_name": "q", "type": "choices", "value": {"choices": [row["label"]]}}
                    ]
                }
            ],
        }
        for row in data_set.to_dict("records")
    ]
    return write_file(root, tasks, "export.json"), ["label"]


def write_cvat_export(root, data_set):
    classes = sorted(set(data_set["label"]))
    write_file(root, "\n".join(classes), "synsets.txt")
    lines = [f"{row['file']} {classes.index(row['label'])}" for row in data_set.to_dict("records")]
    return write_file(root, "\n".join(lines), "default.txt"), ["label"]


def write_timelapse_export(root, data_set):
    frame = data_set[["file", "label"]].set_axis(["File", "Species"], axis=1)
    return write_file(
        root, frame.assign(RelativePath="", DeleteFlag="false").to_csv(index=False)
    ), ["label"]


def write_camtrap_dp_export(root, data_set):
    media = data_set.assign(
        mediaID=data_set["file"], filePath=data_set["file"], deploymentID=data_set["domain"]
    )
    observations = media.assign(scientificName=media["label"], eventID=media["group"])
    write_file(
        root, media[["mediaID", "filePath", "deploymentID"]].to_csv(index=False), "media.csv"
    )
    write_file(
        root,
        observations[["mediaID", "scientificName", "eventID"]].to_csv(index=False),
        "observations.csv",
    )
    resources = [{"name": name, "path": f"{name}.csv"} for name in ("media", "observations")]
    write_file(root, {"profile": "camtrap-dp", "resources": resources}, "datapackage.json")
    return root, ["domain", "label", "group"]


@pytest.mark.parametrize(
    "write_export",
    [
        write_csv_export,
        write_hugging_face_export,
        write_roboflow_export,
        write_coco_export,
        write_label_studio_export,
        write_cvat_export,
        write_timelapse_export,
        write_camtrap_dp_export,
    ],
)
def test_export_gives_its_table_and_stray_file_at_most_an_error(tmp_path, write_export):
    for seed in SEEDS[:15]:
        rng, root = random.Random(seed), tmp_path / f"set{seed}"
        data_set = make_data_set(rng)
        data, columns = write_export(create_empty_files(root, *data_set["file"]), data_set)
        expected = get_expected_names(data_set, columns)
        assert get_names_by_file(load_samples(data)) == expected, seed

        add_stray_file(root, rng)
        try:
            table = load_samples(data)
        except ShiftgraphError:
            continue
        assert get_names_by_file(table) == expected, seed
