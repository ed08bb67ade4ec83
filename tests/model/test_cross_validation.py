import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import CUSTOM_FEATURES
from shiftgraph.evaluation.splits import assign_folds, find_independent_groups
from shiftgraph.model import cross_validation


@pytest.fixture
def training_sets(monkeypatch):
    """Records the samples of each fold's fit."""
    recorded_sets, fit = [], cross_validation.fit_samples

    def record_and_fit(samples, *arguments):
        recorded_sets.append(samples)
        return fit(samples, *arguments)

    monkeypatch.setattr(cross_validation, "fit_samples", record_and_fit)
    return recorded_sets


def test_crossval_predicts_every_sample_and_scores_those_predictions():
    generator = SyntheticDomains(noise=3)
    samples = generator.draw(10, a="ABC", b="AB") + generator.draw(2, b="C").without_labels()
    result = sg.crossval(make_embedding_table(samples), folds=3)
    predictions = result["predictions"]
    assert predictions["truth"].tolist() == samples.y.tolist()
    assert predictions["label"].notna().all()
    assert np.allclose(predictions[["p:A", "p:B", "p:C"]].sum(axis=1), 1)
    assert result["right"] == (predictions["label"] == predictions["truth"]).sum()
    assert 0.5 < result["accuracy"] < 1
    assert (result["images"], result["left_out"]["unlabelled"], result["folds"]) == (50, 2, 3)


@pytest.mark.parametrize(
    ("noise", "has_groups"),
    [(0.6, True), (0, False), (0.03, False)],
    ids=["groups", "copies", "near-duplicates"],
)
def test_crossval_scores_random_labels_at_chance(noise, has_groups):
    """A fit that saw another image of the same patient would predict every label correctly."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 64)).repeat(4, axis=0)
    features += rng.normal(0, noise, features.shape)
    table = pd.DataFrame(
        {"label": np.resize(["A", "B"], 60).repeat(4), "embedding": list(features)}
    )
    table["group"] = np.arange(60).repeat(4).astype(str) if has_groups else None
    result = sg.crossval(table, method="logistic")
    assert result["groups"] == 60
    assert result["accuracy_interval"][0] < 0.5


def test_crossval_fits_without_exact_duplicates(training_sets):
    table = make_embedding_table(SyntheticDomains().draw(10, a="AB"))
    result = sg.crossval(pd.concat([table, *[table[:1]] * 30]), folds=2, method="nearest-mean")
    assert len(result["predictions"]) == 50
    assert sum(map(len, training_sets)) == 20


def test_independent_groups_chain_through_groups_copies_and_digests():
    features = np.eye(6, dtype=np.float32)[[0, 1, 1, 2, 3, 4]]
    samples = EmbeddedSamples.from_arrays(
        features, CUSTOM_FEATURES, group=[*"ppqq", None, None], digest=[*"abcdd", None]
    )
    assert find_independent_groups(samples).tolist() == [0, 0, 0, 0, 0, 1]


def test_assign_folds_stratifies_a_rare_class():
    labels = np.array(["common"] * 100, object)
    labels[::20] = "rare"
    features = np.zeros((100, 1), np.float32)
    samples = EmbeddedSamples.from_arrays(features, CUSTOM_FEATURES, label=labels)
    fold_indices = assign_folds(samples, np.arange(100) // 2, 5, seed=0)
    assert sorted(fold_indices[labels == "rare"]) == [0, 1, 2, 3, 4]
    assert np.bincount(fold_indices).tolist() == [20] * 5


def test_crossval_by_site_excludes_unlabelled_samples_and_shared_groups(training_sets):
    generator = SyntheticDomains(shift=0.3)
    unlabelled_samples = generator.draw(3, a="A").without_labels()
    samples = generator.draw(6, a="ABC", b="AB", c="AB") + unlabelled_samples
    table = make_embedding_table(samples, group=None)
    table.loc[[0, 3], "group"] = "at a and b"
    result = sg.crossval(table, by="site", method="nearest-mean")
    assert [set(fold.domain) for fold in training_sets] == [{*"bc"}, {*"ac"}, {*"ab"}]
    assert ["at a and b" in fold.group for fold in training_sets] == [False, False, True]
    assert result["never_learned"] == {"C": 6}
    assert (result["missing"]["images"], result["right"]) == (42, 36)
    assert [metrics["auc"] is None for metrics in result["classes"][:3]] == [False, False, True]
    predictions = result["predictions"]
    assert list(predictions["fold"]) == list(predictions["domain"]) == list(table["domain"])
    assert (predictions["p:C"][predictions["domain"] == "a"] == 0).all()


def test_crossval_by_site_excludes_near_duplicates_at_other_sites(training_sets):
    table = make_embedding_table(SyntheticDomains(shift=0.3).draw(15, a="AB", b="AB"))
    near_duplicate = table[:1].assign(domain="b", embedding=[table["embedding"][0] + 0.01])
    sg.crossval(pd.concat([table, near_duplicate]), by="site", method="nearest-mean")
    assert list(map(len, training_sets)) == [30, 29]


@pytest.mark.parametrize(
    ("extra_columns", "arguments", "message"),
    [
        ({}, {"by": "patient"}, "Choose from: group, site"),
        ({}, {"folds": 1}, "two or more folds"),
        ({"domain": "a"}, {"by": "site"}, "two or more sites"),
        ({"group": "one"}, {}, "form 1 independent group"),
        ({"group": "one"}, {"by": "site"}, "Without the site 'a' .* `groups_per_site=True`"),
    ],
)
def test_crossval_error_names_the_remedy(extra_columns, arguments, message):
    table = make_embedding_table(SyntheticDomains().draw(4, a="AB", b="AB"), **extra_columns)
    with pytest.raises(sg.ShiftgraphError, match=message):
        sg.crossval(table, **arguments)
