import io

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_fast_method

import shiftgraph as sg
from shiftgraph.stats.class_priors import estimate_class_counts

SKEWED_CLASSES = "A" * 17 + "BBC"
SKEWED_PREVALENCE = np.array([0.85, 0.1, 0.05])


@pytest.fixture
def domains():
    """About one prediction in six is wrong."""
    return SyntheticDomains(feature_count=16, noise=2.2)


@pytest.fixture
def fitted_model(domains):
    return sg.fit(make_embedding_table(domains.draw(150, a="ABC", b="ABC")))


def make_unlabelled_table(samples, **extra_columns):
    return make_embedding_table(samples.without_labels(), **extra_columns)


def is_covered(counts, true_prevalence):
    return ((counts["low"] <= true_prevalence) & (true_prevalence <= counts["high"])).all()


def test_expectation_maximisation_finds_the_maximum_likelihood_prior():
    likelihoods = np.random.default_rng(0).dirichlet([0.6, 0.3], 200)
    expected = max(np.linspace(0, 1, 2001), key=lambda p: np.log(likelihoods @ [p, 1 - p]).sum())
    counts = estimate_class_counts(
        likelihoods, np.full((1, 2), 1e-6), tolerance=1e-6, max_iterations=200
    )
    assert counts[0, 0] / 200 == pytest.approx(expected, abs=2e-3)


def test_count_corrects_for_errors_under_prior_shift(domains, fitted_model):
    table = make_unlabelled_table(domains.draw(50, a=SKEWED_CLASSES, b="ABCC"))
    counts = fitted_model.count(table)
    assert list(counts.columns) == ["domain", "label", "share", "low", "high", "images"]
    assert list(counts["domain"] + counts["label"]) == ["aA", "aB", "aC", "bA", "bB", "bC"]
    assert is_covered(counts, np.r_[SKEWED_PREVALENCE, 0.25, 0.25, 0.5])
    assert (counts["high"] - counts["low"]).max() < 0.3
    assert counts.groupby("domain")["share"].sum().to_numpy() == pytest.approx(1)
    assert list(counts.groupby("domain")["images"].sum()) == [1000, 200]
    uncorrected = (fitted_model.predict(table[table["domain"] == "a"])["closest"] == "A").mean()
    assert abs(counts["share"][0] - 0.85) < abs(uncorrected - 0.85) / 2
    pd.testing.assert_frame_equal(fitted_model.with_policy(catch={"C": 0.95}).count(table), counts)


def test_count_does_not_correct_what_no_label_measures():
    domains = SyntheticDomains(feature_count=16, noise=2.2)
    model = sg.fit(make_embedding_table(domains.draw(100, a="ABCD", b="AB")))
    table = make_unlabelled_table(domains.draw(100, b="ABCD"))
    table = table[model.predict(table)["label"] != "unknown"]
    uncorrected = model.predict(table)["label"].value_counts().sort_index()
    assert list(model.count(table)["images"]) == list(uncorrected)


def test_count_weights_each_group_once(domains, fitted_model):
    single = make_embedding_table(domains.draw(5, a=SKEWED_CLASSES), group=np.arange(100))
    bursts = pd.concat([single, *[single[single["label"] == "B"]] * 9])
    once, repeated = (fitted_model.count(table.assign(label=None)) for table in (single, bursts))
    pd.testing.assert_frame_equal(once.iloc[:, :5], repeated.iloc[:, :5], atol=1e-3)
    assert repeated["images"].sum() == 190 and repeated["images"][1] > once["images"][1]


def test_count_reports_a_novel_class_as_unknown():
    domains = SyntheticDomains()
    model = sg.fit(make_embedding_table(domains.draw(100, a="ABC")))
    counts = model.count(make_unlabelled_table(domains.draw(60, a="AABH")))
    assert list(counts["label"]) == ["A", "B", "C", "unknown"]
    assert counts["share"].to_numpy() == pytest.approx([0.5, 0.25, 0, 0.25], abs=0.03)
    assert counts["images"].sum() == 240


def test_count_of_labelled_images_is_exact(domains, fitted_model):
    table = make_embedding_table(domains.draw(10, a="AAAAABBCDE"))
    counts = fitted_model.count(table.replace({"label": {"E": "unknown"}}))
    assert list(counts["label"]) == ["A", "B", "C", "D", "unknown"]
    assert list(counts["images"]) == [50, 20, 10, 10, 10]
    assert counts["share"].to_numpy() == pytest.approx([0.5, 0.2, 0.1, 0.1, 0.1], abs=1e-5)
    assert is_covered(counts, counts["share"])


