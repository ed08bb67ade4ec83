"""The error of a model's estimate of itself: python benchmarks/estimates.py DATA [PART ...]"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from field_models import (
    LABELLING_CASES,
    create_split,
    fit_case,
    iterate_splits,
    predict_with_truth,
    select_new_domain,
    select_test_samples,
    select_training_samples,
)
from harness import Metrics, Table, run_parts

import shiftgraph as sg
from shiftgraph.benchmark.group_split import GroupSplit

BURST_SEEDS = range(3)
LEVEL_RANKS = {"poor": 0, "fair": 1, "untested": 2, "good": 3}


def compare_estimates(split: GroupSplit) -> Iterator[dict[str, object]]:
    for case in LABELLING_CASES:
        model = fit_case(split, case)
        predictions = predict_with_truth(model, select_test_samples(split, model))
        observed_cells = model.training_state.get_observed_cells()
        cells = zip(predictions["domain"], predictions["truth"], strict=True)
        is_observed = np.array([cell in observed_cells for cell in cells])
        for kind, mask in (("observed", is_observed), ("missing", ~is_observed)):
            if model.rehearsal[kind] and mask.any():
                accuracy = predictions["is_correct"][mask].mean()
                yield {"case": f"{kind}: {case}", "truth": accuracy, **model.rehearsal[kind]}


def measure_errors(data_directory: Path) -> Table:
    """The estimate beside the accuracy on held-out groups."""
    runs = pd.DataFrame(
        run for _, split in iterate_splits(data_directory) for run in compare_estimates(split)
    )
    differences = runs["recall"] - runs["truth"]
    by_case = pd.DataFrame(
        {
            "mean error": differences.abs(),
            "bias": differences,
            "interval holds": runs["truth"].between(runs["low"], runs["high"]),
            "interval width": runs["high"] - runs["low"],
        }
    ).groupby(runs["case"])
    return (100 * by_case.mean()).round(1).assign(runs=by_case.size()).to_dict("index")


def measure_unlabelled_domain(data_directory: Path) -> Table:
    """How the verdict's level changes when a site without labels is added."""
    changes = []
    for _, split in iterate_splits(data_directory):
        is_source, is_new = select_new_domain(split)
        model = sg.fit(split.table[is_source])
        adapted = model.adapt(split.table[is_new].assign(label=None))
        changes.append(LEVEL_RANKS[adapted.verdict.level] - LEVEL_RANKS[model.verdict.level])
    signs = np.sign(changes)
    counts = {"lower": signs < 0, "same": signs == 0, "higher": signs > 0}
    return {"runs": {name: int(mask.sum()) for name, mask in counts.items()}}


def compare_grouping(split: GroupSplit) -> Metrics:
    """Compare the estimates of fits with and without the `group` column."""
    train = select_training_samples(split, "every cell")
    grouped, ungrouped = fit_case(split, "every cell"), sg.fit(train.assign(group=None))
    burst_frame_count = train["group"].duplicated(keep=False).sum()
    predictions = predict_with_truth(ungrouped, select_test_samples(split, ungrouped))
    fractions = {
        "frames found": ungrouped.rehearsal["near_duplicates"] / burst_frame_count,
        "estimate": ungrouped.rehearsal["observed"]["recall"],
        "estimate with groups": grouped.rehearsal["observed"]["recall"],
        "truth": predictions["is_correct"].mean(),
    }
    return {name: round(100 * float(fraction), 1) for name, fraction in fractions.items()}


def measure_bursts(data_directory: Path) -> Table:
    """Camera-trap bursts, with and without their `group` column."""
    return {
        f"karoo, seed {seed}": compare_grouping(create_split(data_directory, "karoo", seed))
        for seed in BURST_SEEDS
    }


if __name__ == "__main__":
    run_parts(
        "estimates",
        errors=measure_errors,
        untested_site=measure_unlabelled_domain,
        real_bursts=measure_bursts,
    )
