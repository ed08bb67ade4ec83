"""The behaviour of the default method, through its estimator interface."""

import numpy as np
import pytest
from helpers import SyntheticDomains
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shiftgraph import PrototypeGraph, ShiftgraphError
from shiftgraph.methods.training_state import exemplars

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def compute_accuracy(method, samples):
    return (method.predict(samples.x, samples.domain) == samples.y).mean()


def compute_unknown_rate(method, samples):
    return (method.predict(samples.x, samples.domain) == "unknown").mean()


def test_missing_cell_accuracy_exceeds_pooled_classifier_under_domain_shift():
    source = SyntheticDomains(shift=2)
    train, missing = source.draw(a="ABC", b="DEF"), source.draw(a="DEF", b="ABC")
    pooled_accuracy = LogisticRegression().fit(train.x, train.y).score(missing.x, missing.y)
    assert compute_accuracy(PrototypeGraph().fit(*train), missing) > max(0.8, pooled_accuracy + 0.3)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_accuracy_on_unscaled_tabular_data_matches_logistic_regression(name):
    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    baseline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    baseline_accuracy = cross_val_score(baseline, features, labels, cv=3).mean()
    accuracy = cross_val_score(PrototypeGraph(), features, labels, cv=3).mean()
    assert accuracy > baseline_accuracy - 0.03


@pytest.mark.parametrize("feature_count", [1, 60])
def test_fit_separates_collinear_classes(feature_count):
    labels = np.arange(900) % 3
    features = np.random.default_rng(0).normal(size=(900, feature_count))
    features += 6 * labels[:, None] / feature_count**0.5
    method = PrototypeGraph().fit(features[:600], labels[:600])
    assert method.score(features[600:], labels[600:]) > 0.93


@pytest.mark.parametrize("seed", range(60))
def test_fit_on_few_groups_predicts_every_separable_class(seed):
    """Each class has one to three compact groups of any size, which may be far apart."""
    rng = np.random.default_rng(seed)
    feature_count, class_count = rng.choice([4, 16, 64]), rng.integers(2, 5)
    class_means = np.linalg.qr(rng.normal(size=(feature_count, class_count))).Q.T
    group_distance = rng.choice([0.05, 0.3, 3]) if feature_count == 64 else 0.2
    group_classes = np.repeat(np.arange(class_count), rng.integers(1, 4, class_count))
    group_offsets = rng.normal(size=(len(group_classes), feature_count)) / feature_count**0.5
    group_means = class_means[group_classes] + group_distance * group_offsets
    groups = np.repeat(np.arange(len(group_means)), rng.choice([2, 8, 30], len(group_means)))
    noise = rng.normal(0, 0.1 / feature_count**0.5, (2, len(groups), feature_count))
    train_features, test_features = group_means[groups] + noise
    labels = group_classes[groups]
    predicted = PrototypeGraph().fit(train_features, labels, groups=groups).predict(test_features)
    recalls = np.bincount(labels, predicted == labels) / np.bincount(labels)
    assert recalls.min() > 0.9


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_groups", [False, True])
def test_fit_is_stable_under_float32_rounding(seed, has_groups):
    source = SyntheticDomains(noise=4, seed=seed)
    train = source.draw(5, a="ABCD", b="ABC") + source.draw(12, b="ABCD", c="AB").without_labels()
    test = source.draw(20, a="ABCD", b="ABCD", c="AB")
    groups = np.arange(len(train.y)) // 2 if has_groups else None
    features = train.x.astype(np.float32)
    rounded = features.copy()
    rounded.view(np.uint32)[:, seed] ^= 1
    expected, actual = (
        PrototypeGraph().fit(x, train.y, train.domain, groups).predict_details(test.x, test.domain)
        for x in (features, rounded)
    )
    assert list(actual.label) == list(expected.label)
    assert actual.confidence == pytest.approx(expected.confidence, abs=2e-3)
    assert actual.unknown_score == pytest.approx(expected.unknown_score, abs=2e-3)


def test_fit_is_invariant_to_duplicates_and_sample_order():
    source = SyntheticDomains(noise=2)
    train = source.draw(a="ABC", b="AB") + source.draw(b="ABCD", c="ABC").without_labels()
    shuffled = (train + train + train)[source.rng.permutation(3 * len(train.y))]
    test = source.draw(5, a="ABC", b="ABCD", c="ABC")
    expected = PrototypeGraph().fit(*train).predict_details(test.x, test.domain)
    actual = PrototypeGraph().fit(*shuffled).predict_details(test.x, test.domain)
    assert list(actual.label) == list(expected.label)
    assert actual.unknown_score == pytest.approx(expected.unknown_score, abs=1e-3)