def test_count_is_unbiased_after_review_of_the_least_confident(domains, fitted_model):
    table = make_embedding_table(domains.draw(100, a=SKEWED_CLASSES))
    predictions = fitted_model.predict(table)
    is_reviewed = predictions["confidence"] < predictions["confidence"].quantile(0.3)
    is_wrong = predictions["label"] != table["label"]
    assert is_wrong[is_reviewed].mean() > 3 * is_wrong[~is_reviewed].mean()
    before = fitted_model.count(table.assign(label=None))
    after = fitted_model.count(table.assign(label=table["label"].where(is_reviewed, None)))
    assert after["share"].to_numpy() == pytest.approx(SKEWED_PREVALENCE, abs=0.015)
    assert is_covered(after, SKEWED_PREVALENCE)
    assert (after["high"] - after["low"]).sum() < (before["high"] - before["low"]).sum()


def test_count_uses_only_the_verified_labels_of_a_prediction_table(domains, fitted_model):
    table = make_embedding_table(domains.draw(50, a="AB")).assign(label="C", verified=False)
    table.loc[:29, "verified"] = True
    assert 30 <= fitted_model.count(table)["images"][2] < 45


def test_count_gives_declared_absent_classes_no_share(domains):
    table = make_embedding_table(domains.draw(100, a="ABC", b="AB"))
    model = sg.fit(table, domain_classes={"b": ["A", "B"]})
    counts = model.count(make_unlabelled_table(domains.draw(100, b="AAAB"))).set_index("label")
    assert list(counts.loc["C", ["share", "low", "high", "images"]]) == [0, 0, 0, 0]
    assert counts["share"].sum() == pytest.approx(1)
    assert is_covered(counts, np.array([0.75, 0.25, 0]))


def test_intervals_are_wider_for_cells_without_labels(caplog):
    domains = SyntheticDomains(noise=1.5)
    samples = domains.draw(60, a="ABC", b="AB") + domains.draw(30, c="ABC").without_labels()
    model = sg.fit(make_embedding_table(samples))
    counts = model.count(make_unlabelled_table(domains.draw(100, a="ABC", b="ABC", c="ABC")))
    assert is_covered(counts, 1 / 3)
    assert "No label at c" in caplog.text
    widths = (counts["high"] - counts["low"]).to_numpy()
    assert widths[2] <= min(widths[5], widths[8]) + 0.01


def test_count_requires_at_least_one_image(model, holdout_directory, tmp_path):
    counts = model.count(next(holdout_directory.glob("a/red/*")), "a")
    assert list(counts["images"]) == [0, 0, 1] and counts["low"].max() < 0.3
    (tmp_path / "bad.png").write_bytes(b"no image")
    with pytest.raises(sg.ShiftgraphError, match="No image could be read"):
        model.count(tmp_path / "bad.png")


def test_count_needs_out_of_fold_predictions(domains):
    table = make_embedding_table(domains.draw(10, a="AB"))
    with pytest.raises(sg.ShiftgraphError, match="default method"):
        sg.fit(table, method=make_fast_method("logistic")).count(table)


def test_count_output_is_a_mix_for_policy(run_cli, model_directory, holdout_directory, tmp_path):
    exit_code, stdout, _ = run_cli("count", model_directory, holdout_directory, "-o", "shares.csv")
    assert exit_code == 0 and "95% confidence interval" in stdout
    assert pd.read_csv("shares.csv")["images"].sum() == 18

    command = "policy", model_directory, "-o", "strict"
    assert "Give a target" in run_cli(*command)[0]
    assert "CLASS=RECALL" in run_cli(*command, "--catch", "red")[0]
    assert "not a number" in run_cli(*command, "--accuracy", "high")[0]
    assert "cannot be guaranteed" in run_cli(*command, "--catch", "red=0.99")[0]
    assert not (tmp_path / "strict").exists()
    exit_code, stdout, _ = run_cli(*command, "--catch", "red=70%", "--mix", "shares.csv")
    assert exit_code == 0 and "At least 70% of red" in stdout and "false positives" in stdout

    options = "--probabilities", "--sort-into", "sorted"
    _, stdout, stderr = run_cli("predict", "strict", holdout_directory, *options)
    columns = list(pd.read_csv(io.StringIO(stdout)).columns)
    assert columns[-4:] == ["review", "p:blue", "p:green", "p:red"]
    assert "for review" in stderr and len(list(tmp_path.glob("sorted/**/*.png"))) == 18
    assert "without a policy" in run_cli("policy", "strict", "-o", "strict")[1]
