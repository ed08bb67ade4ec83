"""A joint model from .site files beside a fit on all images: python benchmarks/sharing.py DATA"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
from field_models import fit_case, iterate_splits, select_training_samples
from harness import Table, run_parts

import shiftgraph as sg
from shiftgraph.benchmark.field import compute_balanced_h, compute_rejection_rate
from shiftgraph.benchmark.group_split import GroupSplit
from shiftgraph.evaluation.transfer_metrics import compute_balanced_accuracy
from shiftgraph.model.site_statistics import MIN_IMAGES_PER_CLASS


def fit_joint_model(train: pd.DataFrame) -> sg.Model:
    """Write a .site file for each domain that has enough images, and fit on those files."""
    # `share` rejects a file that is close to one in its history, which is kept in the cache.
    with TemporaryDirectory() as directory, patch.dict(os.environ, SHIFTGRAPH_CACHE=directory):
        for index, (_, samples) in enumerate(train.groupby("domain")):
            if samples["label"].value_counts().max() >= MIN_IMAGES_PER_CLASS:
                sg.share(samples, Path(directory, f"{index}.site"))
        return sg.fit(sorted(Path(directory).glob("*.site")))


def predict_by_domain(test: pd.DataFrame, get_model: Callable[[str], sg.Model]) -> pd.DataFrame:
    """Predict each domain's samples with the model that `get_model` returns for it."""
    tables = []
    for domain, samples in test.groupby("domain"):
        model = get_model(domain)
        model_domain = domain if domain in model.domains else "auto"
        predictions = model.predict(samples[["embedding"]], model_domain).set_index(samples.index)
        tables.append(predictions.assign(domain=domain, truth=samples["label"]))
    return pd.concat(tables).loc[test.index]


def predict_with_each_model(split: GroupSplit, case: str) -> dict[str, pd.DataFrame]:
    train, test = select_training_samples(split, case), split.table[split.is_test]
    joint_model = fit_joint_model(train)

    def adapt_to_domain(domain: str) -> sg.Model:
        samples = train[train["domain"] == domain]
        return joint_model.adapt(samples) if len(samples) else joint_model

    return {
        "one fit on all images": predict_by_domain(test, lambda _: fit_case(split, case)),
        "the joint model": predict_by_domain(test, lambda _: joint_model),
        "adapted at each site": predict_by_domain(test, adapt_to_domain),
    }


def score_split(split: GroupSplit) -> Iterator[dict[str, object]]:
    is_observed = split.select_observed_cells()[split.is_test]
    with_missing_cells = predict_with_each_model(split, "half of the cells")
    for name, predictions in predict_with_each_model(split, "every cell").items():
        yield {
            "model": name,
            "full": compute_balanced_accuracy(predictions["truth"], predictions["closest"]),
            "missing H": compute_balanced_h(with_missing_cells[name], is_observed),
            "false unknowns": compute_rejection_rate(predictions),
        }


def measure_models(data_directory: Path) -> Table:
    """Return the mean percentages over the field suite's data sets and seeds."""
    runs = [run for _, split in iterate_splits(data_directory) for run in score_split(split)]
    return (100 * pd.DataFrame(runs).groupby("model", sort=False).mean()).round(2).to_dict("index")


if __name__ == "__main__":
    run_parts("sharing", models=measure_models)