def test_predict_rejects_and_clusters_novel_classes_among_unlabelled_samples():
    source = SyntheticDomains()
    train = source.draw(a="ABCDE") + source.draw(b="ABCDEFG").without_labels()
    method = PrototypeGraph().fit(*train)
    known, novel = source.draw(b="ABCDE"), source.draw(b="FG")
    predictions = method.predict_details(novel.x, "b")
    assert compute_accuracy(method, known) > 0.95
    assert (predictions.label == "unknown").mean() > 0.9
    assert adjusted_rand_score(novel.y, predictions.cluster) > 0.8


@pytest.mark.parametrize("unlabelled_count", [0, 100])
def test_predict_rejects_classes_absent_from_training(unlabelled_count):
    source = SyntheticDomains(feature_count=128, shift=0.3)
    train = source.draw(a="ABCDE") + source.draw(a="ABCDE")[:unlabelled_count].without_labels()
    method = PrototypeGraph().fit(*train)
    novel = source.draw(a="FGH")
    assert compute_accuracy(method, source.draw(a="ABCDE")) > 0.95
    assert compute_unknown_rate(method, novel) > 0.85


def test_class_absent_from_unlabelled_samples_is_still_predicted():
    source = SyntheticDomains()
    train = source.draw(a="ABCDE", b="AB") + source.draw(40, b="ABC").without_labels()
    assert compute_accuracy(PrototypeGraph().fit(*train), source.draw(b="DE")) > 0.85


def test_samples_labelled_unknown_reject_similar_samples():
    source = SyntheticDomains()
    source.effects["E"] = 0.9 * source.effects["A"] + 0.45 * source.effects["E"]
    train, examples, test = source.draw(a="ABCD", b="ABCD"), source.draw(a="E"), source.draw(b="E")
    examples.y[:] = "unknown"
    method = PrototypeGraph().fit(*train + examples)
    rate_without_examples = compute_unknown_rate(PrototypeGraph().fit(*train), test)
    assert compute_unknown_rate(method, test) > max(0.8, rate_without_examples + 0.2)
    assert compute_accuracy(method, source.draw(200, b="A")) > 0.9


def test_unknown_threshold_changes_rejection_rate_without_refit():
    source = SyntheticDomains(noise=1.5)
    method, test = PrototypeGraph().fit(*source.draw(a="ABCD")), source.draw(a="ABCDEF")
    rates = [
        compute_unknown_rate(method.set_params(unknown_threshold=threshold), test)
        for threshold in (0.1, 0.5, 1)
    ]
    assert rates[0] > rates[1] > rates[2] == 0


def test_predict_validates_unknown_threshold():
    train = SyntheticDomains().draw(a="AB")
    method = PrototypeGraph().fit(*train).set_params(unknown_threshold=50)
    with pytest.raises(ShiftgraphError, match="unknown_threshold must be a number from 0 to 1"):
        method.predict(train.x)


def test_adapt_equals_refit_and_preserves_original():
    source = SyntheticDomains()
    old = source.draw(b="BCD", d="BD") + source.draw(b="ABCD").without_labels()
    new = source.draw(a="AB", b="C") + source.draw(c="ABCDE").without_labels()
    test = source.draw(5, a="ABCD", c="ABCDE", d="AC")
    original = PrototypeGraph().fit(*old)
    original_probabilities = original.predict_proba(test.x)
    adapted, refitted = original.adapt(*new), PrototypeGraph().fit(*old + new)
    probabilities = adapted.predict_proba(test.x, test.domain)
    assert probabilities == pytest.approx(refitted.predict_proba(test.x, test.domain), abs=1e-3)
    assert list(adapted.predict(test.x, test.domain)) == list(refitted.predict(test.x, test.domain))
    assert np.array_equal(original.predict_proba(test.x), original_probabilities)
    repeated = adapted.adapt(*new[new.domain == "c"])
    assert repeated.predict_proba(test.x, test.domain) == pytest.approx(probabilities, abs=1e-5)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float64, bool])
