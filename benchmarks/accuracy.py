"""The field suite and the published protocols: python benchmarks/accuracy.py DATA [PATTERN ...]

A part is named EXPERIMENT/METHOD, as in "field/blood/prototype-graph". A pattern such as
"*/prototype-graph" selects several.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from field_datasets import FIELD_DATASETS, FLOAT32_DATASETS, load_field_dataset
from harness import Part, Table, run_parts

from shiftgraph.benchmark import run_benchmark
from shiftgraph.benchmark.baselines import UNIT_LOGISTIC
from shiftgraph.benchmark.results import BenchmarkResult
from shiftgraph.defaults import DEFAULT_METHOD

GRAPH, DEGAA = "association-graph", "degaa"
SKIN = FIELD_DATASETS["skin"]
# Experiment -> its path in DATA, the methods beside the default, and `run_benchmark`'s arguments.
EXPERIMENTS: dict[str, tuple[str, list[str], dict[str, Any]]] = {
    "office-caltech": ("office", ["logistic", "nearest-mean", GRAPH], {}),
    "pacs": ("pacs", ["logistic", "nearest-mean", GRAPH], {}),
    "skin": (SKIN, ["logistic", "nearest-mean", GRAPH], {}),
    "office-caltech/unlabelled": ("office", [], {"unlabelled": True}),
    "pacs/unlabelled": ("pacs", [], {"unlabelled": True}),
    "skin/unlabelled": (SKIN, [], {"unlabelled": True}),
    "many-sites": ("office", ["logistic", "nearest-mean"], {}),
    "office31-10-11": ("office", [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "office31-10-21": ("office", [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "office31-20-11": ("office", [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "office31-look-alike": ("office", [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "office-caltech-5-5": ("office", [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "pacs-4-3": ("pacs", [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "skin-4-2": (SKIN, [UNIT_LOGISTIC, DEGAA], {"seeds": 1}),
    "office31-10-11/unseen": (
        "office",
        [UNIT_LOGISTIC],
        {"cases": ["1S1T+half", "1S1T+unseen", "1S1T+unseen+unadapted"]},
    ),
    "office31-combined": ("office", [UNIT_LOGISTIC], {}),
    **{
        protocol: (
            path,
            ["logistic", "research_baselines:SkadaSubspace", "research_baselines:SkadaTransport"],
            {"cases": ["1S1T"], "seeds": 1},
        )
        for protocol, path in (("office31-closed", "office"), ("pacs-closed", "pacs"))
    },
}
FIELD_SEED_COUNTS = {"field": 3, "learning-curve": 1}


def tabulate_result(result: BenchmarkResult) -> Table:
    """Return the percentages of one method by case. An interval's name ends in " ±"."""
    table: Table = {}
    for row in result["results"]:
        metrics = table[row["case"]] = {}
        for name, summary in row["figures"].items():
            if name not in ("fit_seconds", "assignment_entropy"):
                metrics[name] = round(100 * summary["mean"], 2)
                if summary["interval"] is not None:
                    metrics[f"{name} ±"] = round(100 * summary["interval"], 2)
    return table


def run_experiment(experiment: str, method: str, data_directory: Path) -> Table:
    path, _, arguments = EXPERIMENTS[experiment]
    protocol = experiment.partition("/")[0]
    return tabulate_result(
        run_benchmark(protocol, data_directory / path, methods=[method], **arguments)
    )


def run_field_protocol(
    protocol: str, dataset: str, method: str, data_directory: Path, precision: str = "int8"
) -> Table:
    """Return one row with the mean of every metric, since no two cases share a metric."""
    with patch.dict(os.environ, SHIFTGRAPH_PRECISION=precision):
        table = load_field_dataset(data_directory, dataset)
    seed_count = FIELD_SEED_COUNTS[protocol]
    by_case = tabulate_result(run_benchmark(protocol, table, methods=[method], seeds=seed_count))
    return {
        "mean": {
            name: value
            for metrics in by_case.values()
            for name, value in metrics.items()
            if not name.endswith(" ±")
        }
    }


def iterate_parts() -> Iterator[tuple[str, Part]]:
    for dataset in FIELD_DATASETS:
        for protocol in FIELD_SEED_COUNTS:
            for method in (DEFAULT_METHOD, UNIT_LOGISTIC):
                name = f"{protocol}/{dataset}/{method}"
                yield name, partial(run_field_protocol, protocol, dataset, method)
    for dataset in FLOAT32_DATASETS:
        yield (
            f"field-float32/{dataset}/{DEFAULT_METHOD}",
            partial(run_field_protocol, "field", dataset, DEFAULT_METHOD, precision="float32"),
        )
    for experiment, (_, baselines, _) in EXPERIMENTS.items():
        for method in (DEFAULT_METHOD, *baselines):
            yield f"{experiment}/{method}", partial(run_experiment, experiment, method)


if __name__ == "__main__":
    run_parts("accuracy", **dict(iterate_parts()))
