"""Category-shift protocols: every domain has labels, but only for some of the classes."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.resources import files

import numpy as np
import pandas as pd

from shiftgraph.benchmark.protocol import SplitProtocol
from shiftgraph.benchmark.split import Cell, Split, is_in_cells
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.evaluation.splits import split_by_cell, split_by_group

# Data set -> missing rate -> domain -> its labelled classes, separated by spaces. All but `skin`
# are Tables 5 to 8 of Shen et al. (NeurIPS 2022). Table 5 repeats Clipart's 25% list for Art,
# probably by mistake, and the file follows it.
ASSIGNMENTS = json.loads(files(__package__).joinpath("assignments.json").read_text())
# The association graph's results in that paper, by missing rate.
_PUBLISHED = {
    "office-caltech": {"75": "H 70.55", "50": "H 92.83", "25": "H 97.92", "0": "A_o 98.26"},
    "office-home": {"75": "H 60.59", "50": "H 65.54", "25": "H 67.12", "0": "A_o 82.01"},
    "imageclef": {"75": "H 79.45", "50": "H 82.20", "25": "H 82.48", "0": "A_o 86.04"},
    "skin-lesion": {"67": "H 18.17", "33": "H 27.21", "0": "A_o 85.98"},
}
_PRINTED_METRICS = ("A_m", "A_o", "H")
_SEED_COUNT = 5
_SUBDOMAINS_PER_DOMAIN, _CLASSES_PER_SUBDOMAIN = 38, 3
_SUBDOMAIN_TRAIN_FRACTION = 0.8


def list_classes(dataset: str) -> list[str]:
    """Return the sorted classes of a data set in `ASSIGNMENTS`."""
    # At the highest missing rate, which is the first, each class is in exactly one domain.
    classes_by_domain = next(iter(ASSIGNMENTS[dataset].values()))
    return sorted(" ".join(classes_by_domain.values()).split())


def _iterate_assigned_splits(
    assignments: Mapping[str, Mapping[str, str]], table: pd.DataFrame, rate: str, seed: int
) -> Iterator[Split]:
    """Label the cells that `assignments` lists for the missing rate `rate`."""
    if rate not in (*assignments, "0"):
        raise build_not_found_error("missing rate", rate, [*assignments, "0"])
    is_train = is_labelled = split_by_cell(table, seed)
    if rate != "0":
        cells = [
            (domain, class_name)
            for domain, class_names in assignments[rate].items()
            for class_name in class_names.split()
        ]
        is_labelled = is_train & is_in_cells(table, cells)
    yield Split(table[is_labelled], table[~is_train])


def _iterate_rotated_splits(table: pd.DataFrame, rate: str, seed: int) -> Iterator[Split]:
    """Label class j in consecutive domains among those that have it, starting at j + `seed`."""
    if not rate.isdecimal() or int(rate) >= 100:
        raise ShiftgraphError(f"A missing rate is a whole percentage under 100, not '{rate}'.")
    cells: list[Cell] = []
    for class_index, (class_name, class_samples) in enumerate(table.groupby("label")):
        domains = np.roll(np.unique(class_samples["domain"]), -class_index - seed)
        labelled_count = max(1, round(len(domains) * (1 - int(rate) / 100)))
        cells += [(domain, class_name) for domain in domains[:labelled_count]]
    is_train = split_by_group(table, seed)
    yield Split(table[is_train & is_in_cells(table, cells)], table[~is_train])


def _iterate_subdomain_splits(table: pd.DataFrame, case: str, seed: int) -> Iterator[Split]:
    """Divide each domain into small subdomains that each hold three consecutive classes."""
    rng = np.random.default_rng(seed)
    max_class_count = _SUBDOMAINS_PER_DOMAIN * _CLASSES_PER_SUBDOMAIN
    subdomains = table["domain"].copy()
    for domain, domain_samples in table.groupby("domain"):
        class_count = domain_samples["label"].nunique()
        if class_count > max_class_count:
            raise ShiftgraphError(
                f"many-sites takes at most {max_class_count} classes a site, but {domain} has "
                f"{class_count}."
            )
        for class_index, (_, cell) in enumerate(domain_samples.groupby("label")):
            cyclic_indices = np.arange(class_index, max_class_count, class_count)
            indices = rng.choice(cyclic_indices // _CLASSES_PER_SUBDOMAIN, len(cell))
            subdomains[cell.index] = [f"{domain}-{index}" for index in indices]
    table = table.assign(domain=subdomains)
    is_train = rng.permutation(len(table)) < _SUBDOMAIN_TRAIN_FRACTION * len(table)
    yield Split(table[is_train], table[~is_train])


def _build_assigned_protocol(dataset: str) -> SplitProtocol:
    assignments = ASSIGNMENTS[dataset]
    return SplitProtocol(
        iterate_splits=partial(_iterate_assigned_splits, assignments),
        cases=(*assignments, "0"),
        printed_metrics=_PRINTED_METRICS,
        seed_count=_SEED_COUNT,
        domains=list(next(iter(assignments.values()))),
        classes=list_classes(dataset),
        published=_PUBLISHED.get(dataset, {}),
    )


PROTOCOLS = {
    **{dataset: _build_assigned_protocol(dataset) for dataset in ASSIGNMENTS},
    "pacs": SplitProtocol(
        iterate_splits=_iterate_rotated_splits,
        cases=("75", "50", "25", "0"),
        printed_metrics=_PRINTED_METRICS,
        seed_count=_SEED_COUNT,
    ),
    "custom": SplitProtocol(
        iterate_splits=_iterate_rotated_splits,
        cases=("50", "0"),
        printed_metrics=(*_PRINTED_METRICS, "balanced_accuracy"),
        seed_count=_SEED_COUNT,
        is_public_dataset=False,
    ),
    "many-sites": SplitProtocol(
        iterate_splits=_iterate_subdomain_splits,
        cases=("all",),
        printed_metrics=("accuracy",),
        seed_count=_SEED_COUNT,
    ),
}
