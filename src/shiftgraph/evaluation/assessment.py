"""The assessment of a model: a quality level, a headline, and sentences by topic."""

from dataclasses import dataclass, field

from shiftgraph.evaluation import assessment_text, result_text
from shiftgraph.evaluation.assessment_inputs import AssessmentInputs
from shiftgraph.evaluation.overall_accuracy import (
    OverallAccuracy,
    assess_overall_accuracy,
    describe_extrapolation,
    get_extrapolated_recall,
)
from shiftgraph.evaluation.quality_levels import QualityLevel, RecallTable
from shiftgraph.evaluation.results import CellKind


@dataclass(frozen=True)
class Assessment:
    """What `Model.verdict` returns.

    Attributes:
        level: The lowest level in `recall_table` and `overall`, unless drift or a gap lowers it.
        headline: The reason for `level`.
        topics: A short title -> its sentences.
        recall_table: The recall of each cell, class and domain.
        overall: The accuracy over the observed cells, and over the missing ones if there are any.
        extrapolated_recall: The masked-cell estimate for missing cells. It never affects `level`.
    """

    level: QualityLevel
    headline: str
    topics: dict[str, list[str]]
    recall_table: RecallTable = field(repr=False)
    overall: dict[CellKind, OverallAccuracy] = field(repr=False)
    extrapolated_recall: float | None = field(repr=False)

    @property
    def sentences(self) -> list[str]:
        return [sentence for sentences in self.topics.values() for sentence in sentences]


def assess_model(inputs: AssessmentInputs) -> Assessment:
    """Return the assessment. Its level is never good while a cell is untested."""
    table = inputs.recall_table
    overall = {kind: assess_overall_accuracy(inputs, kind) for kind in inputs.cell_kinds}
    extrapolated_recall = get_extrapolated_recall(inputs)
    weakest_title = "Elsewhere" if inputs.list_untested_shift_domains("pictures") else "Weak spots"
    topics = {
        "Drift": assessment_text.describe_shifts(inputs.shifts),
        "Accuracy": [accuracy.sentence for accuracy in overall.values() if accuracy.sentence],
        "Unknown": assessment_text.describe_unknown_class(inputs.test_result),
        "Review": result_text.describe_review(inputs.test_result),
        weakest_title: result_text.describe_weakest(table),
        "Inconclusive": assessment_text.describe_inconclusive_failures(table),
        "Not tested": assessment_text.describe_untested(inputs),
        "Not checked": assessment_text.describe_unchecked_drift(inputs.drift_unchecked_domains),
        "Extrapolation": describe_extrapolation(extrapolated_recall),
        "Risk": assessment_text.describe_confounding(inputs),
        "Estimates": assessment_text.describe_estimate_scope(inputs),
    }
    overall_levels = {kind: accuracy.level for kind, accuracy in overall.items()}
    has_gaps = bool(topics["Not tested"] or topics["Risk"]) or "untested" in overall_levels.values()
    level, headline = _add_drift(inputs, *_select_headline(inputs, overall_levels, has_gaps))
    nonempty_topics = {title: sentences for title, sentences in topics.items() if sentences}
    return Assessment(level, headline, nonempty_topics, table, overall, extrapolated_recall)


def _add_drift(
    inputs: AssessmentInputs, level: QualityLevel, headline: str
) -> tuple[QualityLevel, str]:
    """Begin the headline with any drift. Drift lowers the level unless test images reflect it.

    The drift status "pictures" is covariate shift, and "new" is novelty.
    """
    if domains := inputs.list_untested_shift_domains("pictures"):
        location = assessment_text.format_location(domains)
        return "poor", f"The images have drifted{location}. Do not rely on the model there."
    if domains := inputs.list_untested_shift_domains("new"):
        novelty = f"Something new has appeared{assessment_text.format_location(domains)}."
        if level == "poor":
            headline = f"{novelty} {headline}"
        else:
            level, headline = "fair", f"{novelty} Look at those images."
    if inputs.drifted_domains:
        location = assessment_text.format_location(sorted(inputs.drifted_domains))
        headline = f"The images have drifted{location}. {headline}"
    return level, headline


def _select_headline(
    inputs: AssessmentInputs, overall_levels: dict[CellKind, QualityLevel], has_gaps: bool
) -> tuple[QualityLevel, str]:
    """Return the first headline about accuracy that applies, in order of severity."""
    table = inputs.recall_table
    cell_levels = {counts.level for counts in table.cells.values()}
    pooled_levels = {
        *overall_levels.values(),
        *(counts.level for counts in (*table.classes.values(), *table.domains.values())),
    }
    if overall_levels["observed"] == "poor":
        return "poor", "The model is often wrong. Have a person check its predictions."
    if overall_levels.get("missing") == "poor":
        return "poor", (
            "The model is often wrong where a site never labelled the class. "
            "Have a person check its predictions at those sites."
        )
    if "poor" in pooled_levels | cell_levels:
        return "poor", "The model is weak in places. Have a person check its predictions there."
    if "fair" in pooled_levels:
        if overall_levels.get("missing") == "untested":
            return "fair", (
                "The model is useful where it was tested, but makes regular errors. "
                "The rest is not known yet."
            )
        return "fair", "The model is useful, but it makes regular errors."
    if "fair" in cell_levels:
        return "fair", "The model is useful, but it makes regular errors in places."
    if "good" not in overall_levels.values():
        return "untested", "How well the model works is not known yet."
    if any(counts.is_inconclusive_failure for counts in table.list_counts()):
        return "untested", "The model made errors where it has too few test images to judge by."
    if has_gaps:
        return "untested", "The model did well where it was tested. The rest is not known yet."
    if len(inputs.domains) == 1:
        return "good", "The model did well on every class, at the only site that was tested."
    return "good", "The model did well on every class, at every site."
