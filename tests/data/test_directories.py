import os
import pickle

import numpy as np
import pytest
from helpers import create_empty_files, make_image
from PIL import Image

from shiftgraph import ShiftgraphError
from shiftgraph.data.ambiguity import AmbiguousInputError
from shiftgraph.data.loading import load_samples, load_training_samples
from shiftgraph.data.names import Vocabulary

from .table_files import get_offered_options, get_rows


def get_cells(table):
    return get_rows(table, "domain", "label")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a/cat/1.jpg", "b/cat/1.PNG"], [("a", "cat"), ("b", "cat")]),
        (["clinic_a/cat/1.jpg", "clinic_b/dog/1.jpg"], [("clinic_a", "cat"), ("clinic_b", "dog")]),
        (["a/cat/1.jpg", "b/cat/1.jpg", "c/1.jpg"], [("a", "cat"), ("b", "cat"), ("c", None)]),
        (["a/cat/1.jpg", "b/unlabelled/1.jpg"], [("a", "cat"), ("b", None)]),
        (["a/Unlabeled/x/1.jpg", "b/unlabelled/x/1.jpg"], [("a", None), ("b", None)]),
        (["a/0/1.jpg", "a/1/1.jpg", "b/0/1.jpg"], [("a", "0"), ("a", "1"), ("b", "0")]),
        (["cat/1.jpg", "train/1.jpg"], [("default", "cat"), ("default", "train")]),
        (["test_tube/1.jpg", "flask/1.jpg"], [("default", "flask"), ("default", "test_tube")]),
        (["cat/1.jpg", "unlabelled/x/1.jpg"], [("default", "cat"), ("default", None)]),
        (["cat/1.jpg", "no_label/1.jpg"], [("default", "cat"), ("default", None)]),
        (["_unlabeled/1.jpg", "cat/1.jpg"], [("default", None), ("default", "cat")]),
        (["1.jpg", "2.webp"], [("default", None)] * 2),
        (["a/images/cat/1.jpg", "b/images/cat/1.jpg"], [("a", "cat"), ("b", "cat")]),
        (["a/Unknown/1.jpg", "a/cat /1.jpg"], [("a", "unknown"), ("a", "cat")]),
        (["Zürich/cafe\u0301/1.jpg", "東京/café/é 1.jpg"], [("Zürich", "café"), ("東京", "café")]),
        ([".22 LR/1.jpg", "9mm/1.jpg"], [("default", ".22 LR"), ("default", "9mm")]),
        (["a/DCIM/100MEDIA/1.jpg", "b/DCIM/100MEDIA/1.jpg"], [("a", None), ("b", None)]),
        (["a/100RECNX/1.jpg", "a/fox/1.jpg"], [("a", None), ("a", "fox")]),
        (["a/cat/DCIM/1.jpg", "a/fox/DCIM/1.jpg"], [("a", "cat"), ("a", "fox")]),
        (["a/images/1.jpg", "a/unlabelled/1.jpg", "a/unlabelled/2.jpg"], [("a", None)] * 3),
        (["a/cat/1.jpg", "a/cat/old/1.jpg", "b/cat/1.jpg"], [("a", "cat")] * 2 + [("b", "cat")]),
        (["camera/1.jpg", "plant/1.jpg"], [("default", "camera"), ("default", "plant")]),
    ],
)
def test_unambiguous_layout_is_inferred(tmp_path, files, expected):
    assert get_cells(load_training_samples(create_empty_files(tmp_path, *files))) == expected


@pytest.mark.parametrize(
    ("files", "expected_layout"),
    [
        (["dent/1.jpg", "dent/2.jpg", "dent/good/3.jpg", "good/4.jpg"], "class"),
        (["benign/P1/1.jpg", "benign/P2/1.jpg", "malignant/P3/1.jpg"], "class/group"),
        (["benign/P1/1.jpg", "malignant/P1/1.jpg"], "class/group"),
        (["good/lot1/1.jpg", "good/lot2/1.jpg"], "class/group"),
        (["a/cat/1.jpg", "b/dog/1.jpg"], "domain/class"),
        (["a/cat/tom/1.jpg", "a/dog/rex/1.jpg"], "domain/class/group"),
        (["clinic_a/P1/1.jpg", "clinic_b/P2/1.jpg"], "domain/group"),
        (["all/a/cat/1.jpg", "all/b/cat/1.jpg"], "_/domain/class"),
        (["train/cat/1.jpg", "test/cat/1.jpg"], "split/class"),
        (["seg_train/cat/1.jpg", "seg_test/cat/1.jpg"], "split/class"),
        (["images/train/cat/1.jpg", "images/val/cat/1.jpg"], "_/_/class"),
        (["train/a/cat/1.jpg", "val/b/cat/1.jpg"], "split/domain/class"),
        (["a/train/cat/1.jpg", "a/val/cat/1.jpg"], "domain/split/class"),
    ],
)
def test_ambiguous_layout_offers_the_intended_one(tmp_path, files, expected_layout):
    offered = get_offered_options(create_empty_files(tmp_path, *files))
    assert {"layout": expected_layout} in offered
    for options in offered:
        assert len(load_training_samples(tmp_path, **options))


