"""Fitting a policy to a method's out-of-fold predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from shiftgraph.evaluation.cv_estimate import require_out_of_fold_predictions
from shiftgraph.methods.base import Method
from shiftgraph.policy.accuracy_search import AccuracySearch, AccuracySolution
from shiftgraph.policy.calibration_set import CalibrationSet, clip_missing_cell_prior
from shiftgraph.policy.class_prior import ALL_DOMAINS, compute_assumed_prior
from shiftgraph.policy.description import describe_required_labels, describe_shortfalls
from shiftgraph.policy.guarantee import InfeasibleTargetError, Shortfall
from shiftgraph.policy.operating_point import compute_operating_point
from shiftgraph.policy.policy import Policy, build_decision_rule
from shiftgraph.policy.recall_search import search_class_biases, verify_class_biases
from shiftgraph.policy.targets import Targets
from shiftgraph.policy.thresholds import Thresholds
from shiftgraph.stats.conformal import compute_conformal_quantile, compute_min_calibration_size
from shiftgraph.stats.sample_size import compute_effective_sample_size
from shiftgraph.utils.formatting import format_exact_percent
from shiftgraph.utils.progress import logger


def fit_policy(method: Method, targets: Targets) -> Policy:
    """Return a policy that meets `targets` wherever it leaves images unreviewed.

    Raises:
        InfeasibleTargetError: If a target cannot be guaranteed in any domain.
        ShiftgraphError: If `method` has no out-of-fold predictions.
    """
    calibration = _build_calibration_set(method, targets)
    for class_name in targets.catch:
        if not calibration.prior[:, method.classes_ == class_name].any():
            raise InfeasibleTargetError(
                f"The recall of {class_name} cannot be guaranteed: the model has no such class, or "
                "`mix=` gives it a share of 0."
            )
    policy = Policy(targets, Thresholds(method.effective_unknown_threshold))
    if not len(calibration):
        if targets == Targets(mix=targets.mix):
            return policy
        raise InfeasibleTargetError(
            "No target can be guaranteed: no labelled image could be held out to measure it. "
            "Label images of each class from several groups."
        )
    if targets.false_unknowns is not None:
        threshold = _fit_unknown_threshold(calibration, targets.false_unknowns)
        policy = _replace_thresholds(policy, unknown_threshold=threshold)
    if targets.catch:
        policy = _fit_recall_targets(policy, method, calibration)
    if targets.accuracy is not None:
        policy = _fit_accuracy_target(policy, method, calibration, targets.accuracy)
    return _add_operating_point(policy, method, calibration)


def refit_policy(policy: Policy | None, method: Method) -> Policy | None:
    """Return a policy with the targets of `policy` for a `method` that has changed.

    An update must neither fail because of the policy nor drop it. If a target has become
    infeasible, the result marks every image for review. New reviews are logged as a warning.
    """
    if policy is None:
        return None
    targets = policy.targets
    if isinstance(targets.mix, dict):  # The prior of a forgotten domain is deleted too.
        keys = {ALL_DOMAINS, *method.domains_}
        targets = replace(targets, mix={k: v for k, v in targets.mix.items() if k in keys})
    try:
        refitted = fit_policy(method, targets)
    except InfeasibleTargetError as error:
        thresholds = Thresholds(
            method.effective_unknown_threshold, review_domains=list(method.domains_)
        )
        refitted = Policy(targets, thresholds, infeasible_reason=str(error))
        logger.warning("%s", " ".join(refitted.sentences()))
    _warn_about_new_reviews(policy, refitted)
    return refitted


def restore_policy(saved: Mapping[str, Any], method: Method) -> Policy:
    """Return the saved policy of `method`.

    Model format 2 verified targets only over all domains together. Such a policy keeps its
    predictions, and gains reviews only in the domains that miss the domain bound.
    """
    original = policy = Policy.from_dict(saved)
    targets = policy.targets
    if "shortfalls" in saved or policy.infeasible_reason is not None or not targets.has_guarantee:
        return policy
    calibration = _build_calibration_set(method, targets)
    rule = build_decision_rule(method, policy)
    if targets.catch:
        recall_targets, classes = _index_recall_targets(method, targets), list(method.classes_)
        shortfalls = verify_class_biases(calibration, rule, recall_targets, classes)
        policy = _add_shortfalls(policy, method, shortfalls)
    if targets.accuracy is not None:
        search = AccuracySearch(calibration, build_decision_rule(method, policy))
        solution = search.verify_threshold(targets.accuracy)
        policy = _apply_accuracy_solution(policy, method, search, solution)
    _warn_about_new_reviews(original, policy)
    return _add_operating_point(policy, method, calibration)


def _build_calibration_set(method: Method, targets: Targets) -> CalibrationSet:
    predictions = require_out_of_fold_predictions(method, "A policy")
    classes, domains = list(method.classes_), list(method.domains_)
    is_allowed = method.training_state_.allowed_classes
    default_prior = clip_missing_cell_prior(predictions, is_allowed)
    prior = compute_assumed_prior(targets.mix, default_prior, is_allowed, classes, domains)
    return CalibrationSet.from_predictions(predictions, prior)


def _fit_unknown_threshold(calibration: CalibrationSet, rate: float) -> float:
    scores, weights = calibration.predictions.unknown_score, calibration.weights
    sample_size = compute_effective_sample_size(
        weights, calibration.group_ids, scipy.stats.rankdata(scores)
    )
    threshold = compute_conformal_quantile(scores, rate, weights=weights, sample_size=sample_size)
    if threshold is None:
        raise InfeasibleTargetError(
            f"A false-unknown rate of {format_exact_percent(rate)} cannot be guaranteed: it takes "
            f"{compute_min_calibration_size(rate):,} independent labelled images to measure, and "
            f"the effective number is {int(sample_size):,}. Label more, or allow a higher rate."
        )
    return threshold


def _index_recall_targets(method: Method, targets: Targets) -> dict[int, float]:
    classes = list(method.classes_)
    return {classes.index(name): recall for name, recall in targets.catch.items()}


def _fit_recall_targets(policy: Policy, method: Method, calibration: CalibrationSet) -> Policy:
    classes, recall_targets = list(method.classes_), _index_recall_targets(method, policy.targets)
    rule = build_decision_rule(method, policy)
    solution = search_class_biases(calibration, rule, recall_targets, classes)
    policy = _add_shortfalls(policy, method, solution.shortfalls)
    if len(policy.shortfalls) == len(method.domains_):
        raise InfeasibleTargetError(
            "The recall cannot be guaranteed at any site yet. "
            + describe_required_labels(policy.shortfalls)
        )
    class_biases, domain_class_biases = {}, {}
    for index in recall_targets:
        pooled_bias = class_biases[classes[index]] = float(solution.pooled_biases[index])
        biases = zip(method.domains_, solution.domain_biases[:, index].tolist(), strict=True)
        if raised_biases := {domain: bias for domain, bias in biases if bias > pooled_bias}:
            domain_class_biases[classes[index]] = raised_biases
    return _replace_thresholds(
        policy, class_biases=class_biases, domain_class_biases=domain_class_biases
    )


def _fit_accuracy_target(
    policy: Policy, method: Method, calibration: CalibrationSet, target: float
) -> Policy:
    search = AccuracySearch(calibration, build_decision_rule(method, policy))
    if solution := search.search_thresholds(target):
        return _apply_accuracy_solution(policy, method, search, solution)
    unsolved = _apply_accuracy_solution(policy, method, search, AccuracySolution(0, {}))
    max_target = search.find_max_target()
    raise InfeasibleTargetError(
        f"An accuracy of {format_exact_percent(target)} cannot be guaranteed at any site yet. "
        + describe_required_labels(unsolved.shortfalls)
        + (f" The most that can be guaranteed now is {max_target:.0%}." if max_target else "")
    )


def _apply_accuracy_solution(
    policy: Policy, method: Method, search: AccuracySearch, solution: AccuracySolution
) -> Policy:
    assert policy.targets.accuracy is not None
    unsolved_indices = [
        index
        for index, domain in enumerate(method.domains_)
        if index not in solution.domain_min_confidence and domain not in policy.shortfalls
    ]
    shortfalls = search.explain_shortfalls(
        policy.targets.accuracy, unsolved_indices, list(method.classes_)
    )
    return _replace_thresholds(
        _add_shortfalls(policy, method, shortfalls),
        # A restored policy keeps its threshold, so that the same images are reviewed.
        min_confidence=policy.thresholds.min_confidence or solution.min_confidence,
        domain_min_confidence={
            method.domains_[index]: threshold
            for index, threshold in solution.domain_min_confidence.items()
            if threshold > solution.min_confidence
        },
    )


def _add_shortfalls(policy: Policy, method: Method, shortfalls: dict[int, Shortfall]) -> Policy:
    """Mark every image of the domains in `shortfalls`, by domain index, for review."""
    named = policy.shortfalls | {method.domains_[index]: s for index, s in shortfalls.items()}
    return _replace_thresholds(
        replace(policy, shortfalls=dict(sorted(named.items()))),
        review_domains=sorted({*policy.thresholds.review_domains, *named}),
    )


def _add_operating_point(policy: Policy, method: Method, calibration: CalibrationSet) -> Policy:
    classes, domains = list(method.classes_), list(method.domains_)
    is_reviewed = np.array([domain in policy.shortfalls for domain in domains])
    covered = calibration[~is_reviewed[calibration.domain_indices]]
    if not len(covered):
        return replace(policy, price=None)
    rule = build_decision_rule(method, policy)
    return replace(policy, price=compute_operating_point(covered, rule, classes, domains))


def _warn_about_new_reviews(previous: Policy, current: Policy) -> None:
    already_reviewed = set(previous.thresholds.review_domains)
    shortfalls = {k: v for k, v in current.shortfalls.items() if k not in already_reviewed}
    for sentence in describe_shortfalls(shortfalls):
        logger.warning("%s", sentence)


def _replace_thresholds(policy: Policy, **changes: Any) -> Policy:
    return replace(policy, thresholds=replace(policy.thresholds, **changes))
