"""The default method, frozen and fine-tuned: python benchmarks/tuning.py DATA [SET ...]

The split is the field suite's first: 60/40 by group, and `fit` never sees the 40%.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from field_datasets import FIELD_DATASETS, load_field_dataset
from harness import Metrics, Table, run_parts

import shiftgraph as sg
from shiftgraph.benchmark.group_split import GroupSplit
from shiftgraph.evaluation.transfer_metrics import (
    compute_balanced_accuracy,
    compute_category_shift_scores,
)


def score_model(model: sg.Model, test: pd.DataFrame, is_observed: np.ndarray) -> float:
    """Return the balanced accuracy or, if some cells are missing, H of the balanced accuracies."""
    domain = None if test["domain"].isin(model.domains).all() else "auto"
    predictions = model.predict(test[["path", "domain"]], domain)["closest"].to_numpy()
    if is_observed.all():
        return 100 * compute_balanced_accuracy(test["label"], predictions)
    scores = compute_category_shift_scores(
        test["label"], predictions, test["domain"], is_observed, balanced=True
    )
    return 100 * scores.h_score


def compare_models(group_split: GroupSplit, is_observed: np.ndarray) -> Metrics:
    """Fit on the training samples where `is_observed`, with and without fine-tuning."""
    split = group_split.build_split(group_split.is_train & is_observed, None, group_split.is_test)
    train = split.train[["path", "domain", "label", "group"]]
    frozen = sg.fit(train)
    start_time = time.perf_counter()
    tuned = sg.fit(train, fine_tune=True)
    duration = time.perf_counter() - start_time
    test_is_observed = is_observed[group_split.is_test]
    return {
        "frozen": score_model(frozen, split.test, test_is_observed),
        "fine-tune": score_model(tuned, split.test, test_is_observed),
        "kept the tuning": tuned.encoder_id != frozen.encoder_id,
        "seconds": duration,
    }


def measure_dataset(name: str, data_directory: Path) -> Table:
    group_split = GroupSplit(load_field_dataset(data_directory, name), seed=0)
    return {
        "full": compare_models(group_split, np.ones_like(group_split.is_train)),
        "missing H": compare_models(group_split, group_split.select_observed_cells()),
    }


if __name__ == "__main__":
    run_parts("tuning", **{name: partial(measure_dataset, name) for name in FIELD_DATASETS})
