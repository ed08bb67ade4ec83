import json
from typing import get_type_hints

import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table
from sklearn.metrics import roc_auc_score

import shiftgraph as sg
from shiftgraph.cli.text.metrics import describe_evaluation
from shiftgraph.evaluation.metrics import evaluate_predictions
from shiftgraph.evaluation.results import CellMetrics, ClassMetrics, EvaluationResult
from shiftgraph.evaluation.transfer_metrics import (
    compute_category_shift_scores,
    compute_open_set_scores,
)

CLASSES = ["cat", "dog"]
OBSERVED_CELLS = {("a", "cat"), ("b", "dog")}
SAMPLES = pd.DataFrame(
    [
        ("a", "cat", "cat", "cat", 0.95),
        ("a", "cat", "unknown", "cat", 0.55),
        ("a", "dog", "dog", "dog", 0.95),
        ("a", "fox", "unknown", "dog", 0.55),
        ("b", "dog", "dog", "dog", 0.95),
        ("b", "cat", "dog", "dog", 0.55),
        ("b", "unknown", "dog", "dog", 0.95),
    ],
    columns=["domain", "truth", "label", "closest", "confidence"],
)


def test_paper_metrics_match_a_manual_calculation():
    result = evaluate_predictions(SAMPLES, CLASSES, OBSERVED_CELLS)
    assert result["label"] == pytest.approx(
        {
            "A_o": (1 / 2 + 1) / 2,
            "A_m": (1 + 0) / 2,
            "H": (2 / 3 + 0) / 2,
            "accuracy": 4 / 7,
            "balanced_accuracy": (1 / 3 + 1 + 1 / 2) / 3,
            "OS*": (3 / 4 + 1 / 2) / 2,
            "UNK": (1 + 0) / 2,
            "HOS": (6 / 7 + 0) / 2,
            "false_unknown": (1 / 3 + 0) / 2,
        }
    )
    assert result["closest"]["H"] == pytest.approx((1 + 0) / 2)
    assert result["calibration_error"]["all"] == pytest.approx((3 * 0.05 + 2 * 0.05) / 5)
    assert result["calibration_error"]["missing"] == pytest.approx((0.05 + 0.55) / 2)
    assert [metrics["precision"] for metrics in result["classes"]] == [1, 0.5, 0.5]
    assert result["cells"][0] == {
        "domain": "a",
        "class": "cat",
        "images": 2,
        "groups": 2,
        "right": 1,
        "observed": True,
        "recall": 0.5,
        "closest_recall": 1,
    }


def test_class_metrics_match_a_manual_calculation():
    samples = SAMPLES.assign(
        unknown_score=[0.1, 0.9, 0.2, 0.8, 0.3, 0.4, 0.25], group=[0, 0, *range(1, 6)]
    )
    p_dog = np.where(samples["closest"] == "dog", samples["confidence"], 1 - samples["confidence"])
    result = evaluate_predictions(samples, CLASSES, OBSERVED_CELLS, np.stack([1 - p_dog, p_dog], 1))
    assert (result["right"], result["images"], result["groups"]) == (4, 7, 6)
    assert (result["observed"]["right"], result["observed"]["images"]) == (2, 3)
    assert (result["missing"]["right"], result["missing"]["images"]) == (1, 2)
    metrics = pd.DataFrame(result["classes"]).set_index("class")
    assert metrics["recall"].tolist() == pytest.approx([1 / 3, 1, 1 / 2])
    assert metrics["specificity"].tolist() == pytest.approx([1, 3 / 5, 4 / 5])
    assert metrics["false_alarms"].tolist() == [0, 2, 1]
    assert metrics["auc"]["dog"] == pytest.approx(roc_auc_score(samples["truth"] == "dog", p_dog))
    assert metrics["auc"]["unknown"] == pytest.approx(6 / 10)
    assert result["confusion"] == {
        "cat": {"cat": 1, "dog": 1, "unknown": 1},
        "dog": {"dog": 2},
        "unknown": {"dog": 1, "unknown": 1},
    }
    assert result["anomaly"] is None
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_h_score_is_per_image_or_balanced():
    y_true, y_pred = list("AAABC"), list("AAAAC")
    arguments = y_true, y_pred, ["a"] * 5, [True, True, True, True, False]
    assert compute_category_shift_scores(*arguments, balanced=False) == (3 / 4, 1, 6 / 7)
    assert compute_category_shift_scores(*arguments, balanced=True) == (1 / 2, 1, 2 / 3)


