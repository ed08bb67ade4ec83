"""Saving, restoring and refitting a policy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.policy.fitting import restore_policy
from shiftgraph.policy.policy import build_decision_rule


def to_format_2(policy):
    """Return the saved form of `policy` as if its targets had been verified only overall."""
    saved = policy.to_dict()
    del saved["shortfalls"], saved["cuts"]["domain_min_confidence"]
    saved["cuts"] |= {"unmeasured_sites": [], "site_boosts": {}}
    return saved


def test_saved_keys_are_pinned(base_model, domains):
    model = base_model.adapt(make_embedding_table(domains.draw(1, c="ABC")))
    saved = model.with_policy(accuracy=0.85, catch={"B": 0.9}).policy.to_dict()
    assert set(saved) == {"targets", "cuts", "price", "out_of_reach", "shortfalls"}
    assert set(saved["targets"]) == {"accuracy", "catch", "mix", "false_unknowns"}
    assert set(saved["cuts"]) == {
        *("unknown_above", "least_confidence", "domain_min_confidence"),
        *("boosts", "site_boosts", "unmeasured_sites"),
    }
    assert set(saved["price"]) == {
        *("review", "accuracy", "weakest_class", "weakest_site"),
        *("false_unknowns", "missing_share", "caught"),
    }
    assert set(saved["price"]["caught"]["B"]) == {
        "recall",
        "weakest_site",
        "false_alarms",
        "precision",
    }
    assert set(saved["shortfalls"]["c"]) == {"reason", "label_count", "classes"}


def test_policy_is_saved_and_can_be_removed(base_model, domains, holdout_table, tmp_path):
    plain = base_model.adapt(make_embedding_table(domains.draw(1, c="ABC")))
    mix = pd.DataFrame({"domain": "b", "label": list("ABC"), "share": [1, 2, 3]})
    model = plain.with_policy(accuracy=0.85, catch={"B": 0.9}, mix=mix, false_unknowns=0.02)
    model.save(tmp_path / "model")
    loaded = sg.load(tmp_path / "model")
    assert loaded.policy == model.policy
    expected = model.predict(holdout_table)
    pd.testing.assert_frame_equal(loaded.predict(holdout_table), expected, atol=1e-5)
    expected = plain.predict(holdout_table)
    pd.testing.assert_frame_equal(model.with_policy().predict(holdout_table), expected)


@pytest.mark.parametrize("targets", [{"accuracy": 0.9}, {"catch": {"A": 0.9}}])
def test_format_2_policy_gains_reviews_only_in_unverified_domains(base_model, domains, targets):
    model = base_model.adapt(make_embedding_table(domains.draw(2, c="ABC"))).with_policy(**targets)
    restored = restore_policy(to_format_2(model.policy), model.method)
    assert restored.thresholds.class_biases == model.policy.thresholds.class_biases
    threshold = model.policy.thresholds.min_confidence
    min_confidence = build_decision_rule(model.method, restored).min_confidence
    assert list(min_confidence[:2]) == [threshold, threshold] and min_confidence[2] > 1
    assert list(restored.shortfalls) == ["c"]


def test_format_2_policy_with_too_low_a_threshold_is_tightened(base_model):
    policy = base_model.with_policy(accuracy=0.95).policy
    unsafe = replace(policy, thresholds=replace(policy.thresholds, min_confidence=0.1))
    restored = restore_policy(to_format_2(unsafe), base_model.method)
    assert restored.price["accuracy"] > 0.925


def test_adapt_keeps_the_targets_and_refits_the_thresholds(base_model, domains):
    model = base_model.with_policy(accuracy=0.93, catch={"A": 0.9})
    adapted = model.adapt(make_embedding_table(domains.draw(100, a="ABC")))
    assert adapted.policy.targets == model.policy.targets
    assert adapted.policy.thresholds != model.policy.thresholds
    assert adapted.policy == adapted.with_policy(accuracy=0.93, catch={"A": 0.9}).policy


def test_policy_and_verdict_follow_set_params(base_model, holdout_table):
    model = base_model.with_policy(accuracy=0.9)
    recall = model.rehearsal["observed"]["recall"]
    model.method.set_params(unknown_threshold=0.001)
    assert model.rehearsal["observed"]["recall"] < recall / 2
    assert model.verdict.level == "poor"
    assert (model.predict(holdout_table)["label"] == "unknown").mean() > 0.5


def test_update_that_makes_a_target_infeasible_reviews_everything(
    base_model, domains, holdout_table, caplog
):
    noise = make_embedding_table(domains.draw(300, a="ABC", b="ABC"))
    noise["label"] = np.random.default_rng(0).permutation(noise["label"])
    adapted = base_model.with_policy(accuracy=0.93).adapt(noise)
    assert adapted.predict(holdout_table)["review"].all()
    assert "no longer holds" in caplog.text
    assert "93% cannot be guaranteed" in adapted.policy.sentences()[1]
    assert adapted.policy.targets.accuracy == 0.93


def test_forgetting_a_constrained_class_succeeds(tmp_path):
    domains = SyntheticDomains()
    model = sg.fit(make_embedding_table(domains.draw(60, a="AB", b="ABC")))
    model.with_policy(catch={"C": 0.9}).forget(domain="b").save(tmp_path / "model")
    loaded = sg.load(tmp_path / "model")
    assert "no such class" in loaded.policy.infeasible_reason
    assert loaded.predict(make_embedding_table(domains.draw(2, a="AB")))["review"].all()
