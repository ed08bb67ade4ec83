"""The default method in domains with few labels or none, and with declared classes."""

import numpy as np
import pytest
from helpers import SyntheticDomains
from sklearn.linear_model import LogisticRegression

from shiftgraph import PrototypeGraph, ShiftgraphError
from shiftgraph.methods.dataset import TrainingContext

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CLASSES = "ABCDEF"


def compute_accuracy(method, samples):
    return (method.predict_details(samples.x, samples.domain).closest == samples.y).mean()


def compute_unknown_rate(method, samples):
    return (method.predict(samples.x, samples.domain) == "unknown").mean()


def test_accuracy_in_new_domain_grows_with_labels_and_exceeds_logistic_regression():
    accuracies, baseline_accuracies = np.zeros((2, 4, 3))
    for seed in range(4):
        source = SyntheticDomains(noise=4, seed=seed)
        others, test = source.draw(40, a=CLASSES, b=CLASSES), source.draw(100, c=CLASSES)
        for column, label_count in enumerate((1, 5, 20)):
            train = others + source.draw(label_count, c=CLASSES)
            accuracies[seed, column] = compute_accuracy(PrototypeGraph().fit(*train), test)
            baseline = LogisticRegression(max_iter=500).fit(train.x, train.y)
            baseline_accuracies[seed, column] = baseline.score(test.x, test.y)
    assert (np.diff(accuracies.mean(axis=0)) > 0).all()
    assert (accuracies.mean(axis=0) > baseline_accuracies.mean(axis=0)).all()


def test_unlabelled_samples_improve_domain_with_one_label_a_class():
    gains = []
    for seed in range(6):
        source = SyntheticDomains(noise=4, shift=2, seed=seed)
        labelled = source.draw(40, a=CLASSES, b=CLASSES) + source.draw(1, c=CLASSES)
        unlabelled, test = source.draw(40, c=CLASSES).without_labels(), source.draw(100, c=CLASSES)
        supervised = compute_accuracy(PrototypeGraph().fit(*labelled), test)
        gains.append(
            compute_accuracy(PrototypeGraph().fit(*labelled + unlabelled), test) - supervised
        )
    assert np.mean(gains) > 0.01


def test_domain_with_one_label_a_class_keeps_false_unknown_rate():
    rates = []
    for seed in range(6):
        source = SyntheticDomains(noise=2, seed=seed)
        train = source.draw(40, a=CLASSES, b=CLASSES) + source.draw(1, c=CLASSES)
        rates.append(compute_unknown_rate(PrototypeGraph().fit(*train), source.draw(50, c=CLASSES)))
    assert np.mean(rates) < 0.06


def test_many_domains_with_one_label_a_class_keep_false_unknown_rate():
    rng, labels = np.random.default_rng(0), np.tile(np.arange(4), 48)
    domains = np.repeat(np.arange(48), 4)
    means = rng.normal(size=(4, 64))[labels] + 0.5 * rng.normal(size=(48, 64))[domains]
    train_features, test_features = means + rng.normal(0, 1.5, (2, *means.shape))
    names, domain_names = labels.astype(str), domains.astype(str)
    method = PrototypeGraph().fit(train_features, names, domain_names)
    assert (method.predict(test_features, domain_names) == names).mean() > 0.88


def test_false_unknown_rate_holds_with_one_label_per_class():
    source = SyntheticDomains(noise=2)
    method = PrototypeGraph().fit(*source.draw(1, a=CLASSES))
    assert compute_unknown_rate(method, source.draw(50, a=CLASSES)) < 0.1


@pytest.mark.parametrize("label_count", [1, 2, 3, 9])
def test_fit_rejects_single_class_with_few_labels(label_count):
    with pytest.raises(ShiftgraphError, match="at least 10 images"):
        PrototypeGraph().fit(*SyntheticDomains().draw(label_count, a="A"))


def test_single_class_with_minimum_labels_rejects_other_classes():
    source = SyntheticDomains()
    method = PrototypeGraph().fit(*source.draw(10, a="A"))
    assert compute_unknown_rate(method, source.draw(100, a="A")) < 0.1
    assert compute_unknown_rate(method, source.draw(50, a="BC")) > 0.8


@pytest.mark.parametrize("classes", ["AB", "ABC"])
@pytest.mark.parametrize("label_count", [0, 1])
def test_unlabelled_single_class_preserves_recall_in_new_domain(classes, label_count):
    losses = []
    for seed in range(8):
        source = SyntheticDomains(noise=3, shift=0.7, seed=seed)
        labelled = source.draw(40, a=classes, b=classes)
        if label_count:
            labelled += source.draw(label_count, c=classes)
        unlabelled = (source.draw(150, c="A") + source.draw(1, c=classes[1:])).without_labels()
        test = source.draw(150, c=classes)
        domain = test.domain if label_count else None
        before = PrototypeGraph().fit(*labelled).predict(test.x, domain) == test.y
        after = PrototypeGraph().fit(*labelled + unlabelled).predict(test.x, test.domain) == test.y
        is_majority = test.y == "A"
        losses.append(
            [(before[mask].mean() - after[mask].mean()) for mask in (is_majority, ~is_majority)]
        )
    assert np.mean(losses, axis=0).max() < 0.05


@pytest.mark.parametrize("has_labels", [False, True])
def test_declared_classes_exclude_other_predictions(has_labels):
    source = SyntheticDomains(noise=4)
    train = source.draw(40, a=CLASSES) + source.draw(40, b="ABC").without_labels()
    if has_labels:
        train += source.draw(20, b="AB")
    context = TrainingContext(domain_classes={"b": ["A", "B", "C"]})
    method, test = PrototypeGraph().fit(*train, context=context), source.draw(100, b="ABC")
    predictions = method.predict_details(test.x, "b", probabilities=True)
    assert set(predictions.closest) == set("ABC")
    assert not predictions.probabilities[:, 3:].any()
    assert compute_accuracy(method, test) > compute_accuracy(PrototypeGraph().fit(*train), test)
