"""The class biases that give classes their target recall, overall and in each domain."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.policy.calibration_set import CalibrationSet
from shiftgraph.policy.guarantee import InfeasibleTargetError, Shortfall, compute_domain_bound
from shiftgraph.stats.intervals import compute_lower_bound, compute_required_sample_size
from shiftgraph.stats.sample_size import compute_effective_sample_size
from shiftgraph.utils.formatting import format_count, format_exact_percent, format_list
from shiftgraph.utils.indexing import group_indices

_MAX_ROUNDS = 200  # of raising each class's bias in turn, which can lower the others' recall
_MIN_MARGIN = 1e-3  # large enough that rounding cannot change the top class
_RECALL_GRID_SIZE = 1001


class RecallSolution(NamedTuple):
    """The result of `search_class_biases`.

    Attributes:
        pooled_biases: The biases that meet the targets overall, shape (n_classes,).
        domain_biases: At least `pooled_biases`, shape (n_domains, n_classes).
        shortfalls: By domain index, for the domains in which a target is not guaranteed.
    """

    pooled_biases: np.ndarray
    domain_biases: np.ndarray
    shortfalls: dict[int, Shortfall]


def search_class_biases(
    calibration: CalibrationSet,
    rule: DecisionRule,
    targets: Mapping[int, float],
    classes: Sequence[str],
) -> RecallSolution:
    """Return the smallest class biases that guarantee the recall `targets`, by class index.

    Raises:
        InfeasibleTargetError: If the domains that have enough labels cannot guarantee a target
            together. If no domain has enough, the result has a shortfall for each instead.
    """
    _compute_pooled_recalls(calibration, rule, targets, classes)  # raises if there are too few
    domain_sets = _split_by_domain(calibration)
    domain_recalls, shortfalls = {}, {}
    for domain_index, domain_set in domain_sets.items():
        domain_targets = _select_occurring_classes(targets, calibration, domain_index)
        if shortfall := _find_label_shortfall(domain_set, rule, domain_targets, classes):
            shortfalls[domain_index] = shortfall
            continue
        domain_recalls[domain_index] = {
            class_index: _compute_required_recall(
                target,
                compute_domain_bound(target),
                _measure_sample_size(_select_class(domain_set, class_index), rule),
            )
            for class_index, target in domain_targets.items()
        }

    pooled_set = calibration[np.isin(calibration.domain_indices, list(domain_recalls))]
    pooled_targets = {
        class_index: target
        for class_index, target in targets.items()
        if class_index in pooled_set.class_indices
    }
    pooled_recalls = _compute_pooled_recalls(pooled_set, rule, pooled_targets, classes)
    pooled_biases = _raise_biases(pooled_set, rule, pooled_recalls, np.zeros(len(classes)))
    if pooled_biases is None:
        raise InfeasibleTargetError(
            f"The recalls of {format_list(classes[index] for index in targets)} cannot be "
            "guaranteed together: the model confuses these classes, and each image gets one label. "
            "Lower a target, or set one for a single class."
        )
    domain_biases = np.tile(pooled_biases, (len(domain_sets), 1))
    for domain_index, recalls in domain_recalls.items():
        biases = _raise_biases(domain_sets[domain_index], rule, recalls, pooled_biases)
        if biases is None:
            shortfalls[domain_index] = Shortfall("too_many_errors", len(domain_sets[domain_index]))
        else:
            domain_biases[domain_index] = biases
    return RecallSolution(pooled_biases, domain_biases, shortfalls)


def verify_class_biases(
    calibration: CalibrationSet,
    rule: DecisionRule,
    targets: Mapping[int, float],
    classes: Sequence[str],
) -> dict[int, Shortfall]:
    """Return a shortfall for each domain whose recall under `rule` misses the domain bound."""
    shortfalls = {}
    for domain_index, domain_set in _split_by_domain(calibration).items():
        domain_targets = _select_occurring_classes(targets, calibration, domain_index)
        if shortfall := _find_label_shortfall(domain_set, rule, domain_targets, classes):
            shortfalls[domain_index] = shortfall
            continue
        for class_index, target in domain_targets.items():
            members = _select_class(domain_set, class_index)
            recall = np.average(members.compute_margins(rule) > 0, weights=members.weights)
            lower_bound = compute_lower_bound(recall, round(_measure_sample_size(members, rule)))
            if lower_bound < compute_domain_bound(target):
                shortfalls[domain_index] = Shortfall("too_few_labels", 1, [classes[class_index]])
    return shortfalls


def _split_by_domain(calibration: CalibrationSet) -> dict[int, CalibrationSet]:
    """Return the samples of every domain, including the domains that have none."""
    indices_by_domain = group_indices(calibration.domain_indices)
    return {
        domain_index: calibration[indices_by_domain.get(domain_index, np.arange(0))]
        for domain_index in range(len(calibration.prior))
    }


def _select_class(calibration: CalibrationSet, class_index: int) -> CalibrationSet:
    return calibration[calibration.class_indices == class_index]


def _select_occurring_classes(
    targets: Mapping[int, float], calibration: CalibrationSet, domain_index: int
) -> dict[int, float]:
    prior = calibration.prior[domain_index]
    return {class_index: target for class_index, target in targets.items() if prior[class_index]}


def _measure_sample_size(members: CalibrationSet, rule: DecisionRule) -> float:
    if not len(members):
        return 0
    margin_ranks = scipy.stats.rankdata(members.compute_margins(rule))
    return compute_effective_sample_size(members.weights, members.group_ids, margin_ranks)


def _find_label_shortfall(
    domain_set: CalibrationSet,
    rule: DecisionRule,
    targets: Mapping[int, float],
    classes: Sequence[str],
) -> Shortfall | None:
    """Return the labels that one domain lacks for its lower bounds to reach the domain bound."""
    additional_counts, has_untested_class = {}, False
    for class_index, target in targets.items():
        members = _select_class(domain_set, class_index)
        sample_size = _measure_sample_size(members, rule)
        required_size = compute_required_sample_size(compute_domain_bound(target))
        if round(sample_size) < required_size:
            # New labels are assumed to be as correlated as the existing ones.
            design_effect = len(members) / sample_size if len(members) else 1
            additional_counts[classes[class_index]] = (required_size - sample_size) * design_effect
            has_untested_class |= not len(members)
    if not additional_counts:
        return None
    return Shortfall(
        "untested_classes" if has_untested_class else "too_few_labels",
        math.ceil(round(max(additional_counts.values()), 6)),
        list(additional_counts),
    )


def _compute_pooled_recalls(
    calibration: CalibrationSet,
    rule: DecisionRule,
    targets: Mapping[int, float],
    classes: Sequence[str],
) -> dict[int, float]:
    """Return the recall that each class must have for its lower bound to reach its target."""
    recalls = {}
    for class_index, target in targets.items():
        sample_size = _measure_sample_size(_select_class(calibration, class_index), rule)
        required_size = compute_required_sample_size(target)
        if round(sample_size) < required_size:
            name = classes[class_index]
            raise InfeasibleTargetError(
                f"A recall of {format_exact_percent(target)} for {name} cannot be guaranteed: it "
                f"takes {format_count(required_size, 'independent labelled image')} of {name} to "
                f"show that, and the effective number is {round(sample_size):,}. Label more, or "
                "lower the target."
            )
        recalls[class_index] = _compute_required_recall(target, target, sample_size)
    return recalls


def _compute_required_recall(target: float, min_lower_bound: float, sample_size: float) -> float:
    """Return the lowest recall from `target` up whose lower bound reaches `min_lower_bound`."""
    recalls = np.linspace(target, 1, _RECALL_GRID_SIZE)
    is_sufficient = compute_lower_bound(recalls, sample_size) >= min_lower_bound
    return float(recalls[is_sufficient].min(initial=1))


def _raise_biases(
    calibration: CalibrationSet,
    rule: DecisionRule,
    recalls: Mapping[int, float],
    initial_biases: np.ndarray,
) -> np.ndarray | None:
    """Raise `initial_biases` until each class has its recall. Return None if they diverge."""
    biases = initial_biases.copy()
    members_by_class = {index: _select_class(calibration, index) for index in recalls}
    for _ in range(_MAX_ROUNDS):
        has_changed = False
        for class_index, members in members_by_class.items():
            biased_rule = replace(rule, class_bias=np.broadcast_to(biases, calibration.prior.shape))
            required_increase = np.quantile(
                -members.compute_margins(biased_rule),
                recalls[class_index],
                weights=members.weights,
                method="inverted_cdf",
            )
            if required_increase >= 0:
                biases[class_index] += required_increase + _MIN_MARGIN
                has_changed = True
        if not has_changed:
            return biases
    return None