@pytest.mark.parametrize(
    "names", [("line1", "line2"), ("clinic_b", "Berlin"), ("cam03", "NorthRidge")]
)
def test_one_level_of_site_like_names_is_ambiguous(tmp_path, names):
    create_empty_files(tmp_path, *(f"{name}/1.jpg" for name in names))
    assert get_offered_options(tmp_path) == [{"folders": "classes"}, {"folders": "domains"}]


def test_one_level_is_ambiguous_for_labelling_unless_some_images_are_unlabelled(tmp_path):
    create_empty_files(tmp_path, "berlin/1.jpg", "paris/1.jpg")
    assert {"folders": "domains"} in get_offered_options(tmp_path, purpose="label")
    create_empty_files(tmp_path, "unlabelled/1.jpg")
    assert list(load_samples(tmp_path, purpose="label")["label"]) == ["berlin", "paris", None]


def test_ambiguity_error_shows_counts_and_can_be_pickled(tmp_path):
    create_empty_files(tmp_path, "benign/P1/1.jpg", "benign/P1/2.jpg", "malignant/P2/1.jpg")
    with pytest.raises(AmbiguousInputError) as error_info:
        load_samples(tmp_path)
    expected = (
        '`layout="class/group"`: 2 classes (benign, malignant), 2 groups (P1, P2), '
        "3 of 3 images labelled"
    )
    assert expected in str(pickle.loads(pickle.dumps(error_info.value)))


@pytest.mark.parametrize(
    ("layout", "file", "expected"),
    [
        ("class/group", "cat/P1/1.jpg", (None, "cat", "P1")),
        ("group/class", "P1/cat/deeper/1.jpg", (None, "cat", "P1")),
        ("Site/Label/image", "a/images/cat/1.jpg", ("a", "cat", None)),
        ("domain/_/class", "a/images/cat/1.jpg", ("a", "cat", None)),
        ("_/class/domain/", "2024/cat/a/1.jpg", ("a", "cat", None)),
        ("domain/class/group", "a/unlabelled/P1/1.jpg", ("a", None, "P1")),
        ("domain/class/group", "a/1.jpg", ("a", None, None)),
        ("_", "cat/1.jpg", (None, None, None)),
    ],
)
def test_layout_option_assigns_each_level(tmp_path, layout, file, expected):
    table = load_samples(create_empty_files(tmp_path, file), layout=layout)
    assert get_rows(table, "domain", "label", "group") == [expected]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("domain/clas", "closest is 'class'"),
        ("class/class", "two class levels"),
        ("", "no directory level"),
    ],
)
def test_invalid_layout_option_is_rejected(tmp_path, layout, message):
    with pytest.raises(ShiftgraphError, match=message):
        load_samples(create_empty_files(tmp_path, "1.jpg"), layout=layout)


@pytest.mark.parametrize(
    ("purpose", "expected_splits"),
    [("learn", ["train"]), ("score", ["test", "val"]), ("inspect", ["test", "train", "val"])],
)
def test_split_level_keeps_held_out_labels_from_training(tmp_path, purpose, expected_splits):
    create_empty_files(tmp_path, *(f"{split}/cat/1.jpg" for split in ("train", "val", "test")))
    table = load_samples(tmp_path, layout="split/class", purpose=purpose)
    assert get_rows(table, "path", root=tmp_path) == [
        (f"{name}/cat/1.jpg",) for name in expected_splits
    ]


def test_split_level_without_usable_split_is_rejected(tmp_path):
    with pytest.raises(ShiftgraphError, match="only held out splits"):
        load_samples(create_empty_files(tmp_path, "test/cat/1.jpg"), layout="split/class")


def test_split_question_names_training_directory(tmp_path):
    create_empty_files(tmp_path, "val/cat/1.jpg", "train/cat/1.jpg", "test/cat/1.jpg")
    with pytest.raises(AmbiguousInputError, match=r"such as \S*train,"):
        load_samples(tmp_path)
    assert set(load_samples(tmp_path, folders="domains")["domain"]) == {"train", "val", "test"}


def test_anomaly_detection_layout_is_inferred_without_masks(tmp_path):
    files = [
        "train/good/0.png",
        "test/good/0.png",
        "test/crack/0.png",
        "ground_truth/crack/0_mask.png",
    ]
    create_empty_files(tmp_path, *files)
    assert list(load_samples(tmp_path)["label"]) == ["good"]
    assert list(load_samples(tmp_path, purpose="score")["label"]) == ["crack", "good"]


@pytest.mark.parametrize("mask_file", ["mask/0.png", "dent/0_mask.png"])
def test_mask_like_name_is_excluded_only_with_mask_pixels(tmp_path, mask_file):
    create_empty_files(tmp_path, "dent/0.png", "good/1.png", mask_file)
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(tmp_path / mask_file)
    assert list(load_samples(tmp_path)["label"]) == ["dent", "good"]
    make_image("red", np.random.default_rng(0)).save(tmp_path / mask_file)
    assert len(load_samples(tmp_path)) == 3


