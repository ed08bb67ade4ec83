"""A model fitted in one precision and used in another: python benchmarks/precision.py DATA

Every value is a percentage, and a mean over both directions: fitted in floating point and used in
int8, and the reverse.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from field_datasets import FLOAT32_DATASETS, load_field_dataset, remove_encoder_id
from field_models import SEEDS, predict_with_truth
from harness import Metrics, Table, run_parts

import shiftgraph as sg
from shiftgraph.analysis.drift import CROSS_PRECISION_TOLERANCE, detect_stream_drift
from shiftgraph.analysis.drift_reference import get_drift_reference
from shiftgraph.benchmark.group_split import GroupSplit
from shiftgraph.data.names import UNKNOWN


def score_model(
    model: sg.Model, test: pd.DataFrame, drift_tolerance: float = 0.0
) -> tuple[np.ndarray, Metrics]:
    """Return the predicted labels and their metrics. Drift alarms are counted per domain."""
    predictions = predict_with_truth(model, test)
    labels, features = predictions["label"].to_numpy(), np.stack(test["embedding"])
    alarms = []
    for domain, indices in test.groupby("domain").indices.items():
        reference = get_drift_reference(model.method, domain)
        drift = detect_stream_drift(reference, features[indices], labels[indices], drift_tolerance)
        alarms.append(drift.alarm)
    return labels, {
        "accuracy": predictions["is_correct"].mean(),
        "false unknowns": np.mean(labels == UNKNOWN),
        "drift alarms": np.mean(alarms),
    }


def iterate_comparisons(first: pd.DataFrame, second: pd.DataFrame) -> Iterator[Metrics]:
    """Yield the metrics of each split and direction. The tables have the same images and index."""
    for seed in SEEDS:
        split = GroupSplit(first, seed)
        is_scored = split.is_test & np.isin(split.domains, split.domains[split.is_train])
        train_index = split.table.index[split.is_train]
        test_index = np.random.default_rng(seed).permutation(split.table.index[is_scored])
        for fitted, other in ((first, second), (second, first)):
            model = sg.fit(fitted.loc[train_index])
            same_labels, same_metrics = score_model(model, fitted.loc[test_index])
            cross_labels, cross_metrics = score_model(
                model, other.loc[test_index], CROSS_PRECISION_TOLERANCE
            )
            yield {
                "same label": np.mean(cross_labels == same_labels),
                **same_metrics,
                **{f"{name} across": value for name, value in cross_metrics.items()},
            }


def compare_precisions(pairs: dict[str, tuple[pd.DataFrame, pd.DataFrame]]) -> Table:
    """Return percentages for each data set's pair of embedding tables, and their mean."""
    means = {name: pd.DataFrame(iterate_comparisons(*pair)).mean() for name, pair in pairs.items()}
    table = 100 * pd.DataFrame(means).T
    table.loc["mean"] = table.mean()
    return table.round(2).to_dict("index")


def measure_cross_precision(data_directory: Path) -> Table:
    def load_features(dataset: str, precision: str) -> pd.DataFrame:
        with patch.dict(os.environ, SHIFTGRAPH_PRECISION=precision):
            return remove_encoder_id(load_field_dataset(data_directory, dataset))

    return compare_precisions(
        {
            dataset: (load_features(dataset, "float32"), load_features(dataset, "int8"))
            for dataset in FLOAT32_DATASETS
        }
    )


if __name__ == "__main__":
    run_parts("precision", cross_precision=measure_cross_precision)
