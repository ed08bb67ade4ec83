from dataclasses import replace

import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.evaluation.assessment import assess_model
from shiftgraph.evaluation.assessment_inputs import AssessmentInputs, DistributionShift
from shiftgraph.evaluation.confounding import find_confounded_classes
from shiftgraph.evaluation.metrics import evaluate_predictions
from shiftgraph.evaluation.quality_levels import RecallCounts
from shiftgraph.utils.formatting import format_percent_with_interval, format_whole_percent

CLASSES, DOMAINS = ["defect", "fine"], ["north", "south"]
LABEL_COUNTS = {domain: dict.fromkeys(CLASSES, 100) for domain in DOMAINS}
# Outcomes map (domain, class) to (correct count, image count).
PERFECT = {(domain, name): (100, 100) for domain in DOMAINS for name in CLASSES}


def make_test_result(outcomes, label_counts=LABEL_COUNTS, classes=CLASSES, frame_count=1):
    samples = pd.DataFrame(
        [
            (domain, name, name if index < correct_count else next(c for c in CLASSES if c != name))
            for (domain, name), (correct_count, image_count) in outcomes.items()
            for index in range(image_count)
        ],
        columns=["domain", "truth", "label"],
    )
    samples = samples.assign(closest=samples["label"], confidence=0.9, group=samples.index)
    frames = pd.concat([samples] * frame_count, ignore_index=True)
    observed_cells = {(domain, name) for domain in label_counts for name in label_counts[domain]}
    return evaluate_predictions(frames, classes, observed_cells)


def make_recall_estimate(recall):
    return {"recall": recall, "low": recall - 0.03, "high": min(recall + 0.03, 1)}


def make_cv_estimate(outcomes, masked_outcomes=(), missing=None, **other_keys):
    correct_count, image_count = map(sum, zip(*outcomes.values(), strict=True))
    return {
        "observed": make_recall_estimate(correct_count / image_count),
        "missing": missing,
        "cells": [
            {"domain": domain, "class": name, "hidden": is_masked, "right": right, "images": images}
            for is_masked, cells in ((False, outcomes), (True, dict(masked_outcomes)))
            for (domain, name), (right, images) in cells.items()
        ],
    } | other_keys


def make_inputs(cv_estimate=None, test_result=None, **other_fields):
    inputs = AssessmentInputs(CLASSES, DOMAINS, LABEL_COUNTS, cv_estimate, test_result)
    return replace(inputs, **other_fields)


def assess_as_test_and_estimate(outcomes):
    return (
        assess_model(make_inputs(test_result=make_test_result(outcomes))),
        assess_model(make_inputs(make_cv_estimate(outcomes))),
    )


def get_text(assessment):
    return " ".join([assessment.headline, *assessment.sentences])


def test_perfect_recall_everywhere_is_good():
    for assessment in assess_as_test_and_estimate(PERFECT):
        assert (assessment.level, list(assessment.topics)) == ("good", ["Accuracy"])


def test_low_recall_of_a_rare_class_is_poor():
    outcomes = PERFECT | {("north", "defect"): (2, 5), ("south", "defect"): (2, 5)}
    tested, estimated = assess_as_test_and_estimate(outcomes)
    assert tested.level == estimated.level == "poor"
    assert "Weakest class: defect, recall 40% (4 of 10)." in tested.sentences
    assert "Weakest class: defect, recall about 40%." in estimated.sentences


def test_one_class_model_is_assessed_by_its_recall_of_unknown():
    label_counts, outcomes = {"north": {"fine": 100}}, {("north", "fine"): (100, 100)}
    inputs = AssessmentInputs(["fine"], ["north"], label_counts)
    result = make_test_result(outcomes, label_counts, ["fine"])
    untested = assess_model(replace(inputs, test_result=result))
    assert untested.level == "untested"
    assert "Whether it detects what is not fine is not known yet" in get_text(untested)
    result = make_test_result(outcomes | {("north", "unknown"): (4, 10)}, label_counts)
    tested = assess_model(replace(inputs, test_result=result))
    assert tested.level == "poor"
    assert "`unknown` for 4 of 10" in get_text(tested)


