"""CSV, workbooks and Parquet, as users really save them."""

import csv
import io
import random
import re
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from shiftgraph import ShiftgraphError
from shiftgraph.data import csv_export
from shiftgraph.data.csv_export import format_csv, unescape_formula
from shiftgraph.data.dataframes import map_cells, to_object_series
from shiftgraph.data.formats.files import read_named_columns
from shiftgraph.data.loading import load_samples, load_training_samples

from .table_files import get_rows, write_file

COLUMNS = ["path", "domain", "label", "group"]
CLEAN = "path,domain,label,group\nx/1.jpg,a,cat,007\nx/2.jpg,b,,NA\n"
EXPECTED_ROWS = [("x/1.jpg", "a", "cat", "007"), ("x/2.jpg", "b", None, "NA")]


def read_rows(file, *columns):
    return get_rows(load_samples(file), *(columns or COLUMNS), root=file.parent)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",,", ",#N/A,"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        "Survey, spring\nImage,list\n\n" + CLEAN.replace("007\n", "007\n,,,\n\n"),
        CLEAN.replace("007\n", "007\npath,domain,label,group\n"),
        CLEAN.replace("path,domain,label,group", "File name,SITE,Class,Patient_ID"),
        CLEAN.replace("cat", '"cat\u00a0" ').replace(",,", ",Unlabelled,"),
    ],
)
def test_csv_variant_gives_same_rows_as_clean_file(tmp_path, content):
    assert read_rows(write_file(tmp_path, content)) == EXPECTED_ROWS


def test_workbook_and_parquet_give_same_rows_as_csv(tmp_path):
    frame = pd.DataFrame(EXPECTED_ROWS, columns=["Image", "Site", "Label", "Group"])
    with pd.ExcelWriter(tmp_path / "list.xlsx") as writer:
        pd.DataFrame({"Notes": ["none"]}).to_excel(writer, sheet_name="about")
        frame.to_excel(writer, sheet_name="images", startrow=2, startcol=1, index=False)
    frame.to_parquet(tmp_path / "list.parquet")
    assert (
        read_rows(tmp_path / "list.xlsx") == read_rows(tmp_path / "list.parquet") == EXPECTED_ROWS
    )


def test_list_file_allows_spaces_in_paths_and_labels(tmp_path):
    content = "Real World/1.jpg 7\n\nReal World/2 b.png desk lamp\n3.jpg\n"
    expected = [("Real World/1.jpg", "7"), ("Real World/2 b.png", "desk lamp"), ("3.jpg", None)]
    assert read_rows(write_file(tmp_path, content, "list.txt"), "path", "label") == expected


