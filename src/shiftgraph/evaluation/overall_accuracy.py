"""The level and description of a model's accuracy over all observed, or all missing, cells."""

from typing import NamedTuple

from shiftgraph.evaluation.assessment_inputs import AssessmentInputs
from shiftgraph.evaluation.quality_levels import MIN_GROUP_COUNT, QualityLevel, get_quality_level
from shiftgraph.evaluation.results import AccuracyMetrics, CellKind, RecallEstimate
from shiftgraph.stats.intervals import IntervalEstimate
from shiftgraph.utils.formatting import format_count, format_percent_range, format_whole_percent

_SENTENCE_OPENINGS = {
    "observed": "Where a site labelled the class",
    "missing": "Where a site never labelled the class",
}


class OverallAccuracy(NamedTuple):
    """The accuracy over one kind of cell. `sentence` may be empty."""

    level: QualityLevel
    sentence: str
    value: float | None = None
    is_measured: bool = False  # on test images, and not by cross-validation


def assess_overall_accuracy(inputs: AssessmentInputs, kind: CellKind) -> OverallAccuracy:
    """Return the accuracy over one `kind` of cell.

    Test images take precedence over cross-validation. Missing cells have no labels to
    cross-validate, so only test images give them a level.
    """
    test = inputs.test_result[kind] if inputs.test_result else None
    estimate = _get_estimate(inputs, kind) if kind == "observed" else None
    if test and test["images"] and (test["groups"] >= MIN_GROUP_COUNT or not estimate):
        return _assess_test(test, kind)
    if estimate:
        return _assess_estimate(estimate, test)
    explanation = "" if inputs.drifted_domains else _explain_absent_estimate(inputs, kind)
    return OverallAccuracy("untested", explanation)


def get_extrapolated_recall(inputs: AssessmentInputs) -> float | None:
    """Return the masked-cell estimate, unless test images have measured the missing cells."""
    estimate = _get_estimate(inputs, "missing")
    is_measured = inputs.test_result and inputs.test_result["missing"]["groups"] >= MIN_GROUP_COUNT
    if not estimate or is_measured or "missing" not in inputs.cell_kinds:
        return None
    return estimate["recall"]


def describe_extrapolation(recall: float | None) -> list[str]:
    """Describe the result of `get_extrapolated_recall`."""
    if recall is None:
        return []
    return [
        f"With a class's labels withheld at one site, recall there was about "
        f"{format_whole_percent(recall)}. For classes that a site never labelled this "
        "is only an extrapolation: the true recall can be far lower, and the verdict ignores it."
    ]


def _get_estimate(inputs: AssessmentInputs, kind: CellKind) -> RecallEstimate | None:
    """Return None after drift in any domain, because the estimate pools all domains."""
    if inputs.cv_estimate is None or inputs.drifted_domains:
        return None
    return inputs.cv_estimate[kind]


def _assess_test(test: AccuracyMetrics, kind: CellKind) -> OverallAccuracy:
    accuracy = _get_interval_estimate(test)
    level = get_quality_level(accuracy) if test["groups"] >= MIN_GROUP_COUNT else "untested"
    sentence = (
        f"{_SENTENCE_OPENINGS[kind]}, it was correct on {test['right']:,} of "
        f"{format_count(test['images'], 'image')} that it had not learned from: "
        f"{_format_accuracy(accuracy)}."
    )
    return OverallAccuracy(level, sentence, accuracy.value, is_measured=True)


def _assess_estimate(
    estimate: RecallEstimate, small_test: AccuracyMetrics | None
) -> OverallAccuracy:
    """Assess the observed cells. `small_test` has too few groups to replace `estimate`."""
    accuracy = IntervalEstimate(estimate["recall"], estimate["low"], estimate["high"])
    level, opening = get_quality_level(accuracy), _SENTENCE_OPENINGS["observed"]
    if level == "untested":
        bounds = format_percent_range(accuracy.low, accuracy.high)
        return OverallAccuracy(level, f"{opening}, accuracy is not known yet: it may be {bounds}.")
    sentence = (
        f"{opening}, expect an accuracy of about {_format_accuracy(accuracy)}, by "
        "cross-validation: each labelled image was predicted by a fit without it."
    )
    if small_test and small_test["images"]:
        sentence += (
            f" It was correct on {small_test['right']:,} of "
            f"{format_count(small_test['images'], 'new image')}, which is too few to judge by."
        )
        contradicts_estimate = _get_interval_estimate(small_test).high < accuracy.low
        if contradicts_estimate and small_test["groups"] > 1 and level != "poor":
            level = "untested"
    return OverallAccuracy(level, sentence, accuracy.value)


def _explain_absent_estimate(inputs: AssessmentInputs, kind: CellKind) -> str:
    if inputs.cv_estimate is None:
        if kind == "missing":
            return ""
        return (
            "This model cannot estimate its own accuracy. Use `evaluate` on labelled images that "
            "it has not seen."
        )
    if inputs.shared_domains and set(inputs.label_counts) <= set(inputs.shared_domains):
        return "A .site file holds no image to test on." if kind == "observed" else ""
    if kind == "missing":
        return f"{_SENTENCE_OPENINGS[kind]}, accuracy is not known yet."
    sentence = "There are too few labelled images, or groups of them, to estimate accuracy."
    requests = [
        f"{request['more']} more of {request['class']} at {request['domain']}"
        for request in inputs.cv_estimate.get("needs", {}).get(kind, [])
    ]
    return f"{sentence} For an estimate, label {', '.join(requests)}." if requests else sentence


def _get_interval_estimate(test: AccuracyMetrics) -> IntervalEstimate:
    assert test["accuracy"] is not None and test["accuracy_interval"] is not None
    return IntervalEstimate(test["accuracy"], *test["accuracy_interval"])


def _format_accuracy(accuracy: IntervalEstimate) -> str:
    bounds = format_percent_range(accuracy.low, accuracy.high)
    return f"{format_whole_percent(accuracy.value)} (95% confidence interval {bounds})"
