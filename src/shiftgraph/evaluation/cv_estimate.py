"""The cross-validation estimate of a fitted method's accuracy."""

import numpy as np
import pandas as pd

from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.results import (
    CellEstimate,
    CrossValidationEstimate,
    LabelRequest,
    RecallEstimate,
)
from shiftgraph.methods.base import Method
from shiftgraph.methods.out_of_fold import MIN_GROUP_COUNT, OutOfFoldPredictions
from shiftgraph.methods.registry import get_method_name

_REQUESTED_GROUP_COUNT = 2 * MIN_GROUP_COUNT  # per cell, when more labels are requested
_MIN_CELL_COUNT = 3  # recall varies too much between masked cells to estimate it from fewer
_RESAMPLE_COUNT = 400
# A masked cell only simulates a missing cell. Its interval is widened on each side by about the
# mean absolute error of that simulation.
_MASKING_ERROR = 0.08
# Masking does not simulate a domain without labels, so there is no estimate if such domains hold
# more than this fraction of the missing cells.
_MAX_UNLABELLED_DOMAIN_FRACTION = 0.25


def estimate_cv_accuracy(method: Method) -> CrossValidationEstimate | None:
    """Estimate the accuracy of `label` from out-of-fold predictions. `unknown` is an error.

    Returns:
        None if `method` has no out-of-fold predictions, or only one class. Otherwise:

        - `observed`: the estimate for the cells that have labels, or None with too few groups.
        - `missing`: an extrapolation to the other cells, from masking labelled cells, or None.
        - `needs`: for each of those that is None, the additional labelled groups that give one.
        - `cells`: the counts for each cell that was scored, unmasked and masked (`hidden`).
        - `near_duplicates`: the labelled images that were held out with a near-duplicate.
    """
    predictions = method.held_out()
    if predictions is None or len(method.classes_) == 1:
        return None
    unmasked = predictions[predictions.cell_in_train]
    masked = predictions.masked or predictions[np.arange(0)]
    unmasked_cells = _count_by_cell(unmasked, method.effective_unknown_threshold)
    masked_cells = _count_by_cell(masked, method.effective_unknown_threshold)
    label_counts = predictions.label_counts.astype(int)
    is_missing = (label_counts == 0) & method.training_state_.allowed_classes

    observed, missing = _estimate_recall(unmasked, unmasked_cells), None
    can_extrapolate = is_missing.any() and len(masked_cells) >= _MIN_CELL_COUNT
    if can_extrapolate and not _is_mostly_unlabelled(label_counts, is_missing):
        missing = _estimate_recall(masked, masked_cells, margin=_MASKING_ERROR)
    observed_requests = [] if observed else _request_observed_labels(label_counts, unmasked_cells)
    missing_requests = [] if missing else _request_missing_labels(label_counts, is_missing)
    return {
        "observed": observed,
        "missing": missing,
        "needs": {
            "observed": _decode_requests(observed_requests, method),
            "missing": _decode_requests(missing_requests, method),
        },
        "cells": _decode_cells(unmasked_cells, method, is_masked=False)
        + _decode_cells(masked_cells, method, is_masked=True),
        "near_duplicates": predictions.near_duplicate_count,
    }


def require_out_of_fold_predictions(method: Method, purpose: str) -> OutOfFoldPredictions:
    """Return the out-of-fold predictions of `method`, or raise an error that names `purpose`."""
    if (predictions := method.held_out()) is None:
        raise ShiftgraphError(
            f"{purpose} needs out-of-fold predictions, which {get_method_name(method)} does not "
            "store. Fit with the default method."
        )
    return predictions


def _count_by_cell(predictions: OutOfFoldPredictions, unknown_threshold: float) -> pd.DataFrame:
    is_unknown = predictions.unknown_score > unknown_threshold
    samples = pd.DataFrame(
        {
            "domain_index": predictions.domain_indices,
            "class_index": predictions.class_indices,
            "is_correct": (predictions.top_class_indices == predictions.class_indices)
            & ~is_unknown,
            "is_unknown": is_unknown,
            "fold_hash": predictions.fold_hashes,
            "weight": predictions.weights,
        }
    )
    return samples.groupby(["domain_index", "class_index"], as_index=False).agg(
        correct_count=("is_correct", "sum"),
        unknown_count=("is_unknown", "sum"),
        image_count=("is_correct", "size"),
        group_count=("fold_hash", "nunique"),
        weight=("weight", "sum"),
    )


