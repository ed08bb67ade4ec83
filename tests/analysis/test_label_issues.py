from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.analysis.label_issues import LABEL_ISSUE_THRESHOLD, find_label_issues
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import CUSTOM_FEATURES


def to_embedded_samples(synthetic):
    features = synthetic.x.astype(np.float32)
    return EmbeddedSamples.from_arrays(
        features, CUSTOM_FEATURES, label=synthetic.y.copy(), domain=synthetic.domain
    )


def find_flagged_indices(samples):
    return set(find_label_issues(samples).query(f"chance >= {LABEL_ISSUE_THRESHOLD}")["row"])


@pytest.fixture
def samples():
    return to_embedded_samples(SyntheticDomains().draw(25, a="ABC", b="ABC"))


def test_wrong_labels_rank_first_with_their_true_class(samples):
    y_true, flipped = samples.label.copy(), [0, 7, 44, 101]
    samples.label[flipped] = ["B" if name == "A" else "A" for name in y_true[flipped]]
    top = find_label_issues(samples).head(4)
    assert sorted(top["row"]) == flipped == sorted(find_flagged_indices(samples))
    assert list(top["suggested"]) == list(y_true[top["row"]])


def test_correct_labels_are_not_flagged_even_if_hard_or_few(samples):
    hard = to_embedded_samples(SyntheticDomains(noise=5).draw(40, a="ABC"))
    for correct in (samples, hard, samples[:9]):
        assert not find_flagged_indices(correct)


def test_mislabelled_group_and_duplicates_are_scored_without_each_other(samples):
    duplicates = replace(samples[np.zeros(6, int)], label=np.full(6, "B", object))
    jitter = np.random.default_rng(0).normal(0, 0.01, duplicates.x.shape).astype(np.float32)
    burst = replace(duplicates, x=duplicates.x + jitter, group=np.full(6, "burst", object))
    for mislabelled in (duplicates, burst):
        combined = EmbeddedSamples.concatenate([mislabelled, samples[1:]])
        assert find_flagged_indices(combined) == set(range(6))


def test_wrong_labels_are_found_among_many_classes():
    rng, y_true = np.random.default_rng(0), np.arange(600) % 40
    features = rng.normal(size=(40, 32))[y_true] + rng.normal(0, 0.5, (600, 32))
    labels = np.where(np.arange(600) < 30, (y_true + 7) % 40, y_true).astype(str)
    samples = EmbeddedSamples.from_arrays(
        features.astype(np.float32), CUSTOM_FEATURES, label=labels
    )
    flagged = find_flagged_indices(samples)
    assert flagged <= set(range(30)) and len(flagged) >= 27


def test_samples_that_cannot_be_scored_are_omitted(samples):
    samples.label[0], samples.label[1], samples.error[2] = None, "singleton", "unreadable"
    assert sorted(find_label_issues(samples)["row"]) == list(range(3, len(samples)))
    assert find_label_issues(samples[samples.label == "A"]).empty
    assert find_label_issues(samples[:1]).empty


def test_error_probabilities_do_not_depend_on_sample_order(samples):
    forward = find_label_issues(samples).sort_values("row")
    backward = find_label_issues(samples[np.arange(len(samples))[::-1]]).sort_values("row")
    assert forward["chance"].to_numpy() == pytest.approx(backward["chance"][::-1], rel=0.02)


def test_doubtful_labels_indexes_by_row_of_the_table():
    table = make_embedding_table(SyntheticDomains().draw(25, a="ABC", b="ABC"))
    table.loc[0, "label"], table.loc[3, "label"] = None, "C"
    issues = sg.doubtful_labels(table)
    assert list(issues.columns) == ["path", "domain", "label", "suggested", "chance"]
    assert (issues.index[0], *issues.iloc[0][["label", "suggested"]]) == (3, "C", "A")
    with pytest.raises(sg.ShiftgraphError, match="two classes"):
        sg.doubtful_labels(table.assign(label="A"))


def test_doubtful_labels_index_counts_repeated_paths(train_directory, tiny_encoder):
    paths = sorted(train_directory.glob("a/*/*.png"))
    table = pd.DataFrame({"path": list(map(str, paths)), "label": [p.parent.name for p in paths]})
    table = pd.concat([table[:3], table], ignore_index=True)
    table.loc[23, "label"] = "blue"
    issues = sg.doubtful_labels(table, encoder=tiny_encoder)
    assert issues.index[0] == 23
    assert list(table["path"][issues.index]) == list(issues["path"])
