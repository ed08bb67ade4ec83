"""Splits with labelled source domains and unlabelled target domains.

A case is a setting and any variations, as in "2S1T+half". docs/benchmarks.md defines them.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from shiftgraph.benchmark.split import Split
from shiftgraph.errors import ShiftgraphError, build_not_found_error

# Takes a data set's sorted classes, and returns the known and the unknown ones.
ClassPartitioner = Callable[[list[str]], tuple[list[str], list[str]]]

_UNKNOWN_CLASS_FRACTIONS = {"half-unknowns": 0.5, "quarter-unknowns": 0.25}
_VARIATIONS = ("half", "unseen", "unadapted", "one-class", "third", *_UNKNOWN_CLASS_FRACTIONS)
_MAJORITY_RATIO = 9  # in "one-class", the majority class's samples for each other sample


def iterate_open_set_splits(
    partition_classes: ClassPartitioner,
    table: pd.DataFrame,
    case: str,
    seed: int,
    source_domain: str | None = None,
) -> Iterator[Split]:
    """Yield a split for each choice of source and target domains.

    Args:
        partition_classes: Selects the known and the unknown classes.
        table: The sample table.
        case: The setting and its variations.
        seed: Seeds the variations.
        source_domain: The only domain that may be a source. By default any may.

    Raises:
        ShiftgraphError: `case` is invalid, or needs more domains than `table` has.
    """
    domains = sorted(set(table["domain"]))
    source_count, target_count, variations = _parse_case(case, len(domains))
    known_classes, unknown_classes = partition_classes(sorted(set(table["label"])))
    for variation, fraction in _UNKNOWN_CLASS_FRACTIONS.items():
        if variation in variations:
            unknown_classes = unknown_classes[: math.ceil(fraction * len(unknown_classes))]
    is_known, is_unknown = table["label"].isin(known_classes), table["label"].isin(unknown_classes)

    rng = np.random.default_rng(seed)
    for sources in combinations([source_domain] if source_domain else domains, source_count):
        labelled = table[table["domain"].isin(sources) & is_known]
        other_domains = [domain for domain in domains if domain not in sources]
        for targets in combinations(other_domains, target_count):
            target = table[table["domain"].isin(targets) & (is_known | is_unknown)]
            target = _skew_class_prior(target, known_classes, variations, rng)
            unlabelled, test = _split_target(target, known_classes, variations, rng)
            yield Split(labelled, test).add_unlabelled(unlabelled)


def _parse_case(case: str, domain_count: int) -> tuple[int, int, set[str]]:
    """Return the source count, the target count and the variations."""
    setting, *variations = case.split("+")
    for variation in variations:
        if variation not in _VARIATIONS:
            raise build_not_found_error("variation", variation, _VARIATIONS)
    match = re.fullmatch(r"([1-9]\d*)S([1-9]\d*)T", setting.upper())
    if not match or int(match[1]) + int(match[2]) > domain_count:
        raise ShiftgraphError(
            f"The setting '{setting}' is invalid. It counts source and target sites, as in 2S1T, "
            f"and `data` has {domain_count} sites."
        )
    return int(match[1]), int(match[2]), set(variations)


def _skew_class_prior(
    target: pd.DataFrame,
    known_classes: list[str],
    variations: Collection[str],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Subsample `target` for the variations "third" and "one-class"."""
    if "third" in variations:
        present_classes = rng.permutation(known_classes)[: len(known_classes) // 3]
        target = target[target["label"].isin(present_classes)]
    if "one-class" in variations:
        majority_class = rng.choice(known_classes)
        parts = [target[target["label"] == majority_class]]
        for _, domain_samples in target.groupby("domain"):
            is_majority = domain_samples["label"] == majority_class
            minority_count = max(1, is_majority.sum() // _MAJORITY_RATIO)
            parts.append(domain_samples[~is_majority].sample(minority_count, random_state=rng))
        target = pd.concat(parts)
    return target


def _split_target(
    target: pd.DataFrame,
    known_classes: list[str],
    variations: Collection[str],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the samples of `target` that `fit` receives, and those that are scored."""
    unlabelled = test = target
    if "half" in variations or "unseen" in variations:
        is_first_half = rng.permutation(len(target)) < len(target) // 2
        unlabelled, test = target[is_first_half], target[~is_first_half]
    if "unseen" in variations:
        unlabelled = unlabelled[unlabelled["label"].isin(known_classes)]
    if "unadapted" in variations:
        unlabelled = unlabelled.iloc[:0]
    return unlabelled, test