def _estimate_recall(
    predictions: OutOfFoldPredictions, cells: pd.DataFrame, margin: float = 0
) -> RecallEstimate | None:
    """Return the mean recall of `cells`, weighted by their labelled images.

    The interval is a Bayesian bootstrap (Rubin, 1981) of the cells' weights, combined with a beta
    posterior of each cell's recall, and widened by `margin` on each side.
    """
    group_count = len(np.unique(predictions.fold_hashes))
    if group_count < MIN_GROUP_COUNT:
        return None
    # This order, and so the random draws, do not depend on the names of classes and domains.
    cells = cells.sort_values(["weight", "image_count", "correct_count", "group_count"])
    weights, trial_counts = cells["weight"].to_numpy(float), cells["group_count"].to_numpy()
    recalls = (cells["correct_count"] / cells["image_count"]).to_numpy()
    recall = float(np.average(recalls, weights=weights))

    pseudo_count = 0.5 / len(cells)  # Jeffreys' prior, divided among the cells
    successes = trial_counts * recalls + pseudo_count
    failures = trial_counts * (1 - recalls) + pseudo_count
    rng = np.random.default_rng(0)
    resampled_recalls = []
    for _ in range(_RESAMPLE_COUNT):
        drawn_weights = weights * rng.exponential(size=len(cells))
        resampled_recalls.append(
            drawn_weights @ rng.beta(successes, failures) / drawn_weights.sum()
        )
    low, high = np.quantile(resampled_recalls, [0.025, 0.975]).tolist()
    return {
        "recall": recall,
        "low": min(max(low - margin, 0.0), recall),
        "high": max(min(high + margin, 1.0), recall),
        "images": len(predictions),
        "groups": group_count,
    }


def _is_mostly_unlabelled(label_counts: np.ndarray, is_missing: np.ndarray) -> bool:
    """Return whether too many of the missing cells are in domains that have no labels."""
    in_unlabelled_domains = is_missing[~label_counts.any(axis=1)].sum()
    return bool(in_unlabelled_domains > _MAX_UNLABELLED_DOMAIN_FRACTION * is_missing.sum())


def _request_observed_labels(
    label_counts: np.ndarray, scored_cells: pd.DataFrame
) -> list[tuple[int, int, int]]:
    """Return (domain index, class index, additional groups) for the largest cells."""
    group_counts = np.zeros_like(label_counts)
    scored_indices = scored_cells["domain_index"], scored_cells["class_index"]
    group_counts[scored_indices] = scored_cells["group_count"]
    largest = np.argsort(-label_counts, axis=None, kind="stable")[:_MIN_CELL_COUNT]
    return [
        (*cell, _REQUESTED_GROUP_COUNT - group_counts[cell])
        for cell in zip(*np.unravel_index(largest, label_counts.shape), strict=True)
        if label_counts[cell]
    ]


def _request_missing_labels(
    label_counts: np.ndarray, is_missing: np.ndarray
) -> list[tuple[int, int, int]]:
    """Return (domain index, class index, additional groups) that make masking possible.

    The classes are those with the most labels in other domains. The domain is one without labels
    if those prevent the estimate, and otherwise the incomplete domain with the most labels.
    """
    is_incomplete = is_missing.any(axis=1)
    if not is_incomplete.any():
        return []
    domain_totals = label_counts.sum(axis=1)
    if _is_mostly_unlabelled(label_counts, is_missing):
        domain_index = int(domain_totals.argmin())
    else:
        domain_index = int(np.where(is_incomplete, domain_totals, -1).argmax())
    counts = label_counts[domain_index]
    is_candidate = (counts < _REQUESTED_GROUP_COUNT) & ((counts > 0) | is_missing[domain_index])
    class_order = np.argsort(counts - label_counts.sum(axis=0), kind="stable")
    return [
        (domain_index, class_index, _REQUESTED_GROUP_COUNT - counts[class_index])
        for class_index in class_order[is_candidate[class_order]][:_MIN_CELL_COUNT]
    ]


def _decode_requests(requests: list[tuple[int, int, int]], method: Method) -> list[LabelRequest]:
    domains, classes = method.domains_.tolist(), method.classes_.tolist()
    return [
        {"domain": domains[domain_index], "class": classes[class_index], "more": int(group_count)}
        for domain_index, class_index, group_count in requests
    ]


def _decode_cells(cells: pd.DataFrame, method: Method, is_masked: bool) -> list[CellEstimate]:
    domains, classes = method.domains_.tolist(), method.classes_.tolist()
    return [
        {
            "domain": domains[cell.domain_index],
            "class": classes[cell.class_index],
            "right": cell.correct_count,
            "unknown": cell.unknown_count,
            "images": cell.image_count,
            "groups": cell.group_count,
            "hidden": is_masked,
        }
        for cell in cells.itertuples()
    ]