def test_adapt_preserves_label_dtype(dtype):
    source = SyntheticDomains()
    old, new = source.draw(a="AB"), source.draw(b="AB")
    method = PrototypeGraph().fit(old.x, (old.y == "B").astype(dtype), old.domain)
    expected = (new.y == "B").astype(dtype)
    for labels in (expected, [None] * len(expected)):
        predicted = method.adapt(new.x, labels, new.domain).predict(new.x, new.domain)
        assert predicted.dtype == dtype
        assert np.array_equal(predicted, expected)


def test_adapt_widens_label_dtype_for_new_class():
    source = SyntheticDomains()
    old, new = source.draw(a="AB"), source.draw(a="C")
    method = PrototypeGraph().fit(old.x, (old.y == "B").astype(np.uint8))
    assert set(method.adapt(new.x, np.full(len(new.y), 300)).predict(new.x)) == {300}


def test_adapt_rejects_text_labels_after_numeric_labels():
    train = SyntheticDomains().draw(a="AB")
    method = PrototypeGraph().fit(train.x, (train.y == "B").astype(int))
    with pytest.raises(ShiftgraphError, match="mix names and numbers"):
        method.adapt(train.x + 1, train.y)


def test_state_size_is_bounded_per_domain(monkeypatch):
    monkeypatch.setattr(exemplars, "DEFAULT_LIMITS", exemplars.ExemplarLimits(30, 40))
    source = SyntheticDomains()

    def fit_state(samples_per_cell):
        unlabelled = source.draw(samples_per_cell, b="ABC").without_labels()
        train = source.draw(samples_per_cell, a="ABC") + unlabelled
        return PrototypeGraph().fit(*train).get_state()

    small, large = fit_state(30), fit_state(300)
    assert large["evidence.x"].shape == small["evidence.x"].shape
    # Each additional sample costs an index record of nine numbers, and no embedding.
    additional_size = sum(map(np.size, large.values())) - sum(map(np.size, small.values()))
    assert additional_size < 10 * 6 * (300 - 30)


def test_missing_class_confidence_matches_accuracy():
    source = SyntheticDomains(noise=3)
    method = PrototypeGraph().fit(*source.draw(60, a="ABCD", b="CDEF", c="ABEF"))
    test = source.draw(150, a="ABCDEF")
    predictions = method.predict_details(test.x, "a")
    is_missing_class = np.isin(predictions.closest, ["E", "F"])
    accuracy = (predictions.closest == test.y)[is_missing_class].mean()
    assert predictions.confidence[is_missing_class].mean() == pytest.approx(accuracy, abs=0.08)


def test_first_labels_of_missing_class_preserve_recall():
    source = SyntheticDomains(noise=4)
    train, test = source.draw(80, a="ABCD", b="CDEF", c="ABEF"), source.draw(300, a="EF")
    initial_recall = compute_accuracy(PrototypeGraph().fit(*train), test)
    for label_count in (1, 2):
        method = PrototypeGraph().fit(*train + source.draw(label_count, a="EF"))
        assert compute_accuracy(method, test) > initial_recall - 0.04


def test_probabilities_follow_label_frequencies():
    source = SyntheticDomains(noise=4)
    method = PrototypeGraph().fit(*source.draw(300, a="A") + source.draw(30, a="BC"))
    test = source.draw(1000, a="A") + source.draw(100, a="BC")
    predictions = method.predict_details(test.x, "a", probabilities=True)
    mean_probabilities = predictions.probabilities.mean(axis=0)
    assert mean_probabilities == pytest.approx([10 / 12, 1 / 12, 1 / 12], abs=0.04)
    accuracy = (predictions.closest == test.y).mean()
    assert predictions.confidence.mean() == pytest.approx(accuracy, abs=0.04)
    # The logit adjustment moves decisions towards the rare classes only.
    most_probable = method.classes_[predictions.probabilities.argmax(axis=1)]
    assert set(predictions.closest[predictions.closest != most_probable]) == {"B", "C"}


