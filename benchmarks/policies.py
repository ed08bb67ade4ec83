"""Whether a policy's guarantee holds at each site: python benchmarks/policies.py DATA [PART ...]"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from field_models import (
    fit_case,
    iterate_splits,
    predict_with_truth,
    select_new_domain,
    select_test_samples,
    select_training_samples,
)
from harness import Table, run_parts

import shiftgraph as sg
from shiftgraph.benchmark.group_split import GroupSplit

TARGET = 0.9
TOLERANCE = 0.05
SHOT_COUNTS = (1, 2, 5)


def score_domains(
    model: sg.Model, split: GroupSplit, recall_class: str | None = None
) -> pd.DataFrame:
    """Return, by site, the unreviewed fraction and the accuracy, or recall, that was reached."""
    predictions = predict_with_truth(model, select_test_samples(split, model))
    is_unreviewed = ~predictions["review"]
    coverage = is_unreviewed.groupby(predictions["domain"]).mean()
    is_scored = is_unreviewed
    if recall_class is not None:
        is_covered = predictions["domain"].map(coverage) > 0
        is_scored = is_covered & (predictions["truth"] == recall_class)
    achieved = predictions[is_scored].groupby("domain")["is_correct"].mean()
    meets_target = (achieved >= TARGET - TOLERANCE).astype(float)
    return pd.DataFrame({"unreviewed": coverage, "reached": achieved, "holds": meets_target})


def summarise_cases(
    data_directory: Path, score_split: Callable[[GroupSplit], Iterator[pd.DataFrame]]
) -> Table:
    tables = [table for _, split in iterate_splits(data_directory) for table in score_split(split)]
    by_case = pd.concat(tables).groupby("case", sort=False)
    counts = {"sites": by_case.size(), "sites with a guarantee": by_case["holds"].count()}
    return (100 * by_case.mean()).round(1).assign(**counts).to_dict("index")


def score_targets(split: GroupSplit) -> Iterator[pd.DataFrame]:
    learnable = split.table[split.select_classes_of(split.is_train)]
    learnable = learnable[learnable["domain"].isin(split.domains[split.is_train])]
    classes_by_domain = learnable.groupby("domain")["label"].unique().map(list).to_dict()
    models = {
        "every cell": fit_case(split, "every cell"),
        "every cell, absent classes declared": sg.fit(
            select_training_samples(split, "every cell"), domain_classes=classes_by_domain
        ),
        "half of the cells": fit_case(split, "half of the cells"),
    }
    for case, model in models.items():
        recall_class = str(np.random.default_rng(split.seed).choice(model.classes))
        for name, targets, scored_class in (
            ("accuracy", {"accuracy": TARGET}, None),
            ("catch", {"catch": {recall_class: TARGET}}, recall_class),
        ):
            try:
                scores = score_domains(model.with_policy(**targets), split, scored_class)
            except sg.ShiftgraphError:
                scores = pd.DataFrame({"unreviewed": 0.0}, model.domains)
            yield scores.assign(case=f"{name}: {case}")


def measure_fitted_domains(data_directory: Path) -> Table:
    """Each target at the sites of a fitted model. An infeasible policy reviews every image."""
    return summarise_cases(data_directory, score_targets)


def score_new_domain(split: GroupSplit) -> Iterator[pd.DataFrame]:
    is_source, is_candidate = select_new_domain(split)
    try:
        model = sg.fit(split.table[is_source]).with_policy(accuracy=TARGET)
    except sg.ShiftgraphError:
        return
    yield score_domains(model, split).assign(case="old sites, before")
    new_domain = split.domains[is_candidate][0]
    shuffled = split.table[is_candidate].sample(frac=1, random_state=split.seed)
    candidates = shuffled[~shuffled["group"].fillna(shuffled["path"]).duplicated()]
    for shot_count in SHOT_COUNTS:
        shots = candidates.groupby("label").head(shot_count)
        adapted = model.adapt(shots)
        scores = score_domains(adapted, split)
        is_new = scores.index == new_domain
        yield scores[is_new].assign(case=f"new site, {shot_count} a class")
        yield scores[~is_new].assign(case="old sites, after")

    shortfall = adapted.policy.shortfalls.get(new_domain)
    remaining = candidates.drop(shots.index)
    if shortfall and not shortfall.classes and shortfall.label_count <= len(remaining):
        scores = score_domains(adapted.adapt(remaining[: shortfall.label_count]), split)
        yield scores.loc[[new_domain]].assign(case="new site, with the requested labels")


def measure_new_domain(data_directory: Path) -> Table:
    """A model with an accuracy target, adapted with a few labels at a site that it lacked."""
    return summarise_cases(data_directory, score_new_domain)


if __name__ == "__main__":
    run_parts("policies", fitted_sites=measure_fitted_domains, new_site=measure_new_domain)
