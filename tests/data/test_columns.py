"""Tables under the user's own headers, with ids for paths and labels in other forms."""

import pandas as pd
import pytest
from helpers import create_empty_files

from shiftgraph import ShiftgraphError
from shiftgraph.data.loading import load_samples, load_training_samples
from shiftgraph.data.names import Vocabulary

from .table_files import get_offered_options, read_csv_text, write_file


def test_ham10000_metadata_needs_no_options(tmp_path):
    create_empty_files(tmp_path, "part_1/I_1.jpg", "part_2/I_2.jpg", "copy_of_part_2/I_2.jpg")
    content = (
        "lesion_id,image_id,dx,dx_type,age,sex,localization,dataset\n"
        "H_1,I_1,nv,histo,50.0,male,back,vienna\nH_2,I_2,mel,histo,,female,back,brisbane\n"
    )
    assert read_csv_text(tmp_path, content, "path", "domain", "label", "group") == [
        ("part_1/I_1.jpg", "vienna", "nv", "H_1"),
        ("copy_of_part_2/I_2.jpg", "brisbane", "mel", "H_2"),
    ]


def test_isic_tables_need_no_options(tmp_path):
    create_empty_files(tmp_path, "input/I_1.jpg", "input/I_2.jpg", "input/I_3.jpg")
    truth = "image,MEL,NV,UNK,score_weight\nI_1,1.0,0.0,0.0,1\nI_2,0.0,1.0,0.0,1\nI_3,0,0,1,0\n"
    metadata = "image,anatom_site_general,lesion_id\nI_1,ear,L\nI_2,ear,L\nI_3,arm,\n"
    table = load_training_samples(
        [write_file(tmp_path, truth, "truth.csv"), write_file(tmp_path, metadata)]
    )
    assert list(table["label"]) == ["MEL", "NV", "unknown"]
    assert (list(table["group"]), set(table["domain"])) == (["L", "L", None], {"default"})
    isic_2020 = (
        "image_name,patient_id,lesion_id,diagnosis,benign_malignant,target\n"
        "I_1,P,L1,unknown,benign,0\nI_2,,L2,melanoma,malignant,1\n"
    )
    assert read_csv_text(tmp_path, isic_2020, "label", "group") == [
        ("benign", "P"),
        ("malignant", "L2"),
    ]


def test_columns_option_overrides_recognised_headers(tmp_path):
    content = "Title\nBild;Art;label;Ort;patient\n1.jpg;Katze;x;Bonn;7\n"
    columns = {"path": "bild", "label": "Art", "site": "Ort", "group": None}
    rows = read_csv_text(tmp_path, content, "path", "label", "domain", "group", columns=columns)
    assert rows == [("1.jpg", "Katze", "Bonn", None)]


@pytest.mark.parametrize(
    ("header", "role"),
    [
        *[(name, "group") for name in ("subject_id", "Case No.", "seq_id", "StudyInstanceUID")],
        *[(name, "domain") for name in ("center", "Hospital ID", "lab")],
    ],
)
def test_recognised_group_or_domain_header_is_used(tmp_path, header, role):
    assert read_csv_text(tmp_path, f"path,{header}\n1.jpg,x\n", role) == [("x",)]


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("anon_patient_id", "group"),
        ("Batch", "group"),
        ("camera_id", "domain"),
        ("Location", "domain"),
    ],
)
def test_possible_group_or_domain_header_is_ambiguous(tmp_path, header, role):
    file = write_file(tmp_path, f"path,{header}\n1.jpg,x\n2.jpg,x\n3.jpg,y\n")
    assert get_offered_options(file) == [{"columns": {role: header}}, {"columns": {role: None}}]
    assert list(load_samples(file, columns={role: header})[role]) == ["x", "x", "y"]
    assert load_samples(file, columns={role: ""})[role].isna().all()
    assert len(load_samples(file, purpose="predict")) == 3


def test_headers_that_only_mention_patient_or_site_are_ignored(tmp_path):
    content = "path,patient_age,body_site,dataset,flash,blurred\n" + "".join(
        f"{i}.jpg,{i % 2},{i % 2},{['train', 'test'][i % 2]},0,{int(i == 0)}\n" for i in range(9)
    )
    assert (
        read_csv_text(tmp_path, content, "domain", "label", "group")
        == [("default", None, None)] * 9
    )


def test_columns_for_one_role_must_give_the_same_partition(tmp_path):
    content = "path,clinic_id,clinic,patient_name,patient_id\n1.jpg,1,x,A,7\n2.jpg,2,y,B,8\n"
    assert read_csv_text(tmp_path, content, "domain", "group") == [("x", "7"), ("y", "8")]
    offered = get_offered_options(write_file(tmp_path, content.replace("2,y", "1,y")))
    assert offered == [{"columns": {"domain": "clinic_id"}}, {"columns": {"domain": "clinic"}}]


def test_model_without_domains_ignores_weak_domain_header(tmp_path):
    file = write_file(tmp_path, "path,center\n1.jpg,x\n")
    known = Vocabulary(domains=frozenset({"default"}))
    assert load_samples(file, known=known, purpose="predict")["domain"].item() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"label": "dxx"}}, "no column 'dxx'. The closest is 'dx'"),
        ({"columns": {"lable": "dx"}}, "no role 'lable'"),
        ({"images": "nowhere"}, "no directory 'nowhere'"),
    ],
)
def test_mistyped_option_is_named(tmp_path, options, message):
    with pytest.raises(ShiftgraphError, match=message):
        read_csv_text(tmp_path, "path,dx\n1.jpg,nv\n", **options)


