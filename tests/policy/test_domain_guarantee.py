"""A guarantee holds in each domain that has unreviewed predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg


def swap_labels(samples, first, second):
    swapped = {first: second, second: first}
    return replace(samples, y=np.array([swapped.get(name, name) for name in samples.y], object))


@pytest.mark.parametrize("labels_per_class", [1, 2, 5])
@pytest.mark.parametrize("targets", [{"accuracy": 0.9}, {"catch": {"A": 0.9}}])
def test_new_domain_with_few_labels_is_reviewed(
    base_model, domains, holdout_table, targets, labels_per_class, caplog
):
    model = base_model.with_policy(**targets)
    new_labels = swap_labels(domains.draw(labels_per_class, c="ABC"), "A", "B")
    adapted = model.adapt(make_embedding_table(new_labels))
    assert adapted.predict(make_embedding_table(domains.draw(30, c="ABC")))["review"].all()
    label_count = adapted.policy.shortfalls["c"].label_count
    assert f"{label_count:,} more images" in caplog.text
    review_before, review_after = (m.predict(holdout_table)["review"] for m in (model, adapted))
    assert review_after.mean() < review_before.mean() + 0.05


def test_domain_without_labels_is_reviewed(base_model, domains, holdout_table):
    unlabelled = make_embedding_table(domains.draw(20, c="ABC").without_labels())
    adapted = base_model.with_policy(accuracy=0.93).adapt(unlabelled)
    assert adapted.predict(unlabelled)["review"].all()
    assert adapted.predict(holdout_table)["review"].mean() < 0.6
    assert "Every image from c goes to review" in adapted.policy.sentences()[-1]


@pytest.mark.parametrize("targets", [{"accuracy": 0.9}, {"catch": {"A": 0.9}}])
def test_requested_labels_lift_the_review(targets):
    domains = SyntheticDomains()
    samples = domains.draw(60, a="ABC") + domains.draw(2, b="ABC")
    model = sg.fit(make_embedding_table(samples)).with_policy(**targets)
    shortfall = model.policy.shortfalls["b"]
    count_per_class = shortfall.label_count if shortfall.classes else -(-shortfall.label_count // 3)
    assert count_per_class <= 20
    adapted = model.adapt(make_embedding_table(domains.draw(count_per_class, b="ABC")))
    assert adapted.policy.shortfalls == {}
    assert adapted.predict(make_embedding_table(domains.draw(b="ABC")))["review"].mean() < 0.3


@pytest.fixture(scope="module")
def unequal_domains():
    """A model of a large easy domain and a smaller noisy one, and test images of the noisy one."""
    domains = SyntheticDomains(feature_count=16, noise=1)
    easy = domains.draw(500, a="ABC")
    domains.noise = 2.6
    model = sg.fit(make_embedding_table(easy + domains.draw(120, b="ABC")))
    return model, make_embedding_table(domains.draw(600, b="ABC"))


def test_easy_domain_does_not_hide_low_accuracy_in_another(unequal_domains):
    model, test = unequal_domains
    assert (model.predict(test)["closest"] == test["label"]).mean() < 0.85
    predictions = model.with_policy(accuracy=0.92).predict(test)
    assert predictions["review"].mean() < 0.8
    assert (predictions["label"] == test["label"])[~predictions["review"]].mean() > 0.89


def test_easy_domain_does_not_hide_low_recall_in_another(unequal_domains):
    model, test = unequal_domains
    predictions = model.with_policy(catch={"A": 0.92}).predict(test)
    assert predictions["review"].mean() < 0.5
    assert (predictions["label"] == "A")[test["label"] == "A"].mean() > 0.88


@pytest.mark.parametrize("targets", [{"accuracy": 0.9}, {"catch": {"D": 0.9}}])
def test_masked_cells_do_not_back_a_guarantee(targets):
    domains = SyntheticDomains()
    table = make_embedding_table(domains.draw(60, a="ABCD", b="ABCD", c="ABC"))
    test = make_embedding_table(domains.draw(20, a="ABCD", c="ABC"))
    model = sg.fit(table).with_policy(**targets)
    assert model.rehearsal["missing"]["recall"] > 0.9
    review_rates = model.predict(test).groupby("domain")["review"].mean()
    assert review_rates["c"] == 1 and review_rates["a"] < 0.3
    assert model.policy.shortfalls["c"].classes == ["D"]
    assert "`domain_classes=`" in model.policy.sentences()[-1]

    declared = sg.fit(table, domain_classes={"c": list("ABC")})
    for mix in (None, "even", dict.fromkeys("ABCD", 1)):
        assert declared.with_policy(**targets, mix=mix).predict(test)["review"].mean() < 0.3


def test_mix_can_declare_missing_cells_absent():
    model = sg.fit(make_embedding_table(SyntheticDomains().draw(80, a="AB", b="CD")))
    with pytest.raises(sg.ShiftgraphError, match="more images of each of C, D"):
        model.with_policy(accuracy=0.9)
    assert list(model.with_policy(catch={"A": 0.9}).policy.shortfalls) == ["b"]
    mix = pd.DataFrame(
        {"domain": list("aaaabbbb"), "label": list("ABCD" * 2), "share": [1, 1, 0, 0, 0, 0, 1, 1]}
    )
    stated = model.with_policy(accuracy=0.9, catch={"A": 0.9}, mix=mix)
    assert stated.policy.price["accuracy"] > 0.95 and not stated.policy.shortfalls
    assert list(stated.forget(domain="b").policy.targets.mix) == ["a"]