def test_mirrored_mask_directory_is_excluded_with_explicit_layout(tmp_path):
    create_empty_files(tmp_path, "good/0.png", "NG/crack/2.png", "mask/crack/2.png")
    assert list(load_samples(tmp_path, layout="class")["label"]) == ["NG", "good"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/Cat/1.jpg", "b/cat/1.jpg"], "'Cat' and 'cat' differ only in letter case"),
        (["Images/1.jpg", "text/1.jpg"], "'Images' .* may be a class"),
        (["images/cat/1.jpg", "a/cat/1.jpg", "b/cat/1.jpg"], "'images' .* may be a site"),
        (["2024-05-01/1.jpg", "fox/1.jpg"], "'2024-05-01' is a date"),
        (["auto/cat/1.jpg"], "reserved"),
        (["notes.txt"], "no images"),
    ],
)
def test_invalid_tree_message_names_cause(tmp_path, files, message):
    with pytest.raises(ShiftgraphError, match=message):
        load_training_samples(create_empty_files(tmp_path, *files))


def test_layout_option_allows_class_called_images(tmp_path):
    create_empty_files(tmp_path, "images/1.jpg", "text/1.jpg")
    assert list(load_samples(tmp_path, layout="class")["label"]) == ["images", "text"]


def test_system_files_and_empty_directories_are_ignored(tmp_path):
    ignored = ["a/cat/._1.jpg", "a/.DS_Store", "__MACOSX/a/cat/1.jpg", "a/cat/Thumbs.db"]
    ignored += ["a/.ipynb_checkpoints/1.jpg", "a/x/notes.txt"]
    create_empty_files(tmp_path, "a/cat/1.jpg", *ignored)
    (tmp_path / "a/empty").mkdir()
    assert get_cells(load_training_samples(tmp_path)) == [("a", "cat")]


def test_empty_and_hidden_class_directories_are_logged(tmp_path, caplog):
    create_empty_files(tmp_path, "a/cat/1.jpg", "a/.NET/1.jpg", "a/dog/notes.txt", ".git/1.jpg")
    load_training_samples(tmp_path)
    assert "no images in a/dog." in caplog.text
    assert "a/.NET." in caplog.text
    assert ".git" not in caplog.text


def test_image_without_extension_is_found(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "scan", "PNG")
    assert len(load_training_samples(tmp_path)) == 1


def test_file_name_that_is_not_utf8_is_kept(tmp_path):
    create_empty_files(tmp_path, "a/cat/" + os.fsdecode(b"caf\xe9.jpg"))
    assert os.path.exists(load_training_samples([tmp_path, tmp_path])["path"].item())


def test_symbolic_links_are_followed_except_in_cycles(tmp_path):
    root = create_empty_files(tmp_path, "data/a/cat/1.jpg", "elsewhere/cat/1.jpg") / "data"
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a/cat/up").symlink_to(root)
    (root / "a/higher").symlink_to(tmp_path)
    (root / "a/itself").symlink_to(root / "a/itself")
    assert get_cells(load_training_samples(root)) == [("a", "cat"), ("b", "cat")]


def test_known_names_resolve_one_level(tmp_path):
    create_empty_files(tmp_path, "x/1.jpg")
    assert get_cells(load_samples(tmp_path, known=Vocabulary(classes=frozenset("X")))) == [
        (None, "X")
    ]
    assert get_cells(load_samples(tmp_path, known=Vocabulary(domains=frozenset("x")))) == [
        ("x", None)
    ]
    assert get_cells(load_samples(tmp_path, known=Vocabulary(), folders="domains")) == [("x", None)]
    assert len(get_offered_options(tmp_path, known=Vocabulary())) == 2


def test_known_classes_resolve_sites_with_disjoint_classes(tmp_path):
    create_empty_files(tmp_path, "a/cat/1.jpg", "b/dog/1.jpg")
    known = Vocabulary(classes=frozenset(["cat"]), domains=frozenset("c"))
    assert get_cells(load_samples(tmp_path, known=known)) == [("a", "cat"), ("b", "dog")]


def test_prediction_finds_known_sites_at_any_depth(tmp_path, caplog):
    create_empty_files(tmp_path, "test/A/x/y/1.jpg", "train/b/x/y/1.jpg", "zz/x/y/1.jpg")
    table = load_samples(tmp_path, known=Vocabulary(domains=frozenset("ab")), purpose="predict")
    assert list(table["domain"]) == ["a", "b", None]
    assert "no site called zz" in caplog.text


def test_counting_takes_labels_only_from_known_classes(tmp_path):
    create_empty_files(tmp_path, "a/cat/1.jpg", "a/cat/unlabelled/2.jpg", "a/monday/3.jpg")
    known = Vocabulary(classes=frozenset(["cat"]), domains=frozenset("a"))
    table = load_samples(tmp_path, known=known, purpose="count")
    assert get_cells(table) == [("a", "cat"), ("a", None), ("a", None)]
