"""Ranks the labels by their probability of being wrong, as single images and as whole clusters."""

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftgraph.analysis.label_issues import find_label_issues
from shiftgraph.utils.indexing import mean_by_index
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.label_store import Snapshot
from shiftgraph.workbench.model_state import LabelIssue
from shiftgraph.workbench.training import compute_decision_ids, get_labelled_samples

_MAX_ISSUE_COUNT = 500


def rank_label_issues(dataset: ImageDataset, snapshot: Snapshot) -> list[LabelIssue]:
    """Return the labels that are most probably wrong, the most probable first.

    A mislabelled cluster is one error, but the noise model counts many independent ones and
    explains them by weak features instead. So each cluster is also scored as a single sample,
    its mean, and an image takes the higher of its own error probability and its cluster's.
    """
    labels = snapshot.arrays.labels
    indices = np.flatnonzero(snapshot.is_usable & snapshot.arrays.is_labelled)
    samples = get_labelled_samples(dataset, snapshot.arrays, indices)
    issues = find_label_issues(samples)

    decision_ids = compute_decision_ids(snapshot.arrays, indices)
    _, first_positions = np.unique(decision_ids, return_index=True)
    if len(first_positions) < len(indices):
        mean_features = mean_by_index(samples.x, decision_ids, len(first_positions))
        decisions = replace(samples[first_positions], x=mean_features.astype(np.float32))
        decision_issues = find_label_issues(decisions).set_index("row")
        member_issues = decision_issues.reindex(decision_ids).assign(row=np.arange(len(indices)))
        is_in_cluster = np.bincount(decision_ids)[decision_ids] > 1
        issues = pd.concat([issues, member_issues[is_in_cluster].dropna()])
        issues = issues.sort_values("chance", ascending=False, kind="stable").drop_duplicates("row")

    issues = issues.head(_MAX_ISSUE_COUNT)
    return [
        LabelIssue(index, labels[index], suggestion, probability)
        for index, suggestion, probability in zip(
            indices[issues["row"]].tolist(), issues["suggested"], issues["chance"], strict=True
        )
    ]
