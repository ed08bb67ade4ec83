import json

import numpy as np
import pytest
from helpers import SyntheticDomains, make_embedding_table, make_fast_method

import shiftgraph as sg
from shiftgraph.evaluation.cv_estimate import estimate_cv_accuracy


def fit_and_estimate(samples):
    return estimate_cv_accuracy(sg.PrototypeGraph().fit(*samples))


def test_estimate_matches_the_test_accuracy_of_label():
    domains = SyntheticDomains(noise=3)
    observed_cells = {"a": "ABCD", "b": "ABCE", "c": "ABDE", "d": "CDE"}
    method = sg.PrototypeGraph(false_unknowns=0.4).fit(*domains.draw(60, **observed_cells))
    estimate = json.loads(json.dumps(estimate_cv_accuracy(method)))
    tests = {
        "observed": domains.draw(100, **observed_cells),
        "missing": domains.draw(200, a="E", b="D", c="C", d="AB"),
    }
    for kind, test in tests.items():
        accuracy = (method.predict(test.x, test.domain) == test.y).mean()
        assert estimate[kind]["low"] < accuracy < estimate[kind]["high"]
        assert estimate[kind]["recall"] == pytest.approx(accuracy, abs=0.06)
    cells = [cell for cell in estimate["cells"] if not cell["hidden"]]
    assert [cell["images"] for cell in cells] == [60] * 15
    unknown_rate = (
        method.predict(tests["observed"].x, tests["observed"].domain) == "unknown"
    ).mean()
    assert unknown_rate > 0.1
    assert sum(cell["unknown"] for cell in cells) == pytest.approx(unknown_rate * 900, abs=30)
    assert estimate["needs"] == {"observed": [], "missing": []}


def test_saved_keys_are_pinned():
    estimate = fit_and_estimate(SyntheticDomains().draw(a="ABC", b="D"))
    assert set(estimate) == {"observed", "missing", "needs", "cells", "near_duplicates"}
    assert set(estimate["observed"]) == {"recall", "low", "high", "images", "groups"}
    assert set(estimate["needs"]) == {"observed", "missing"}
    assert set(estimate["needs"]["missing"][0]) == {"domain", "class", "more"}
    cell_keys = {"domain", "class", "right", "unknown", "images", "groups", "hidden"}
    assert set(estimate["cells"][0]) == cell_keys


@pytest.mark.parametrize("image_count", [1, 2])
def test_estimate_is_stable_when_a_second_domain_has_few_images(image_count):
    domains = SyntheticDomains(noise=2)
    first = domains.draw(40, a="ABCD")
    before = fit_and_estimate(first)
    after = fit_and_estimate(first + domains.draw(image_count, b="A"))
    assert after["observed"]["recall"] == pytest.approx(before["observed"]["recall"], abs=0.03)
    assert after["missing"] is None


@pytest.mark.parametrize(
    ("kind", "samples_per_cell", "labelled_cells", "unlabelled_cells"),
    [
        ("observed", 2, {"a": "ABC"}, {}),
        ("missing", 30, {"a": "ABC", "b": "DEF"}, {}),
        ("missing", 30, {"a": "ABCD", "b": "ABCD"}, {"c": "ABCD"}),
    ],
)
def test_requested_labels_give_an_estimate(
    kind, samples_per_cell, labelled_cells, unlabelled_cells
):
    domains = SyntheticDomains()
    samples = domains.draw(samples_per_cell, **labelled_cells)
    if unlabelled_cells:
        samples += domains.draw(**unlabelled_cells).without_labels()
    estimate = fit_and_estimate(samples)
    assert estimate[kind] is None
    for request in estimate["needs"][kind]:
        samples += domains.draw(request["more"], **{request["domain"]: request["class"]})
    assert fit_and_estimate(samples)[kind]["recall"] > 0.8


def test_estimate_does_not_depend_on_names():
    samples = SyntheticDomains(noise=3).draw(20, a="ABCD", b="ABC", c="BCD")
    new_names = ([str(200 - ord(name)) for name in names] for names in (samples.y, samples.domain))
    original, renamed = fit_and_estimate(samples), fit_and_estimate((samples.x, *new_names))
    for kind in ("observed", "missing"):
        assert original[kind] == pytest.approx(renamed[kind], abs=0.01)


def test_declared_absent_classes_are_not_missing():
    table = make_embedding_table(SyntheticDomains().draw(a="ABCD", b="ABCD", c="ABC"))
    assert sg.fit(table).rehearsal["missing"] is not None
    estimate = sg.fit(table, domain_classes={"c": list("ABC")}).rehearsal
    assert (estimate["missing"], estimate["needs"]["missing"]) == (None, [])


def test_estimate_needs_out_of_fold_predictions():
    logistic = make_fast_method("logistic").fit(*SyntheticDomains().draw(a="AB"))
    assert estimate_cv_accuracy(logistic) is None
    assert estimate_cv_accuracy(sg.PrototypeGraph().fit(np.eye(2), [0, 1]))["cells"] == []
