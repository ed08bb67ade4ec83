"""Descriptions of a model, a policy and a .site file."""

from pathlib import Path
from typing import TYPE_CHECKING

from shiftgraph.cli.messages import translate_message
from shiftgraph.utils.formatting import format_count, format_list

if TYPE_CHECKING:
    from shiftgraph.model.model import Model
    from shiftgraph.model.patch_inference import PatchInspector
    from shiftgraph.model.site_statistics import SiteStatistics
    from shiftgraph.policy.policy import Policy

MAX_LISTED_NAMES = 20


def describe_saved_model(model: "Model", directory: Path) -> str:
    return f"Saved {directory}: {describe_model(model)}"


def describe_model(model: "Model") -> str:
    """Return the model's size, its classes, its estimated accuracy and its policy."""
    class_count = format_count(len(model.classes), "class")
    domain_count = format_count(len(model.domains), "site")
    missing_cell_count = format_count(model.missing_cells, "missing cell")
    verdict = model.verdict
    lines = [
        f"{class_count} at {domain_count}, with {missing_cell_count}"
        + (" (a class that a site has no labels for)." if model.missing_cells else "."),
        f"Classes: {format_list(model.classes, MAX_LISTED_NAMES)}.",
        *_describe_domain_classes(model),
        verdict.headline if model.policy is None else f"Without its policy: {verdict.headline}",
        *(f"  {sentence}" for sentence in verdict.sentences),
    ]
    if model.policy is not None:
        lines += ["Its policy:", *(f"  {sentence}" for sentence in model.policy.sentences())]
    if model.rule.unknown_threshold >= 1:
        lines.append("This model never says `unknown`: it gives every image one of its classes.")
    elif model.patch_inspector is not None:
        lines += _describe_patch_search(model, model.patch_inspector)
    elif len(model.classes) == 1:
        lines.append(
            "With one class it says `unknown` for what looks plainly different, and misses subtle "
            "defects. Check it with `evaluate`, and label some defects if you can."
        )
    if model.uses_crops:
        lines.append("It was trained on a detector's crops, so give it detections or crops.")
    for name, value in model.method.get_paper_metrics().items():
        lines.append(f"Mean {name.replace('_', ' ')}: {value:.2f}.")
    return translate_message("\n".join(lines))


def _describe_patch_search(model: "Model", inspector: "PatchInspector") -> list[str]:
    name, min_count = model.normal_class, inspector.detector.settings.min_normal_images
    lines = [
        f"Images that look '{name}' are also searched for small defects. The estimates above leave "
        "that out, and `evaluate` includes it."
    ]
    if skipped_domains := list(model.method.domains_[~inspector.anomaly_rule.has_bank]):
        lines.append(
            f"That search needs {min_count} images labelled '{name}' at a site, so it is off at "
            f"{format_list(skipped_domains, MAX_LISTED_NAMES)}."
        )
    return lines


def _describe_domain_classes(model: "Model") -> list[str]:
    if not model.domain_classes:
        return []
    sizes = (f"{domain} ({len(classes)})" for domain, classes in model.domain_classes.items())
    return [f"Sites with declared classes: {format_list(sizes, MAX_LISTED_NAMES)}."]


def describe_policy(
    old_policy: "Policy | None", new_policy: "Policy | None", directory: Path
) -> str:
    if new_policy is None:
        return f"Saved {directory} without a policy."
    replacement_note = "" if old_policy is None else ", in place of all its earlier targets"
    sentences = map(translate_message, new_policy.sentences())
    return "\n".join([f"Saved {directory} with a policy{replacement_note}.", *sentences])


def describe_site_file(site_file: "SiteStatistics") -> str:
    image_count = format_count(sum(site_file.counts.values()), "image")
    class_counts = (f"{name} ({count:,})" for name, count in site_file.counts.items())
    return (
        f"The site {site_file.site}, with {image_count}: "
        f"{format_list(class_counts, MAX_LISTED_NAMES)}.\n"
        f"Encoder: {site_file.encoder_id}.\n"
        "It holds each class's count and mean embedding, and the covariance around those means. It "
        "holds no image's embedding, name or hash, but someone who has an image may be able to "
        "tell whether it was used."
    )
