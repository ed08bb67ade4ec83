"""`Model.rename` and the `rename` command."""

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_fast_method

import shiftgraph as sg
from shiftgraph.methods.training_state import exemplars

from .assertions import FEATURE_COUNT, TEST_TABLE, assert_same_model


def rename_table(table, classes, domains):
    return table.replace({"label": classes, "domain": domains})


@pytest.mark.parametrize(
    ("classes", "domains"),
    [({"A": "Z"}, {"a": "z"}), ({"A": "B", "B": "A"}, {}), ({"C": "A"}, {}), ({}, {"b": "a"})],
    ids=["rename", "swap", "merge classes", "merge sites"],
)
def test_rename_equals_fit_under_new_names(table, classes, domains):
    assert_same_model(
        sg.fit(table).rename(classes=classes, domains=domains),
        sg.fit(rename_table(table, classes, domains)),
        rename_table(TEST_TABLE, classes, domains),
    )


def test_merge_pools_aggregated_statistics_and_drops_duplicates(table, monkeypatch):
    duplicated = pd.concat([table, table[:1].assign(domain="b")])
    assert len(sg.fit(duplicated).rename(domains={"b": "a"}).training_state.index) == len(table)

    monkeypatch.setattr(exemplars, "DEFAULT_LIMITS", exemplars.ExemplarLimits(12))
    merged = sg.fit(table).rename(classes={"C": "A"}, domains={"b": "a"}).training_state
    expected = sg.fit(rename_table(table, {"C": "A"}, {"b": "a"})).training_state
    assert (merged.counts, len(merged.embeddings)) == (expected.counts, len(expected.embeddings))
    actual_statistics, expected_statistics = (s.compute_statistics("a") for s in (merged, expected))
    np.testing.assert_allclose(actual_statistics.means, expected_statistics.means, atol=1e-5)
    np.testing.assert_allclose(
        actual_statistics.compute_scatter(), expected_statistics.compute_scatter(), atol=1e-3
    )


def test_rename_applies_to_site_file(table, tmp_path, empty_cache_directory):
    sg.share(table, tmp_path / "a.site", domain="a")
    renamed = sg.fit(tmp_path / "a.site").rename(classes={"C": "B"}, domains={"a": "z"})
    assert renamed.training_state.counts == {"z": {"A": 12, "B": 24}}


def test_per_site_groups_are_found_after_their_site_is_renamed(table, tmp_path):
    is_patient = (table["group"] == "p3") & (table["domain"] == "a")
    sg.fit(table[::2], groups_per_site=True).rename(domains={"a": "z"}).save(tmp_path)
    renamed_table = rename_table(table, {}, {"a": "z"})
    model = sg.load(tmp_path).adapt(renamed_table[1::2])
    assert len(model.forget(group="p3", domain="z").training_state.index) == (~is_patient).sum()

    test_table = rename_table(TEST_TABLE, {}, {"a": "z"})
    test_table = test_table.assign(group=np.where(test_table["label"] == "A", "p3", "new"))
    left_out = sg.load(tmp_path).evaluate(test_table)["left_out"]
    assert left_out["same_group_as_training"] == (test_table["label"] == "A").sum()


def test_rename_carries_policy_targets_over():
    table = make_embedding_table(SyntheticDomains(FEATURE_COUNT).draw(60, a="ABC"))
    model = sg.fit(table).with_policy(catch={"A": 0.8}, mix={"A": 0.5, "B": 0.25, "C": 0.25})
    expected = sg.fit(rename_table(table, {"A": "Z", "C": "B"}, {}))
    expected = expected.with_policy(catch={"Z": 0.8}, mix={"Z": 0.5, "B": 0.5})
    renamed = model.rename(classes={"A": "Z", "C": "B"})
    assert renamed.policy.sentences() == expected.policy.sentences()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Say what to rename"),
        ({"classes": {"AA": "Z"}}, "closest is 'A'"),
        ({"classes": {"A": " "}}, "is empty"),
        ({"classes": {"A": "Unknown"}}, "reserved"),
        ({"domains": {"a": "auto"}}, "reserved"),
        ({"classes": {"A": "b"}}, "differ only in letter case"),
    ],
)
def test_rename_rejects_invalid_names(table, arguments, message):
    with pytest.raises(sg.ShiftgraphError, match=message):
        sg.fit(table).rename(**arguments)


def test_rename_rejects_non_incremental_method(table):
    with pytest.raises(sg.ShiftgraphError, match="cannot rename"):
        sg.fit(table, method=make_fast_method("logistic")).rename(classes={"A": "Z"})


def test_rename_command_saves_renamed_model(run_cli, table):
    sg.fit(rename_table(table, {"A": "x=1"}, {})).save("model")
    options = ["--class", "x=1=y=2", "--class", "C=B", "--domain", "a=north"]
    assert run_cli("rename", "model", "-o", "renamed", *options)[0] == 0
    renamed = sg.load("renamed")
    assert (renamed.classes, renamed.domains) == (["B", "y=2"], ["b", "north"])
    assert "--class or --domain" in run_cli("rename", "model", "-o", "renamed")[0]
    assert "OLD=NEW" in run_cli("rename", "model", "-o", "renamed", "--class", "B")[0]