def test_paths_from_another_machine_resolve_only_if_unique(tmp_path):
    create_empty_files(tmp_path, "photos/north/1.JPG", "photos/2.png")
    images = tmp_path / "photos"
    content = "path\nD:\\survey\\north\\1.jpg\n2\nsouth/1.jpg\n"
    rows = read_csv_text(tmp_path, content, "path", images=images)
    assert rows == [("photos/north/1.JPG",), ("photos/2.png",), ("photos/south/1.jpg",)]
    with pytest.raises(ShiftgraphError, match=r"Both 'a/2\.png' and 'b/2\.png'"):
        read_csv_text(tmp_path, "path\na/2.png\nb/2.png\n", images=images)
    (images / "2.jpg").write_bytes(b"another")
    with pytest.raises(ShiftgraphError, match="'2' could be"):
        read_csv_text(tmp_path, "path\n2\n", images=images)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("-1", "stands for no label"),
        ("N/A", "stands for no label"),
        ("#VALUE!", "error"),
        ("cat|dog", "several labels"),
        ('"cat, dog"', "several labels"),
        ("\"['cat', 'bird']\"", "several labels"),
        ('"{""choices"":[""cat"",""dog""]}"', "several labels"),
    ],
)
def test_invalid_label_is_named_or_ignored(tmp_path, cell, cause):
    content = f"path,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,{cell}\n"
    with pytest.raises(ShiftgraphError, match=f"{cause} .*3.jpg"):
        read_csv_text(tmp_path, content)
    assert read_csv_text(tmp_path, content, "label", ignore_odd_labels=True) == [
        ("cat",),
        ("dog",),
        (None,),
    ]


@pytest.mark.parametrize("labels", [["-1", "1"], ["-2", "-1", "0"], ["cat", "cat, black", "[x]"]])
def test_labels_that_resemble_invalid_ones_are_classes(labels):
    frame = pd.DataFrame({"path": [f"{i}.jpg" for i in range(len(labels))], "label": labels})
    assert list(load_training_samples(frame)["label"]) == labels


def read_labels(tmp_path, content, **options):
    return [label for (label,) in read_csv_text(tmp_path, content, "label", **options)]


def test_one_hot_row_needs_at_most_one_positive(tmp_path):
    content = "path,a,b,male\n1.jpg,1,0,1\n2.jpg,0,1,1\n3.jpg,0,0,1\n"
    assert read_labels(tmp_path, content, columns={"label": "a,b"}) == ["a", "b", None]
    with pytest.raises(ShiftgraphError, match=r"several labels .*3\.jpg"):
        read_labels(tmp_path, "path,a,b\n1.jpg,1,0\n2.jpg,0,1\n3.jpg,1,1\n")


def test_one_hot_accepts_spreadsheet_number_formats(tmp_path):
    assert read_labels(tmp_path, "path;a;b\n1.jpg;1,0;\n2.jpg;FALSE;1.00E+00\nTotal;7;9\n") == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("cell", ["-1.0", "yes", "0.5", "2"])
def test_one_hot_cell_that_is_not_a_flag_is_named(tmp_path, cell):
    content = f"path,a,b,c\n1.jpg,1,,0\n2.jpg,0,1,\n3.jpg,0,0,1\n4.jpg,1,0,{cell}\n"
    with pytest.raises(ShiftgraphError, match=rf"'c={cell}' is neither 0 nor 1 .*4\.jpg"):
        read_labels(tmp_path, content)


@pytest.mark.parametrize("name", ["lesion", "train", "hospital", "target", "overweight"])
def test_one_hot_class_may_have_a_reserved_header(tmp_path, name):
    content = f"filename, {name}, normal, scar\n1.jpg, 1, 0, 0\n2.jpg, 0, 1, 0\n3.jpg, 0, 0, 1\n"
    expected = [("default", label, None) for label in (name, "normal", "scar")]
    assert read_csv_text(tmp_path, content, "domain", "label", "group") == expected


def test_binary_columns_that_overlap_one_hot_keep_their_roles(tmp_path):
    content = "path,a,b,train,hospital\n1.jpg,1,0,1,0\n2.jpg,0,1,1,1\n3.jpg,0,1,0,1\n"
    assert read_csv_text(tmp_path, content, "domain", "label") == [
        ("0", "a"),
        ("1", "b"),
        ("1", "b"),
    ]


def test_binary_target_is_not_replaced_by_one_hot_metadata(tmp_path):
    content = "path,target,male,female\n1.jpg,1,1,0\n2.jpg,0,0,1\n3.jpg,0,1,0\n"
    assert read_labels(tmp_path, content) == ["1", "0", "0"]


def test_one_hot_flags_beside_label_like_column_are_ambiguous(tmp_path):
    content = "path,img_species,empty,wildlife\n1.jpg,tapir,false,true\n2.jpg,,true,false\n"
    assert get_offered_options(write_file(tmp_path, content)) == [
        {"columns": {"label": "img_species"}},
        {"columns": {"label": "empty,wildlife"}},
    ]
