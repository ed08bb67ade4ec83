"""Models fitted on the field suite's splits, for the benchmarks of what a model reports."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from field_datasets import FIELD_DATASETS, load_field_dataset, remove_encoder_id

import shiftgraph as sg
from shiftgraph.benchmark.group_split import GroupSplit

SEEDS = range(1)
LABELLING_CASES = ("every cell", "half of the cells", "half, and unlabelled images")
LABELLED_FRACTION = 0.7  # of the training groups, when the others are given without labels


@cache
def load_features(data_directory: Path, dataset: str) -> pd.DataFrame:
    return remove_encoder_id(load_field_dataset(data_directory, dataset))


@cache
def create_split(data_directory: Path, dataset: str, seed: int) -> GroupSplit:
    return GroupSplit(load_features(data_directory, dataset), seed)


def iterate_splits(data_directory: Path) -> Iterator[tuple[str, GroupSplit]]:
    """Yield each seed's split of each data set, with the data set's name."""
    for dataset in FIELD_DATASETS:
        for seed in SEEDS:
            yield dataset, create_split(data_directory, dataset, seed)


def select_training_samples(split: GroupSplit, case: str) -> pd.DataFrame:
    """Return the table that `fit` receives in one of `LABELLING_CASES`."""
    is_observed = split.select_observed_cells()
    is_labelled, is_unlabelled = {
        "every cell": (split.is_train, None),
        "half of the cells": (split.is_train & is_observed, None),
        "half, and unlabelled images": (
            split.select_training_groups(LABELLED_FRACTION) & is_observed,
            split.is_train,
        ),
    }[case]
    return split.build_split(is_labelled, is_unlabelled, split.is_test).train


@cache
def fit_case(split: GroupSplit, case: str) -> sg.Model:
    return sg.fit(select_training_samples(split, case))


def select_test_samples(split: GroupSplit, model: sg.Model) -> pd.DataFrame:
    """Return the test samples whose domain and class `model` knows."""
    test = split.table[split.is_test]
    return test[test["domain"].isin(model.domains) & test["label"].isin(model.classes)]


def select_new_domain(split: GroupSplit) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the training samples of all domains but one, and of that domain.

    The second has only classes that the first has.
    """
    is_target = split.select_rotating_domain()
    is_source = split.is_train & ~is_target
    return is_source, split.is_train & is_target & split.select_classes_of(is_source)


def predict_with_truth(model: sg.Model, samples: pd.DataFrame) -> pd.DataFrame:
    """Return predictions for `samples`, with the columns `truth` and `is_correct`."""
    predictions = model.predict(samples[["domain", "embedding"]])
    predictions["truth"] = samples["label"].to_numpy()
    return predictions.assign(is_correct=predictions["label"] == predictions["truth"])
