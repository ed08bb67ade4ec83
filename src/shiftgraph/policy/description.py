"""Sentences that state a policy's guarantees, their cost, and where they do not apply."""

from collections.abc import Mapping
from itertools import islice

from shiftgraph.policy.class_prior import MODEL_PRIOR, UNIFORM_PRIOR
from shiftgraph.policy.guarantee import Shortfall
from shiftgraph.policy.operating_point import ConstrainedClassMetrics, OperatingPoint
from shiftgraph.policy.targets import Targets
from shiftgraph.utils.formatting import (
    format_count,
    format_exact_percent,
    format_list,
    format_whole_percent,
)

_MAX_DESCRIBED_DOMAINS = 5
_MIN_REPORTED_FRACTION = 0.005
_PRIOR_DESCRIPTIONS = {
    UNIFORM_PRIOR: "all classes are equally common",
    MODEL_PRIOR: "each site keeps the class shares that it has shown",
}


def describe_infeasible_policy(reason: str) -> list[str]:
    """Describe a policy whose targets an update has made infeasible."""
    return [
        "The policy no longer holds, so every image goes to review.",
        reason,
        "Set it again with `shiftgraph policy`, or add labels with `adapt`.",
    ]


def describe_guarantees(targets: Targets, metrics: OperatingPoint | None) -> list[str]:
    """Describe `targets` and their cost. `metrics` is None if no label could be held out."""
    sentences = []
    if isinstance(targets.mix, str):
        sentences.append(f"Predictions assume that {_PRIOR_DESCRIPTIONS[targets.mix]}.")
    elif targets.mix is not None:
        sentences.append("Predictions assume the given class shares.")
    if metrics is None:
        return sentences
    if targets.accuracy is not None:
        sentences.append(
            f"At least {format_exact_percent(targets.accuracy)} of the predictions that are not "
            "marked for review are correct. This was checked at each site."
        )
    for class_name, recall in targets.catch.items():
        sentences += _describe_recall_target(class_name, recall, metrics["caught"][class_name])
    if targets.false_unknowns is not None:
        sentences.append(
            f"No more than about {format_exact_percent(targets.false_unknowns)} of images are "
            "wrongly called unknown, of the classes that their site labelled."
        )
    sentences.append(_describe_review_rate(metrics))
    if metrics["missing_share"] >= _MIN_REPORTED_FRACTION:
        treatment = "count as errors" if targets.accuracy is not None else "are not included"
        sentences.append(
            f"About {format_whole_percent(metrics['missing_share'])} of images are expected to be "
            f"of a class that their site never labelled. They {treatment}."
        )
    return sentences


def describe_shortfalls(shortfalls: Mapping[str, Shortfall]) -> list[str]:
    """State that every image of these domains goes to review, and which labels would lift that."""
    if not shortfalls:
        return []
    return [
        f"Every image from {format_list(shortfalls)} goes to review, because the guarantee cannot "
        f"be shown there yet. {describe_required_labels(shortfalls)}"
    ]


def describe_required_labels(shortfalls: Mapping[str, Shortfall]) -> str:
    """Describe the labels that each domain needs, beginning with the one that needs the fewest."""
    ordered = sorted(
        shortfalls.items(), key=lambda item: item[1].label_count * max(len(item[1].classes), 1)
    )
    sentences = [_describe_shortfall(*item) for item in islice(ordered, _MAX_DESCRIBED_DOMAINS)]
    if (omitted_count := len(ordered) - len(sentences)) > 0:
        sentences.append(f"More labels are also needed at {format_count(omitted_count, 'site')}.")
    if any(shortfall.reason == "untested_classes" for shortfall in shortfalls.values()):
        sentences.append(
            "A class needs no labels at a site where it never occurs, if `domain_classes=` says so."
        )
    return " ".join(sentences)


def _describe_shortfall(domain: str, shortfall: Shortfall) -> str:
    images = format_count(shortfall.label_count, "more image")
    if shortfall.classes:
        quantifier = "each of " * (len(shortfall.classes) > 1)
        return f"At {domain}, label about {images} of {quantifier}{format_list(shortfall.classes)}."
    if shortfall.reason == "too_many_errors":
        return f"At {domain} the model is wrong too often: label at least {images}."
    return f"At {domain}, label about {images}, chosen at random."


def _describe_recall_target(
    class_name: str, target: float, metrics: ConstrainedClassMetrics
) -> list[str]:
    if metrics["recall"] is None:  # The class occurs only where every image is reviewed.
        return []
    sentence = (
        f"At least {format_exact_percent(target)} of {class_name} images are called {class_name}. "
        f"Its cross-validated recall is {format_whole_percent(metrics['recall'])}"
    )
    if metrics["weakest_site"]:
        domain, recall = metrics["weakest_site"]
        sentence += f", and {format_whole_percent(recall)} at the weakest site, {domain}"
    return [
        f"{sentence}.",
        f"The cost is false positives: {_format_rate(metrics['false_alarms'])} of other images are "
        f"called {class_name}, and {_format_rate(metrics['precision'])} of the images called "
        f"{class_name} really are.",
    ]


def _describe_review_rate(metrics: OperatingPoint) -> str:
    sentence = f"About {_format_rate(metrics['review'])} of images go to review."
    if metrics["accuracy"] is None:
        return sentence
    sentence += (
        f" Of the rest, {_format_rate(metrics['accuracy'])} were correct in cross-validation"
    )
    weakest = {"class": metrics["weakest_class"], "site": metrics["weakest_site"]}
    details = [
        f"{format_whole_percent(entry[1])} for the weakest {category}, {entry[0]}"
        for category, entry in weakest.items()
        if entry and entry[1] < 1
    ]
    return f"{sentence}: {', and '.join(details)}." if details else f"{sentence}."


def _format_rate(rate: float | None) -> str:
    return "none" if rate is None else format_whole_percent(rate)