def test_level_is_decided_by_one_poor_cell_and_names_it():
    for assessment in assess_as_test_and_estimate(PERFECT | {("south", "defect"): (3, 10)}):
        assert assessment.level == "poor"
        assert "Weakest site: south" in get_text(assessment)
        assert "Weakest class at one site: defect at south" in get_text(assessment)


def test_test_images_of_one_domain_do_not_cover_another():
    result = make_test_result({cell: PERFECT[cell] for cell in PERFECT if cell[0] == "north"})
    without_estimate = assess_model(make_inputs(None, result))
    with_estimate = assess_model(make_inputs(make_cv_estimate(PERFECT), result))
    assert without_estimate.level == with_estimate.level == "untested"
    assert "Nothing was tested at south." in without_estimate.sentences
    assert "only at north, and not at south" in get_text(with_estimate)
    label_counts = {"north": LABEL_COUNTS["north"]}
    one_domain = make_inputs(None, result, domains=["north"], label_counts=label_counts)
    assert "the only site that was tested" in assess_model(one_domain).headline


def make_inputs_with_missing_cell(missing, outcomes=PERFECT):
    return make_inputs(
        make_cv_estimate(outcomes | {("east", "fine"): (100, 100)}, PERFECT, missing),
        domains=[*DOMAINS, "east"],
        label_counts=LABEL_COUNTS | {"east": {"fine": 100}},
    )


@pytest.mark.parametrize("recall", [0.4, 0.75, 0.97])
def test_extrapolation_is_shown_apart_and_does_not_change_the_level(recall):
    inputs = make_inputs_with_missing_cell(make_recall_estimate(recall))
    assessment, baseline = assess_model(inputs), assess_model(make_inputs_with_missing_cell(None))
    assert (assessment.level, assessment.headline) == ("untested", baseline.headline)
    assert assessment.topics["Accuracy"] == baseline.topics["Accuracy"]
    assert f"{recall:.0%}" in assessment.topics["Extrapolation"][0]
    assert ("east", "defect") not in inputs.recall_table.cells
    assert "defect at east. To measure it, label about 10 images" in get_text(assessment)


def test_declared_absent_class_is_not_a_gap():
    inputs = make_inputs_with_missing_cell(make_recall_estimate(0.4))
    assessment = assess_model(replace(inputs, domain_classes={"east": ["fine"]}))
    assert (assessment.level, list(assessment.topics)) == ("good", ["Accuracy"])


def test_adapting_to_an_unlabelled_domain_does_not_raise_the_level():
    domains = SyntheticDomains(noise=0.4)
    samples = domains.draw(30, a="ABCD", b="ABCD", c="ABC")
    for domain in "abc":  # A strong class-domain interaction makes masked cells fail.
        for name in "ABCD":
            in_cell = (samples.domain == domain) & (samples.y == name)
            samples.x[in_cell] += domains.rng.normal(0, 3, 48)
    model = sg.fit(make_embedding_table(samples))
    adapted = model.adapt(make_embedding_table(domains.draw(10, d="ABCD").without_labels()))
    assert model.rehearsal["missing"]["recall"] < 0.6 and adapted.rehearsal["missing"] is None
    assert adapted.verdict.level == model.verdict.level != "good"


@pytest.mark.parametrize("correct_count", [0, 1])
def test_frames_of_one_image_give_no_level(correct_count):
    outcomes = PERFECT | {("south", "defect"): (correct_count, 1)}
    inputs = make_inputs(None, make_test_result(outcomes, frame_count=8))
    assessment = assess_model(inputs)
    assert inputs.recall_table.cells["south", "defect"].level == assessment.level == "untested"
    assert "defect at south," not in " ".join(assessment.topics.get("Weak spots", []))


