"""The values that the report's templates show, derived from one prediction of the data."""

import os
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.analysis.drift import get_drift_tolerance
from shiftgraph.analysis.label_issues import LABEL_ISSUE_THRESHOLD, find_label_issues
from shiftgraph.data.dataframes import to_object_series
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import AUTO, UNKNOWN, clean_name
from shiftgraph.data.sources import Data
from shiftgraph.evaluation.assessment import assess_model
from shiftgraph.evaluation.classification_metrics import list_most_common_errors
from shiftgraph.evaluation.metrics import mark_observed_cells
from shiftgraph.evaluation.result_text import describe_anomaly_detection, describe_exclusions
from shiftgraph.evaluation.results import ClassMetrics, EvaluationResult
from shiftgraph.methods.predictions import Predictions
from shiftgraph.methods.registry import get_method_name
from shiftgraph.model.evaluation import (
    build_assessment_inputs,
    build_scoring_table,
    compute_model_metrics,
    predict_for_scoring,
)
from shiftgraph.model.explanation import ExamplePaths
from shiftgraph.model.leakage import exclude_leaked_samples
from shiftgraph.model.model import Model
from shiftgraph.report import drift_summary, galleries, plots
from shiftgraph.report.embedding_maps import build_embedding_maps
from shiftgraph.report.explanations import build_explanation_rows
from shiftgraph.report.image_cards import CardFactory, ImageCard
from shiftgraph.report.recall_grid import build_recall_grid
from shiftgraph.utils.formatting import format_list

_MAX_MATRIX_CLASSES = 12  # With more, the most frequent errors are listed instead.
_MAX_TABLE_CLASSES = 60  # With more, only those with the lowest recall are shown.
_MAX_LISTED_SOURCES = 3


@dataclass(frozen=True)
class Header:
    model_name: str | None
    class_count: int
    domain_count: int
    label_count: int
    method_name: str
    encoder_name: str
    data_paths: str
    date: str


@dataclass(frozen=True)
class TestSection:
    """The metrics and plots of the labelled images that are independent of training."""

    result: EvaluationResult
    class_metrics: list[ClassMetrics]
    omitted_class_count: int
    anomaly_sentences: list[str]
    matrix_classes: list[ClassMetrics]  # Empty if a confusion matrix would be too wide.
    frequent_errors: list[tuple[str, str, int]]
    roc_curves: list[plots.RocCurve]
    reliability_bins: list[plots.ReliabilityBin]


@dataclass(frozen=True)
class ErrorSection:
    """The predictions that differ from a label. A probable label error is shown only as that."""

    labelled_count: int
    error_count: int
    error_galleries: list[galleries.Gallery]
    low_confidence_galleries: list[galleries.Gallery]  # Only if no image is labelled.
    label_issue_count: int
    label_issue_error_count: int  # The label issues that are also among the errors.
    label_issue_cards: list[ImageCard]


def build_header(model: Model, model_name: str | None, data: Data) -> Header:
    sources = data if isinstance(data, list | tuple) else [data]
    paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    return Header(
        model_name=model_name,
        class_count=len(model.classes),
        domain_count=len(model.domains),
        label_count=sum(sum(counts.values()) for counts in model.training_state.counts.values()),
        method_name=get_method_name(model.method),
        encoder_name=model.encoder_id.name,
        data_paths=format_list(paths, _MAX_LISTED_SOURCES),
        date=date.today().isoformat(),
    )


def build_context(
    model: Model,
    samples: EmbeddedSamples,
    domain: str | None,
    groups_per_site: bool,
    card_factory: CardFactory,
    example_paths: ExamplePaths,
) -> dict[str, Any]:
    """Return the variables of report.html, other than its header.

    Args:
        model: The model to assess.
        samples: All of the data. At least one sample is readable.
        domain: Overrides the samples' own domains. With "auto" the model infers each, but the
            results are still grouped by the true one.
        groups_per_site: Whether each site numbers its own groups.
        card_factory: Creates the thumbnails.
        example_paths: The files of the training images, where they are known.
    """
    is_scored, exclusion_counts = exclude_leaked_samples(model, samples, groups_per_site)
    exclusion_counts["unreadable"] = int((~samples.readable).sum())
    samples, is_scored = samples[samples.readable], is_scored[samples.readable]
    is_new = ~model.training_state.is_labelled_sample(samples)
    predictions = predict_for_scoring(model, samples, domain)
    samples = _resolve_true_domains(model, samples, domain)
    table = predictions.to_frame().assign(
        truth=to_object_series(samples.label),
        true_domain=to_object_series(samples.domain).fillna(to_object_series(predictions.domain)),
        image=to_object_series(samples.image),
    )
    # A detector can predict `empty`, which need not be one of the model's classes.
    is_known_class = table["truth"].isin([*model.classes, *table["label"].unique()])
    expected_labels = table["truth"].where(is_known_class, UNKNOWN)
    table["is_error"] = samples.labelled & (table["label"] != expected_labels)

    test = None
    if is_scored.any():
        test = _build_test_section(model, samples[is_scored], predictions[is_scored], domain)
    is_drift_checked = is_new & pd.isna(samples.no_detection)
    site_drifts = drift_summary.check_sites(
        model.method,
        samples[is_drift_checked],
        predictions[is_drift_checked],
        is_scored[is_drift_checked],
        get_drift_tolerance(model.encoder_id, samples.encoder_id),
    )
    new_domains = sorted(set(table["true_domain"]) - set(model.domains))
    inputs = replace(
        build_assessment_inputs(model),
        domains=[*model.domains, *new_domains],
        test_result=test.result if test else None,
        shifts=drift_summary.list_shifts(site_drifts, model.domains),
        drift_unchecked_domains=drift_summary.list_unchecked_domains(site_drifts, model.domains),
        has_policy=model.policy is not None,
    )
    assessment = assess_model(inputs)
    observed_cells = model.training_state.get_observed_cells()
    return {
        "image_count": len(samples),
        "exclusions": describe_exclusions(
            {**(test.result if test else {}), "left_out": exclusion_counts}
        ),
        "assessment": assessment,
        "policy_sentences": _describe_policy(model, inputs.drifted_domains),
        "grid": build_recall_grid(inputs, assessment),
        "new_domains": format_list(new_domains),
        "site_drifts": site_drifts,
        "test": test,
        "errors": _build_error_section(model, samples, table, predictions, card_factory),
        "explanations": build_explanation_rows(
            model, samples, table[is_new], card_factory, example_paths
        ),
        "unknown_count": int(predictions.is_unknown.sum()),
        "clusters": galleries.build_cluster_galleries(table, samples.x, card_factory),
        "cards_to_label": galleries.build_active_learning_cards(
            table[is_new], samples.x, observed_cells, card_factory
        ),
        "embedding_maps": build_embedding_maps(model.method, samples.x, table),
        "classes": model.classes,
        "edges_by_domain": getattr(model.method, "class_task_edges_", None),
    }


