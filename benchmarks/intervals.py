"""The coverage of `evaluate`'s 95% confidence intervals, on simulated groups of images.

Usage: python benchmarks/intervals.py
"""

from itertools import product

import numpy as np
import pandas as pd
from harness import Table, save_result
from scipy.stats import norm

from shiftgraph.stats.intervals import compute_auc_interval, compute_proportion_interval

RUN_COUNT = 1000
GROUP_COUNTS = (10, 40, 200)
TRUE_VALUES = (0.6, 0.85, 0.97)
# The mean size of a group, and the correlation of the noise within it.
SCENARIOS = {
    "single images": (1, 0.0),
    "about 4 a group, correlation 0.3": (4, 0.3),
    "about 8 a group, correlation 0.8": (8, 0.8),
    "about 8 copies": (8, 1.0),
}


def draw_grouped_noise(
    rng: np.random.Generator, group_count: int, mean_size: int, correlation: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's group, and standard normal noise that is correlated within groups."""
    groups = np.repeat(np.arange(group_count), rng.geometric(1 / mean_size, group_count))
    group_noise, image_noise = rng.normal(size=group_count)[groups], rng.normal(size=len(groups))
    return groups, np.sqrt(correlation) * group_noise + np.sqrt(1 - correlation) * image_noise


def measure_coverage(
    group_count: int, mean_size: int, correlation: float, true_value: float, run_count: int
) -> np.ndarray:
    """Return the coverage for a proportion, for one that ignores the groups, and for an AUC."""
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(run_count):
        groups, noise = draw_grouped_noise(rng, group_count, mean_size, correlation)
        outcomes, is_positive = noise < norm.ppf(true_value), groups % 3 == 0
        scores = noise + is_positive * np.sqrt(2) * norm.ppf(true_value)
        estimates = (
            compute_proportion_interval(outcomes, groups),
            compute_proportion_interval(outcomes, np.arange(len(groups))),
            compute_auc_interval(is_positive, scores, groups),
        )
        is_covered.append([estimate.low <= true_value <= estimate.high for estimate in estimates])
    return np.mean(is_covered, axis=0)


def measure_scenarios() -> Table:
    """Return the mean and the lowest coverage, in percent, over the settings of each scenario."""
    table = {}
    for name, (mean_size, correlation) in SCENARIOS.items():
        coverages = 100 * pd.DataFrame(
            [
                measure_coverage(group_count, mean_size, correlation, true_value, RUN_COUNT)
                for group_count, true_value in product(GROUP_COUNTS, TRUE_VALUES)
            ],
            columns=["proportion", "proportion, groups ignored", "AUC"],
        )
        summary = pd.concat([coverages.mean(), coverages.min().add_suffix(", lowest")])
        table[name] = summary.round(1).to_dict()
    return table


if __name__ == "__main__":
    save_result("intervals", "coverage", measure_scenarios())
