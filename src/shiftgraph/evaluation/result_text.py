"""Sentences about an evaluation result, for `evaluate`, the assessment and the report."""

from collections.abc import Mapping
from typing import Any

from shiftgraph.evaluation.quality_levels import RecallCounts, RecallTable
from shiftgraph.evaluation.results import EvaluationResult
from shiftgraph.utils.formatting import (
    format_count,
    format_list,
    format_percent_with_interval,
    format_whole_percent,
)

_MAX_LISTED_LABELS = 40
_EXCLUSION_REASONS = {
    "labelled_in_training": "labelled in training",
    "same_group_as_training": "in the same group as a training image",
    "near_duplicate_of_training": "nearly the same as a training image",
    "in_site_file": "in one of the model's .site files",
    "unreadable": "unreadable",
    "unlabelled": "unlabelled",
}


def describe_exclusions(result: Mapping[str, Any]) -> list[str]:
    """Describe the images that were not scored, or were scored as `unknown`.

    `result` is an `EvaluationResult`, or only its `left_out` if no image was scored.
    """
    exclusions = [
        f"{count:,} {_EXCLUSION_REASONS[reason]}"
        for reason, count in result["left_out"].items()
        if count
    ]
    sentences = [f"Not scored: {', '.join(exclusions)}."] if exclusions else []
    if novel_labels := result.get("labels_scored_as_unknown"):
        sentences.append(
            f"The model has no class {format_list(novel_labels, _MAX_LISTED_LABELS)}, so `unknown` "
            "counts as correct for those."
        )
    if domains := result.get("unchecked_sites"):
        sentences.append(
            f"The model knows {format_list(domains)} only from a .site file, and cannot tell "
            "whether it learned from these images. If it did, the metrics are too high."
        )
    return sentences


def describe_review(result: EvaluationResult | None) -> list[str]:
    """Describe a policy's review rate and the accuracy of the unreviewed predictions."""
    if not result or not (review := result["review"]):
        return []
    review_rate = _format_metric(review["share"], review["share_interval"])
    sentence = (
        f"Its policy sent {format_count(review['images'], 'image')} to review: {review_rate}."
    )
    if (unreviewed := review["rest"])["images"]:
        accuracy = _format_metric(unreviewed["accuracy"], unreviewed["accuracy_interval"])
        sentence += (
            f" It was correct on {unreviewed['right']:,} of the other {unreviewed['images']:,}: "
            f"{accuracy}."
        )
    return [sentence]


def describe_anomaly_detection(result: EvaluationResult) -> list[str]:
    """Describe the anomaly metrics of a one-class model. Other models have none."""
    if not (metrics := result["anomaly"]):
        return []
    sentences = []
    if metrics["auroc"] is not None:
        auroc = _format_metric(metrics["auroc"], metrics["auroc_interval"])
        sentences.append(f"AUROC of `unknown_score`, where 50% is chance: {auroc}.")
    if metrics["anomalies"]:
        recall = _format_metric(metrics["recall"], metrics["recall_interval"])
        images = format_count(metrics["anomalies"], "anomalous image")
        sentences.append(f"Recall, the fraction of {images} flagged as `unknown`: {recall}.")
    if metrics["normal_images"]:
        rate = _format_metric(
            metrics["false_positive_rate"], metrics["false_positive_rate_interval"]
        )
        images = format_count(metrics["normal_images"], "normal image")
        sentences.append(f"False positive rate, the fraction of {images} flagged: {rate}.")
    return sentences


def describe_weakest(table: RecallTable) -> list[str]:
    """Name the class, domain and cell with the lowest recall, among those with enough groups."""
    counts_by_category = {"class": table.classes}
    if len(table.domains) > 1:
        counts_by_category["site"] = table.domains
        counts_by_category["class at one site"] = {
            f"{class_name} at {domain}": counts
            for (domain, class_name), counts in table.cells.items()
        }
    sentences = []
    for category, counts_by_name in counts_by_category.items():
        candidates = [
            (name, counts)
            for name, counts in counts_by_name.items()
            if counts.has_enough_groups and counts.recall < 1
        ]
        if candidates:
            name, counts = min(candidates, key=lambda candidate: candidate[1].recall)
            sentences.append(f"Weakest {category}: {name}, {_format_recall(counts)}.")
    return sentences


def _format_recall(counts: RecallCounts) -> str:
    recall = format_whole_percent(counts.recall)
    if counts.is_measured:
        return f"recall {recall} ({counts.correct_count:,} of {counts.image_count:,})"
    return f"recall about {recall}"


def _format_metric(value: float | None, interval: list[float] | None) -> str:
    assert value is not None and interval is not None
    return format_percent_with_interval(value, *interval)