def test_probabilities_follow_unlabelled_class_frequencies():
    source = SyntheticDomains(noise=3, seed=2)
    labelled = source.draw(40, a="AB")
    unlabelled = (source.draw(900, a="A") + source.draw(50, a="B")).without_labels()
    test = source.draw(900, a="A") + source.draw(50, a="B")
    supervised, semi_supervised = (
        PrototypeGraph().fit(*train).predict_details(test.x, "a", probabilities=True)
        for train in (labelled, labelled + unlabelled)
    )
    assert semi_supervised.probabilities[:, 1].mean() < 0.1 < supervised.probabilities[:, 1].mean()
    # The prior moves the probabilities, and not the decisions. Self-training moves a few of those.
    assert (semi_supervised.closest == supervised.closest).mean() > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_unlabelled_majority_class_preserves_minority_recall(seed):
    source = SyntheticDomains(noise=3, seed=seed)
    labelled, minority = source.draw(60, a="A") + source.draw(10, a="B"), source.draw(200, a="B")
    supervised_recall = compute_accuracy(PrototypeGraph().fit(*labelled), minority)
    method = PrototypeGraph().fit(*labelled + source.draw(100, a="A").without_labels())
    assert compute_accuracy(method, minority) > supervised_recall - 0.03 > 0.4


def test_unlabelled_majority_class_is_not_rejected():
    rates = []
    for seed in range(16):
        source = SyntheticDomains(noise=3, seed=seed)
        unlabelled = (source.draw(900, a="A") + source.draw(50, a="B")).without_labels()
        method = PrototypeGraph().fit(*source.draw(40, a="AB") + unlabelled)
        rates.append(compute_unknown_rate(method, source.draw(500, a="A")))
    assert np.mean(rates) < method.false_unknowns
    assert max(rates) <= 2 * method.false_unknowns


def test_single_class_unlabelled_domain_still_predicts_other_classes():
    source = SyntheticDomains(noise=1.5, shift=0.5)
    train = source.draw(a="ABCD", b="ABCD") + source.draw(100, c="A").without_labels()
    assert compute_accuracy(PrototypeGraph().fit(*train), source.draw(c="BCD")) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_fit_on_noise_does_not_collapse_to_one_class(seed):
    features = np.random.default_rng(seed).normal(size=(700, 64))
    method = PrototypeGraph().fit(features[:200], [*"ABBC"] * 50, [*"aabb"] * 50)
    for domain in "ab":
        closest = method.predict_details(features[200:], domain).closest
        assert np.unique(closest, return_counts=True)[1].max() < 400


@pytest.mark.parametrize("domains", ["a", "ab"])
@pytest.mark.parametrize("domain_is_given", [True, False])
def test_single_class_model_predicts_class_or_unknown(domains, domain_is_given):
    source = SyntheticDomains()
    method = PrototypeGraph().fit(*source.draw(80, **dict.fromkeys(domains, "A")))

    def predict(samples):
        return method.predict(samples.x, samples.domain if domain_is_given else None)

    normal = source.draw(100, **dict.fromkeys(domains, "A"))
    anomalous = source.draw(100, **dict.fromkeys(domains, "BC"))
    assert (predict(normal) == "A").mean() > 0.9
    assert set(predict(anomalous)) == {"unknown"}
    assert (method.predict_proba(normal.x) == 1).all()


@pytest.mark.parametrize("target_rate", [0.02, 0.06, 0.2])
@pytest.mark.parametrize("novel_classes", ["", "EF"])
def test_false_unknown_rate_meets_setting(target_rate, novel_classes):
    rates = []
    for seed in range(6):
        source = SyntheticDomains(noise=2, seed=seed)
        labelled = source.draw(100, a="ABCD")
        unlabelled = source.draw(50, a="ABCD" + novel_classes).without_labels()
        method = PrototypeGraph(false_unknowns=target_rate).fit(*labelled + unlabelled)
        rates.append(compute_unknown_rate(method, source.draw(200, a="ABCD")))
    assert target_rate / 4 < np.mean(rates) < target_rate * 1.1


def test_predict_separates_missing_cells_from_novel_classes():
    source = SyntheticDomains(feature_count=128)
    train = source.draw(30, a="ABCD", b="AB") + source.draw(30, b="ABCDEF").without_labels()
    method = PrototypeGraph().fit(*train)
    assert compute_accuracy(method, source.draw(b="ABCD")) > 0.9
    assert compute_unknown_rate(method, source.draw(b="EF")) > 0.9


def test_score_ignores_unlabelled_samples():
    source = SyntheticDomains()
    method, test = PrototypeGraph().fit(*source.draw(a="AB")), source.draw(a="AB")
    mixed = test + test.without_labels()
    assert method.score(mixed.x, mixed.y) == method.score(test.x, test.y) > 0.9