def test_hos_is_per_domain_or_pooled():
    y_true, y_pred = ["A", "unknown"] * 2, ["A", "unknown", "A", "A"]
    assert compute_open_set_scores(y_true, y_pred, domains=list("aabb")).hos == 1 / 2
    assert compute_open_set_scores(y_true, y_pred, domains=None).hos == pytest.approx(2 / 3)


def test_review_metrics_cover_reviewed_and_unreviewed_samples():
    result = evaluate_predictions(SAMPLES.assign(review=SAMPLES["confidence"] < 0.9), CLASSES, ())
    assert result["review"]["share"] == pytest.approx(3 / 7)
    assert result["review"]["rest"]["accuracy"] == 3 / 4
    assert "correct on 3 of the other 4" in describe_evaluation(result | {"left_out": {}})
    all_reviewed = evaluate_predictions(SAMPLES.assign(review=True), CLASSES, ())
    assert all_reviewed["review"]["rest"]["accuracy"] is None
    assert "sent 7 images to review" in describe_evaluation(all_reviewed | {"left_out": {}})


def test_description_puts_standard_metrics_before_the_papers():
    result = evaluate_predictions(SAMPLES, CLASSES, OBSERVED_CELLS)
    text = describe_evaluation(result | {"left_out": {"unlabelled": 2, "unreadable": 0}})
    assert "Accuracy: 57.1% (95% confidence interval 25.0 to 84.2), 4 of 7 correct." in text
    assert "Not scored: 2 unlabelled." in text
    offsets = [text.index(word) for word in ("Accuracy", "specificity", "Confusion", "A_o")]
    assert offsets == sorted(offsets)


def test_undefined_metrics_are_none():
    result = evaluate_predictions(SAMPLES[:2], CLASSES, {("a", "cat")})
    assert result["label"]["A_m"] is result["label"]["H"] is result["label"]["HOS"] is None


def test_evaluate_returns_the_declared_keys():
    domains = SyntheticDomains()
    model = sg.fit(make_embedding_table(domains.draw(a="AB")))
    result = model.evaluate(make_embedding_table(domains.draw(5, a="AB")))
    assert result.keys() == get_type_hints(EvaluationResult).keys()
    assert result["classes"][0].keys() == get_type_hints(ClassMetrics).keys()
    assert result["cells"][0].keys() == get_type_hints(CellMetrics).keys()


def test_one_class_model_reports_anomaly_metrics_and_no_class_auc():
    domains = SyntheticDomains(noise=2.5)
    model = sg.fit(make_embedding_table(domains.draw(80, a="A")))
    test = make_embedding_table(domains.draw(40, a="AAB"))
    predictions, result = model.predict(test), model.evaluate(test)
    is_anomaly, is_flagged = test["label"] == "B", predictions["label"] == "unknown"
    metrics = result["anomaly"]
    assert (metrics["anomalies"], metrics["normal_images"]) == (40, 80)
    assert metrics["auroc"] == pytest.approx(
        roc_auc_score(is_anomaly, predictions["unknown_score"])
    )
    assert metrics["recall"] == pytest.approx(is_flagged[is_anomaly].mean())
    assert metrics["false_positive_rate"] == pytest.approx(is_flagged[~is_anomaly].mean())
    assert result["classes"][0]["auc"] is result["calibration_error"]["all"] is None
    text = describe_evaluation(result)
    assert "AUROC" in text and "False positive rate" in text
    assert "AUC" not in text and "Calibration" not in text


def test_evaluate_excludes_frames_of_training_bursts_and_groups_new_bursts():
    domains = SyntheticDomains(noise=3)

    def make_bursts(samples, frame_count):
        frames = samples[np.arange(len(samples.y)).repeat(frame_count)]
        frames.x = frames.x + domains.rng.normal(0, 0.2, frames.x.shape)
        return frames

    train, test = domains.draw(20, a="AB"), domains.draw(10, a="AB")
    model = sg.fit(make_embedding_table(make_bursts(train, 4)))
    assert "Found 160 near-duplicates" in " ".join(model.verdict.sentences)
    result = model.evaluate(make_embedding_table(make_bursts(train, 2) + make_bursts(test, 4)))
    assert result["left_out"]["near_duplicate_of_training"] == 80
    assert (result["images"], result["groups"]) == (80, 20)
    with pytest.raises(sg.ShiftgraphError, match="80 are near-duplicates"):
        model.evaluate(make_embedding_table(make_bursts(train, 2)))