def _resolve_true_domains(
    model: Model, samples: EmbeddedSamples, domain: str | None
) -> EmbeddedSamples:
    """Set each sample's `domain` to the site that it comes from, or None if that is not known."""
    domains = samples.domain
    if clean_name(domain) not in (None, AUTO):
        domains = np.full(len(samples), clean_name(domain), object)
    elif len(model.domains) == 1:
        domains = np.where(pd.isna(domains), np.array(model.domains[0], object), domains)
    return replace(samples, domain=domains)


def _describe_policy(model: Model, drifted_domains: set[str]) -> list[str]:
    if model.policy is None:
        return []
    if not drifted_domains:
        return model.policy.sentences()
    warning = f"The guarantee may fail at {format_list(sorted(drifted_domains))}, because of drift."
    return [warning, *model.policy.sentences()]


def _build_test_section(
    model: Model, samples: EmbeddedSamples, predictions: Predictions, domain: str | None
) -> TestSection:
    scoring_table = build_scoring_table(samples, predictions, domain)
    result = compute_model_metrics(model, scoring_table, predictions.probabilities)
    scoring_table = mark_observed_cells(scoring_table, model.classes, ())
    present_classes = [row for row in result["classes"] if row["images"] or row["false_alarms"]]
    displayed_rows = present_classes
    if len(present_classes) > _MAX_TABLE_CLASSES:
        tested = (row for row in present_classes if row["recall"] is not None)
        displayed_rows = sorted(tested, key=lambda row: row["recall"] or 0)[:_MAX_TABLE_CLASSES]
    # A detector's `empty` may come between these, and has no column of probabilities.
    roc_classes = [*result["classes"][: len(model.classes)], result["classes"][-1]]
    has_several_classes = len(model.classes) > 1  # Otherwise every confidence is 1.
    return TestSection(
        result=result,
        class_metrics=displayed_rows,
        omitted_class_count=len(present_classes) - len(displayed_rows),
        anomaly_sentences=describe_anomaly_detection(result),
        matrix_classes=present_classes if len(present_classes) <= _MAX_MATRIX_CLASSES else [],
        frequent_errors=list_most_common_errors(result["confusion"])[:_MAX_MATRIX_CLASSES],
        roc_curves=plots.compute_roc_curves(scoring_table, predictions.probabilities, roc_classes),
        reliability_bins=plots.compute_reliability_bins(scoring_table)
        if has_several_classes
        else [],
    )


def _build_error_section(
    model: Model,
    samples: EmbeddedSamples,
    table: pd.DataFrame,
    predictions: Predictions,
    card_factory: CardFactory,
) -> ErrorSection:
    issues = find_label_issues(samples)
    issues = issues[issues["chance"] >= LABEL_ISSUE_THRESHOLD]
    label_issues = table.iloc[issues["row"]].assign(suggested=issues["suggested"].to_numpy(object))
    labelled, errors = table[samples.labelled], table[table["is_error"]]
    model_errors = errors.drop(index=label_issues.index, errors="ignore")
    low_confidence_galleries = []
    if labelled.empty and predictions.probabilities is not None:
        low_confidence_galleries = galleries.build_low_confidence_galleries(
            table, predictions.probabilities, model.classes, card_factory
        )
    return ErrorSection(
        labelled_count=len(labelled),
        error_count=len(errors),
        error_galleries=galleries.build_error_galleries(model_errors, card_factory),
        low_confidence_galleries=low_confidence_galleries,
        label_issue_count=len(label_issues),
        label_issue_error_count=len(errors) - len(model_errors),
        label_issue_cards=galleries.build_label_issue_cards(label_issues, card_factory),
    )
