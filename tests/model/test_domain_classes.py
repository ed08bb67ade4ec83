"""`domain_classes`: reading, validation, saving, and following updates of the model."""

import pandas as pd
import pytest

import shiftgraph as sg

from .assertions import TEST_TABLE, save_and_load

DECLARATION = {"b": ["A", "B"]}


@pytest.mark.parametrize("form", ["mapping", "frame", "file"])
def test_domain_classes_is_read_and_saved(table, form, tmp_path):
    (tmp_path / "classes.csv").write_text("\ufeffSite;Class\r\nB;a\r\nb;B \r\n;\r\nb;unknown\r\n")
    source = {
        "mapping": DECLARATION,
        "frame": pd.DataFrame({"domain": "b", "label": ["A", "B"]}),
        "file": tmp_path / "classes.csv",
    }[form]
    model = save_and_load(sg.fit(table, domain_classes=source), tmp_path / "model")
    assert model.domain_classes == DECLARATION
    assert model.training_state.allowed_classes.tolist() == [[True] * 3, [True, True, False]]
    assert (model.missing_cells, sg.fit(table).missing_cells) == (0, 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"b": "A"}, "'b' has images labelled B"),
        ({"bb": ["A"]}, "no site 'bb'"),
        ({"b": ["A", "B", "D"]}, "no class 'D'"),
        ({"b": []}, "lists no class"),
        (pd.DataFrame({"domain": ["b"], "label": [None]}), "is empty"),
        (pd.DataFrame({"domain": ["b"]}), "needs the columns"),
        ("absent.csv", "no file"),
    ],
)
def test_invalid_domain_classes_is_rejected(table, source, message):
    with pytest.raises(sg.ShiftgraphError, match=message):
        sg.fit(table, domain_classes=source)


def test_other_methods_reject_domain_classes(table):
    with pytest.raises(sg.ShiftgraphError, match="Only the default method"):
        sg.fit(table, method="logistic", domain_classes=DECLARATION)


def test_adapt_rejects_contradicting_label_unless_redeclared(
    table, tmp_path, empty_cache_directory
):
    model = sg.fit(table, domain_classes=DECLARATION)
    with pytest.raises(sg.ShiftgraphError, match="'b' has images labelled C"):
        model.adapt(TEST_TABLE)
    redeclared = model.adapt(TEST_TABLE, domain_classes={"b": [*"ABC"]})
    assert redeclared.domain_classes == {"b": [*"ABC"]}

    unlabelled_site = TEST_TABLE[:2].assign(domain="c", label=None)
    model = model.adapt(unlabelled_site, domain_classes={"c": ["A"]})
    assert model.domain_classes == DECLARATION | {"c": ["A"]}
    sg.share(TEST_TABLE.assign(domain="c"), tmp_path / "c.site")
    with pytest.raises(sg.ShiftgraphError, match="'c' has images labelled B, C"):
        model.adapt(tmp_path / "c.site")


def test_domain_classes_follows_rename_and_forget(table):
    model = sg.fit(table, domain_classes=DECLARATION)
    assert model.rename(classes={"A": "Z"}, domains={"b": "y"}).domain_classes == {"y": ["B", "Z"]}
    assert model.rename(domains={"a": "b"}).domain_classes == {}
    assert model.forget(domain="b").domain_classes == {}
    assert model.forget(table[table["label"] == "A"]).domain_classes == {"b": ["B"]}


def test_commands_take_domain_classes(run_cli, table, tmp_path):
    table.to_parquet("train.parquet")
    (tmp_path / "b.csv").write_text("domain,label\nb,A\nb,B\n")
    (tmp_path / "a.csv").write_text("domain,label\na,A\n")
    output = run_cli("fit", "train.parquet", "-o", "model", "--domain-classes", "b.csv")[1]
    assert "Sites with declared classes: b (2)." in output
    error = run_cli("adapt", "model", "train.parquet", "-o", "model", "--domain-classes", "a.csv")[
        0
    ]
    assert "list all the site's classes in --domain-classes" in error
