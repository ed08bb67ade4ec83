"""Combines the predictions for the images of a group (a patient, lot or burst) into one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftgraph.data.names import UNKNOWN
from shiftgraph.methods.base import Method
from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.methods.predictions import NO_CLUSTER, Predictions

# An image's label is a finding if it is more probable than all the other classes together.
MIN_FINDING_CONFIDENCE = 0.5


def aggregate_groups(
    predictions: Predictions,
    group_indices: np.ndarray,
    method: Method,
    rule: DecisionRule,
    is_empty_frame: np.ndarray | None = None,
) -> tuple[Predictions, list[list[str]]]:
    """Return one prediction for each group, and the findings that this prediction omits.

    A group's probabilities and `unknown_score` are the means over its readable images, not a
    product, because the errors of similar images are correlated. Its class is the most probable of
    those predicted for any of its images, and a class with a recall target takes precedence.

    Args:
        predictions: For each image, with probabilities.
        group_indices: Each image's group, numbered from 0 without gaps.
        method: The method that made `predictions`.
        rule: The decision rule that made `predictions`.
        is_empty_frame: The images in which a detector found nothing. They decide a group's
            prediction only if it has no other readable image.

    Returns:
        The groups' predictions, and for each group its other labels, most confident first. Those
        are the findings of single images that differ from the group's label. A group that has any
        is marked for `review`.
    """
    is_readable = pd.notna(predictions.label)
    groups = predictions[find_representative_indices(group_indices, is_readable)]
    review = np.zeros(len(groups), bool)
    groups = replace(groups, review=review)
    other_labels: list[list[str]] = [[] for _ in range(len(groups))]
    is_member = is_readable if is_empty_frame is None else is_readable & ~is_empty_frame
    if not is_member.any():
        return groups, other_labels

    members, member_groups = predictions[is_member], group_indices[is_member]
    averaged_groups, dense_group_indices = np.unique(member_groups, return_inverse=True)
    groups[averaged_groups] = _average_members(members, dense_group_indices, method, rule)

    is_omitted = _is_finding(members, method, rule) & (members.label != groups.label[member_groups])
    omitted, omitted_groups = members[is_omitted], member_groups[is_omitted]
    for index in np.argsort(-omitted.confidence, kind="stable"):
        labels = other_labels[omitted_groups[index]]
        if omitted.label[index] not in labels:
            labels.append(omitted.label[index])
    review[omitted_groups] = True
    return groups, other_labels


def find_representative_indices(group_indices: np.ndarray, is_readable: np.ndarray) -> np.ndarray:
    """Return the index of each group's first readable image, or else of its first image."""
    return _argmax_by_group(is_readable, group_indices)


def _average_members(
    members: Predictions, group_indices: np.ndarray, method: Method, rule: DecisionRule
) -> Predictions:
    assert members.probabilities is not None
    probabilities = pd.DataFrame(members.probabilities).groupby(group_indices).mean().to_numpy()
    unknown_score = np.bincount(group_indices, members.unknown_score) / np.bincount(group_indices)

    class_indices = pd.Index(method.classes_).get_indexer(members.closest)
    priority = probabilities[group_indices, class_indices]
    if rule.is_constrained is not None:
        priority = priority + rule.is_constrained[class_indices]
    deciding_members = _argmax_by_group(priority, group_indices)
    domains = members.domain[deciding_members]
    decision = rule.complete_decision(
        probabilities,
        class_indices[deciding_members],
        unknown_score,
        method.encode_domains(domains, len(domains)),
    )

    # Only a rejected image has a cluster, so those take precedence.
    most_novel_members = _argmax_by_group(members.unknown_score + members.is_unknown, group_indices)
    closest = members.closest[deciding_members]
    return Predictions(
        label=np.where(decision.is_unknown, UNKNOWN, closest),
        closest=closest,
        confidence=decision.confidence,
        unknown_score=unknown_score,
        domain=domains,
        cluster=np.where(decision.is_unknown, members.cluster[most_novel_members], NO_CLUSTER),
        review=decision.needs_review,
        probabilities=probabilities,
    )


def _is_finding(members: Predictions, method: Method, rule: DecisionRule) -> np.ndarray:
    """Return which labels are `unknown`, confident, or of a class with a recall target."""
    is_finding = members.is_unknown | (members.confidence > MIN_FINDING_CONFIDENCE)
    if rule.is_constrained is not None:
        is_finding |= pd.Index(members.label).isin(method.classes_[rule.is_constrained])
    return is_finding


def _argmax_by_group(values: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    """Return the index of each group's largest value. A tie goes to the first."""
    order = np.lexsort((-values.astype(float), group_indices))
    _, first_positions = np.unique(group_indices[order], return_index=True)
    return order[first_positions]
