"""The output of `evaluate`, `crossval` and `demo`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from shiftgraph.cli.messages import translate_message
from shiftgraph.cli.text.layout import EMPTY_CELL, format_grid, format_section, join_paragraphs
from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.classification_metrics import list_most_common_errors
from shiftgraph.evaluation.quality_levels import build_recall_table
from shiftgraph.evaluation.result_text import (
    describe_anomaly_detection,
    describe_exclusions,
    describe_review,
    describe_weakest,
)
from shiftgraph.utils.formatting import (
    format_count,
    format_list,
    format_percent,
    format_table,
    round_interval_outwards,
)

# The metrics of the category-shift and open-set papers, by their key in the result.
_METRIC_TITLES = {
    "A_o": "A_o: classes that the site labelled",
    "A_m": "A_m: classes that it never labelled",
    "H": "H: their harmonic mean",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "OS*": "OS*: mean recall of the known classes",
    "UNK": "UNK: recall of unknown images",
    "HOS": "HOS: their harmonic mean",
    "false_unknown": "known images predicted unknown",
}
_DEMO_METRICS = ("A_o", "A_m", "H", "UNK", "false_unknown")
_MAX_CONFUSION_MATRIX_CLASSES = 12
_MAX_LISTED_ERRORS = 12


def describe_evaluation(result: Any) -> str:
    """Format the result of `Model.evaluate`."""
    return join_paragraphs(
        _describe_overall_accuracy(result),
        _describe_anomaly_detection(result) if result["anomaly"] else _describe_classes(result),
        _describe_confusion(result),
        _describe_cells(result),
        _describe_paper_metrics(result),
    )


def describe_cross_validation(result: Mapping[str, Any]) -> str:
    """Format the result of `crossval`."""
    if result["by"] == "site":
        lines = [
            f"Cross-validation: left out each of {format_count(result['folds'], 'site')} in turn. "
            "This estimates the accuracy at a new site, before `adapt`."
        ]
    else:
        lines = [
            f"Cross-validation: left out each of {format_count(result['folds'], 'fold')} in turn, "
            "keeping groups, copies and near-duplicates together."
        ]
    if never_learned := result["never_learned"]:
        lines.append(
            f"Counted as errors: {format_count(sum(never_learned.values()), 'image')} of "
            f"{format_list(never_learned)}, whose class had no training labels in their fold."
        )
    return "\n".join([*lines, describe_evaluation(result)])


def describe_demo(result_by_method: Mapping[str, Any], directory: Path | None) -> str:
    """Format the result of `run_demo`, which kept its files in `directory`."""
    results = list(result_by_method.values())
    rows = [
        (_METRIC_TITLES[key], *(format_percent(result["label"][key]) for result in results))
        for key in _DEMO_METRICS
    ]
    if directory is None:
        next_steps = (
            "`shiftgraph demo -o demo` keeps the images and the model. Then\n"
            "`shiftgraph label demo/train -o demo/workbench` opens them, to label the springs."
        )
    else:
        train, test, model = (directory / name for name in ("train", "test", "model"))
        next_steps = (
            f"Label the springs: shiftgraph label {train} -o {directory / 'workbench'}\n"
            f"See a report:      shiftgraph report {model} {test} -o report.html"
        )
    return join_paragraphs(
        "Three factories photograph parts in different ways. Each labelled two of six classes,\n"
        "and has unlabelled images too. Nobody labelled the springs.",
        f"Percentages on {results[0]['images']} new images, measured in this run:",
        format_table(["", *result_by_method], rows),
        next_steps,
    )


def _describe_overall_accuracy(result: Any) -> str:
    scored = format_count(result["images"], "image")
    if result["groups"] < result["images"]:
        scored += f" in {format_count(result['groups'], 'independent group')}"
    lines = [
        f"Scored {scored}.",
        *describe_exclusions(result),
        "",
        f"Accuracy: {_format_accuracy(result)}.",
    ]
    if len(result["confusion"]) == 1:
        lines.append("All of these images are of one class, so this says nothing of any other.")
    if result["observed"]["images"] and result["missing"]["images"]:
        lines.append(f"  where the site labelled the class: {_format_accuracy(result['observed'])}")
        lines.append(f"  where it never did: {_format_accuracy(result['missing'])}")
    lines += describe_review(result)
    lines += describe_weakest(build_recall_table(None, result))
    return translate_message("\n".join(lines))


def _format_accuracy(metrics: Mapping[str, Any]) -> str:
    low, high = map(format_percent, metrics["accuracy_interval"])
    return (
        f"{format_percent(metrics['accuracy'])}% (95% confidence interval {low} to {high}), "
        f"{metrics['right']:,} of {metrics['images']:,} correct"
    )


def _select_occurring_classes(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the metrics of the classes that occur as a true label or as a prediction."""
    return [entry for entry in result["classes"] if entry["images"] or entry["false_alarms"]]