def test_ten_groups_always_give_a_level():
    assert "untested" not in {RecallCounts(count, 10, 10).level for count in range(11)}


def test_test_result_replaces_the_estimate():
    result = make_test_result(dict.fromkeys(PERFECT, (2, 4)))
    assessment = assess_model(make_inputs(make_cv_estimate(PERFECT), result))
    assert assessment.level == "poor"
    assert "expect an accuracy" not in get_text(assessment)


def test_small_test_that_contradicts_the_estimate_withdraws_its_level():
    result = make_test_result({("north", "defect"): (0, 4)})
    assessment = assess_model(make_inputs(make_cv_estimate(PERFECT), result))
    assert assessment.headline == "How well the model works is not known yet."
    assert "correct on 0 of 4 new images" in get_text(assessment)


def test_covariate_shift_withdraws_the_estimate():
    shift = DistributionShift(["south"], "pictures", "It is dark.", is_tested=False)
    inputs = make_inputs(make_cv_estimate(PERFECT), shifts=[shift])
    assessment = assess_model(inputs)
    assert assessment.headline.startswith("The images have drifted at south")
    assert "expect an accuracy" not in get_text(assessment)
    assert {domain for domain, _ in inputs.recall_table.cells} == {"north"}


@pytest.mark.parametrize("is_tested", [False, True])
@pytest.mark.parametrize(
    ("status", "untested_level"), [("pictures", "poor"), ("new", "fair"), ("mix", "good")]
)
def test_shift_lowers_the_level_only_if_untested(status, untested_level, is_tested):
    shift = DistributionShift(["south"], status, "It is different.", is_tested)
    assessment = assess_model(make_inputs(None, make_test_result(PERFECT), shifts=[shift]))
    assert assessment.level == ("good" if is_tested else untested_level)
    assert ("Drift" in assessment.topics) == (status == "pictures" or not is_tested)


def test_confounding_prevents_good_until_every_domain_is_tested():
    label_counts = {"north": {"defect": 190, "fine": 10}, "south": {"defect": 10, "fine": 190}}
    inputs = make_inputs(make_cv_estimate(PERFECT), label_counts=label_counts)
    assessment = assess_model(inputs)
    assert assessment.level != "good"
    assert "confounded in the labels: defect with north, fine with south" in get_text(assessment)
    assert assess_model(replace(inputs, test_result=make_test_result(PERFECT))).level == "good"


def test_large_domains_and_rare_classes_are_not_confounded():
    assert not find_confounded_classes({"a": {"x": 900, "y": 900}, "b": {"x": 9, "y": 9}})
    assert not find_confounded_classes({"a": {"x": 900, "y": 900}, "b": {"x": 1}})
    many_domains = {f"{i}": {"x": 20} | ({"y": 1} if i < 9 else {}) for i in range(500)}
    assert not find_confounded_classes(many_domains)
    disjoint = {"a": {"x": 50}, "b": {"x": 40}, "c": {"y": 50}, "d": {"y": 40}}
    assert find_confounded_classes(disjoint) == {"x": "a", "y": "c"}


def test_near_duplicates_are_reported():
    assessment = assess_model(make_inputs(make_cv_estimate(PERFECT, near_duplicates=80)))
    assert "Found 80 near-duplicates" in get_text(assessment)


def test_rounding_hides_no_error():
    assert [*map(format_whole_percent, (0, 0.001, 0.999, 1))] == ["0%", "1%", "99%", "100%"]
    assert format_percent_with_interval(0.997, 0.995, 0.999) == "99% (99% to 100%)"


def test_domain_with_one_label_is_untested():
    domains = SyntheticDomains(shift=3)
    samples = domains.draw(30, a="ABCD") + domains.draw(1, b="A")
    assessment = sg.fit(make_embedding_table(samples)).verdict
    assert assessment.level == "untested"
    assert "never labelled the class, accuracy is not known yet" in get_text(assessment)
    assert "A at b, B at b, C at b and 1 more. To measure it" in get_text(assessment)
