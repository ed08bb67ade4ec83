"""Each target is met on new data, at the stated cost, or is rejected with the reason."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_fast_method

import shiftgraph as sg


def compute_recall(model, table, class_name):
    return (model.predict(table)["label"] == class_name)[table["label"] == class_name].mean()


def test_accuracy_target_holds_at_the_stated_review_rate(base_model, holdout_table):
    before, model = base_model.predict(holdout_table), base_model.with_policy(accuracy=0.93)
    after = model.predict(holdout_table)
    assert "review" not in before and base_model.policy is None
    assert (before["closest"] == holdout_table["label"]).mean() < 0.9
    assert 0.93 <= (after["label"] == holdout_table["label"])[~after["review"]].mean() < 0.98
    assert after["review"].mean() == pytest.approx(model.policy.price["review"], abs=0.06)
    assert after["review"][after["label"] == "unknown"].all()
    pd.testing.assert_frame_equal(after.drop(columns="review"), before)
    assert "At least 93%" in model.policy.sentences()[0]


def test_recall_target_holds_at_the_stated_false_positive_rate(base_model, holdout_table):
    model = base_model.with_policy(catch={"a": 0.95})
    predictions = model.predict(holdout_table, probabilities=True)
    assert compute_recall(base_model, holdout_table, "A") < 0.9
    assert compute_recall(model, holdout_table, "A") >= 0.95
    is_predicted = predictions["label"] == "A"
    stated_rate = model.policy.price["caught"]["A"]["false_alarms"]
    assert is_predicted[holdout_table["label"] != "A"].mean() == pytest.approx(
        stated_rate, abs=0.07
    )
    assert (predictions["confidence"] == predictions["p:A"])[is_predicted].all()


def test_recall_targets_are_met_together_or_rejected(base_model, holdout_table):
    model = base_model.with_policy(catch={"A": 0.75, "B": 0.75})
    assert min(compute_recall(model, holdout_table, name) for name in "AB") >= 0.75
    with pytest.raises(sg.ShiftgraphError, match="cannot be guaranteed together"):
        base_model.with_policy(catch=dict.fromkeys("ABC", 0.95))


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_false_unknown_target_sets_the_rejection_rate(base_model, holdout_table, rate):
    predictions = base_model.with_policy(false_unknowns=rate).predict(holdout_table)
    assert rate / 3 < (predictions["label"] == "unknown").mean() < rate * 1.5
    assert predictions["cluster"].notna().equals(predictions["label"] == "unknown")


def test_mix_reweights_probabilities_by_bayes_rule(base_model, holdout_table):
    uniform, stated = (
        base_model.with_policy(mix=mix).predict(holdout_table, probabilities=True)
        for mix in ("even", {"A": 8, "B": 2, "C": 0})
    )
    expected = uniform[["p:A", "p:B", "p:C"]].to_numpy() * [8, 2, 0]
    expected /= expected.sum(axis=1, keepdims=True)
    assert stated[["p:A", "p:B", "p:C"]].to_numpy() == pytest.approx(expected, abs=1e-5)
    assert list(stated["closest"]) == ["ABC"[index] for index in expected.argmax(axis=1)]


def test_even_mix_compensates_for_imbalanced_labels(train_table, holdout_table):
    model = sg.fit(train_table[(train_table["label"] != "A") | (train_table.index < 150)])
    even_recall, site_recall = (
        compute_recall(model.with_policy(mix=mix), holdout_table, "A") for mix in ("even", "site")
    )
    assert even_recall > site_recall + 0.1


@pytest.mark.parametrize(
    "content",
    [
        "label,share\nA,0.5\nB,0.3\nC,0.2\n",
        "\ufeffClass;Share\r\na;50%\r\n b ;30%\r\nC;20%\r\n;\r\n",
        "label;share\nA;0,5\nB;0,3\nC;0,2",
        "label,share,low\nA,500,1\nB,300,1\nC,200,1\nunknown,7,1\n",
        "sep=;\nlabel;share\nA;0,5\nB;0,3\nC;0,2\n",
        "Share of each class,\n,\nlabel,share\nA,5\nB,3\nC,2\n",
    ],
)
def test_mix_file_is_read_as_spreadsheets_save_it(base_model, tmp_path, content):
    (tmp_path / "mix.csv").write_bytes(content.encode())
    priors = base_model.with_policy(mix=tmp_path / "mix.csv").policy.targets.mix
    assert priors == {"": pytest.approx({"A": 0.5, "B": 0.3, "C": 0.2})}


def test_mix_file_may_name_sites(base_model, tmp_path):
    (tmp_path / "mix.csv").write_text("Site,label,share\nb,A,2\nb,B,1\nb,C,1\n")
    priors = base_model.with_policy(mix=tmp_path / "mix.csv").policy.targets.mix
    assert priors == {"b": {"A": 0.5, "B": 0.25, "C": 0.25}}


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"accuracy": 95}, "below 1, such as 0.95"),
        ({"accuracy": float("nan")}, "below 1"),
        ({"accuracy": 0.999}, "99.9% cannot be guaranteed.*most that can be guaranteed"),
        ({"catch": {"A": 0.999}}, "it takes 2,995 independent labelled images of A"),
        ({"catch": {"AA": 0.9}}, "The closest is 'A'"),
        ({"catch": {"unknown": 0.9}}, "`false_unknowns=`"),
        ({"catch": "A"}, "a recall for each class"),
        ({"catch": {"A": 0.9}, "mix": {"A": 0, "B": 1, "C": 1}}, "share of 0"),
        ({"false_unknowns": 0.0001}, "it takes 9,999"),
        ({"mix": "evn"}, "There is no evn"),
        ({"mix": {"A": 1}}, "no share to B, C"),
        ({"mix": {"A": 1, "B": -1, "C": 1}}, "0 or more"),
    ],
)
def test_invalid_or_infeasible_target_is_rejected_with_the_reason(base_model, targets, message):
    with pytest.raises(sg.ShiftgraphError, match=message):
        base_model.with_policy(**targets)


def test_infeasible_target_error_names_a_feasible_accuracy(base_model):
    with pytest.raises(sg.ShiftgraphError) as error_info:
        base_model.with_policy(accuracy=0.999)
    accuracy = int(str(error_info.value).removesuffix("%.").split()[-1]) / 100
    assert accuracy >= 0.93
    assert base_model.with_policy(accuracy=accuracy).policy.price["accuracy"] >= accuracy


def test_policy_needs_out_of_fold_predictions_of_several_classes(train_table):
    with pytest.raises(sg.ShiftgraphError, match="default method"):
        sg.fit(train_table[:60], method=make_fast_method("logistic")).with_policy(accuracy=0.9)
    one_class = sg.fit(train_table[train_table["label"] == "A"])
    with pytest.raises(sg.ShiftgraphError, match="one class"):
        one_class.with_policy(catch={"A": 0.9})
    assert one_class.with_policy(false_unknowns=0.1).policy.price["false_unknowns"] <= 0.1
    with pytest.raises(sg.ShiftgraphError, match="no labelled image could be held out"):
        sg.fit(train_table[:3]).with_policy(accuracy=0.9)


def test_frames_of_one_group_count_as_one_label():
    groups = np.tile(np.arange(24), 10)
    frames = SyntheticDomains(feature_count=16).draw(12, a="AB")[groups]
    frames = replace(frames, x=frames.x + np.random.default_rng(0).normal(0, 0.05, frames.x.shape))
    model = sg.fit(make_embedding_table(frames, group=groups))
    with pytest.raises(sg.ShiftgraphError, match="independent labelled images"):
        model.with_policy(catch={"A": 0.9})
    with pytest.raises(sg.ShiftgraphError, match=r"At a, label about [\d,]+ more images"):
        model.with_policy(accuracy=0.95)