def _describe_anomaly_detection(result: Any) -> str:
    title = "Anomaly detection, with 95% confidence intervals"
    return format_section(title, describe_anomaly_detection(result))


def _describe_classes(result: Mapping[str, Any]) -> str:
    header = ["class", "correct", "false positives", "recall", "specificity", "precision", "AUC"]
    rows = [
        (
            metrics["class"],
            f"{metrics['right']:,} of {metrics['images']:,}",
            f"{metrics['false_alarms']:,}",
            *(
                _format_with_interval(metrics, key)
                for key in ("recall", "specificity", "precision", "auc")
            ),
        )
        for metrics in _select_occurring_classes(result)
    ]
    return (
        "Each class, in percent, with 95% confidence intervals (the range in which the true value\n"
        f"is likely to lie):\n{format_table(header, rows)}\n"
        "False positives: other images predicted as the class.\n"
        "Recall (sensitivity): of the class's images, those predicted as it.\n"
        "Specificity: of the other images, those not predicted as it.\n"
        "Precision: of the images predicted as it, those that are.\n"
        "AUC: how well its probability ranks its images above the others. 50 is chance."
    )


def _format_with_interval(metrics: Mapping[str, Any], key: str) -> str:
    if metrics[key] is None:
        return EMPTY_CELL
    low, high = round_interval_outwards(*metrics[f"{key}_interval"])
    return f"{format_percent(metrics[key])} ({low}-{high})"


def _describe_confusion(result: Mapping[str, Any]) -> str:
    confusion = result["confusion"]
    class_names = [metrics["class"] for metrics in _select_occurring_classes(result)]
    if len(class_names) > _MAX_CONFUSION_MATRIX_CLASSES:
        errors = list_most_common_errors(confusion)[:_MAX_LISTED_ERRORS]
        lines = [f"{true} predicted as {predicted}: {count:,}" for true, predicted, count in errors]
        return format_section("The most common errors (--json has the confusion matrix)", lines)
    rows = [
        (true, *(f"{confusion[true].get(predicted, 0):,}" for predicted in class_names))
        for true in class_names
        if true in confusion
    ]
    title = "Confusion matrix. A row is the true class, and a column the predicted class:"
    return f"{title}\n{format_table(['', *class_names], rows)}"


def _describe_cells(result: Mapping[str, Any]) -> str:
    def format_cell(cell: Mapping[str, Any]) -> str:
        is_missing = not cell["observed"] and cell["class"] != UNKNOWN
        return f"{cell['right']:,} of {cell['images']:,}{'*' if is_missing else ''}"

    cells = pd.DataFrame(result["cells"]).assign(text=list(map(format_cell, result["cells"])))
    grid = cells.pivot(index="class", columns="domain", values="text").fillna(EMPTY_CELL)
    title = "Correct predictions at each site."
    if result["missing"]["images"]:
        title += " * marks a class that the model had no labels for there."
    return f"{title}\n{format_grid(grid)}"


def _describe_paper_metrics(result: Mapping[str, Any]) -> str:
    rows = [
        (title, format_percent(result["label"][key]), format_percent(result["closest"].get(key)))
        for key, title in _METRIC_TITLES.items()
        if result["label"][key] is not None
    ]
    calibration_errors = ", ".join(
        f"{subset} {format_percent(error)}" for subset, error in result["calibration_error"].items()
    )
    text = (
        "The metrics of the papers, in percent. `closest` is never unknown:\n"
        f"{format_table(['', 'label', 'closest'], rows)}"
    )
    if result["calibration_error"]["all"] is None:
        return text
    return (
        f"{text}\n"
        f"Calibration error (the mean gap between `confidence` and accuracy): {calibration_errors}."
    )