def test_integer_column_with_missing_values_has_no_decimals():
    frame = pd.DataFrame({"path": ["1.jpg", "2.jpg"], "label": [7, None], "domain": 1})
    assert get_rows(load_samples(frame), "label", "domain") == [("7", "1"), (None, "1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("picture,label\n1.jpg,cat\n", r"no 'path' column \(found: picture, label\)"),
        ("", "no 'path' column"),
        ("path,label\n", "no rows"),
        ("path,label\na\0/1.jpg,cat\n", "Row 2 .* NUL"),
        ("path,label\n1.jpg,A\n2.jpg,a\n", "'A' and 'a' differ only"),
        ("path,label\n1.jpg,x2\n2.jpg,x\u00b2\n", "differ only"),
        ("file,image,label\n1.jpg,2.jpg,cat\n", "could each be the path"),
        ("path,label\n1.jpg,cat\n,dog\n", "Row 3 .* has no path"),
        ("path,label\n1.jpg,cat, black\n", "Row 2 .* more cells"),
        ('path,label\n1.jpg,"cat\n2.jpg,dog\n', "cannot be read"),
        ("path,label\n1.jpg,café\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_csv_message_names_cause(tmp_path, content, message):
    with pytest.raises(ShiftgraphError, match=message):
        load_training_samples(write_file(tmp_path, content))


@pytest.mark.parametrize("variant", ["cat.", "\uff43at"])
@pytest.mark.parametrize("column", ["label", "domain"])
def test_width_and_full_stop_variants_take_commonest_spelling(column, variant):
    frame = pd.DataFrame({"path": ["1.jpg", "2.jpg", "3.jpg"], column: [variant, "cat", "cat"]})
    assert list(load_training_samples(frame)[column]) == ["cat"] * 3


@pytest.mark.parametrize("name", ["bad.xlsx", "bad.parquet"])
def test_damaged_binary_table_is_reported(tmp_path, name):
    with pytest.raises(ShiftgraphError, match="cannot be read"):
        load_training_samples(write_file(tmp_path, "PK nonsense", name))


def test_read_named_columns_finds_header_below_title(tmp_path):
    file = write_file(tmp_path, "Classes by site\nNotes;Class;Site\n;fox ;a\n;;\nx;owl;b\n")
    frame = read_named_columns(str(file), [("domain", "site"), ("label", "class")])
    assert frame.to_dict("index") == {
        3: {"domain": "a", "label": "fox"},
        5: {"domain": "b", "label": "owl"},
    }
    with pytest.raises(ShiftgraphError, match="share"):
        read_named_columns(str(file), [("class",), ("share",)])


@pytest.mark.parametrize("seed", range(20))
def test_format_csv_round_trips_names_without_formulas(tmp_path, seed):
    pieces = [*"=+-@',;\"é猫|", "007", "1.0", "NA", "null", "[masked]", "a b", "SUM(A1)", '" ,']
    rng = random.Random(seed)
    expected = [
        (f"{i}.jpg", *("".join(rng.choices(pieces, k=k)) for k in (1, 2, 3))) for i in range(12)
    ]
    text = format_csv(pd.DataFrame(expected, columns=COLUMNS))
    assert not any(cell[0] in "=+-@" for row in csv.reader(text.splitlines()) for cell in row)
    assert read_rows(write_file(tmp_path, text)) == expected


def test_format_csv_keeps_carriage_return_inside_cell(tmp_path):
    paths = ["a\r=SUM(A1).jpg", "\r=SUM(A1).jpg"]
    text = format_csv(pd.DataFrame({"path": paths, "label": "é"}))
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows == [["path", "label"], [paths[0], "é"], [f"'{paths[1]}", "é"]]
    assert read_rows(write_file(tmp_path, text), "path")[0] == (paths[0],)


def test_format_csv_formats_each_dtype_across_chunks(monkeypatch):
    monkeypatch.setattr(csv_export, "_CHUNK_ROW_COUNT", 2)
    table = pd.DataFrame(
        {
            "=name": to_object_series(["=1+1", None, 'a,"b"\r\nc', "=1+1", "d\re"]),
            "score": [-0.12345678, np.nan, 1.0, 0.5, 0.25],
            "cluster": pd.array([1, None, 3, None, 5], "Int64"),
            "review": [True, False, True, False, True],
        }
    )
    text = format_csv(table)
    assert text.startswith("'=name,score,cluster,review\n'=1+1,-0.123457,1,True\n,,,False\n")
    names = [row[0] for row in csv.reader(io.StringIO(text, newline=""))][1:]
    assert [unescape_formula(name) or None for name in names] == list(table["=name"])


def test_map_cells_memoises_strings_but_not_mixed_types():
    calls = []
    result = map_cells(lambda cell: calls.append(cell) or repr(cell), ["a", "b", None] * 100)
    assert list(result) == ["'a'", "'b'", "None"] * 100
    assert len(calls) == 3
    assert list(map_cells(repr, [1, 1.0, True, [1]])) == ["1", "1.0", "True", "[1]"]


def write_workbook(directory, *rows, merged_ranges=(), number_formats=None):
    workbook = openpyxl.Workbook()
    for row in (("path", "site", "label", "notes"), *rows):
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    for cell, number_format in (number_formats or {}).items():
        workbook.active[cell].number_format = number_format
    workbook.save(directory / "list.xlsx")
    return directory / "list.xlsx"


def edit_sheet_xml(file, pattern, replacement):
    with ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(
                name, re.sub(pattern, replacement, content) if "sheet1" in name else content
            )
    return file


def test_merged_cell_applies_to_each_of_its_rows(tmp_path):
    rows = ("1.jpg", "a", "cat", "=1/0"), ("2.jpg", None, None, "#REF!"), ("3.jpg", None, "dog")
    file = write_workbook(tmp_path, *rows, merged_ranges=("B2:B9", "C2:C3"))
    assert read_rows(file, "domain", "label") == [("a", "cat"), ("a", "cat"), ("a", "dog")]


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("0000", "0012"),
        ("0", "12"),
        ('"IMG_"000', "IMG_012"),
        (r"00\-00", "00-12"),
        ("0.00", "12"),
        ("General", "12"),
    ],
)
def test_zero_padded_number_is_read_as_displayed(tmp_path, number_format, expected):
    file = write_workbook(tmp_path, (12, "a", "cat"), number_formats={"A2": number_format})
    assert read_rows(file, "path") == [(expected,)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("1.jpg", "a", "=D2"), "formula with no value .*1.jpg"),
        (("1.jpg", "a", "#N/A"), "spreadsheet's error .*1.jpg"),
        (("1.jpg", "#REF!", "cat"), "row 2 .* domain is a spreadsheet's error"),
        (('=D2&".jpg"', "a", "cat"), "row 2 .* path is a formula"),
    ],
)
def test_error_cell_is_named(tmp_path, row, message):
    with pytest.raises(ShiftgraphError, match=message):
        load_training_samples(write_workbook(tmp_path, row))


