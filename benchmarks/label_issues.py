"""`doubtful_labels` beside cleanlab: python benchmarks/label_issues.py DATA

cleanlab is not a dependency: pip install cleanlab
"""

from pathlib import Path

import numpy as np
import pandas as pd
from field_datasets import FIELD_DATASETS
from field_models import SEEDS, load_features
from harness import Metrics, Table, run_parts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

import shiftgraph as sg
from shiftgraph.analysis.label_issues import LABEL_ISSUE_THRESHOLD

FLIPPED_FRACTION = 0.05


def score_with_cleanlab(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return scores that are higher for wrong labels, from a logistic regression."""
    from cleanlab.rank import get_label_quality_scores

    features, labels = np.stack(table["embedding"]), pd.factorize(table["label"])[0]
    probabilities = cross_val_predict(
        LogisticRegression(C=100, max_iter=200),
        normalize(features - features.mean(axis=0)),
        labels,
        method="predict_proba",
    )
    return {
        f"cleanlab {method}": -get_label_quality_scores(labels, probabilities, method=method)
        for method in ("self_confidence", "normalized_margin")
    }


def score_flipped_labels(clean: pd.DataFrame, seed: int) -> Metrics:
    rng = np.random.default_rng(seed)
    clean = clean.sample(frac=1, random_state=rng, ignore_index=True)
    y_true, classes = pd.factorize(clean["label"])
    is_flipped = rng.random(len(y_true)) < FLIPPED_FRACTION
    other_classes = (y_true + rng.integers(1, len(classes), len(y_true))) % len(classes)
    table = clean.assign(label=classes[np.where(is_flipped, other_classes, y_true)])
    issues = sg.doubtful_labels(table).reindex(table.index)
    scores = {"shiftgraph": issues["chance"].fillna(0), **score_with_cleanlab(table)}
    is_flagged = issues["chance"] >= LABEL_ISSUE_THRESHOLD
    return {
        **{name: average_precision_score(is_flipped, score) for name, score in scores.items()},
        "suggestion accuracy": (issues["suggested"] == clean["label"])[is_flipped].mean(),
        "flag precision": pd.Series(is_flipped)[is_flagged].mean(),
        "flag recall": is_flagged[is_flipped].mean(),
    }


def measure_precision(data_directory: Path) -> Table:
    """The average precision of finding randomly flipped labels."""
    metrics = {}
    for name in FIELD_DATASETS:
        table = load_features(data_directory, name)
        metrics[name] = pd.DataFrame(score_flipped_labels(table, seed) for seed in SEEDS).mean()
        is_flagged = sg.doubtful_labels(table)["chance"] >= LABEL_ISSUE_THRESHOLD
        metrics[name]["flagged without noise"] = is_flagged.mean()
    by_dataset = 100 * pd.DataFrame(metrics)
    return by_dataset.assign(mean=by_dataset.mean(axis=1)).round(2).to_dict()


if __name__ == "__main__":
    run_parts("label-issues", precision=measure_precision)