@pytest.mark.parametrize("value", [b"cat", b""])
def test_formula_gives_its_saved_value(tmp_path, value):
    file = write_workbook(tmp_path, ("1.jpg", "a", "=D2"))
    edit_sheet_xml(file, rb"><f>D2</f>.*?</c>", b' t="str"><f>D2</f><v>%s</v></c>' % value)
    assert load_training_samples(file)["label"].item() == (value.decode() or None)


def test_invalid_workbook_xml_is_reported(tmp_path):
    file = edit_sheet_xml(write_workbook(tmp_path, ("1.jpg", "a", "cat")), b"</row>", b"<")
    with pytest.raises(ShiftgraphError, match="cannot be read"):
        load_training_samples(file)


@pytest.mark.parametrize("extra_columns", [{}, {"embedding": [[1.0], [2.0]]}])
def test_parquet_index_can_be_the_path(tmp_path, extra_columns):
    frame = pd.DataFrame({"path": ["1.jpg", "2.jpg"], "label": ["cat", "dog"], **extra_columns})
    frame.set_index("path").to_parquet(tmp_path / "list.parquet")
    assert read_rows(tmp_path / "list.parquet", "path", "label") == [
        ("1.jpg", "cat"),
        ("2.jpg", "dog"),
    ]


@pytest.mark.parametrize("columns", [["embedding"], ["Embeddings", "label", "notes"]])
@pytest.mark.parametrize("index", [None, False])
def test_parquet_embeddings_stay_aligned_across_batches(tmp_path, columns, index):
    embeddings = np.random.default_rng(0).random((5000, 3))
    frame = pd.DataFrame(
        {columns[0]: list(embeddings)} | {name: range(5000) for name in columns[1:]}
    )
    frame = frame.sample(frac=1, random_state=0).sort_index()  # No longer a RangeIndex.
    frame.to_parquet(tmp_path / "e.parquet", index=index, row_group_size=1500)
    table = load_training_samples(tmp_path / "e.parquet")
    np.testing.assert_array_equal(np.stack(table["embedding"]), embeddings)
    assert table["label"].iloc[4321] == ("4321" if "label" in columns else None)
